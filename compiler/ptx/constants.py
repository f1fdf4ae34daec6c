"""PTX's literals and constant expressions, which are folded as they are parsed."""

import operator
import struct
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from .syntax import Name, Operand, Pair, Real, RefusalError

_LEVELS = ("||", "&&", "|", "^", "&", "== !=", "< > <= >=", "<< >>", "+ -", "* / %")
_PRECEDENCE = {symbol: level for level, symbols in enumerate(_LEVELS) for symbol in symbols.split()}
_MASK = (1 << 64) - 1
_ON_ANY: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    ">": operator.gt,
    "<=": operator.le,
    ">=": operator.ge,
}
_ON_INTEGERS: dict[str, Callable[[int, int], int]] = _ON_ANY | {
    "/": lambda a, b: abs(a) // abs(b) * (-1 if (a < 0) != (b < 0) else 1),
    "%": lambda a, b: (a & _MASK) % (b & _MASK),
    "<<": lambda a, b: a << (b & 63),
    ">>": lambda a, b: a >> (b & 63),
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "&&": lambda a, b: bool(a and b),
    "||": lambda a, b: bool(a or b),
}


class _Unsigned(int):
    """A .u64 constant. A plain int is an .s64."""


def literal(text: str) -> int | Real:
    prefix, digits = text[:2].lower(), text.removesuffix("U")
    try:
        if prefix in ("0f", "0d"):
            return Real(int(text[2:], 16), 32 if prefix == "0f" else 64)
        if prefix not in ("0x", "0b") and not digits.isdigit():
            return _real(float(text))
        value = int(digits[:80], {"0x": 16, "0b": 2}.get(prefix, 8 if text[0] == "0" else 10))
    except ValueError:
        raise RefusalError(f"{text[:40]} is not a number") from None
    if value > _MASK or len(digits) > 80:
        raise RefusalError(f"{text[:40]} does not fit in 64 bits")
    return _Unsigned(value) if text != digits or value >> 63 else value


def as_float(value: Real) -> float:
    return float(struct.unpack("<f" if value.width == 32 else "<d", value.bits.to_bytes(value.width // 8, "little"))[0])


def cast(value: Operand, type_name: str) -> int:
    if not isinstance(value, int) or type_name not in (".s64", ".u64"):
        raise RefusalError("only an integer can be cast, and only to .s64 or .u64")
    return _wrapped(value, type_name == ".u64")


def unary(symbol: str, value: Operand) -> Operand:
    if isinstance(value, int):
        if symbol == "!":
            return int(not value)
        result = {"+": value, "-": -value, "~": ~value}[symbol]
        return _wrapped(result, symbol == "~" or isinstance(value, _Unsigned))
    if isinstance(value, Real) and symbol in "+-":
        return Real(value.bits ^ (symbol == "-") << value.width - 1, value.width)
    if isinstance(value, Name) and symbol in "!-":
        return replace(value, negated=not value.negated)
    raise RefusalError(f"{symbol} cannot be applied to this operand")


def chain(parts: Sequence[Any]) -> Operand:
    """Folds `operand symbol operand symbol ...` with C's precedence."""
    values: list[Operand] = [parts[0]]
    pending: list[str] = []

    def reduce(level: int) -> None:
        while pending and _PRECEDENCE[pending[-1]] >= level:
            right = values.pop()
            values.append(_binary(pending.pop(), values.pop(), right))

    for symbol, value in zip(parts[1::2], parts[2::2], strict=True):
        reduce(_PRECEDENCE[symbol])
        pending.append(str(symbol))
        values.append(value)
    reduce(0)
    return values[0]


def _binary(symbol: str, a: Operand, b: Operand) -> Operand:
    if isinstance(a, Name) and isinstance(b, Name) and symbol == "|":
        return Pair(a, b)
    if isinstance(a, Name) and isinstance(b, int) and symbol in ("+", "-"):
        return replace(a, offset=_wrapped(_ON_ANY[symbol](a.offset, b), unsigned=False))
    try:
        if isinstance(a, int) and isinstance(b, int):
            if symbol in ("<<", ">>"):
                return _wrapped(_ON_INTEGERS[symbol](a, b), isinstance(a, _Unsigned))
            unsigned = isinstance(a, _Unsigned) or isinstance(b, _Unsigned)
            result = _ON_INTEGERS[symbol](_wrapped(a, unsigned), _wrapped(b, unsigned))
            return _wrapped(result, unsigned and not isinstance(result, bool))
        if isinstance(a, Real) and isinstance(b, Real) and (symbol in _ON_ANY or symbol == "/"):
            folded = _ON_ANY.get(symbol, operator.truediv)(as_float(a), as_float(b))
            return int(folded) if isinstance(folded, bool) else _real(folded)
    except ZeroDivisionError:
        raise RefusalError("a constant is divided by zero") from None
    raise RefusalError(f"{symbol} cannot be applied to these operands")


def _wrapped(value: int, unsigned: bool) -> int:
    return _Unsigned(value & _MASK) if unsigned else ((value + (1 << 63)) & _MASK) - (1 << 63)


def _real(value: float) -> Real:
    return Real(int.from_bytes(struct.pack("<d", value), "little"), 64)
