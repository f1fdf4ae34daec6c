"""A sample of the foreign kernels in triton_kernels.py, with every package and every architecture."""

import pytest

from tests.programs.triton_kernels import run

SAMPLE = {
    "gfx942": ["liger-rope", "vllm-unified"],
    "gfx950": ["fla-hgrn"],
    "gfx1100": ["liger-cross_entropy", "liger-embedding"],
    "gfx1201": ["inductor-embedding"],
}


@pytest.mark.parametrize("arch", SAMPLE)
def test_right_results_and_no_fault(arch):
    assert list(run(arch, SAMPLE[arch])) == SAMPLE[arch]
