import os

import pytest

from gfxforge.bench.triton_objects import OLDER_TRITON
from gfxforge.hardware.arch import FAMILY_SAMPLES
from tests.emulator.triton_checks import TritonChecks, normal  # noqa: F401

os.environ[OLDER_TRITON] = os.environ["GFXFORGE_TEST_TRITON36"]


@pytest.mark.parametrize("arch", [arch.name for arch in FAMILY_SAMPLES])
class TestTriton(TritonChecks):
    pass
