"""The SIMD video instructions, which work on the halves or the bytes of a word."""

import re
from collections.abc import Callable
from dataclasses import replace

from ..ir import V, joined, split
from ..syntax import Name, Operand, RefusalError
from ..types import B32, limits
from .compare import integer_relation
from .op import Op, lowers

_FUNCTIONS: dict[str, Callable[[V, V], V]] = {
    "vadd": V.__add__,
    "vsub": V.__sub__,
    "vavrg": lambda a, b: (a + b + (a + b >= 0).resized(a.width)).shifted_right(1, True),
    "vabsdiff": lambda a, b: abs(a - b),
    "vmin": lambda a, b: a.call("smin", b),
    "vmax": lambda a, b: a.call("smax", b),
}


def _selected(operand: Operand, letter: str, default: list[int], limit: int) -> tuple[Operand, list[int]]:
    """Takes `.b3210` or `.h10` off a register, and gives its digits from the lowest."""
    if not isinstance(operand, Name) or not (match := re.fullmatch(rf"(.*)\.{letter}(\d+)", operand.text)):
        return operand, default
    digits = [int(digit) for digit in reversed(match[2])]
    if max(digits) >= limit:
        raise RefusalError(f"{operand.text} selects a part that is not there")
    return replace(operand, text=match[1]), digits


@lowers(" ".join(f"{name}{count}" for name in (*_FUNCTIONS, "vset") for count in (2, 4)))
def _parallel(op: Op) -> None:
    name, count = op.name[:-1], int(op.name[-1])
    letter, width = "h" if count == 2 else "b", 32 // count
    signed = name != "vset" and op.type("s32 u32").signed
    signs = [op.type("s32 u32").signed for _ in range(2)]
    target, first, second, addend = op.expect(4)
    target, written = _selected(target, letter, list(range(count)), count)
    (first, firsts), (second, seconds) = (
        _selected(operand, letter, list(range(start, start + count)), 2 * count)
        for operand, start in ((first, 0), (second, count))
    )
    if len(firsts) != count or len(seconds) != count:
        raise RefusalError(f"a selector needs {count} digits")
    pool = [part for operand in (first, second) for part in split(op.frame.read(operand, B32), count)]
    pairs = [
        (pool[a].resized(32, signs[0]), pool[b].resized(32, signs[1])) for a, b in zip(firsts, seconds, strict=True)
    ]
    if name == "vset":
        relation = integer_relation(op, True)
        results = [a.op(relation, b).resized(32) for a, b in pairs]
    else:
        results = [_FUNCTIONS[name](a, b) for a, b in pairs]
    total, ending = op.frame.read(addend, B32), op.take("add" if name == "vset" else "add sat")
    if ending == "add":
        total = sum((results[part] for part in written), total)
    else:
        results = [result.clamped(*limits(width, signed)) if ending else result for result in results]
        total = joined(
            [results[part].resized(width) if part in written else old for part, old in enumerate(split(total, count))]
        )
    op.frame.write(target, total, B32)


def _part(op: Op, operand: Operand, signed: bool) -> V:
    """A word, or its `.b2` or `.h1`, in 64 bits."""
    for letter, count in (("b", 4), ("h", 2)):
        bare, digits = _selected(operand, letter, [], count)
        if len(digits) == 1:
            return split(op.frame.read(bare, B32), count)[digits[0]].resized(64, signed)
    return op.frame.read(operand, B32).resized(64, signed)


@lowers(" ".join([*(name for name in _FUNCTIONS if name != "vavrg"), "vshl", "vshr", "vset"]))
def _scalar(op: Op) -> None:
    """Not `.sat`, `.min`, `.max` or `vmad`: there NVIDIA's GPUs do something else than the manual says."""
    if op.name != "vset":
        op.type("s32 u32")
    target, *sources = op.expect(3, 4)
    a, b = (_part(op, operand, op.type("s32 u32").signed) for operand in sources[:2])
    if op.name == "vset":
        result = a.op(integer_relation(op, True), b).resized(64)
    elif op.name in ("vshl", "vshr"):
        count = b & 31 if op.need("clamp wrap") == "wrap" else b.call("umin", 32)
        result = a << count if op.name == "vshl" else a.shifted_right(count, True)
    else:
        result = _FUNCTIONS[op.name](a, b)
    target, bytes_chosen = _selected(target, "b", [], 4)
    target, halves_chosen = _selected(target, "h", [], 2)
    chosen, width = bytes_chosen + halves_chosen, 8 if bytes_chosen else 16 if halves_chosen else 32
    if len(chosen) > 1 or (chosen and len(sources) < 3):
        raise RefusalError("a merge takes one part, and a word to merge it into")
    if chosen:
        parts = split(op.frame.read(sources[2], B32), 32 // width)
        result = joined([result.resized(width) if [index] == chosen else part for index, part in enumerate(parts)])
    elif len(sources) == 3:
        op.need("add")
        result = result.resized(32) + op.frame.read(sources[2], B32)
    op.frame.write(target, result.resized(32), B32)
