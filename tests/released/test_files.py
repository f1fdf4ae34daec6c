"""The bundle, the PTX files and the tuning table that the first release stored."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from gfxforge.cli.main import main
from gfxforge.golden.ptx_launch import read_launch_file
from gfxforge.golden.ptx_recording import Recording
from gfxforge.kernels.tiling import Tiling
from gfxforge.kernels.tuning import read_table, update_table
from tests.golden.commands import configure, succeed, take_tensors

DATA = Path(__file__).parent / "data"


@pytest.fixture
def bundle(tmp_path):
    return Path(shutil.copytree(DATA / "bundle", tmp_path / "bundle", copy_function=shutil.copyfile))


def test_the_bundle_passes(bundle):
    (checked,) = json.loads(succeed("check", bundle, "--json").out)["bundles"]
    assert checked["state"] == "passed"
    assert [tensor["passed"] for tensor in checked["tensors"]] == [True, True]  # the output and the LSE


def test_the_bundles_pointer_brings_its_tensors_back(tmp_path, bundle):
    (tmp_path / "remote").mkdir()
    configure(tmp_path, {"store": str(tmp_path / "remote")})
    succeed("push", bundle)
    tensors = take_tensors(bundle)
    succeed("pull", bundle)
    assert take_tensors(bundle) == tensors


def test_the_ptx_meets_its_recording(capsys):
    source, recording = (str(DATA / f"image_filters.{suffix}") for suffix in ("ptx", "npz"))
    assert main(["ptx", source, "--arch", "gfx1032", "--check", recording, "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["check"]["passed"], report["check"]["unchecked"]) == (True, [])


def test_the_launch_file_gives_what_was_recorded_from_it():
    arrays, launches = read_launch_file(DATA / "image_filters.json")
    recording = Recording.read(DATA / "image_filters.npz")
    assert [launch.to_json() for launch in launches] == [launch.to_json() for launch in recording.launches]
    np.testing.assert_equal(dict(arrays), dict(recording.arrays))


def test_the_tuning_table_reads_and_keeps_its_entry(tmp_path):
    released = {("gfx1100", "attention_wmma_f16_d128"): Tiling(16, 32, row_waves=8, queries_in_lds=True)}
    assert read_table(DATA / "tuning.json") == released
    path, added = tmp_path / "tuning.json", {("gfx1100", "attention_wmma_f16_d64"): Tiling(16, 32)}
    shutil.copyfile(DATA / "tuning.json", path)
    update_table(path, added)
    assert read_table(path) == released | added
