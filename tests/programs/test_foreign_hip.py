"""Each foreign HIP kernel, on one architecture. tests/hip_source/test_foreign.py runs them on the others."""

import pytest

from tests.hip_source.foreign import CASES, run

SOURCES = list(dict.fromkeys(case.source for case in CASES.values()))


@pytest.mark.parametrize("name", CASES)
def test_a_foreign_kernel(name):
    case = CASES[name]
    run(name, case.archs[SOURCES.index(case.source) % len(case.archs)])  # a source compiles only once


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if "gfx900" in case.archs])
def test_on_vega_which_triton_has_no_code_for(name):
    run(name, "gfx900")
