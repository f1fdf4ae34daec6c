"""Finds and pads the co-execution hazards that LLVM 22 leaves in gfx1250 code.

A matrix or transcendental instruction keeps running beside the vector instructions that follow it, and the hardware
does not hold back one that touches its registers. Only other vector instructions fill the gap: scalar and memory
instructions do not. No functional emulator sees this.

The rules are those of llvm-project pull requests 149865 (WMMA) and 149024 (transcendentals), with what was fixed
after LLVM 22: dual-issue pairs (183573), transcendentals after a WMMA (186269) and a WMMA's C operand (222932).
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from ....toolchain.llvm import Line
from .flow import Flow, padded

_MATRIX = ("v_wmma", "v_swmmac")
_TRANSCENDENTAL = re.compile(r"v_(exp|log|rcp|rsq|sqrt|sin|cos|tanh)_")
_SLOW_MATRIX = re.compile(r"_iu[48]|^v_wmma\w*x128_")  # these take 16 cycles where the others take 8
_REGISTERS = re.compile(r"\bv(?:(\d+)|\[(\d+):(\d+)\])")
_LOW_ALIAS = re.compile(r"v[\d\[\]:.lh]+ /\*(.*?)\*/")  # `v44 /*v300*/`: the comment names the real register
_ANY_REGISTER = (1 << 1024) - 1


class Hazard(NamedTuple):
    producer: Line
    consumer: Line
    missing: int  # vector instructions

    def __str__(self) -> str:
        return (
            f"`{self.consumer.text}` at {self.consumer.address:#x} needs {self.missing} more vector "
            f"instruction(s) after `{self.producer.text}` at {self.producer.address:#x}"
        )


def coexecution_hazards(lines: Sequence[Line]) -> list[Hazard]:
    found = _hazards(Flow.of(lines))
    return [Hazard(lines[producer], lines[consumer], missing) for consumer, producer, missing in found]


def pad_hazards(asm: str) -> str:
    """The assembly with `v_nop`s in front of each instruction that would come too early."""
    return padded(asm, _nops)


def _nops(flow: Flow) -> dict[int, str]:
    padding: dict[int, int] = {}
    for consumer, producer, _ in _hazards(flow):
        # Padding placed earlier may have closed this gap already.
        padding[consumer] = padding.get(consumer, 0) + _shortfalls(flow, producer, padding).get(consumer, 0)
    return {consumer: "\tv_nop\n" * count for consumer, count in padding.items()}


@dataclass(frozen=True)
class _Access:
    """The vector registers that an instruction touches, as bit sets."""

    writes: int
    reads: int
    reads_early: int  # of a matrix instruction: all but the accumulator, which the hardware forwards


def _hazards(flow: Flow) -> list[tuple[int, int, int]]:
    """(consumer, producer, missing vector instructions), in the consumers' order."""
    return sorted(
        (consumer, producer, missing)
        for producer, text in enumerate(flow.texts)
        if text.startswith(_MATRIX) or _TRANSCENDENTAL.match(text)
        for consumer, missing in _shortfalls(flow, producer, {}).items()
    )


def _shortfalls(flow: Flow, producer: int, padding: Mapping[int, int]) -> dict[int, int]:
    """For each instruction that comes too soon after `producer` on some path, by how much on the worst one."""
    source = flow.texts[producer]
    window = _window(source)
    missing: dict[int, int] = {}
    shortest: dict[int, int] = {}
    pending = [(successor, 0) for successor in flow.successors(producer)]
    while pending:
        index, gap = pending.pop()
        gap += padding.get(index, 0)
        if gap >= shortest.get(index, window):
            continue
        shortest[index] = gap
        text = flow.texts[index]
        # Where the next instruction is unknown, it could be any.
        needed = _gap_needed(source, text) if text.startswith("v_") else window * flow.jumps_out_of_sight(index)
        if needed > gap:
            missing[index] = needed - gap
        pending += [(successor, gap + text.startswith("v_")) for successor in flow.successors(index)]
    return missing


def _window(producer: str) -> int:
    """The most vector instructions that anything has to wait after `producer`."""
    if not producer.startswith(_MATRIX):
        return 1
    slots = 2 if producer.startswith("v_swmmac") else 4
    return (2 * slots if _SLOW_MATRIX.search(producer.split()[0]) else slots) + 1


def _gap_needed(producer: str, consumer: str) -> int:
    first, second = _access(producer), _access(consumer)
    after_matrix = producer.startswith(_MATRIX)
    if after_matrix and consumer.startswith(_MATRIX):
        return _window(producer) if first.writes & second.reads_early else 0
    if not after_matrix and _TRANSCENDENTAL.match(consumer):  # they share a pipeline, which keeps them in order
        return 0
    if first.writes & (second.reads | second.writes) or first.reads & second.writes:
        return _window(producer) - after_matrix
    return 0


@lru_cache(maxsize=256)
def _access(text: str) -> _Access:
    writes = reads = reads_early = 0
    for half in _LOW_ALIAS.sub(r"\1", text).split("::"):
        mnemonic, _, rest = half.strip().partition(" ")
        if mnemonic.startswith(("v_movrel", "v_swaprel")):  # M0 picks the register
            return _Access(_ANY_REGISTER, _ANY_REGISTER, _ANY_REGISTER)
        results = 0 if mnemonic.startswith("v_cmpx") else 2 if "_swap_" in mnemonic else 1
        for position, operand in enumerate(rest.split(",")):
            registers = _registers(operand)
            if position < results:
                writes |= registers
            else:
                reads |= registers
                if not (position == 3 and mnemonic.startswith("v_wmma")):
                    reads_early |= registers
    return _Access(writes, reads, reads_early)


def _registers(operand: str) -> int:
    bits = 0
    for single, first, last in _REGISTERS.findall(operand):
        bits |= (2 << int(single or last)) - (1 << int(single or first))
    return bits
