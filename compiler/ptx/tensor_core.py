"""D = A B + C on a warp's fragments, with the arithmetic of Hopper's tensor cores.

Four neighbouring lanes hold a row of A or a column of B. Lane 4g + t computes columns 2t and 2t + 1 of row g, and of
row g + 8 if there are 16 rows. A's registers alternate between those two rows, and otherwise run along k as B's do.

AMD's matrix instructions round in other ways, so this is all done with shuffles and ordinary arithmetic.
"""

import math
from collections.abc import Callable, Sequence
from itertools import product
from typing import NamedTuple, TypeVar

from . import rounding
from .ir import V, split
from .special import from_lane, lane
from .types import limits

_Element = TypeVar("_Element")

# Bits that a term keeps below the largest exponent. Fasi, Higham, Mikaitis and Pranesh describe the adder in "Numerical
# behavior of NVIDIA tensor cores", and Microsoft's MMA-Sim gives Hopper's width.
_FRACTION_BITS = 25
# By accumulator, as measured on an H200: however small the terms are, they are aligned to at least this exponent.
_LOWEST_ALIGNMENT = {"f16": -21, "f32": -133}
_MIN_EXPONENT = {"f16": -14, "bf16": -126, "tf32": -126, "f32": -126}
_ZERO_EXPONENT = -1000  # so that a zero never sets the alignment


def _reduce_along_k(
    a: Sequence[V],
    b: Sequence[V],
    unpack_a: Callable[[V], Sequence[_Element]],
    unpack_b: Callable[[V], Sequence[_Element]],
    initial: Sequence[Sequence[V]],
    step: Callable[[Sequence[V], _Element, _Element], Sequence[V]],
) -> list[list[V]]:
    """Gives `step` each pair of factors. Each of the lane's results has a state, which starts as `initial` says."""
    body, row_count = a[0].body, len(a) // len(b)
    slots = [[body.variable(value) for value in state] for state in initial]
    own = lane(body)
    with body.loop(4) as holder:
        rows = [
            [x for register in a[row::row_count] for x in unpack_a(from_lane(register, own & 28 | holder))]
            for row in range(row_count)
        ]
        columns = [
            [y for register in b for y in unpack_b(from_lane(register, (own & 3) * 8 + 4 * column + holder))]
            for column in range(2)
        ]
        for (row, column), variables in zip(product(rows, columns), slots, strict=True):
            state: Sequence[V] = [variable.get() for variable in variables]
            for x, y in zip(row, column, strict=True):
                state = step(state, x, y)
            for variable, value in zip(variables, state, strict=True):
                variable.set(value)
    return [[variable.get() for variable in variables] for variables in slots]


class _Float(NamedTuple):
    significand: V  # an f32 below 2 in magnitude, or an infinity or NaN
    exponent: V


def _decoded(bits: V, name: str) -> _Float:
    """A subnormal number is not normalised."""
    if name == "tf32":
        bits = bits & ~0x1FFF
    x = rounding.widened(bits if name == "bf16" else bits.as_float(), name)
    exponent = ((x.bits() >> 23 & 0xFF) - 127).call("smax", _MIN_EXPONENT[name])
    return _Float(rounding.scaled(x, -exponent), x.eq(0.0).choose(_ZERO_EXPONENT, exponent))


def _aligned(term: _Float, exponent: V) -> V:
    """Truncated to a fixed-point number below 2^27. It is poison unless the term is finite."""
    return rounding.scaled(term.significand, term.exponent + (_FRACTION_BITS - exponent)).cast("fptosi", "i32")


def fused(a: Sequence[V], b: Sequence[V], c: Sequence[V], source: str, target: str) -> list[V]:
    """The exact products and C are aligned to the largest exponent, truncated, added exactly and rounded once."""

    def unpack(register: V) -> list[_Float]:
        return [_decoded(bits, source) for bits in split(register, 1 if source == "tf32" else 2)]

    def survey(state: Sequence[V], x: _Float, y: _Float) -> Sequence[V]:
        # Significands cannot overflow, so their sum is an infinity or a NaN only where the result is.
        exponent, special = state
        return exponent.call("smax", x.exponent + y.exponent), x.significand.call("fma", y.significand, special)

    def add(state: Sequence[V], x: _Float, y: _Float) -> Sequence[V]:
        exponent, total = state
        return exponent, total + _aligned(_Float(x.significand * y.significand, x.exponent + y.exponent), exponent)

    addends = [_decoded(bits, target) for bits in c]
    initial = [(z.exponent.call("smax", _LOWEST_ALIGNMENT[target]), z.significand) for z in addends]
    surveys = _reduce_along_k(a, b, unpack, unpack, initial, survey)
    sums = _reduce_along_k(a, b, unpack, unpack, [(exponent, exponent.like(0)) for exponent, _ in surveys], add)
    results = []
    for z, (_, special), (exponent, total) in zip(addends, surveys, sums, strict=True):
        # Sixteen products fit in 32 bits, but not with C.
        whole = total.cast("sitofp", "double") + _aligned(z, exponent).cast("sitofp", "double")
        exact = rounding.scaled(whole, exponent - _FRACTION_BITS)
        results.append(_rounded(rounding.is_finite(special).choose(exact, special.cast("fpext", "double")), target))
    return results


def _rounded(exact: V, target: str) -> V:
    """An f16 is rounded to nearest. An f32 is truncated, yet overflows to infinity. No zero is negative."""
    if target == "f32":
        exact = (abs(exact) >= 2.0**128).choose(exact * math.inf, exact)
    return canonical(rounding.narrowed(exact, target, "rz" if target == "f32" else "rn") + 0.0)


def canonical(x: V) -> V:
    """The bits, with NVIDIA's one NaN."""
    return x.ne(x).choose(limits(x.width, True)[1], x.bits())


def chained(a: Sequence[V], b: Sequence[V], c: Sequence[V], mode: str) -> list[V]:
    """f64: one fused multiply-add after another, in the order of k."""

    def unpack(register: V) -> list[V]:
        return [register.as_float()]

    def step(state: Sequence[V], x: V, y: V) -> Sequence[V]:
        return [rounding.fma(x, y, state[0], mode)]

    states = _reduce_along_k(a, b, unpack, unpack, [[z.as_float()] for z in c], step)
    return [total.bits() for (total,) in states]


def integer(a: Sequence[V], b: Sequence[V], c: Sequence[V], a_type: str, b_type: str, saturate: bool) -> list[V]:
    def unpacker(name: str) -> Callable[[V], list[V]]:
        return lambda register: [x.resized(32, name[0] == "s") for x in split(register, 32 // int(name[1:]))]

    zeros = [[z.like(0)] for z in c]
    sums = _reduce_along_k(a, b, unpacker(a_type), unpacker(b_type), zeros, lambda state, x, y: [state[0] + x * y])
    return [z.call("sadd.sat", total) if saturate else z + total for z, (total,) in zip(c, sums, strict=True)]


def population(a: Sequence[V], b: Sequence[V], c: Sequence[V], operation: str) -> list[V]:
    """b1: the number of ones in the `and` or the `xor` of a row and a column."""

    def step(state: Sequence[V], x: V, y: V) -> Sequence[V]:
        return [state[0] + x.op(operation, y).call("ctpop")]

    return [total for (total,) in _reduce_along_k(a, b, lambda x: [x], lambda y: [y], [[z] for z in c], step)]
