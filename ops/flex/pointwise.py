"""torch's pointwise operations as expressions, by their names in ATen. Operands arrive in their promoted type."""

import math
import operator
from collections.abc import Callable
from functools import partial, reduce

from .expression import RANGES, Node, Operand, apply, constant, derived, where

_LN_2 = math.log(2)
_LN_2_HEAD = 0.693145751953125  # its first 16 bits, whose product with an exponent is exact
_SMALLEST_NORMAL = 2.0**-126
# Abramowitz and Stegun, Handbook of Mathematical Functions, 7.1.26: erf to within 1.5e-7.
_ERF_P, _ERF_TERMS = 0.3275911, (0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429)
_LONGEST_PRODUCT = 16  # whole powers up to this are multiplied out

Rule = Callable[..., Node]

_fma, _exp2, _floor, _trunc = (partial(apply, op) for op in ("fma", "exp2", "floor", "trunc"))


def _derived_as(rules: str) -> Callable[[Rule], Rule]:
    return lambda lower: lambda *operands: derived(rules, lower(*operands), *operands)


def _add(one: Node, other: Node, alpha: Node | None = None) -> Node:
    other = other if alpha is None else _mul(other, alpha)
    return one | other if one.dtype == "bool" else one + other


def _sub(one: Node, other: Node, alpha: Node | None = None) -> Node:
    return one - (other if alpha is None else other * alpha)


def _rsub(one: Node, other: Node, alpha: Node | None = None) -> Node:
    return _sub(other, one, alpha)


def _mul(one: Node, other: Node) -> Node:
    return one & other if one.dtype == "bool" else one * other


def _div(one: Node, other: Node, rounding_mode: str | None = None) -> Node:
    if rounding_mode is None:
        return one / other
    if rounding_mode == "floor":
        return _floor_divide(one, other)
    return _trunc(one / other) if one.is_float else (one - _fmod(one, other)) // other


@_derived_as("flat")
def _floor_divide(one: Node, other: Node) -> Node:
    if not one.is_float:
        return one // other
    rest = _fmod(one, other)
    whole = _round((one - rest) / other) - where(_opposed(rest, other), 1, 0)
    return where(other.equals(0), one / other, whole)


@_derived_as("fmod")
def _fmod(one: Node, other: Node) -> Node:
    """The remainder with the dividend's sign. For floats it is exact while the quotient is below 2⁴⁶."""
    if not one.is_float:
        rest = one % other
        return where(_opposed(rest, one), rest - other, rest)
    rest, step = abs(one), abs(other)
    for _ in range(2):
        rest = _fma(-_floor(rest / step), step, rest)
    rest = where(rest < 0, rest + step, rest)
    return where(abs(one) < step, one, where(one < 0, -rest, rest))


def _remainder(one: Node, other: Node) -> Node:
    """The remainder with the divisor's sign."""
    if not one.is_float:
        return one % other
    rest = _fmod(one, other)
    return where(_opposed(rest, other), rest + other, rest)


def _opposed(rest: Node, other: Node) -> Node:
    return rest.differs(0) & (rest < 0).differs(other < 0)


def _extreme(op: str, one: Node, other: Node) -> Node:
    """A NaN wins, as in torch."""
    result = apply(op, one, other)
    for each in (one, other):
        if each.is_float and not (isinstance(each.detail, float) and each.detail == each.detail):
            result = where(_isnan(each), each, result)
    return result


_minimum, _maximum = partial(_extreme, "min"), partial(_extreme, "max")
_first_wins_ties = _derived_as("first wins ties")
_clamp_min, _clamp_max = _first_wins_ties(_maximum), _first_wins_ties(_minimum)


def _clamp(value: Node, lowest: Node | None = None, highest: Node | None = None) -> Node:
    value = value if lowest is None else _clamp_min(value, lowest)
    return value if highest is None else _clamp_max(value, highest)


def _hardtanh(value: Node, lowest: Node | None = None, highest: Node | None = None) -> Node:
    bounds = lowest or constant(-1, value.dtype), highest or constant(1, value.dtype)
    return derived("hardtanh", _clamp(value, *bounds), value, *bounds)


def _shift(op: str, value: Node, count: Node) -> Node:
    """A count that is negative or too large shifts everything out."""
    lowest, highest = RANGES[value.dtype]
    bits = (highest - lowest).bit_length()
    if isinstance(count.detail, int) and count.op == "number" and 0 <= count.detail < bits:
        return apply(op, value, apply("min", apply("max", count, 0), bits - 1))
    emptied = value >> bits - 1 if op == "shr" and lowest else 0
    return where((count >= 0) & (count < bits), apply(op, value, count & bits - 1), emptied)


def _isnan(value: Node) -> Node:
    return value.differs(value)


def _sign(value: Node) -> Node:
    if value.dtype == "bool":
        return value
    return (value > 0).to(value.dtype) - (value < 0).to(value.dtype)


@_derived_as("flat")
def _round(value: Node) -> Node:
    """Ties go to even, as they do in the addition."""
    if not value.is_float:
        return value
    whole = abs(value) + 2.0**23 - 2.0**23
    return where(abs(value) < 2.0**23, where(value < 0, -whole, whole), value)


def _polynomial(value: Node, *coefficients: float) -> Node:
    """From the constant term up."""
    *lower, highest = coefficients
    return reduce(lambda total, each: _fma(total, value, each), reversed(lower), constant(highest, "float32"))


@_derived_as("sqrt")
def _sqrt(value: Node) -> Node:
    """The instruction may be one unit off, which would move the edge of a circular mask. Newton's step corrects it."""
    root = apply("sqrt", value)
    better = _fma(_fma(-root, root, value), apply("rsqrt", value) * 0.5, root)
    return where(_isnan(better), root, better)


