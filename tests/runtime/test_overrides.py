"""What a GPU is given when HSA_OVERRIDE_GFX_VERSION makes HIP report another chip."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from gfxforge.hardware.detect.gpus import best_hip_index
from gfxforge.runtime import DeviceUnavailableError
from gfxforge.toolchain.elf_flags import relabelled
from tests.hardware.conftest import _no_gpu_variables, machine
from tests.runtime.behaviour import STEP
from tests.runtime.fake_hip import FakeHip
from tests.runtime.programs import hsaco, kernel

__all__ = ["_no_gpu_variables", "machine"]

# HIP asks comgr for an object's target, and compares that with the GPU's.
ASK_COMGR = """
import sys
from ctypes import CDLL, byref, c_size_t, c_uint64, create_string_buffer
comgr, code, data, name = CDLL(sys.argv[1]), sys.stdin.buffer.read(), c_uint64(), create_string_buffer(99)
assert not comgr.amd_comgr_create_data(8, byref(data))
assert not comgr.amd_comgr_set_data(data, c_size_t(len(code)), code)
assert not comgr.amd_comgr_get_data_isa_name(data, byref(c_size_t(99)), name)
print(name.value.decode())
"""


@pytest.mark.parametrize(
    ("chip", "value", "reported", "loaded"),
    [
        ("gfx1010", "10.3.0", "gfx1030", "gfx1010"),  # it has no dot product
        ("gfx1010", "10.1.2", "gfx1012:xnack-", "gfx1010"),
        ("gfx90c", "9.0.0", "gfx900:xnack-", "gfx900"),
        ("gfx90c", "9.0.6", "gfx906:sramecc-:xnack-", "gfx90c"),
        ("gfx1032", "10.3.0", "gfx1030", "gfx1030"),
        ("gfx1103", "11.0.0", "gfx1100", "gfx1103"),  # it has fewer registers
        ("gfx1151", "11.0.0", "gfx1100", "gfx1151"),
    ],
)
def test_the_code_is_safe_for_the_chip_and_bears_the_name_that_hip_wants(machine, chip, value, reported, loaded):
    machine.add_gpu(chip)
    machine.set(HSA_OVERRIDE_GFX_VERSION=value)
    library, data = FakeHip([reported], chips=[loaded]), np.zeros(64, np.float32)
    device = library.open(0)
    assert (device.arch.name, machine.survey().selected.loaded_arch.name, best_hip_index()) == (loaded, loaded, 0)
    kernel(device, "bump").launch(1, 64, [data, STEP])
    assert (data == STEP).all()


@pytest.mark.parametrize(
    ("chip", "value", "reported", "cause"),
    [
        ("gfx1032", "11.0.0", "gfx1100", "drive a rdna2 chip as rdna3"),
        ("gfx906", "9.0.10", "gfx90a", "drive a gcn5 chip as cdna2"),
        (80003, "9.0.0", "gfx900", "gfx803 is an unknown chip"),
        (None, "10.3.0", "gfx1030", "cannot be found out"),
    ],
)
def test_an_unsafe_override_is_refused(machine, chip, value, reported, cause):
    if chip:
        machine.add_gpu(chip)
    machine.set(HSA_OVERRIDE_GFX_VERSION=value)
    with pytest.raises(DeviceUnavailableError, match=f"HSA_OVERRIDE_GFX_VERSION={value} .*{cause}.*unset it"):
        FakeHip([reported]).open(0)


def test_the_reported_chips_objects_and_images_are_refused(machine):
    machine.add_gpu("gfx1010")
    machine.set(HSA_OVERRIDE_GFX_VERSION="10.3.0")
    library = FakeHip(["gfx1030"], chips=["gfx1010"])
    with pytest.raises(ValueError, match="for gfx1030, and hip:0 is gfx1010, although HSA_OVERRIDE_GFX_VERSION"):
        library.open(0).load(hsaco("gfx1030"))
    with pytest.raises(ValueError, match="images in another layout"):
        library.open(0).surface(np.zeros((2, 2), np.float32))
    assert not {"load_module", "create_array"} & set(library.calls)


def test_two_cards_under_one_name_are_told_apart_by_their_bus(machine):
    machine.add_gpu("gfx1030", location_id=3 << 8)
    machine.add_gpu("gfx1010", location_id=7 << 8)
    machine.set(HSA_OVERRIDE_GFX_VERSION="10.3.0")
    assert [FakeHip(["gfx1030"], bus=bus).open(0).arch.name for bus in (3, 7)] == ["gfx1030", "gfx1010"]


def test_without_kfd_the_cards_name_gives_the_chip(machine):
    machine.become_wsl()
    machine.set(HSA_OVERRIDE_GFX_VERSION="10.3.0")
    assert FakeHip(["gfx1030"], name="AMD Radeon RX 5700 XT").open(0).arch.name == "gfx1010"


@pytest.mark.parametrize(("chip", "target"), [("gfx1010", "gfx1030"), ("gfx90c", "gfx906:sramecc-:xnack-")])
def test_amds_own_reader_takes_the_new_name(chip, target):
    folder = Path(os.environ["GFXFORGE_TEST_HIP"]).absolute() / "lib"
    command = [sys.executable, "-c", ASK_COMGR, min(folder.glob("libamd_comgr.so*"))]
    said = subprocess.check_output(command, input=relabelled(hsaco(chip), target))
    assert said.decode().strip() == f"amdgcn-amd-amdhsa--{target.partition(':')[0]}"
