"""A second Bazel fetches a tier of its own from loopback servers. The tests share it, and each sets its own remotes."""

import pytest

from tests.bazel.workspace import Workspace
from tests.golden.commands import configure, contents, generate, succeed, take_tensors
from tests.golden.http_server import serving_http, silent_server
from tests.golden.s3_server import CREDENTIALS, serving_s3

# Without a cache, every tensor must come from its URL.
BUILD = ("build", "--repository_cache=", "//golden/data:extra_bundles")
REMOTES = ("web", "bucket", "folder")


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    with Workspace.copy_of_checkout(tmp_path_factory.mktemp("bazel")) as workspace:
        with (workspace.root / "golden/data/BUILD").open("a") as build:
            build.write('golden_tests(name = "extra", manual = True)\n')
        yield workspace


@pytest.fixture(scope="module")
def s3():
    with serving_s3() as s3:
        yield s3


@pytest.fixture
def web(workspace, s3, tmp_path):
    """Pushes one bundle to each kind of remote, at new addresses, and leaves only the pointers."""
    with serving_http() as server:
        remotes = {"web": server.url, "bucket": s3.new_remote() | CREDENTIALS, "folder": tmp_path / "my 100% store"}
        configure(workspace.root, remotes, "config.local")
        tier = workspace.root / "golden/data/extra"
        for seed, remote in enumerate(REMOTES):
            generate(tier, f"--seed {seed}" + ("" if remote == "web" else f" --remote {remote}"), name=remote)
        succeed("push", tier)
        server.tensors = take_tensors(tier)
        server.requests.clear()
        yield server


def fetched(workspace):
    external = workspace.root.parent / "output/external"
    return sorted(path.read_bytes() for path in external.glob("*golden_tensors_extra*/file/tensor.bin"))


def test_each_tensor_comes_from_its_own_remote(workspace, web):
    local = workspace.root / ".dvc/config.local"
    local.write_text(local.read_text(), encoding="utf-8-sig", newline="\r\n")
    workspace.bazel(*BUILD)
    assert fetched(workspace) == sorted(web.tensors.values())
    assert {path for _, path, _ in web.requests} == web.objects.keys()


def test_a_mirror_replaces_the_remotes_and_the_store_comes_last(workspace, web):
    with serving_http() as mirror:
        succeed("pull", workspace.root / "golden/data/extra")
        configure(workspace.root, dict.fromkeys(REMOTES, mirror.url), "config.local")
        succeed("push", workspace.root / "golden/data/extra")
        configure(workspace.root, dict.fromkeys(REMOTES, web.url), "config.local")
        mirror.requests.clear()
        web.requests.clear()
        workspace.bazel(*BUILD, "//golden/data:smoke_bundles", f"--repo_env=GFXFORGE_GOLDEN_MIRROR={mirror.url}")
    in_store = {f"/{key}" for key in contents(workspace.root / "golden/data/store")}
    assert {path for _, path, _ in mirror.requests} == mirror.objects.keys() | in_store
    assert (web.requests, fetched(workspace)) == ([], sorted(web.tensors.values()))


def test_a_missing_short_or_corrupt_tensor_fails_the_build_by_name(workspace, web):
    paths = {data: path for path, data in web.objects.items()}
    bad = [web.tensors[f"web.tensor{uid}.bin"] for uid in range(3)]
    del web.objects[paths[bad[0]]]
    web.objects |= {paths[bad[1]]: bad[1][:-1], paths[bad[2]]: bad[2][::-1]}
    said = workspace.refusal(*BUILD, "--keep_going")
    for words in ("web.tensor0.bin", "web.tensor1.bin", "web.tensor2.bin", "404 Not Found", "Checksum was"):
        assert words in said
    assert set(fetched(workspace)) <= set(web.tensors.values()) - set(bad)


def test_a_mirror_that_never_answers_times_out(workspace, web):
    with silent_server() as url:
        haste = ("--http_timeout_scaling=0.05", "--http_connector_attempts=1")
        said = workspace.refusal(*BUILD, *haste, f"--repo_env=GFXFORGE_GOLDEN_MIRROR={url}")
    assert any(url in line and "timed out" in line for line in said.splitlines()), said
