"""Every foreign kernel, on each of its architectures. tests/programs/ has the sample that CI runs."""

# needs: manual

import pytest

from tests.hip_source.foreign import CASES, run


@pytest.mark.parametrize(("name", "arch"), [(name, arch) for name, case in CASES.items() for arch in case.archs])
def test_a_foreign_kernel(name, arch):
    run(name, arch)