def _exp(value: Node) -> Node:
    return _exp2(value * math.log2(math.e))


def _expm1(value: Node) -> Node:
    series = value * _polynomial(value, *(1 / math.factorial(power) for power in range(1, 6)))
    return where(abs(value) < 1 / 8, series, _exp(value) - 1)


def _log2(value: Node) -> Node:
    """The instruction takes a subnormal number for zero."""
    tiny = value < _SMALLEST_NORMAL
    return apply("log2", value * where(tiny, 2.0**32, 1)) - where(tiny, 32, 0)


def _log(value: Node) -> Node:
    """Correctly rounded at powers of two, which is where logarithmic buckets have their edges."""
    binary = _log2(value)
    return _fma(binary, _LN_2_HEAD, binary * (_LN_2 - _LN_2_HEAD))


def _log1p(value: Node) -> Node:
    series = value * _polynomial(-value, *(1 / power for power in range(1, 8)))
    return where(abs(value) < 1 / 8, series, _log(value + 1))


@_derived_as("erf")
def _erf(value: Node) -> Node:
    step, square = 1 / _fma(abs(value), _ERF_P, 1), value * value
    far = 1 - step * _polynomial(step, *_ERF_TERMS) * _exp(-square)
    near = value * _polynomial(square, *(2 / math.sqrt(math.pi) / each for each in (1, -3, 10, -42)))
    return where(abs(value) < 1 / 4, near, where(value < 0, -far, far))


def _pow(base: Node, exponent: Node) -> Node:
    known = exponent.detail if exponent.op == "number" else None
    if isinstance(known, int | float) and abs(known) <= _LONGEST_PRODUCT:
        if known == int(known) and (known >= 0 or base.is_float):
            product = reduce(_mul, [base] * abs(int(known))) if known else constant(1, base.dtype)
            return product if known >= 0 else 1 / product
        if abs(known) == 0.5:
            return _sqrt(base) if known > 0 else apply("rsqrt", base)
    return _float_power(base, exponent) if base.is_float else _integer_power(base, exponent)


@_derived_as("pow")
def _float_power(base: Node, exponent: Node) -> Node:
    size = where(exponent.equals(0) | abs(base).equals(1), 1, _exp2(exponent * _log2(abs(base))))
    is_whole, is_even = (_trunc(each).equals(each) for each in (exponent, exponent * 0.5))
    signed = where(is_whole, where(is_even, size, -size), where(base.equals(-math.inf), size, math.nan))
    return where(base < 0, signed, size)


def _integer_power(base: Node, exponent: Node) -> Node:
    """By squaring. From 64 on, every base but 0 and ±1 has overflowed, so only the exponent's parity is kept."""
    bits = where((exponent < 0) | (exponent > 64), exponent & 1 | 64, exponent)
    result, square = constant(1, base.dtype), base
    for bit in range(7):
        result, square = where((bits & 1 << bit).differs(0), result * square, result), square * square
    return where((exponent < 0) & abs(base).differs(1), 0, result)


def _whole(op: str, value: Node) -> Node:
    return apply(op, value) if value.is_float else value


def _masked_fill(value: Node, mask: Node, filling: Operand) -> Node:
    return where(mask, filling, value)


# These give booleans, from operands of their common type.
COMPARISONS: dict[str, Rule] = {
    **{name: getattr(operator, name) for name in ("lt", "le", "gt", "ge")},
    "eq": Node.equals,
    "ne": Node.differs,
    "isnan": _isnan,
    "isinf": lambda value: abs(value).equals(math.inf) if value.is_float else constant(False, "bool"),
}
# In these a Python number keeps float32's precision beside a 16-bit tensor.
ARITHMETIC: dict[str, Rule] = {
    "add": _add,
    "sub": _sub,
    "rsub": _rsub,
    "mul": _mul,
    "div": _div,
    "floor_divide": _floor_divide,
}
POINTWISE: dict[str, Rule] = {
    **COMPARISONS,
    **ARITHMETIC,
    **{f"{kind}_{name}": partial(apply, name) for kind in ("bitwise", "logical") for name in ("and", "or", "xor")},
    **dict.fromkeys(("bitwise_not", "logical_not"), operator.invert),
    **dict.fromkeys(("bitwise_left_shift", "__lshift__"), partial(_shift, "shl")),
    **dict.fromkeys(("bitwise_right_shift", "__rshift__"), partial(_shift, "shr")),
    **{name: partial(apply, name) for name in ("neg", "abs", "exp2", "rsqrt", "tanh", "sin", "cos")},
    **{name: partial(_whole, name) for name in ("floor", "ceil", "trunc")},
    "remainder": _remainder,
    "fmod": _fmod,
    "minimum": _minimum,
    "maximum": _maximum,
    "fmin": _first_wins_ties(partial(apply, "min")),
    "fmax": _first_wins_ties(partial(apply, "max")),
    "clamp": _clamp,
    "clamp_min": _clamp_min,
    "clamp_max": _clamp_max,
    "relu": _derived_as("relu")(lambda value: where(value < 0, 0, value)),
    "hardtanh": _hardtanh,
    "where": where,
    "masked_fill": _masked_fill,
    "sign": _sign,
    "sgn": _sign,
    "round": _round,
    "reciprocal": lambda value: 1 / value,
    "sqrt": _sqrt,
    "exp": _exp,
    "expm1": _expm1,
    "log": _log,
    "log2": _log2,
    "log10": lambda value: _log2(value) / math.log2(10),
    "log1p": _log1p,
    "sigmoid": _derived_as("sigmoid")(lambda value: 1 / (_exp(-value) + 1)),
    "tan": lambda value: apply("sin", value) / apply("cos", value),
    "erf": _erf,
    "pow": _pow,
}
