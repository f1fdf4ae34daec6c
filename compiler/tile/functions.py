"""Mathematical functions of tiles."""

import math
import struct

from ..ir.dtypes import f32, i32
from ..ir.errors import KernelError
from ..targets.base import Approximation
from ..targets.lookup import current_target
from .derivatives import differentiable, only_where, times_steep, unchanged
from .tiles import Operand, Tile, alike, elementwise, require_type, where

LOG2_E = math.log2(math.e)
_LN_2 = math.log(2)
_LARGEST_ANGLE = 2.0**24  # past this, neighbouring floats are more than a radian apart
(_TWO_OVER_PI,) = struct.unpack("f", struct.pack("f", 2 / math.pi))  # as f32 holds it


def _intrinsic(name: str, intrinsics: dict[str, str], *operands: Operand) -> Tile:
    tiles = alike(*operands)
    dtype = tiles[0].dtype
    if dtype.kind not in intrinsics:
        raise KernelError(f"{dtype} has no `{name}`")
    intrinsic = intrinsics[dtype.kind]
    result = elementwise(dtype, lambda b, *values: b.call(intrinsic, dtype, values[0].count, *values), *tiles)
    return result.known_multiple(min(tile.multiple for tile in tiles))  # of integers, each of these picks an operand


def _picked(derivative: Operand, result: Tile, one: Operand, other: Operand) -> Tile:
    """At a tie each operand has half, as in torch."""
    return only_where(result == one, where(result == other, derivative * 0.5, derivative))


_picks_one = differentiable(_picked, lambda d, y, one, other: _picked(d, y, other, one))


@_picks_one
def maximum(one: Operand, other: Operand) -> Tile:
    """A NaN loses to a number."""
    return _intrinsic("maximum", {"float": "maxnum", "signed": "smax", "unsigned": "umax"}, one, other)


@_picks_one
def minimum(one: Operand, other: Operand) -> Tile:
    return _intrinsic("minimum", {"float": "minnum", "signed": "smin", "unsigned": "umin"}, one, other)


@differentiable(
    lambda d, y, x, low, high: only_where(y == x, d),
    lambda d, y, x, low, high: only_where((y != x) & (y == low), d),
    lambda d, y, x, low, high: only_where((y != x) & (y != low), d),
)
def clamp(value: Operand, lowest: Operand, highest: Operand) -> Tile:
    """`lowest` wins if the bounds cross."""
    return maximum(minimum(value, highest), lowest)


@differentiable(lambda d, _, a, b, c: d * b, lambda d, _, a, b, c: d * a, unchanged)
def fma(one: Operand, other: Operand, addend: Operand) -> Tile:
    """`one * other + addend`, rounded once. The operators are never fused."""
    return _intrinsic("fma", {"float": "fma"}, one, other, addend)


@differentiable()
def floor(tile: Tile) -> Tile:
    return _intrinsic("floor", {"float": "floor"}, tile)


@differentiable()
def ceil(tile: Tile) -> Tile:
    return _intrinsic("ceil", {"float": "ceil"}, tile)


@differentiable()
def trunc(tile: Tile) -> Tile:
    return _intrinsic("trunc", {"float": "trunc"}, tile)


def _round(tile: Tile) -> Tile:
    return _intrinsic("round", {"float": "roundeven"}, tile)


def _approximate(name: Approximation, tile: Tile) -> Tile:
    """One hardware instruction: good to about one unit in the last place, with subnormal numbers taken as zero."""
    require_type(tile, f32, f"the argument of `{name}`")
    intrinsic = current_target().approximations[name]
    return elementwise(f32, lambda builder, value: builder.call(intrinsic, f32, 1, value), tile, pack=1)


@differentiable(lambda d, y, x: times_steep(d * _LN_2, y))
def exp2(tile: Tile) -> Tile:
    return _approximate("exp2", tile)


@differentiable(lambda d, y, x: times_steep(-d, y * y))
def reciprocal(tile: Tile) -> Tile:
    return _approximate("reciprocal", tile)


