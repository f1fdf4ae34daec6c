"""Races in global memory, and workgroups that wait for each other."""

import subprocess
import sys

import numpy as np
import pytest

from gfxforge.emulator import Fault, Machine
from tests.emulator.assembled import hsaco, run

# v3 is zero, v4 the workgroup's number from 1, and s2 that from 0.
START = "v_mov_b32 v3, 0; v_add_nc_u32 v4, s2, 1"
WAIT = "s_waitcnt vmcnt(0) lgkmcnt(0); s_waitcnt_vscnt null, 0"
STORE, LOAD = "global_store_dword v3, v4, s[4:5]", f"global_load_dword v2, v3, s[4:5]; {WAIT}"
ADD = "global_atomic_add v3, v4, s[4:5]"
OWN, NEIGHBOURS = "global_store_dword v1, v4, s[4:5]", "v_xor_b32 v5, 128, v1; global_load_dword v2, v5, s[4:5]"
UPDATE = f"{LOAD}; v_add_nc_u32 v4, 1, v2; v_cmpx_eq_u32 0, v0; {STORE}; s_mov_b32 exec_lo, -1"
RAISE_FLAG = f"{WAIT}; global_store_dword v3, v4, s[4:5] offset:4"
AWAIT_FLAG = (
    f"again: global_load_dword v2, v3, s[4:5] offset:4 glc dlc; {WAIT}; v_cmp_eq_u32 vcc_lo, 0, v2; "
    "s_cbranch_vccnz again"
)


def either(first, others, which=0):
    return f"s_cmp_eq_u32 s2, {which}; s_cbranch_scc0 others; {first}; s_endpgm; others: {others}"


# The code, the waves of a workgroup, the workgroups, and the two accesses.
RACES = {
    "two stores": (STORE, 1, 2, "store", "store"),
    "lanes of one store": ("global_store_dword v3, v0, s[4:5]", 1, 1, "store", "store"),
    "a load after a store": (either(STORE, LOAD), 1, 2, "load", "store"),
    "a store after a load": (either(LOAD, STORE), 1, 2, "store", "load"),
    "a store after its own load and another's": (f"{LOAD}; {either('s_nop 0', STORE)}", 1, 2, "store", "load"),
    "a first store that changes nothing": (either(STORE.replace("v4", "v3"), STORE), 1, 2, "store", "store"),
    "one byte of a word": (either(STORE, "global_load_ubyte v2, v3, s[4:5]"), 1, 2, "load", "store"),
    "a scalar load": (either(STORE, "s_load_dword s8, s[4:5], 0"), 1, 2, "load", "store"),
    "clearing a sum that others add to": (either(STORE.replace("v4", "v3"), ADD), 1, 2, "atomic", "store"),
    "reading a sum that others add to": (f"{ADD}; {LOAD}", 1, 2, "load", "atomic"),
    "waves that each add one": (f"{LOAD}; v_add_nc_u32 v4, 1, v2; {STORE}", 2, 1, "store", "load"),
    "a value that one wave updates and another uses": (f"{UPDATE}; {OWN} offset:4", 2, 1, "store", "load"),
    "waves with no barrier": (f"{OWN}; {WAIT}; {NEIGHBOURS}; {WAIT}; ds_write_b32 v1, v2", 2, 1, "load", "store"),
    "a barrier, which is for one workgroup": (
        either(f"{STORE}; s_barrier", f"s_barrier; {LOAD}"),
        2,
        2,
        "load",
        "store",
    ),
    "a flag that is raised too early": (
        either(f"{RAISE_FLAG}; {STORE}", f"{AWAIT_FLAG}; {LOAD}"),
        1,
        2,
        "load",
        "store",
    ),
    "workgroups of different batches": (
        either(LOAD, f"s_cmp_eq_u32 s2, 999; s_cbranch_scc0 end; {STORE}; end:"),
        1,
        1000,
        "store",
        "load",
    ),
}
CORRECT = {
    "equal stores, read back": (f"v_mov_b32 v4, 7; {STORE}; {LOAD}; ds_write_b32 v1, v2", 2, 2),
    "neighbouring bytes": ("global_store_byte v4, v4, s[4:5]", 1, 9),
    "a wave's own store": (f"{STORE}; {WAIT}; {LOAD}; ds_write_b32 v1, v2", 1, 1),
    "a barrier": (f"{OWN}; {WAIT}; s_barrier; {NEIGHBOURS}; {WAIT}; ds_write_b32 v1, v2", 2, 1),
    "a value that one wave updates and another drops": (f"{UPDATE}; v_mov_b32 v4, 1; {OWN} offset:4", 2, 1),
    "atomics": (ADD, 2, 5),
    "a flag": (either(f"{STORE}; {RAISE_FLAG}", f"{AWAIT_FLAG}; {LOAD}"), 1, 3),
    "a flag from a later batch": (either(f"{STORE}; {RAISE_FLAG}", f"{AWAIT_FLAG}; {LOAD}", 599), 1, 600),
}


