"""What the emulator reports, and what it must let pass."""

import numpy as np
import pytest

from gfxforge.emulator import Fault, Machine
from tests.emulator.assembled import hsaco, run

LOAD, STORE = "global_load_dword v2, v1, s[4:5]", "global_store_dword v1, v2, s[4:5]"
WAIT = "s_waitcnt vmcnt(0) lgkmcnt(0)"
WRITE, READ_OTHER_WAVES = "ds_write_b32 v1, v0", f"v_xor_b32 v3, 128, v1; ds_read_b32 v2, v3; {WAIT}"
SKIP_IN_FIRST_WAVE = "v_readfirstlane_b32 s8, v0; s_cmp_eq_u32 s8, 0; s_cbranch_scc1 skip"
EIGHT_BYTES, BUFFER_LOAD = "s_mov_b32 s6, 8; s_mov_b32 s7, 0x31016fac", "buffer_load_dword v2, v1, s[4:7], 0 offen"
ZEROS = f"v_mov_b32 v3, 0; ds_write2_b32 v3, v3, v3 offset1:1; {WAIT}; s_barrier"

FAULTS = {
    "reading a sum that other waves add to": ("race", 0, f"{ZEROS}; ds_add_u32 v3, v0; ds_read_b32 v2, v3"),
    "a load past the end": ("bounds", 31, f"{LOAD} offset:4"),
    "a store before the start": ("bounds", 0, f"v_mov_b32 v2, 1; {STORE} offset:-4"),
    "LDS past the allocation": ("bounds", 6, "ds_read_b32 v2, v1 offset:1000"),
    "a register past the allocation": ("bounds", 0, "v_mov_b32 v200, 0"),
    "storing an unwritten register": ("unwritten", 0, STORE),
    "storing unwritten LDS": ("unwritten", 0, f"ds_read_b32 v2, v1; {WAIT}; {STORE}"),
    "an unwritten address": ("unwritten", 0, "global_load_dword v2, v9, s[4:5]"),
    "an unwritten branch": ("unwritten", 0, "s_cmp_lt_u32 s20, 0x7f000000; s_cbranch_scc1 next; next:"),
    "no barrier": ("race", 0, f"{WRITE}; {WAIT}; {READ_OTHER_WAVES}"),
    "a barrier without a wait": ("race", 0, f"{WRITE}; s_barrier; {READ_OTHER_WAVES}"),
    "no wait for a load": ("wait", 0, f"{LOAD}; v_add_f32 v3, v2, v2"),
    "too short a wait": ("wait", 0, f"{LOAD}; global_load_dword v3, v1, s[4:5]; s_waitcnt vmcnt(1); v_mov_b32 v4, v3"),
    "scalar loads out of order": (
        "wait",
        0,
        "s_load_dword s8, s[4:5], 0; s_load_dword s9, s[4:5], 4; s_waitcnt lgkmcnt(1); s_mov_b32 s10, s8",
    ),
    "a barrier that a wave never reaches": (
        "barrier",
        0,
        f"{SKIP_IN_FIRST_WAVE}; s_barrier; s_endpgm; skip: s_branch skip",
    ),
    "an endless loop": ("steps", 0, "again: s_branch again"),
    "an unknown instruction": ("unknown", 0, "v_cubeid_f32 v2, v0, v0, v0"),
    "an unknown modifier": ("unknown", 0, "ds_read_b32 v2, v1 gds"),
    "a trap": ("trap", 0, "s_trap 2"),
}
HARMLESS = {
    "a barrier after a wait": f"{WRITE}; {WAIT}; s_barrier; {READ_OTHER_WAVES}; {STORE}",
    "equal values that race": f"v_mov_b32 v2, 0; ds_write_b32 v2, v2; ds_read_b32 v2, v2; {WAIT}; {STORE}",
    "poison that is discarded": f"v_add_f32 v2, v9, v9; v_cndmask_b32 v2, v2, v0, exec_lo; {STORE}",
    "a lock in LDS": (
        f"{ZEROS}; v_mov_b32 v4, 1; v_readfirstlane_b32 s8, v0; again: ds_cmpst_rtn_b32 v5, v3, v3, v4; {WAIT}; "
        f"v_readfirstlane_b32 s9, v5; s_cmp_eq_u32 s9, 0; s_cbranch_scc0 again; ds_read_b32 v2, v3 offset:4; {WAIT}; "
        f"v_add_nc_u32 v2, 1, v2; ds_write_b32 v3, v2 offset:4; ds_write_b32 v3, v3; {WAIT}; {STORE}"
    ),
    "a load that starts a loop of exchanges": (
        f"{ZEROS}; ds_read_b32 v2, v3; {WAIT}; ds_cmpst_rtn_b32 v2, v3, v2, v0; {WAIT}; {STORE}"
    ),
    "a wave that has ended": f"{SKIP_IN_FIRST_WAVE}; s_barrier; skip: v_mov_b32 v2, 0; {STORE}",
    "a buffer load past its range": f"{EIGHT_BYTES}; {BUFFER_LOAD} offset:4000; {WAIT}; {STORE}",
}


@pytest.mark.parametrize("case", FAULTS)
def test_a_fault_says_where(case):
    kind, lane, body = FAULTS[case]
    with pytest.raises(Fault, match=r"(?s)in kernel test .* instruction `.*` .* workgroup \(0, 0, 0\)") as raised:
        run("gfx1030", body, np.zeros(64, np.uint32), waves=2, step_limit=2000)
    assert (raised.value.kind, raised.value.lane) == (kind, lane)


