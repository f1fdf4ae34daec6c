import pytest

from gfxforge.hardware.arch import FAMILY_SAMPLES
from tests.ops.paged_behaviour import PagedBehaviour


@pytest.mark.parametrize("device", [f"emulator:{arch}" for arch in FAMILY_SAMPLES])
class TestPaged(PagedBehaviour):
    pass
