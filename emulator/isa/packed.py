"""Instructions on pairs of numbers, mixed-precision multiply-adds and dot products."""

import ml_dtypes
import numpy as np

from .. import floats
from ..arrays import Array
from ..decode.instruction import Instruction, Reader, Step
from ..floats import DTYPES, FLOATS, WIDTHS, wide
from ..state.waves import Waves
from . import bitwise
from .floating import EXTREMES, arithmetic, extremes, unfused
from .integer import SUMS, clamped, selection
from .operands import Function, combine, flushing, halves, mapped, result, rounded, source, with_sign
from .registry import decodes


def _halves_of_sources(i: Instruction, kind: str, indices: list[int]) -> list[list[Reader]]:
    """The readers for the low result, then for the high one."""
    sides = ((i.numbers("op_sel"), i.numbers("neg_lo")), (i.numbers("op_sel_hi", 1), i.numbers("neg_hi")))
    return [
        [
            flushing(i, with_sign(i.source(index, kind, parts[k]), kind, absolute=False, negative=bool(neg[k])), kind)
            for k, index in enumerate(indices)
        ]
        for parts, neg in sides
    ]


def _pairwise(i: Instruction, kind: str, function: Function, indices: list[int] | None = None) -> Step:
    low, high = _halves_of_sources(i, kind, indices or list(range(1, len(i.operands))))
    write_low, write_high = (i.dest(0, kind, half) for half in range(2))
    if kind in FLOATS:
        clamp = i.flag("clamp")
        write_low, write_high = (rounded(i, write, kind, clamp=clamp) for write in (write_low, write_high))

    def step(w: Waves) -> None:
        second = function(*[read(w) for read in high])
        write_low(w, function(*[read(w) for read in low]))
        write_high(w, second)

    return step


@decodes(r"v_pk_(add|mul|fma)(c?)_(f16|bf16|f32)")
def _arithmetic(i: Instruction, name: str, accumulates: str, kind: str) -> Step:
    return _pairwise(i, kind, arithmetic(i, name, kind), [1, 2, 0] if accumulates else None)


@decodes(rf"v_pk_{EXTREMES}_(f16|bf16|[iu]16)")
def _extreme(i: Instruction, name: str, kind: str) -> Step:
    return _pairwise(i, kind, (extremes(i, name) if kind in FLOATS else selection(name, np.minimum, np.maximum))[1])


@decodes(r"v_pk_(add|sub|mul_lo|mad)_([iu]16)")
def _integers(i: Instruction, name: str, kind: str) -> Step:
    return _pairwise(i, kind, clamped(i, kind, SUMS.get(name, lambda a, b, c=0: a * b + c)))


@decodes(r"v_pk_(lshl|lshr|ashr)rev_[bi]16")
def _shift(i: Instruction, name: str) -> Step:
    shift = bitwise.shift(name)
    return _pairwise(i, "i16" if name == "ashr" else "u16", lambda count, value: shift(value, count))


@decodes(r"v_pk_mov_b32")
def _move(i: Instruction) -> Step:
    chosen = i.numbers("op_sel")
    i.ignore("op_sel_hi")
    readers = [i.source(1 + k, "u32", chosen[k]) for k in range(2)]
    return combine(i.dest(0, "u64"), lambda low, high: high.astype(np.uint64) << 32 | low, readers)


@decodes(r"v_(fma|mad)_mix(lo|hi|)_(f32|f16|bf16)(_bf16|)")
def _mixed(i: Instruction, name: str, half: str, kind: str, brain: str) -> Step:
    """Each source is 32 or 16 bits wide. An `fma` rounds its result once."""
    chosen, narrow = i.numbers("op_sel"), i.numbers("op_sel_hi")
    small = "bf16" if brain or kind == "bf16" else "f16"
    readers = [source(i, 1 + k, small if narrow[k] else "f32", k, chosen[k]) for k in range(3)]
    write = rounded(i, i.dest(0, kind, half == "hi"), kind, clamp=i.flag("clamp"))
    if name == "fma":
        return combine(write, lambda a, b, c: floats.sum_to_odd(a * b, c), [mapped(read, wide) for read in readers])

    def mad(*values: Array) -> Array:
        """It flushes f16 denormals too (Mesa's aco_optimizer.cpp)."""
        total = unfused(*(floats.flush(value).astype(np.float32) for value in values))
        return floats.flush(floats.narrow(total, DTYPES[kind], i.mode.rounding(kind)))

    return combine(write, mad, readers)


