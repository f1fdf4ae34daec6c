"""The memory that a plan counts on an APU."""

import json

import pytest

from gfxforge.cli.main import main
from gfxforge.hardware import Backend, probe
from gfxforge.hardware.detect.capabilities import GIB
from tests.hardware.machines import write

STRIX_HALO = {"carve_out": 0.5, "gtt": 110, "ram": 127, "available": 120}


def memory():
    return probe().total_memory_bytes / GIB, probe().free_memory_bytes / GIB


@pytest.mark.parametrize("kfd_gives", [0.5, 110])
def test_a_model_fits_strix_halos_gtt(machine, capsys, kfd_gives):
    machine.add_apu("gfx1151", **STRIX_HALO, kfd_gives=kfd_gives, used=0.25, gtt_used=2)
    assert (memory(), machine.problems()) == ((110, 108), {})
    assert main(["plan", "--params", "1.5B", "--seq-len", "2048"]) == 0
    capsys.readouterr()
    assert main(["doctor", "--json", "--sysfs", str(machine.sysfs), "--dev", str(machine.dev)]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["plan_error"], report["selected"]["memory_pool"]) == (None, "GTT")


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"available": 40}, (110, 40)),  # the host's programs hold the same RAM
        ({"ram": 62, "available": 60}, (62, 60)),  # a limit above the RAM
        ({"kfd_gives": 64}, (64, 64)),  # ttm.pages_limit
        ({"carve_out": 96, "gtt": 15, "ram": 31, "available": 20, "used": 1, "gtt_used": 3}, (96, 95)),
    ],
)
def test_no_byte_counts_twice(machine, changes, expected):
    machine.add_apu("gfx1151", **STRIX_HALO | changes)
    assert (memory(), machine.problems()) == (expected, {})


def test_an_older_linux_reaches_only_the_carve_out_unless_its_driver_is_amds(machine):
    machine.add_apu("gfx90c", carve_out=2, gtt=7, ram=14, available=10, linux=(6, 1))
    assert memory() == (2, 2)
    assert "Linux 6.10 or later" in machine.problems()["apu-memory"].fix
    write(machine.sysfs / "module/amdgpu/version", "6.12.12\n")
    assert (memory(), machine.problems()) == ((7, 7), {})


def test_torch_does_not_hide_what_the_host_uses(machine):
    machine.add_apu("gfx1103", carve_out=2, gtt=16, ram=30, available=9, kfd_gives=16)
    machine.install_torch(Backend.ROCM, built_for=["gfx1103"], sees=["gfx1103"])
    assert memory() == (16, 9)


def test_a_discrete_card_does_not_count_gtt(machine):
    machine.add_apu("gfx1100", **STRIX_HALO | {"carve_out": 24})
    assert memory() == (24, 24)
