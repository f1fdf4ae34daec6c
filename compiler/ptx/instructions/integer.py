"""Integer arithmetic."""

from ..ir import V, split
from ..syntax import RefusalError
from ..types import INTEGERS, TYPES, Type
from .op import Op, lowers

_PAIRS = f"{INTEGERS} s16x2 u16x2"


def _saturating(op: Op, kind: Type) -> bool:
    return kind.name == "s32" and bool(op.take("sat"))


def _add_with_carry(op: Op, a: V, b: V, *, subtract: bool = False) -> V:
    """As on the hardware, a subtraction adds the complement, so its carry is set when nothing is borrowed."""
    carry, width = op.frame.carry, a.width
    carried = carry.load("i1").resized(width) if op.name.endswith("c") else a.like(int(subtract))
    partial = a + (~b if subtract else b)
    total = partial + carried
    if op.take("cc"):
        carry.store(partial.below(a) | total.below(partial))
    return total


@lowers("add sub addc subc", _PAIRS)
def _add(op: Op) -> None:
    kind, subtract = op.type(_PAIRS), op.name.startswith("sub")
    if kind.lanes == 1 and (op.name.endswith("c") or "cc" in op.modifiers):
        op.put(_add_with_carry(op, *op.sources(kind, kind), subtract=subtract), kind)
    elif op.name.endswith("c"):
        raise RefusalError("a pair has no carry")
    elif _saturating(op, kind):
        op.each_lane(kind, 2, lambda a, b: a.call(f"s{op.name}.sat", b))
    else:
        op.each_lane(kind, 2, lambda a, b: a.op(op.name, b))


@lowers("mul mad madc mul24 mad24", INTEGERS)
def _multiply(op: Op) -> None:
    short = op.name.endswith("24")
    kind = op.type("s32 u32" if short else INTEGERS)
    part = op.need("lo hi" if short or kind.width == 64 else "lo hi wide")
    result = TYPES[f"{kind.name[0]}{2 * kind.width}"] if part == "wide" else kind
    a, b, *addend = op.sources(kind, kind, *[result] * op.name.startswith("mad"))
    a, b = (x.resized(24 if short else kind.width).resized(2 * kind.width, kind.signed) for x in (a, b))
    value = (a * b).field((16 if short else kind.width) * (part == "hi"), result.width)
    if addend and (op.name == "madc" or "cc" in op.modifiers):
        value = _add_with_carry(op, value, addend[0])
    elif addend:
        value = value.call("sadd.sat", addend[0]) if part == "hi" and _saturating(op, kind) else value + addend[0]
    op.put(value, result)


@lowers("div rem", INTEGERS)
def _divide(op: Op) -> None:
    """NVIDIA gives all ones for a divisor of zero. LLVM leaves that undefined, and the one overflow too."""
    kind = op.type(INTEGERS)
    a, b = op.sources(kind, kind)
    negates = b.eq(-1) if kind.signed else op.body.constant("i1", 0)
    value = a.op(f"{kind.name[0]}{op.name}", (b.eq(0) | negates).choose(1, b))
    op.put(b.eq(0).choose(-1, negates.choose(-value, value)), kind)


@lowers("min max", _PAIRS)
def _extreme(op: Op) -> None:
    kind = op.type(_PAIRS)
    relu, intrinsic = kind.signed and op.take("relu"), f"{kind.name[0]}{op.name}"
    op.each_lane(kind, 2, lambda a, b: a.call(intrinsic, b).call("smax", 0) if relu else a.call(intrinsic, b))


@lowers("abs neg", "s16 s32 s64")
def _sign(op: Op) -> None:
    op.each_lane(op.type("s16 s32 s64"), 1, abs if op.name == "abs" else V.__neg__)


@lowers("sad")
def _sum_of_difference(op: Op) -> None:
    kind = op.type(INTEGERS)
    op.each_lane(kind, 3, lambda a, b, c: ((a < b) if kind.signed else a.below(b)).choose(b - a, a - b) + c)


@lowers("dp4a dp2a")
def _dot(op: Op) -> None:
    left, right = op.type("s32 u32"), op.type("s32 u32")
    first = 2 * (op.need("lo hi") == "hi") if op.name == "dp2a" else 0
    a, b, total = op.sources(left, right, left)
    for x, y in zip(split(a, int(op.name[2])), split(b, 4)[first:], strict=False):
        total = total + x.resized(32, left.signed) * y.resized(32, right.signed)
    op.put(total, left)
