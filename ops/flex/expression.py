"""Scalar expressions, which are what a traced function computes for one query and one key."""

import math
import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import Union

Number = bool | int | float
Operand = Union["Node", Number]

# Types go by torch's names.
FLOATS = ("float16", "bfloat16", "float32")
RANGES = {
    "bool": (0, 1),
    "uint8": (0, 255),
    **{f"int{bits}": (-(1 << bits - 1), (1 << bits - 1) - 1) for bits in (8, 16, 32, 64)},
}
INDICES = ("batch", "head", "query", "key")
INDEX_LIMIT = 1 << 29  # every index is below this, so that sums and differences of a few fit in 32 bits
UNTRACKED = "untracked"  # in place of rules: torch's autograd does not follow what is done with this value


class Unsupported(ValueError):
    """Something in a user's function that cannot go into a kernel."""

    def __init__(self, what: str, advice: str = "") -> None:
        super().__init__(f"{what} cannot be compiled into a kernel" + (f"; {advice}" if advice else ""))


def supported(dtype: str) -> str:
    if dtype not in FLOATS and dtype not in RANGES:
        raise Unsupported(f"a tensor of {dtype}")
    return dtype


def _operator(op: str, swapped: bool = False) -> Callable[["Node", Operand], "Node"]:
    return lambda one, other: apply(op, other, one) if swapped else apply(op, one, other)


@dataclass(frozen=True, eq=False, slots=True)
class Node:
    """An operation on operands of one type. Arithmetic on floats is all float32: only a cast rounds further.

    A `constant` is part of a formula. A `number` came from the user, and may differ in the next call.
    """

    op: str
    dtype: str
    operands: tuple["Node", ...] = ()
    detail: Number | str | None = None

    @property
    def is_float(self) -> bool:
        return self.dtype in FLOATS

    def to(self, dtype: str) -> "Node":
        return self if dtype == self.dtype else Node("cast", dtype, (self,))

    def widened(self) -> "Node":
        return self.to("float32") if self.is_float else self

    __add__ = __radd__ = _operator("add")
    __mul__ = __rmul__ = _operator("mul")
    __sub__, __rsub__ = _operator("sub"), _operator("sub", swapped=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", swapped=True)
    __floordiv__, __mod__ = _operator("floordiv"), _operator("mod")
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lshift__, __rshift__ = _operator("shl"), _operator("shr")
    __lt__, __gt__ = _operator("lt"), _operator("lt", swapped=True)
    __le__, __ge__ = _operator("le"), _operator("le", swapped=True)
    equals, differs = _operator("eq"), _operator("ne")

    def __neg__(self) -> "Node":
        return apply("neg", self)

    def __abs__(self) -> "Node":
        return apply("abs", self)

    def __invert__(self) -> "Node":
        return self ^ -1


def apply(op: str, *operands: Operand) -> Node:
    dtype = next(each.dtype for each in operands if isinstance(each, Node))
    nodes = tuple(each if isinstance(each, Node) else constant(each, dtype) for each in operands)
    return Node(op, "bool" if op in ("lt", "le", "eq", "ne") else dtype, nodes)


def where(condition: Node, one: Operand, other: Operand) -> Node:
    """Two plain numbers are taken for float32."""
    dtype = next((each.dtype for each in (one, other) if isinstance(each, Node)), "float32")
    choices = (each if isinstance(each, Node) else constant(each, dtype) for each in (one, other))
    return Node("where", dtype, (condition, *choices))


def derived(rules: str, value: Node, *operands: Node) -> Node:
    """The value, whose derivative is not that of its formula, but what derivatives.py has under that name."""
    return Node("derived", value.dtype, (value, *operands), rules) if value.is_float else value


def constant(value: Number, dtype: str = "int64") -> Node:
    return _literal("constant", value, dtype)


def number(value: Number, dtype: str = "int64") -> Node:
    return _literal("number", value, dtype)


def _literal(op: str, value: Number, dtype: str) -> Node:
    if isinstance(value, complex):
        raise Unsupported("a complex number")
    if supported(dtype) in FLOATS:
        return Node(op, "float32", detail=_nearest_float32(value)).to(dtype)
    lowest, highest = RANGES[dtype]
    wrapped = int(bool(value)) if dtype == "bool" else (int(value) - lowest) % (highest - lowest + 1) + lowest
    return Node(op, dtype, detail=wrapped)


def _nearest_float32(value: Number) -> float:
    try:
        return float(struct.unpack("<f", struct.pack("<f", value))[0])
    except OverflowError:
        return math.copysign(math.inf, value)