@pytest.mark.parametrize("case", HARMLESS)
def test_correct_code_raises_no_alarm(case):
    memory = np.full(64, 999, np.uint32)
    run("gfx1030", HARMLESS[case], memory, waves=2)
    assert (memory < 64).all()


@pytest.mark.parametrize(
    ("arch", "wgp_mode", "access", "faults"),
    [
        ("gfx1010", 1, "ds_read_b64 v[4:5], v3 offset:4", True),
        ("gfx1012", 1, "ds_write_b128 v3, v[4:7] offset:8", True),
        ("gfx1010", 1, "ds_read_b96 v[4:6], v3 offset:12", True),
        ("gfx1010", 1, "v_add_nc_u32 v3, 4, v3; ds_read_b64 v[4:5], v3 offset:4", False),
        ("gfx1010", 1, "ds_read2_b32 v[4:5], v3 offset0:1 offset1:2", False),
        ("gfx1010", 0, "ds_read_b64 v[4:5], v3 offset:4", False),
        ("gfx1030", 1, "ds_read_b64 v[4:5], v3 offset:4", False),
    ],
)
def test_rdna1_needs_wide_lds_accesses_aligned_in_wgp_mode(arch, wgp_mode, access, faults):
    code = hsaco(arch, f"v_lshlrev_b32 v3, 4, v0; {access}", directives=f".amdhsa_workgroup_processor_mode {wgp_mode}")
    try:
        Machine(arch).load(code).kernel("test").launch(1, 32, [np.zeros(1, np.uint32)])
        kind = None
    except Fault as fault:
        kind = fault.kind
    assert kind == ("alignment" if faults else None)


def test_an_object_or_arguments_that_do_not_match():
    with pytest.raises(Fault, match="the object is for gfx1030, but the device is a gfx1031"):
        Machine("gfx1031").load(hsaco("gfx1030", ""))
    kernel = Machine("gfx1030").load(hsaco("gfx1030", "", threads=256)).kernel("test")
    for block, args, message in [
        (32, [], "takes 1 arguments"),
        (32, [np.int32(1)], "has 8 bytes"),
        (512, [None], "256"),
    ]:
        with pytest.raises(Fault, match=message):
            kernel.launch(1, block, args)


def test_an_address_that_loses_its_carry_faults():
    """Every buffer lies across a 4 GiB boundary."""
    add = "v_mov_b32 v3, s5; v_add_co_u32 v2, vcc_lo, s4, v1"
    carry, store = "v_add_co_ci_u32 v3, vcc_lo, 0, v3, vcc_lo", "global_store_dword v[2:3], v0, off"
    memory = np.zeros(32, np.uint32)
    run("gfx1030", f"{add}; {carry}; {store}", memory)
    assert memory.tolist() == list(range(32))
    with pytest.raises(Fault, match="out of bounds"):
        run("gfx1030", f"{add}; {store}", memory)


def test_counts():
    conflicted = "v_lshlrev_b32 v3, 3, v0; ds_write_b32 v3, v0"
    counts = run("gfx1030", f"{LOAD}; {conflicted}; v_exp_f32 v4, v0; {WAIT}", np.zeros(32), grid=300, counts=True)
    assert {unit: counts.by_unit[unit] for unit in ("valu", "trans", "lds", "vmem")} == {
        "valu": 600,
        "trans": 300,
        "lds": 300,
        "vmem": 300,
    }
    assert (counts.lds_cycles, counts.lds_conflict_cycles) == (600, 300)
    assert (counts.global_read_bytes, counts.unique_read_bytes) == (300 * (128 + 8), 128 + 8)
    assert counts.median_load_to_wait == 3


def test_an_unwritten_value_is_traced_to_its_read():
    """Of two reads of unwritten LDS, the later is discarded."""
    reads = f"ds_read_b32 v6, v1 offset:512; ds_read_b32 v2, v1; {WAIT}"
    with pytest.raises(Fault, match="byte 512 of LDS was read before anything wrote it") as raised:
        run("gfx1030", f"{reads}; v_add_f32 v2, v6, v6; {STORE}", np.zeros(32, np.uint32))
    assert raised.value.other.instruction == "ds_read_b32 v6, v1 offset:512"


def test_an_lds_race_names_both_accesses():
    with pytest.raises(Fault, match="an LDS race") as raised:
        run("gfx1030", FAULTS["no barrier"][2], np.zeros(64, np.uint32), waves=2)
    fault, other = raised.value, raised.value.other
    assert (fault.instruction, fault.wave) == ("ds_read_b32 v2, v3", 0)
    assert (other.instruction, other.workgroup, other.wave, other.lane) == (WRITE, (0, 0, 0), 1, 0)


def test_a_narrow_access_may_be_widened_to_its_word():
    """As LLVM compiles an atomic add, and a scalar load, of the last 16 bits of a buffer."""
    seed = f"s_mov_b32 exec_lo, 1; s_load_dword s8, s[4:5], 0; global_load_dword v3, v1, s[4:5]; {WAIT}"
    swap = "global_atomic_cmpswap v2, v1, v[2:3], s[4:5] glc"
    memory = np.array([5, 9], np.uint16)
    run("gfx1030", f"{seed}; v_add_nc_u32 v2, 1, v3; {swap}", memory[:1])
    assert memory.tolist() == [6, 9]
    for body in (f"{seed}; v_add_nc_u32 v2, 0x10000, v3; {swap}", seed, "s_load_dword s8, s[4:5], 4"):
        with pytest.raises(Fault, match=r"out of bounds.*argument 0, which has 2"):
            run("gfx1030", body, memory[:1])
    assert memory.tolist() == [6, 9]
