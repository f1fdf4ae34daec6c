"""torch's derivatives, for the operations whose lowering would give another, or a poorer one."""

import math

from ...compiler import language as gl
from ...compiler.tile.derivatives import Rule, only_where, split, times_steep, unchanged
from .expression import UNTRACKED


def _power_by_base(d: gl.Operand, y: gl.Tile, base: gl.Tile, exponent: gl.Tile) -> gl.Operand:
    at_zero = gl.where(exponent > 1.0, 0.0, gl.where(exponent == 1.0, 1.0, exponent * math.inf))
    return times_steep(d, only_where(exponent != 0.0, gl.where(base == 0.0, at_zero, exponent * (y / base))))


def _power_by_exponent(d: gl.Operand, y: gl.Tile, base: gl.Tile, exponent: gl.Tile) -> gl.Operand:
    return times_steep(d, only_where((base != 0.0) | (exponent < 0.0), y * gl.log(base)))


_RULES: dict[str, tuple[Rule, ...]] = {
    "flat": (),
    UNTRACKED: (),  # the tracer has refused it if it depends on the score
    "first wins ties": (lambda d, y, a, b: only_where(y == a, d), lambda d, y, a, b: only_where(y != a, d)),
    "relu": (lambda d, y, x: only_where(x > 0.0, d),),
    "hardtanh": (lambda d, y, x, low, high: only_where((x > low) & (x < high), d),),
    "fmod": (unchanged, lambda d, y, a, b: -d * gl.trunc(a / b)),
    "sqrt": (lambda d, y, x: times_steep(d, 0.5 / y),),
    "sigmoid": (lambda d, y, x: d * gl.fma(-y, y, y),),
    "erf": (lambda d, y, x: d * (2 / math.sqrt(math.pi)) * gl.exp(-x * x),),
    "pow": (_power_by_base, _power_by_exponent),
}


def derived(name: str, value: gl.Tile, *operands: gl.Tile) -> gl.Tile:
    """The value, with the derivative that those rules give it from the operands."""
    return gl.differentiable(*_RULES[name])(lambda *_: split(value)[0])(*operands)
