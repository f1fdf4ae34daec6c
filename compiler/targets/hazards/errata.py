"""The wait states of Vega and the silicon bugs of RDNA1.

A rule with a hyphenated name is that of the feature in LLVM's AMDGPU.td. What triggers and clears each is from
LLVM's GCNHazardRecognizer.cpp and Mesa's src/amd/compiler/README-ISA.md.
"""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ....toolchain.llvm import Line
from .flow import BRANCHES, Flow, padded
from .operands import EXEC, M0, SCALARS, VCC, VECTORS, Op, parse

_ACCESSES = ("vmem", "flat", "lds")


class Breach(NamedTuple):
    rule: str
    line: Line
    earlier: Line | None = None

    def __str__(self) -> str:
        after = f" after `{self.earlier.text}` at {self.earlier.address:#x}" if self.earlier else ""
        return f"`{self.line.text}` at {self.line.address:#x}{after} ({self.rule})"


@dataclass(frozen=True)
class Forbidden:
    """An instruction that may not occur."""

    name: str
    matches: Callable[[Sequence[Line], int], object]

    def breaches(self, lines: Sequence[Line], ops: Sequence[Op], flow: Flow) -> Iterator[Breach]:
        return (Breach(self.name, line) for index, line in enumerate(lines) if self.matches(lines, index))


@dataclass(frozen=True)
class Pair:
    """Two instructions that may not share a register, unless enough comes between them.

    `first` and `second` give an instruction's registers in that role, or True where it involves none.
    """

    name: str
    first: Callable[[Op], int]
    second: Callable[[Op], int]
    wait_states: float = math.inf
    clears: Callable[[Op], bool] = lambda op: False
    needs_branch: bool = False  # between the two

    def breaches(self, lines: Sequence[Line], ops: Sequence[Op], flow: Flow) -> Iterator[Breach]:
        return (Breach(self.name, lines[second], lines[first]) for first, second in self.indices(ops, flow))

    def indices(self, ops: Sequence[Op], flow: Flow) -> Iterator[tuple[int, int]]:
        for index, op in enumerate(ops):
            if (registers := self.second(op)) and (found := self._earlier(ops, flow, index, registers)) is not None:
                yield found, index

    def _earlier(self, ops: Sequence[Op], flow: Flow, start: int, registers: int) -> int | None:
        pending = [(each, 0, not self.needs_branch) for each in flow.predecessors[start]]
        seen = set(pending)
        while pending:
            index, waited, is_armed = pending.pop()
            op = ops[index]
            if is_armed and self.first(op) & registers:
                return index
            if self.wait_states < math.inf:
                waited += int(op.text.split()[1], 0) % 16 + 1 if op.name == "s_nop" else 1
            if waited < self.wait_states and not self.clears(op):
                is_armed |= op.name.startswith(BRANCHES)
                further = {(each, waited, is_armed) for each in flow.predecessors[index]}
                pending += further - seen
                seen |= further
        return None


Rule = Forbidden | Pair


def breaches(lines: Sequence[Line], rules: Sequence[Rule]) -> list[Breach]:
    ops, flow = [parse(line.text) for line in lines], Flow.of(lines)
    return sorted((each for rule in rules for each in rule.breaches(lines, ops, flow)), key=lambda each: each.line)


def _text(name: str, pattern: str) -> Forbidden:
    match = re.compile(pattern).match
    return Forbidden(name, lambda lines, index: match(lines[index].text))


def _reads(registers: int, *units: str) -> Callable[[Op], int]:
    return lambda op: op.reads & registers if op.unit in units else 0


def _writes(registers: int, *units: str) -> Callable[[Op], int]:
    return lambda op: op.writes & registers if op.unit in units else 0


def _named(pattern: str, registers: int = 1) -> Callable[[Op], int]:
    search = re.compile(pattern).search
    return lambda op: registers if search(op.text) else 0


def _lane_select(op: Op) -> int:
    return op.operands[2] if op.name in ("v_readlane_b32", "v_writelane_b32") else 0


def _wide_store_data(op: Op) -> int:
    """A buffer instruction whose offset is in a scalar register is safe."""
    if op.unit not in ("vmem", "flat") or not re.search("store_dwordx[34]|format_xyz|cmpswap_x2", op.name):
        return 0
    if "buffer" in op.name:
        return 0 if op.operands[3] or "load" in op.name else op.operands[0]
    return op.operands[2 if "glc" in op.text and "cmpswap" in op.name else 1]


def _hardware_register(*names: str) -> Callable[[Op], int]:
    """A register's bit is a hash of its name, so a collision can only report too much."""

    def bit(op: Op) -> int:
        found = op.name.startswith(names) and re.search(r"hwreg\((\w+)", op.text)
        return 1 << sum(found[1].encode()) if found else 0

    return bit


