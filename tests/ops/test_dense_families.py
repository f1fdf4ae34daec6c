import pytest

from gfxforge.hardware.arch import FAMILY_SAMPLES
from tests.ops.dense_behaviour import DenseBehaviour


@pytest.mark.parametrize("device", [f"emulator:{arch}" for arch in FAMILY_SAMPLES])
class TestDense(DenseBehaviour):
    pass