def factor_value(i: Instruction, x: Array) -> Array:
    """A 16-bit float as the dot and matrix units see it, in float32. CDNA2's flush denormals."""
    value: Array = x.astype(np.float32)
    return value * (abs(value) >= float(ml_dtypes.finfo(x.dtype).tiny)) if i.target.arch.family == "cdna2" else value


def factor_pair(i: Instruction, word: Array, kind: str) -> list[Array]:
    """The two in a word, in float64."""
    return [wide(factor_value(i, (word >> shift).astype(np.uint16).view(DTYPES[kind]))) for shift in (0, 16)]


@decodes(r"v_dot2(?:c|acc)?_(f32|f16|bf16)_(f16|bf16)")
def _dot_of_halves(i: Instruction, kind: str, factors: str) -> Step:
    *_, addend_half, result_half = halves(i, [kind] * 4) if WIDTHS[kind] == 16 else (0, 0)
    addend = source(i, 3, kind, 2, addend_half) if len(i.operands) > 3 else i.source(0, kind)
    if i.modifiers.keys() & {"op_sel", "op_sel_hi", "neg_lo", "neg_hi"}:
        negated = bool(int(i.modifiers.get("neg_lo", "[0,0,0]")[5]))
        sides = _halves_of_sources(i, factors, [1, 2])
        readers = [mapped(read, lambda x: wide(factor_value(i, x))) for side in sides for read in side]
        readers.append(with_sign(addend, kind, absolute=False, negative=negated))
        return combine(result(i, kind, result_half), lambda a, b, c, d, e: a * b + c * d + e, readers)

    def function(a: Array, b: Array, c: Array) -> Array:
        (a_low, a_high), (b_low, b_high) = factor_pair(i, a, factors), factor_pair(i, b, factors)
        total: Array = a_low * b_low + a_high * b_high + wide(c)
        return total

    first = i.source(1, like=factors) if i.lane_map is None else source(i, 1, "u32", 0)
    readers = [first, i.source(2, like=factors), addend]
    return combine(result(i, kind, result_half), function, readers)


@decodes(r"v_dot4_f32_(fp8|bf8)_(fp8|bf8)")
def _dot_of_small_floats(i: Instruction, *names: str) -> Step:
    left, right = (floats.small_float(name, False) for name in names)

    def function(a: Array, b: Array, c: Array) -> Array:
        shifts = range(0, 32, 8)
        return sum(floats.decode_small(a >> k, left) * floats.decode_small(b >> k, right) for k in shifts) + c

    return combine(result(i, "f32"), function, [source(i, 1, "u32", 0), i.source(2), i.source(3, "f32")])


@decodes(r"v_dot[248]c?_([iu]32)_(i|u|iu)(16|8|4)")
def _dot_of_integers(i: Instruction, kind: str, sign: str, width: str) -> Step:
    signed = i.numbers("neg_lo") if sign == "iu" else [sign == "i"] * 2
    size = np.array(int(width))

    def function(a: Array, b: Array, c: Array) -> Array:
        shifts = map(np.array, range(0, 32, int(width)))
        return sum(bitwise.long(bitwise.field(a, shift, size)) * bitwise.field(b, shift, size) for shift in shifts) + c

    readers = [source(i, 1 + k, "i32" if signed[k] else "u32", k) for k in range(2)]
    readers.append(i.source(3 if len(i.operands) > 3 else 0, kind))
    clamp = i.flag("clamp")
    return combine(i.dest(0, kind), (lambda *x: bitwise.saturated(function(*x), kind)) if clamp else function, readers)
