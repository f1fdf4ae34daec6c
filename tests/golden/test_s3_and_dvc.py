"""Remotes shared with the real DVC, and what is particular to S3."""

# needs: dvc

import os
import shutil
import subprocess
import sys

import pytest

from tests.golden.commands import configure, contents, generate, golden, pointer, succeed, take_tensors
from tests.golden.http_server import serving_http, silent_server
from tests.golden.s3_server import CREDENTIALS, serving_s3

KINDS = ("folder", "web", "bucket")


@pytest.fixture(scope="module")
def s3():
    with serving_s3() as s3:
        yield s3


@pytest.fixture
def project(tmp_path, s3):
    """A bundle for each kind of remote, and a default remote that holds nothing."""
    root = tmp_path / "project"
    with serving_http() as server:
        remotes = {"default": tmp_path / "default", "folder": tmp_path / "folder", "web": server.url}
        configure(root, remotes | {"bucket": s3.new_remote()})
        configure(root, {"default": {}, "bucket": CREDENTIALS}, "config.local")
        for seed, kind in enumerate(KINDS):
            generate(root / kind, f"--remote {kind} --seed {seed} --dtype fp8")
        yield root
    assert server.objects
    assert not contents(tmp_path / "default")


def dvc(root, *arguments):
    folders = {f"DVC_{name}_DIR": str(root.parent / name) for name in ("SITE_CACHE", "GLOBAL_CONFIG", "SYSTEM_CONFIG")}
    search_path = os.pathsep.join(os.path.abspath(entry) for entry in sys.path)  # noqa: PTH100
    environment = os.environ | folders | {"DVC_NO_ANALYTICS": "1", "PYTHONPATH": search_path}
    command = [sys.executable, "-m", "dvc", *arguments]
    run = subprocess.run(command, cwd=root, env=environment, capture_output=True, text=True, timeout=300)
    assert run.returncode == 0, run.stdout + run.stderr


def test_dvc_pulls_what_we_pushed(project):
    succeed("push", project)
    tensors = take_tensors(project)
    dvc(project, "pull")
    assert contents(project, "*.bin") == tensors


def test_we_pull_what_dvc_pushed_by_its_own_pointers(project):
    tensors = contents(project, "*.bin")
    for kind in KINDS:
        pointer(project / kind / "Case.json").unlink()
    dvc(project, "add", *tensors)
    for name in tensors:
        with (project / f"{name}.dvc").open("a") as file:
            file.write(f"  remote: {name.partition('/')[0]}\n")
    dvc(project, "push")

    shutil.rmtree(project / ".dvc/cache")
    (project / ".dvc/config.local").unlink()
    take_tensors(project)
    succeed("pull", project)
    assert contents(project, "*.bin") == tensors
    succeed("status", project)
    succeed("check", project)


def test_s3_credentials_come_only_from_the_environment_or_config_local(tmp_path, s3, monkeypatch):
    remote = s3.new_remote(public=False)
    configure(tmp_path, {"bucket": remote})
    graph = generate(tmp_path)
    profile = tmp_path / "credentials"
    profile.write_text("[default]\n" + "".join(f"aws_{name} = {value}\n" for name, value in CREDENTIALS.items()))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(profile))
    assert "needs AWS_ACCESS_KEY_ID" in golden("push", graph).err
    assert not s3.objects(remote)

    with monkeypatch.context() as signed_in:
        for name, value in CREDENTIALS.items():
            signed_in.setenv(f"AWS_{name.upper()}", value)
        succeed("push", graph)
    tensors = take_tensors(tmp_path)
    assert "reads are anonymous" in golden("pull", graph).err
    configure(tmp_path, {"bucket": CREDENTIALS}, "config.local")
    succeed("pull", graph)
    assert contents(tmp_path, "*.bin") == tensors


def test_missing_short_and_corrupt_objects_on_s3(tmp_path, s3):
    remote = s3.new_remote()
    configure(tmp_path, {"bucket": remote})
    configure(tmp_path, {"bucket": CREDENTIALS}, "config.local")
    graph = generate(tmp_path)
    succeed("push", graph)
    tensors = take_tensors(tmp_path)
    missing, short, corrupt, _ = s3.objects(remote)
    s3.client.delete_object(**missing)
    s3.client.put_object(**short, Body=b"abc")
    s3.client.put_object(**corrupt, Body=s3.client.get_object(**corrupt)["Body"].read()[::-1])

    run = golden("pull", graph)
    [(good, data)] = contents(tmp_path, "*.bin").items()
    assert (run.status, data) == (2, tensors.pop(good))
    for said in (*tensors, "no such key", "has 3 bytes", "has md5"):
        assert said in run.err


def test_a_bucket_that_never_answers(tmp_path, s3):
    graph = generate(tmp_path / "data")
    take_tensors(graph.parent)
    with silent_server() as url:
        configure(tmp_path, {"bucket": s3.new_remote() | {"endpointurl": url, "read_timeout": "0.1"}})
        run = golden("pull", graph)
    assert (run.status, run.err.count("timed out: it sent nothing for 0.1 s")) == (2, 4)
