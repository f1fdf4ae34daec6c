"""Each foreign HIP kernel, on one architecture. tests/hip_source/test_foreign.py runs them on all four."""

import pytest

from tests.hip_source.foreign import CASES, run

SOURCES = list(dict.fromkeys(case.source for case in CASES.values()))


@pytest.mark.parametrize("name", CASES)
def test_a_foreign_kernel(name):
    case = CASES[name]
    run(name, case.archs[SOURCES.index(case.source) % len(case.archs)])  # a source compiles only once
