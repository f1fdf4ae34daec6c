"""flash-attn's own tests of padded batches, on the emulator."""

import pytest

from tests.programs import emulated, sample


@pytest.mark.parametrize(("arch", "case"), emulated.cases(emulated.DENSE))
def test_upstream(arch, case, monkeypatch):
    monkeypatch.setenv("GFXFORGE_DEVICE", f"emulator:{arch}")
    case.run("cpu")


def test_the_whole_sample_has_300_different_cases_from_all_tests_but_one():
    """The smallest case of `race_condition` takes 251 passes, forward and backward, over 240 heads. A GPU runs it."""
    cases = [each.values[1] for each in emulated.cases(emulated.DENSE + emulated.PACKED_AND_CACHED)]
    assert len(set(map(str, cases))) >= 300
    assert sample.names("cpu") - {case.test for case in cases} == {"race_condition"}
