"""Branches, barriers, waits and the hardware's own registers."""

import re

import numpy as np

from ..arrays import Array
from ..decode.instruction import Flow, Instruction, Reader, Step
from ..decode.syntax import PRIVATE_APERTURE, SHARED_APERTURE
from ..faults import Trap, unsupported
from ..state.waves import Waves
from .operands import combine, mapped
from .registry import decodes

_HINTS = (
    "nop|clause|delay_alu|setprio|setprio_inc_wg|sleep|sleep_var|wakeup|wait_alu|waitcnt_depctr|wait_xcnt|"
    "inst_prefetch|set_inst_prefetch_distance|prefetch_inst|prefetch_inst_pc_rel|prefetch_data|prefetch_data_pc_rel|"
    "buffer_prefetch_data|dcache_inv|dcache_inv_vol|dcache_wb|dcache_wb_vol|icache_inv|gl1_inv|incperflevel|"
    "decperflevel|ttracedata|ttracedata_imm|wait_expcnt|waitcnt_expcnt|wait_event|wait_bvhcnt|wait_tensorcnt|"
    "version"
)
_COUNTERS = ("vm", "vs", "lgkm", "load", "store", "sample", "ds", "km", "async")
_MODE_REGISTER = 1
_INDEXED_OPERANDS = {"SRC0": 1, "SRC1": 2, "SRC2": 4, "DST": 8}


@decodes(rf"s_(?:{_HINTS})", "other")
def _hint(i: Instruction) -> None:
    """These change timing alone."""
    i.modifiers.clear()


@decodes(r"v_nop|v_pipeflush|v_clrexcp|ds_nop")
def _vector_hint(i: Instruction) -> None:
    pass


@decodes(r"s_set_vgpr_msb", "other")
def _select_high_registers(i: Instruction) -> None:
    """The disassembler has already applied it to the operands that follow."""


@decodes(r"s_sendmsg", "other")
def _message(i: Instruction) -> None:
    if "MSG_DEALLOC_VGPRS" not in i.text:
        raise unsupported(i.text)
    i.modifiers.clear()


@decodes(r"s_sendmsg_rtn_b(32|64)", "other")
def _ask(i: Instruction, width: str) -> Step:
    if "MSG_RTN_GET_REALTIME" not in i.text:
        raise unsupported(i.text)
    i.queues = ("smem",)
    return combine(i.dest(0, f"u{width}"), np.array, [lambda w: np.array(w.clock)])


@decodes(r"s_endpgm", "branch")
def _end(i: Instruction) -> None:
    i.flow = Flow("end")


@decodes(r"s_(?:trap|sethalt|code_end)", "branch")
def _trap(i: Instruction) -> Step:
    i.flow = Flow("end")

    def step(w: Waves) -> None:
        raise Trap("trap", "the kernel trapped")

    return step


def _relative(i: Instruction) -> int:
    return i.address + 4 + 4 * i.simm16


@decodes(r"s_branch", "branch")
def _branch(i: Instruction) -> None:
    i.flow = Flow("branch", _relative(i))


@decodes(r"s_cbranch_(scc|vcc|exec)(0|1|z|nz)", "branch")
def _branch_if(i: Instruction, register: str, test: str) -> None:
    read = i.source(register, "u32" if register == "scc" else f"u{i.target.lanes}")
    i.flow = Flow("branch", _relative(i), mapped(read, np.logical_not if test in ("0", "z") else np.bool_))


def _next_address(i: Instruction) -> Reader:
    return lambda w: np.array(w.code_base + i.address + len(i.encoding), np.uint64)


@decodes(r"s_(?:getpc_b64|get_pc_i64)", "salu")
def _get_address(i: Instruction) -> Step:
    return combine(i.dest(0, "u64"), lambda x: x, [_next_address(i)])


@decodes(r"s_(?:setpc_b64|set_pc_i64)", "branch")
def _jump(i: Instruction) -> None:
    i.flow = Flow("jump", read=i.source(0, "u64"))


@decodes(r"s_add_pc_i64", "branch")
def _jump_by(i: Instruction) -> None:
    distance, onward = i.source(0, "i64"), _next_address(i)
    i.flow = Flow("jump", read=lambda w: onward(w).astype(np.int64) + distance(w))


@decodes(r"s_call_[bi]64", "branch")
def _call(i: Instruction) -> Step:
    i.flow = Flow("branch", _relative(i))
    return combine(i.dest(0, "u64"), lambda x: x, [_next_address(i)])


