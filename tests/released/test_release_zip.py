"""The first release's zip, under kernels that have changed since."""

import json
import shutil
import warnings
import zipfile
from pathlib import Path

import numpy as np
import pytest

from gfxforge import ops
from gfxforge.cli.main import main
from gfxforge.golden.ptx import check_recording
from gfxforge.golden.ptx_recording import Recording
from gfxforge.hardware.arch import get_arch
from gfxforge.kernels.catalogue import spec_named
from gfxforge.runtime import installed_object, open_device
from gfxforge.runtime.compatibility import incompatibility
from gfxforge.runtime.emulated import EmulatorDevice
from gfxforge.runtime.installed import UnusableReleaseWarning, install
from gfxforge.runtime.manifest import Manifest
from gfxforge.runtime.objects import find_object
from gfxforge.runtime.release import Release

DATA = Path(__file__).parent / "data"
ZIP, ARCH = DATA / "release_gfx1032_ptx.zip", get_arch("gfx1032")
RELEASE = Release(ZIP)
ENTRIES = RELEASE.manifest.entries
FAULTY = {each.name for each in ENTRIES if each.name.startswith(("attention", "paged", "decode", "reduce", "scalar"))}
NAME_IN_FIRST_RELEASE = "d562a29b77bc90b2.zip"  # what its `install` called the copy


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("GFXFORGE_HOME", str(tmp_path))
    monkeypatch.delenv("GFXFORGE_OBJECTS", raising=False)
    return tmp_path


@pytest.fixture
def installed_by_the_first_release(home):
    (folder := home / "releases/gfx1032").mkdir(parents=True)
    return shutil.copyfile(ZIP, folder / NAME_IN_FIRST_RELEASE)


def test_it_installs_whole(capsys):
    assert main(["install", str(ZIP), "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert len(report["objects"]) == 49
    assert set(report["not_launched"]) == {f"{name}.hsaco" for name in FAULTY}
    assert Path(report["path"]).read_bytes() == ZIP.read_bytes()
    assert all(installed_object(ARCH, entry.file) == RELEASE.read(entry) for entry in ENTRIES)


def test_it_verifies_whole(capsys):
    """If a texture pass fails here, its arguments or its grid have changed: raise TEXTURE_CONVENTION."""
    assert main(["verify", str(ZIP), "--json"]) == 0
    objects = json.loads(capsys.readouterr().out)["objects"]
    assert [(each["name"], each["status"]) for each in objects] == [
        (entry.name, "intact" if entry.name in FAULTY or entry.kind == "ptx" else "passed") for entry in ENTRIES
    ]
    assert all("launch convention" in each["detail"] for each in objects if each["name"] in FAULTY)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("entry", ["brighten", "to_half"])
def test_its_ptx_objects_run(installed_by_the_first_release, entry):
    recording, device = Recording.read(DATA / "image_filters.npz"), open_device(f"emulator:{ARCH}")
    exact, fast = (installed_object(ARCH, f"ptx/{how}/image_filters/{entry}.hsaco") for how in ("exact", "fast"))
    assert check_recording(recording, exact, device).passed
    for launch, changed in zip(recording.launches, recording.changes, strict=True):
        if launch.entry == entry:
            after = launch.run(device, device.load(fast).kernel(entry), recording.arrays)
            for name, array in changed.items():  # contraction moves the last bit
                np.testing.assert_allclose(after[name], array, rtol=2 * np.finfo(array.dtype).eps, atol=1e-6)


@pytest.mark.filterwarnings("error")
def test_its_sound_kernels_still_serve(installed_by_the_first_release):
    (entry,) = (each for each in ENTRIES if each.name == "gemm_dot2_f16")
    assert find_object(ARCH, spec_named(entry.name)) == RELEASE.read(entry)


def test_its_faulty_kernels_are_compiled_again_after_one_warning(installed_by_the_first_release):
    q = np.ones((2, 1, 5, 64), np.float16)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        # The released kernel reads before the start of q here.
        out = ops.attention(q, q, q, q_lens=[0, 5], device=EmulatorDevice(ARCH))
        assert find_object(ARCH, spec_named("scalar_bf16_d128")) != installed_object(ARCH, "scalar_bf16_d128.hsaco")
    np.testing.assert_array_equal(out, [np.zeros_like(q[0]), q[1]])
    assert [each.category for each in caught] == [UnusableReleaseWarning]
    assert f"28 of the kernels in {installed_by_the_first_release}" in str(caught[0].message)
    assert installed_by_the_first_release.read_bytes() == ZIP.read_bytes()


def test_installing_it_again_adds_no_second_copy(installed_by_the_first_release):
    assert list(installed_by_the_first_release.parent.iterdir()) == [install(ZIP).path]


def test_its_manifest_means_the_same_in_version_2():
    assert Manifest.from_json(RELEASE.manifest.to_json()) == RELEASE.manifest


@pytest.mark.parametrize(("old", "new"), [("72e39dd1", "00000000"), ("gfx1032", "gfx1250")], ids=["sources", "gfx1250"])
def test_no_catalogue_kernel_is_launched_from_other_sources_or_without_its_prologue(old, new):
    text = zipfile.Path(ZIP, "manifest.json").read_text()
    entries = [entry for entry in Manifest.from_json(text.replace(old, new)).entries if entry.kind == "catalogue"]
    assert len(entries) == 33
    assert all("convention is unknown" in incompatibility(entry) for entry in entries)