@pytest.mark.parametrize("case", RACES)
def test_a_race_names_both_accesses(case):
    body, waves, grid, later, earlier = RACES[case]
    with pytest.raises(Fault, match=r"a race in global memory at byte .* of argument 0") as raised:
        run("gfx1030", f"{START}; {body}", np.zeros(65, np.uint32), waves=waves, grid=grid, threads=1)
    fault, other = raised.value, raised.value.other
    assert fault.kind == "race"
    assert later in fault.instruction
    assert earlier in other.instruction
    assert (fault.workgroup, fault.wave, fault.lane) != (other.workgroup, other.wave, other.lane)
    assert f"`{other.instruction}` at {other.address:#x}, workgroup {other.workgroup}" in str(fault)
    run("gfx1030", f"{START}; {body}", np.zeros(65, np.uint32), waves=waves, grid=grid, global_races=False)


@pytest.mark.parametrize("case", CORRECT)
def test_ordered_accesses_are_not_reported(case):
    body, waves, grid = CORRECT[case]
    memory = np.zeros(65, np.uint32)
    run("gfx1030", f"{START}; {body}", memory, waves=waves, grid=grid)
    assert memory[0]


def test_two_views_of_one_array_race():
    machine, memory = Machine("gfx1030"), np.zeros(65, np.uint32)
    through_pointer = f"s_load_dwordx2 s[4:5], s[4:5], 8; {WAIT}; {LOAD}"
    kernel = machine.load(hsaco("gfx1030", f"{START}; {either(STORE, through_pointer)}")).kernel("test")
    with machine.map(memory[:1], name="the other view") as view:
        memory[2:4].view(np.uint64)[0] = view.address
        with pytest.raises(Fault, match="a race in global memory at byte 0 of the other view"):
            kernel.launch(2, 32, [memory])


def test_a_flag_that_nobody_raises_ends_at_the_limit():
    with pytest.raises(Fault, match="polled global memory 200 times") as raised:
        run("gfx1030", f"{START}; {AWAIT_FLAG}", np.zeros(2, np.uint32), grid=600, step_limit=20_000)
    assert raised.value.kind == "steps"
    assert raised.value.instruction.startswith("global_load_dword")


def test_threads_share_out_the_grid_and_report_the_first_fault():
    body = f"{START}; v_lshlrev_b32 v3, 2, s2; {STORE}"
    memory = np.zeros(1000, np.uint32)
    run("gfx1030", body, memory, grid=1000, threads=3)
    assert memory.tolist() == list(range(1, 1001))
    with pytest.raises(Fault, match="out of bounds") as raised:
        run("gfx1030", body, memory[:300], grid=1000, threads=3)
    assert raised.value.workgroup == (300, 0, 0)


def test_a_fault_stops_the_other_threads():
    """The later workgroups would loop for 2^62 instructions."""
    body = f"{START}; {either('s_trap 2', 'again: s_branch again')}"
    with pytest.raises(Fault, match="trapped"):
        run("gfx1030", body, np.zeros(1), grid=1000, threads=2, step_limit=2**62)


def test_a_launch_may_follow_the_main_threads_end(tmp_path):
    (tmp_path / "test.hsaco").write_bytes(hsaco("gfx1030", ""))
    program = """
import atexit, sys
from gfxforge.emulator import Machine
kernel = Machine("gfx1030", threads=2).load(open(sys.argv[1], "rb").read()).kernel("test")
atexit.register(lambda: print(kernel.launch(1000, 32, [None])))
"""
    assert subprocess.check_output([sys.executable, "-c", program, tmp_path / "test.hsaco"], text=True) == "None\n"
