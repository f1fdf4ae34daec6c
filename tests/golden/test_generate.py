import hashlib
import json

import ml_dtypes
import numpy as np
import pytest
import yaml

from tests.golden.commands import contents, editing, generate, golden, pointer, succeed, tensor
from tests.toolchain.full_disk import FULL, disk_full_after

SMALL = "--q-dims 2,4,256,128 --v-dims 2,4,256,128"
GROUP = "--q-dims 3,4,512,128 --v-dims 3,4,512,128 --seq-lens-q 256,384,512 --seq-lens-kv 256,384,512"

# By uid, from the pointers of hipDNN's quick tier (ROCm/rocm-libraries, MIT).
HIPDNN_MD5S = {
    f"--dtype f16 {SMALL}": {
        0: "30ab9dcacb268b7148cef8cf4691ea9e",
        1: "d7f12f9b1b4a3d6696c32a47ea5d8831",
        2: "16cfe14039fdc67ef2c162a43db7334b",
    },
    f"--dtype fp8 {SMALL}": {
        0: "4a5727a988d1494ded6727894fdd2000",
        1: "4e3d9083faff8c7c0a7222336a0a11ce",
        2: "ec4b881f2d1f89bb56051be751af2380",
        7: "13f6012bf7c8730aecc198273677710f",
        8: "d8eab274550542b422327a87d3b6879e",
        9: "e62c91d01e218b64463410f57e859ca5",
    },
    f"--dtype bf16 {GROUP}": {
        0: "e1aab7b90300368b26ea8442792606e0",
        1: "a5e4e0008005c7846af3434cbae2ef90",
        2: "2720d2fe20959b0b0cca67cd91847650",
        5: "b8852f60c69d1ec2ae2bc2218511246f",
        6: "b8852f60c69d1ec2ae2bc2218511246f",
    },
    "--dtype bf16 --q-dims 2,4,256,192 --v-dims 2,4,256,128": {
        0: "f88938f4ac9dc5edc1c840a2e95645f7",
        1: "14455c9584557700487b6b493dbf6c1e",
        2: "d29ea702048ae1595362d3768830da79",
    },
}
EVERYTHING = "--dtype fp8 --causal bottom_right --window-left 3 --stats --seq-lens-q 5,2 --seq-lens-kv 9,0"


def md5(path):
    return hashlib.md5(path.read_bytes()).hexdigest()


@pytest.mark.parametrize(("options", "md5s"), HIPDNN_MD5S.items())
def test_inputs_are_hipdnns_own(tmp_path, options, md5s):
    graph = generate(tmp_path, f"{options} --causal bottom_right")
    assert {uid: md5(tensor(graph, uid)) for uid in md5s} == md5s


def test_bytes_depend_on_the_seed_and_not_on_the_folder_or_the_spelling(tmp_path):
    generate(tmp_path / "a", "--dtype f16 --causal top_left")
    generate(tmp_path / "b", "--dtype FP16 --causal Top-Left")
    generate(tmp_path / "c", "--dtype f16 --causal top_left --seed 43")
    assert contents(tmp_path / "a") == contents(tmp_path / "b")
    assert set(contents(tmp_path / "a", "*.bin").values()).isdisjoint(contents(tmp_path / "c", "*.bin").values())


def test_the_files_of_a_bundle_with_every_option(tmp_path):
    graph = generate(tmp_path, f"{EVERYTHING} --remote team")
    document = json.loads(graph.read_text())
    assert [(each["uid"], each["data_type"], each["dims"]) for each in document["tensors"]] == [
        (0, "fp8_e4m3", [2, 4, 5, 16]),
        *((uid, "fp8_e4m3", [2, 2, 9, 16]) for uid in (1, 2)),
        (3, "bfloat16", [2, 4, 5, 16]),
        (4, "float", [2, 4, 5, 1]),
        *((uid, "int32", [3]) for uid in (5, 6)),
        *((uid, "float", [1]) for uid in (7, 8, 9)),
    ]
    band = {"left_bound": 3, "right_bound": 0, "diagonal_alignment": "BOTTOM_RIGHT", "attn_scale_value": 0.25}
    assert band.items() <= document["nodes"][0]["attributes"].items()
    assert json.loads(graph.with_suffix(".meta.json").read_text())["format_version"] == 1
    assert np.fromfile(tensor(graph, 5), "<i4").tolist() == [0, 5, 7]
    assert not np.fromfile(tensor(graph, 3), "<u2").reshape(2, -1)[1].any()
    assert (np.fromfile(tensor(graph, 4), "<f4").reshape(2, -1)[1] == -np.inf).all()
    assert yaml.safe_load(pointer(graph).read_text())["outs"] == [
        {"path": path.name, "remote": "team", "md5": md5(path), "size": path.stat().st_size, "hash": "md5"}
        for path in (tensor(graph, uid) for uid in range(10))
    ]


def test_no_output_is_a_negative_zero(tmp_path):
    """BLAS libraries sum in different orders, which can give a zero either sign."""
    graph = generate(
        tmp_path, "--dtype f16 --amplitude 0.016 --q-dims 1,1,1024,8 --v-dims 1,1,1024,256 --causal top_left"
    )
    out = np.fromfile(tensor(graph, 3), np.float16)
    assert (out == 0).any()
    assert not np.signbit(out[out == 0]).any()