_VEGA: tuple[Rule, ...] = (
    Pair("a scalar address", _writes(SCALARS, "valu"), _reads(SCALARS, "vmem", "flat"), 5),
    Pair("a lane select", _writes(SCALARS, "valu"), _lane_select, 4),
    Pair("a division's VCC", _writes(VCC, "valu"), _named("^v_div_fmas", VCC), 4),
    Pair("a DPP source", _writes(VECTORS, "valu"), lambda op: op.reads if op.name.endswith("_dpp") else 0, 2),
    Pair("DPP after EXEC", _writes(EXEC, "valu"), _named(r"^\w+_dpp ", EXEC), 5),
    Pair("a wide store's data", _wide_store_data, _writes(VECTORS, "valu"), 1),
    Pair("M0", _writes(M0, "salu"), _named(r"^s_(sendmsg|movrel)|addtid|\b(lds|gds)\b", M0), 1),
    Pair("a hardware register", _hardware_register("s_setreg"), _hardware_register("s_setreg", "s_getreg"), 2),
    _text("image-gather4-d16-bug", r"image_gather4.* d16\b"),
    _text("negative-scratch-offset-bug", r"scratch_.*\bs\d+ offset:-"),
)


def _zero_wait(op: Op, counter: str, field: int = 0) -> bool:
    """Whether it waits for all of a counter. `field` holds the bits of one that `s_waitcnt_depctr` takes."""
    if not op.name.startswith("s_waitcnt"):
        return False
    number = re.fullmatch(r"s_waitcnt_depctr (0x\w+|\d+)", op.text)
    if number and field:
        return not int(number[1], 0) & field
    return f"{counter}(0)" in op.text or op.text == f"s_waitcnt_{counter} null, 0x0"


def _read_by_access(unit: str, *counters: str) -> Pair:
    def clears(op: Op) -> bool:
        return op.unit == "valu" or _zero_wait(op, "vm_vsrc", 0x1C) or all(_zero_wait(op, each) for each in counters)

    return Pair("vmem-to-scalar-write-hazard", _reads(SCALARS, unit), _writes(SCALARS, "salu", "smem"), clears=clears)


def _switch(first: str, second: str) -> Pair:
    def clears(op: Op) -> bool:
        return op.unit in (first, second) or _zero_wait(op, "vscnt")

    name = "lds-branch-vmem-war-hazard"
    return Pair(name, lambda op: op.unit == first, lambda op: op.unit == second, clears=clears, needs_branch=True)


def _is_nsa(line: Line) -> bool:
    """An image instruction with scattered address registers."""
    return line.text.startswith("image_") and len(line.encoding) > 8


def _clause_has_nsa(lines: Sequence[Line], index: int) -> bool:
    line = lines[index]
    return line.text.startswith("s_clause") and any(map(_is_nsa, lines[index + 1 : index + 2 + line.encoding[0] % 64]))


def _buffer_follows_long_nsa(lines: Sequence[Line], index: int) -> bool:
    line, earlier = lines[index], lines[index - 1]
    is_long = index > 0 and len(earlier.encoding) >= 16 and _is_nsa(earlier)
    return is_long and line.text.startswith(("buffer_", "tbuffer_")) and bool(line.encoding[0] & 6)


def _unaligned_negative_scratch(lines: Sequence[Line], index: int) -> bool:
    line = lines[index]
    return line.text.startswith("scratch_") and "offset:-" in line.text and bool(line.encoding[0] & 3)


_SCALAR_WRITES = (
    _read_by_access("vmem", "vmcnt", "expcnt", "lgkmcnt"),
    _read_by_access("flat", "vmcnt", "expcnt", "lgkmcnt"),
    _read_by_access("lds", "lgkmcnt"),
)
# lds-misaligned-bug depends on addresses, so the emulator checks it.
_RDNA1: tuple[Rule, ...] = (
    *_SCALAR_WRITES,
    Pair(
        "smem-to-vector-write-hazard",
        _reads(SCALARS, "smem"),
        _writes(SCALARS, "valu"),
        clears=lambda op: op.unit == "salu" or _zero_wait(op, "lgkmcnt"),
    ),
    Pair(
        "vcmpx-exec-war-hazard",
        _reads(EXEC, "salu", "control", *_ACCESSES),
        _writes(EXEC, "valu"),
        clears=lambda op: bool(_writes(SCALARS, "valu")(op)) or _zero_wait(op, "sa_sdst", 1),
    ),
    Pair(
        "vcmpx-permlane-hazard",
        _named("^v_cmpx"),
        _named("^v_permlane"),
        clears=lambda op: op.unit == "valu" and op.name != "v_nop",
    ),
    _switch("lds", "vmem"),
    _switch("vmem", "lds"),
    Forbidden("nsa-clause-bug", _clause_has_nsa),
    Forbidden("nsa-to-vmem-bug", _buffer_follows_long_nsa),
    Forbidden("negative-unaligned-scratch-offset-bug", _unaligned_negative_scratch),
    _text("offset-3f-bug", r"s_c?branch\w* 63$"),
    _text("flat-segment-offset-bug", r"flat_.* offset:"),
    _text("inst-fwd-prefetch-bug", "s_inst_prefetch"),
)

ERRATA = {"gcn5.0": _VEGA, "gcn5": _VEGA, "rdna1": _RDNA1}


def pad_exec_writes(asm: str) -> str:
    """LLVM pads vmem-to-scalar-write-hazard only for a named result, so it misses `s_and_saveexec`. Mesa pads both."""

    def waits(flow: Flow) -> dict[int, str]:
        ops = [parse(text) for text in flow.texts]
        return {write: "\ts_waitcnt_depctr 0xffe3\n" for rule in _SCALAR_WRITES for _, write in rule.indices(ops, flow)}

    return padded(asm, waits)
