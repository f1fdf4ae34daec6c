"""A trace that leaves out the arithmetic has the paths and addresses of a whole run."""

import numpy as np
import pytest

from gfxforge import ops
from gfxforge.bench.capture import capture
from gfxforge.emulator import Machine
from gfxforge.hardware.arch import get_arch
from tests.emulator.assembled import hsaco, run

COUNT_DOWN = "again:; s_sub_u32 s8, s8, 1; s_cmp_lg_u32 s8, 0; s_cbranch_scc1 again"
WAIT = "s_waitcnt vmcnt(0) lgkmcnt(0)"


def summary(trace):
    requests = [(r.instruction.address, r.lanes, (r.lines - r.lines[:1]).tolist()) for r in trace.requests]
    return trace.visits, requests, trace.lds


def executed_by_both(kernel, grid, block, args, workgroups):
    """The instructions of the sliced run and of the whole one, once they are known to agree."""
    machine, found, counts = kernel._machine, [], []
    for whole in (False, True):
        before = machine.instructions
        found.append(summary(kernel.trace(kernel.geometry(grid, block, 0), args, workgroups, 128, whole=whole)))
        counts.append(machine.instructions - before)
    assert found[0] == found[1]
    return counts


@pytest.mark.parametrize(
    "count_in_v2",
    [
        f"global_load_dword v2, v1, s[4:5]; {WAIT}",
        f"v_mov_b32 v3, 7; ds_write_b32 v1, v3; ds_read_b32 v2, v1; {WAIT}",
        f"v_mov_b32 v3, 7; global_store_dword v1, v3, s[4:5]; {WAIT}; global_load_dword v2, v1, s[4:5]; {WAIT}",
        f"s_mov_b32 s9, 0; v_mov_b32 v3, 7; scratch_store_dword off, v3, s9; scratch_load_dword v2, off, s9; {WAIT}",
        "v_mov_b32 v2, 7; s_mov_b64 exec, -2; v_mov_b32 v2, 9; s_mov_b64 exec, -1",
        "v_mov_b32 v2, 7; s_mov_b32 s9, 3; v_writelane_b32 v2, s9, 5",
        "v_mov_b32 v3, 0.5; v_rcp_f32 v3, v3; v_mul_f32 v3, 4.0, v3; v_cvt_u32_f32 v2, v3",
        "v_mov_b32 v3, 2.0; v_exp_f32 v3, v3; v_cvt_u32_f32 v2, v3",
        "v_mov_b32 v3, 0x4b000000; v_add_f32 v2, 4.0, v3; v_and_b32 v2, 15, v2",
    ],
)
def test_a_loops_count_is_followed_from_wherever_it_comes(count_in_v2):
    body = f"{count_in_v2}; v_readfirstlane_b32 s8, v2; v_mul_f32 v9, v0, v0; {COUNT_DOWN}"
    kernel, memory = Machine("gfx942").load(hsaco("gfx942", body, scratch=16)).kernel("test"), np.full(64, 5, np.uint32)
    executed_by_both(kernel, 1, 64, [memory], [0])
    skipped = [
        line.text
        for at, line in kernel._module.listing.lines.items()
        if at not in kernel.control_slice.needed(frozenset())
    ]
    assert "v_mul_f32_e32 v9, v0, v0" in skipped
    assert (memory == 5).all()


def test_a_pointer_that_a_long_loop_moves_is_right_after_it():
    step = "global_load_dword v9, v1, s[4:5]; v_add_u32 v1, v0, v1; s_sub_u32 s8, s8, 1; s_cmp_lg_u32 s8, 0"
    body = f"s_mov_b32 s8, 100; again:; {step}; s_cbranch_scc1 again; global_load_dword v9, v1, s[4:5]"
    kernel = Machine("gfx942").load(hsaco("gfx942", body)).kernel("test")
    executed_by_both(kernel, 1, 64, [np.zeros(1 << 13, np.uint8)], [0])


@pytest.mark.parametrize("tests", [1, 12])
def test_a_test_of_products_repeats_its_usual_result(tests):
    # The products are 8, unless they are left out: then their registers hold poison, which is NaN.
    ones = "v_mov_b32 v12, 0x3c003c00; v_mov_b32 v13, v12"
    rarely = "; ".join(
        f"v_cmp_neq_f32 vcc, 0x41000000, v32; s_cbranch_vccz on{k}; s_nop 0; on{k}:" for k in range(tests)
    )
    step = f"v_mfma_f32_32x32x8_f16 v[32:47], v[12:13], v[12:13], 0; {rarely}"
    body = f"{ones}; s_mov_b32 s8, 100; {COUNT_DOWN.replace('again:', f'again:; {step}')}"
    kernel = Machine("gfx942").load(hsaco("gfx942", body)).kernel("test")
    executed_by_both(kernel, 1, 64, [None], [0])
    assert len(kernel.control_slice.guesses) == tests


@pytest.mark.parametrize("arch", ["gfx942", "gfx1100", "gfx1010", "gfx900"])
def test_attention_is_traced_without_its_products(arch):
    q, k, v = np.random.default_rng(0).standard_normal((3, 1, 1, 1500, 64)).astype(np.float16)
    (launch,) = capture(get_arch(arch), lambda on: ops.attention(q, k, v, causal="top_left", segments=1, device=on))
    with launch.kernel.emulated(launch.args) as (kernel, args):
        sliced, whole = executed_by_both(kernel, launch.grid, launch.block, args, [0])
        lines, needed = kernel._module.listing.lines, kernel.control_slice.needed(frozenset())
    assert sliced < whole
    assert not [lines[at].text for at in needed if lines[at].text.startswith(("v_mfma", "v_wmma", "v_exp"))]


@pytest.mark.parametrize(
    ("arch", "read", "same", "apart"),
    [
        ("gfx942", "ds_read_b128 v[8:11], v2", 20, 4),
        ("gfx942", "ds_write_b128 v2, v[8:11]", 4, 20),
        ("gfx950", "ds_read_b128 v[8:11], v2", 12, 4),
        ("gfx950", "ds_read_b96 v[8:10], v2", 20, 12),
        ("gfx950", "ds_read_b64 v[8:9], v2", 31, 32),
        ("gfx950", "ds_write_b64 v2, v[8:9]", 15, 16),
        ("gfx1100", "ds_load_b128 v[8:11], v2", 20, 4),
        ("gfx1201", "ds_load_b128 v[8:11], v2", 4, 20),
    ],
)
def test_a_lane_conflicts_only_with_those_that_are_served_with_it(arch, read, same, apart):
    def conflicts(lane):
        """Lane 0 and that one use the same banks. The others are off."""
        words = "; ".join(
            f"s_mov_b32 exec_{half}, {(1 << lane | 1) >> at & 0xFFFFFFFF}"
            for half, at in (("lo", 0), ("hi", 32))[: get_arch(arch).wave_size // 32]
        )
        body = f"v_min_u32 v2, 1, v0; v_lshlrev_b32 v2, 8, v2; {words}; {read}"
        return run(arch, body, np.zeros(1), counts=True, checks=False).lds_conflict_cycles

    assert (conflicts(same), conflicts(apart)) == (1, 0)
