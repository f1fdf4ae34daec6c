"""HIP launches at most 65,536 workgroups along y and z, whatever the chip."""

import numpy as np
import pytest

from gfxforge.hardware.arch import FAMILY_SAMPLES
from gfxforge.ops import attention, unified_attention
from gfxforge.runtime import open_device
from gfxforge.runtime.emulated import EmulatorKernel
from tests.runtime.fake_hip import FakeHip
from tests.runtime.programs import kernel

ARGS = [None, np.float32(1)]
LARGEST = [(1, 65536, 1), (1, 1, 65536), (2**31 - 1, 1, 1)]
TOO_LARGE = [(1, 65537, 1), (1, 1, 65537), (2**31, 1, 1)]


@pytest.mark.parametrize("arch", FAMILY_SAMPLES, ids=str)
def test_the_emulator_takes_the_grids_that_hip_takes(arch):
    bump = kernel(open_device(f"emulator:{arch}"), "bump")
    for grid in LARGEST:
        bump.launch(grid, 1, ARGS, workgroups=[])
    for grid in TOO_LARGE:
        with pytest.raises(ValueError, match="65536, 65536"):
            bump.launch(grid, 1, ARGS, workgroups=[])


@pytest.mark.parametrize("arch", FAMILY_SAMPLES, ids=str)
def test_the_hip_device_refuses_a_larger_grid_before_the_driver_sees_it(arch):
    library, reached = FakeHip([arch.name]), []
    library.launch = lambda function, x, y, z, *rest: reached.append((x, y, z))
    bump = kernel(library.open(0), "bump")
    for grid in LARGEST:
        bump.launch(grid, 1, ARGS)
    for grid in TOO_LARGE:
        with pytest.raises(ValueError, match="65536, 65536"):
            bump.launch(grid, 1, ARGS)
        with pytest.raises(ValueError, match="65536, 65536"):
            bump.bind(grid, 1, ARGS[1:])
    assert reached == LARGEST


@pytest.fixture
def grids(monkeypatch):
    """The grids of the launches that the emulator accepted. It runs none of their workgroups."""
    accepted, launch = [], EmulatorKernel.launch

    def check_only(self, grid, *rest):
        launch(self, grid, *rest, workgroups=[])
        accepted.append(grid)

    monkeypatch.setattr(EmulatorKernel, "launch", check_only)
    return accepted


def test_attention_over_70000_sequences_fits_the_grid(grids):
    q = np.zeros((70000, 1, 1, 64), np.float16)
    attention(q, q, q, device="emulator:gfx1100")
    assert sum(np.prod(grid) for grid in grids) >= len(q)


@pytest.mark.parametrize("way", ["decode", "paged", "scalar"])
def test_paged_attention_over_70000_sequences_fits_the_grid(grids, way):
    q, cache = np.zeros((70000, 1, 64), np.float16), np.zeros((1, 16, 1, 64), np.float16)
    starts, lengths = np.arange(len(q) + 1, dtype=np.int32), np.ones(len(q), np.int32)
    table = np.zeros((len(q), 1), np.int32)
    call = q, cache, cache, np.empty_like(q), starts, 1, lengths, 1, 0.125, True, None, table, None, None, None, None
    unified_attention(*call, kernel=way, device="emulator:gfx1100")
    assert sum(np.prod(grid) for grid in grids) >= len(q)
