"""Which instructions count as run, and which count at all."""

import numpy as np
import pytest

from gfxforge.emulator import Machine
from tests.emulator.assembled import hsaco

ARCH = "gfx1032"
SKIPPABLE = "s_load_dword s6, s[4:5], 0; s_waitcnt lgkmcnt(0); s_cmp_eq_u32 s6, 0; s_cbranch_scc1 end; {}; end:"


def covered(body, *flags):
    code, machine = hsaco(ARCH, body), Machine(ARCH)
    with machine.coverage(code) as coverage:
        for flag in flags:
            machine.load(code).kernel("test").launch(1, 32, [np.array([flag], np.uint32)])
    return coverage


@pytest.mark.parametrize(("flags", "missed"), [([0], 2), ([1], 0), ([0, 1], 0), ([1, 0], 0), ([], 10)])
def test_launches_add_up(flags, missed):
    coverage = covered(SKIPPABLE.format("v_mov_b32 v2, 1; v_mov_b32 v3, 2"), *flags)
    assert (len(coverage.code), len(coverage.missed), coverage.share) == (10, missed, 1 - missed / 10)


def test_a_trap_counts_and_what_follows_it_does_not():
    coverage = covered(SKIPPABLE.format("s_trap 2; v_mov_b32 v2, 1"), 0)
    assert [line.text for line in coverage.missed] == ["s_trap 2"]


def test_padding_does_not_count():
    assert covered("s_branch end; s_nop 0; s_nop 0; end:", 0).share == 1


def test_code_that_only_a_computed_jump_could_reach_counts():
    coverage = covered("s_branch end; v_mov_b32 v2, 1; end:", 0)
    assert [line.text for line in coverage.missed] == ["v_mov_b32_e32 v2, 1"]


def test_another_objects_launch_does_not_count():
    watched, other, machine = hsaco(ARCH, "v_mov_b32 v2, 1"), hsaco(ARCH, "v_mov_b32 v2, 2"), Machine(ARCH)
    with machine.coverage(watched) as coverage:
        machine.load(other).kernel("test").launch(1, 32, [np.zeros(1, np.uint32)])
    assert coverage.share == 0
