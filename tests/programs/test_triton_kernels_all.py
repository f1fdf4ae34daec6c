"""All the foreign kernels in triton_kernels.py. Each architecture takes about a minute."""

# needs: manual

import pytest

from tests.programs.triton_kernels import ARCHS, CASES, run


@pytest.mark.parametrize("arch", ARCHS)
def test_right_results_and_no_fault(arch):
    launched = run(arch, list(CASES))
    assert launched.keys() == CASES.keys()
    assert len({kernel for kernels in launched.values() for kernel in kernels}) >= 32