@differentiable(lambda d, y, x: times_steep(d * -0.5, y * y * y))
def rsqrt(tile: Tile) -> Tile:
    return _approximate("rsqrt", tile)


@differentiable(lambda d, y, x: times_steep(d * LOG2_E, reciprocal(x)))
def log2(tile: Tile) -> Tile:
    return _approximate("log2", tile)


@differentiable(lambda d, y, x: times_steep(d * 0.5, rsqrt(x)))
def sqrt(tile: Tile) -> Tile:
    return _approximate("sqrt", tile)


def exp(tile: Tile) -> Tile:
    return exp2(tile * LOG2_E)


def log(tile: Tile) -> Tile:
    return log2(tile) * _LN_2


def _tanh_slope(result: Tile) -> Tile:
    return fma(-result, result, 1.0)


@differentiable(lambda d, y, x: d * _tanh_slope(y))
def tanh(tile: Tile) -> Tile:
    """Exactly ±1 for large arguments, where a quotient of two exponentials would be NaN."""
    return _scaled_tanh(tile, 1.0, tile)


@differentiable(
    lambda d, y, x, cap: d * _tanh_slope(y * reciprocal(cap)),
    lambda d, y, x, cap: d * (y - x * _tanh_slope(y * reciprocal(cap))) * reciprocal(cap),
)
def soft_cap(tile: Tile, cap: Tile) -> Tile:
    """cap · tanh(tile / cap). Under a cap so large that the quotient underflows, the tile stays as it is."""
    return _scaled_tanh(tile * reciprocal(cap), cap, tile)


def _scaled_tanh(tile: Tile, scale: Operand, scaled: Tile) -> Tile:
    far = fma(reciprocal(exp2(tile * (2 * LOG2_E)) + 1.0), -2.0, 1.0) * scale
    # That cancels near zero, where two partial sums of the series close in on tanh from either side. Holding it
    # between them needs no comparison, whose result would take scalar registers.
    square = tile * tile
    below, above = (scaled * fma(square, slope, 1.0) for slope in (-1 / 3, fma(square, 2 / 15, -1 / 3)))
    return clamp(far, minimum(below, above), maximum(below, above))


@differentiable(lambda d, y, x: d * _sine("cos", x, 1))
def sin(tile: Tile) -> Tile:
    """Within 2e-7 for arguments up to ±2²⁴, and NaN beyond."""
    return _sine("sin", tile, 0)


@differentiable(lambda d, y, x: -d * sin(x))
def cos(tile: Tile) -> Tile:
    """Within 2e-7 for arguments up to ±2²⁴, and NaN beyond."""
    return _sine("cos", tile, 1)


def _sine(name: str, tile: Tile, quadrants_ahead: int) -> Tile:
    """The hardware's instructions lose accuracy as the argument grows, so this reduces it with 48 bits of 2 / π."""
    require_type(tile, f32, f"the argument of `{name}`")
    high = tile * _TWO_OVER_PI
    low = fma(tile, 2 / math.pi - _TWO_OVER_PI, fma(tile, _TWO_OVER_PI, -high))
    whole = _round(high)
    carry = _round(high - whole + low)
    angle = (high - whole - carry + low) * (math.pi / 2)  # within ±π / 4
    quadrant = whole.to(i32) + carry.to(i32) + quadrants_ahead
    square = angle * angle
    sine, cosine = fma(angle * square, _taylor(square, 3), angle), fma(square, _taylor(square, 2), 1.0)
    near = where((quadrant & 1) == 0, sine, cosine)
    return where(abs(tile) <= _LARGEST_ANGLE, where((quadrant & 2) == 0, near, -near), math.nan)


def _taylor(square: Tile, power: int) -> Operand:
    """-1 / power! + square / (power + 2)! - ..., to four terms."""
    total: Operand = 1 / math.factorial(power + 6)
    for term in (2, 1, 0):
        total = fma(total, square, (-1) ** (term + 1) / math.factorial(power + 2 * term))
    return total