@decodes(r"s_(?:swappc_b64|swap_pc_i64)", "branch")
def _call_indirect(i: Instruction) -> Step:
    read, write, onward = i.source(1, "u64"), i.dest(0, "u64"), _next_address(i)
    i.flow = Flow("jump", read=lambda w: w.callee)

    def step(w: Waves) -> None:
        w.callee = read(w)  # the return address may replace it
        write(w, onward(w))

    return step


@decodes(r"s_barrier(?:_(signal|wait))?", "other")
def _barrier(i: Instruction, half: str) -> None:
    if half and i.operands[0] not in ("-1", "0xffff"):
        raise unsupported("named and cluster barriers")
    i.flow = Flow(half or "barrier")


@decodes(r"s_waitcnt", "other")
def _wait(i: Instruction) -> None:
    if len(waits := re.findall(r"(\w+)cnt\((\d+)\)", i.text)) != len(i.text.split()) - 1:
        raise unsupported(i.text)
    i.modifiers.clear()
    i.waits = tuple((counter, int(allowed)) for counter, allowed in waits)


@decodes(rf"s_wait(?:cnt)?_({'|'.join(_COUNTERS)})cnt(_dscnt)?", "other")
def _wait_for(i: Instruction, counter: str, with_lds: str) -> None:
    if len(i.operands) > 1 and i.operands[0] != "null":
        raise unsupported("a wait whose count is in a register")
    i.waits = ((counter, i.simm16 >> 8 & 63), ("ds", i.simm16 & 63)) if with_lds else ((counter, i.simm16 & 63),)


@decodes(r"s_wait_idle", "other")
def _wait_for_all(i: Instruction) -> None:
    i.waits = tuple((counter, 0) for counter in _COUNTERS)


def _hardware_field(i: Instruction) -> tuple[int, int, int]:
    """The register, offset and width that `hwreg(...)` names."""
    return i.simm16 & 63, i.simm16 >> 6 & 31, (i.simm16 >> 11 & 31) + 1


def _set_mode(i: Instruction, offset: int, width: int, read: Reader) -> None:
    mask = (1 << width) - 1 << offset
    i.flow = Flow("mode", read=lambda w: read(w).astype(np.int64) << offset & mask | i.mode & ~mask)


@decodes(r"s_(round|denorm)_mode", "other")
def _set_float_mode(i: Instruction, name: str) -> None:
    _set_mode(i, 0 if name == "round" else 4, 4, lambda _: np.array(i.simm16))


@decodes(r"s_setreg_(?:imm32_)?b32", "other")
def _set_register(i: Instruction) -> None:
    register, offset, width = _hardware_field(i)
    if register == _MODE_REGISTER:
        _set_mode(i, offset, width, i.source(len(i.operands) - 1))
    elif not re.search(r"HW_REG_FLAT_SCR|SCHED_MODE", i.text):  # scratch needs no base here
        raise unsupported(i.text)


@decodes(r"s_getreg_b32", "other")
def _get_register(i: Instruction) -> Step:
    register, offset, width = _hardware_field(i)

    def value(w: Waves) -> Array:
        if "SHADER_CYCLES" in i.text:
            return np.array(w.clock >> (32 if "_HI" in i.text else 0))
        if "MEM_BASES" in i.text:
            return np.array(SHARED_APERTURE >> 32 | PRIVATE_APERTURE >> 48)
        # It is in no cluster, no exception is pending, and every hardware id is 0.
        return np.array(i.mode if register == _MODE_REGISTER else 0)

    if register != _MODE_REGISTER and not re.search(
        r"SHADER_CYCLES|MEM_BASES|IB_STS2|HW_ID|XCC_ID|TRAPSTS|EXCP_FLAG", i.text
    ):
        raise unsupported(i.text)
    return combine(i.dest(0), lambda x: x >> offset & (1 << width) - 1, [value])


@decodes(r"s_(?:memtime|memrealtime|get_shader_cycles_u64)", "smem")
def _clock(i: Instruction) -> Step:
    return combine(i.dest(0, "u64"), np.array, [lambda w: np.array(w.clock)])


@decodes(r"s_set_gpr_idx_(on|idx|off)", "salu")
def _index_registers(i: Instruction, name: str) -> Step | None:
    if name != "idx":
        enabled = sum(bit for operand, bit in _INDEXED_OPERANDS.items() if operand in i.text)
        _set_mode(i, 32, 4, lambda _: np.array(enabled))
    return None if name == "off" else combine(i.dest("m0"), lambda x: x & 255, [i.source(0)])