def test_amplitude_widens_the_inputs(tmp_path):
    q = np.fromfile(tensor(generate(tmp_path, "--dtype bf16 --amplitude 8"), 0), ml_dtypes.bfloat16).astype(float)
    assert -8 <= q.min() < -7.5
    assert 7.5 < q.max() < 8


def test_a_second_run_leaves_nothing_of_the_first(tmp_path):
    generate(tmp_path / "again", EVERYTHING)
    generate(tmp_path / "again")
    generate(tmp_path / "once")
    assert contents(tmp_path / "again") == contents(tmp_path / "once")


@pytest.mark.parametrize(
    ("dims", "neighbours", "too_large"),
    [("1,1,64,64", 0, "Case.tensor"), ("1,1,1,8", 8, "golden.lock")],
    ids=["a tensor", "the lock"],
)
def test_a_full_disk_leaves_the_old_bundle_and_its_lock_whole(tmp_path, dims, neighbours, too_large):
    (tmp_path / "golden.lock").write_text('{"format_version": 1, "tensors": {}}')
    for number in range(neighbours):
        generate(tmp_path, name=f"Other{number}")
    graph = generate(tmp_path, EVERYTHING)
    before = contents(tmp_path)
    with disk_full_after(4096):
        run = golden("generate", tmp_path, "--name", "Case", "--q-dims", dims, "--v-dims", dims)
    assert (run.status, contents(tmp_path)) == (2, before)
    assert FULL in run.err
    assert too_large in run.err
    succeed("check", graph)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ("--dtype f32", "--dtype must be one of f16, bf16, fp8"),
        ("--causal yes", "--causal must be one of"),
        ("--q-dims 2,4,5", "--q-dims must be B,H,S,D"),
        ("--q-dims 2,4,0,16", "--q-dims must be B,H,S,D"),
        ("--q-dims 2x4x5x16", "--q-dims must be whole numbers"),
        ("--v-dims 3,2,9,16", "same batch size"),
        ("--v-dims 2,3,9,16", "4 query heads cannot be shared among 3"),
        ("--v-dims 2,2,100000000,16", "limit of 2^28 elements"),
        ("--q-dims 2,4,100000,16 --v-dims 2,2,100000,16", "limit of 2^33"),
        ("--window-left -2", "--window-left"),
        ("--seed -1", "--seed"),
        ("--amplitude nan", "--amplitude"),
        ("--scale inf", "--scale"),
        ("--seq-lens-q 5,5", "--seq-lens-kv must be 2 lengths"),
        ("--seq-lens-q 5,6 --seq-lens-kv 1,1", "--seq-lens-q must be 2 lengths, each from 0 to 5"),
        ("--name ../Up", "plain file name"),
        ("--name c:d", "plain file name"),
        ("--name Case.meta", "another bundle's meta file"),
        ("--tier smoke", "--tier fixes its own bundles"),
    ],
)
def test_bad_options_are_named_and_nothing_is_written(tmp_path, options, named):
    small = ["--name", "Case", "--q-dims", "2,4,5,16", "--v-dims", "2,2,9,16"]
    run = golden("generate", tmp_path / "new", *small, *options.split())
    assert run.status == 2
    assert named in run.err
    assert not list(tmp_path.iterdir())


def test_someone_elses_json_is_not_overwritten(tmp_path):
    (tmp_path / "config.json").write_text("{}")
    run = golden("generate", tmp_path, "--name", "config", "--q-dims", "1,1,1,8", "--v-dims", "1,1,1,8")
    assert (run.status, contents(tmp_path)) == (2, {"config.json": b"{}"})
    assert "config.json is in the way" in run.err


@pytest.mark.parametrize("name", ["12345", "yes", "- b #c", "größe [1]*", "v1.2"])
def test_a_name_stays_text(tmp_path, name):
    graph = generate(tmp_path, name=name)
    assert yaml.safe_load(pointer(graph).read_text())["outs"][0]["path"] == f"{name}.tensor0.bin"
    assert "1 passed" in succeed("check", tmp_path).out


def test_the_lock_follows_the_bundles_below_it(tmp_path):
    lock = tmp_path / "golden.lock"
    lock.write_text('{"format_version": 1, "tensors": {}}')
    pointer(generate(tmp_path / "deleted")).unlink()
    generate(tmp_path / "kept", "--stats")
    generate(tmp_path / "kept", "--remote team")
    assert json.loads(lock.read_text())["tensors"] == {
        f"kept/{name}": {
            "md5": hashlib.md5(data).hexdigest(),
            "sha256": hashlib.sha256(data).hexdigest(),
            "size": len(data),
            "remote": "team",
        }
        for name, data in contents(tmp_path / "kept", "*.bin").items()
    }

    with editing(lock) as document:
        document["format_version"] = 2
    before = contents(tmp_path)
    run = golden("generate", tmp_path, "--tier", "smoke")
    assert (run.status, contents(tmp_path)) == (2, before)
    assert "golden.lock has format_version 2" in run.err
