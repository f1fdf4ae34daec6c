"""Comparisons and selections."""

from ..ir import V, joined
from ..rounding import flushed, widened
from ..syntax import Name, Pair, RefusalError
from ..types import BITS, HALVES, INTEGERS, PRED, Type
from .floating import flushes
from .op import Op, by_lane, lowers

_ANY = f"{BITS} {INTEGERS} f32 f64"
_ORDERS = ("lt", "le", "gt", "ge")
_FLOAT_RELATIONS = {
    **{name: f"o{name}" for name in ("eq", "ne", *_ORDERS)},
    **{f"{name}u": f"u{name}" for name in ("eq", "ne", *_ORDERS)},
    "num": "ord",
    "nan": "uno",
}
_UNSIGNED_ORDERS = dict(zip(("lo", "ls", "hi", "hs"), _ORDERS, strict=True))
# As `llvm.is.fpclass` numbers them. NVIDIA counts zero as normal.
_CLASSES = {"notanumber": 0x3, "infinite": 0x204, "number": 0x3FC, "finite": 0x1F8, "normal": 0x168, "subnormal": 0x90}


def integer_relation(op: Op, signed: bool) -> str:
    name = op.need(" ".join(["eq ne", *_ORDERS, *(() if signed else _UNSIGNED_ORDERS)]))
    return f"icmp {'' if name in ('eq', 'ne') else 's' if signed else 'u'}{_UNSIGNED_ORDERS.get(name, name)}"


def _outcomes(op: Op, kind: Type) -> list[V]:
    """The comparison of each half, or of a single number and then its opposite, each joined with any predicate."""
    joining = op.take("and or xor")
    a, b, *predicate = op.sources(kind, kind, *[PRED] * bool(joining))
    if kind.is_integer:
        outcomes = [a.op(integer_relation(op, kind.signed), b)]
    else:
        relation, ftz = f"fcmp {_FLOAT_RELATIONS[op.need(' '.join(_FLOAT_RELATIONS))]}", flushes(op, kind)
        pairs = ([widened(flushed(x) if ftz else x, kind.element.name) for x in pair] for pair in by_lane([a, b], kind))
        outcomes = [x.op(relation, y) for x, y in pairs]
    outcomes += [~outcomes[0]] * (kind.lanes == 1)
    return [outcome.op(joining, predicate[0]) for outcome in outcomes] if joining else outcomes


@lowers("setp")
def _set_predicate(op: Op) -> None:
    outcomes, target = _outcomes(op, op.type(f"{_ANY} {HALVES}")), op.operands[0]
    targets = (target.first, target.second) if isinstance(target, Pair) else (target, Name("_"))
    for each, outcome in zip(targets, outcomes, strict=True):
        op.frame.write(each, outcome, PRED)


@lowers("set")
def _set(op: Op) -> None:
    result, kind = op.type(f"u16 s16 u32 s32 f32 {HALVES}"), op.type(f"{_ANY} {HALVES}")
    if result.lanes > kind.lanes or (kind.lanes == 2 and (result.width != 32 or result.name == "f32")):
        raise RefusalError(f"a comparison of {kind} cannot give {result}")
    op.take("ftz" * (result.name == "f16" and kind.is_integer))
    truth = {"f32": 0x3F800000, "f16": 0x3C00, "bf16": 0x3F80}.get(result.element.name, -1)
    one = op.body.constant(f"i{result.width // kind.lanes}", truth)
    op.put(joined([outcome.choose(one, 0) for outcome in _outcomes(op, kind)[: kind.lanes]]), result)


@lowers("selp")
def _select(op: Op) -> None:
    kind = op.type(_ANY)
    one, other, condition = op.sources(kind, kind, PRED)
    op.put(condition.choose(one.bits(), other.bits()), kind)


@lowers("slct")
def _select_by_sign(op: Op) -> None:
    kind, chooser = op.type(_ANY), op.type("s32 f32")
    one, other, x = op.sources(kind, kind, chooser)
    op.put(((flushed(x) if flushes(op, chooser) else x) >= 0).choose(one.bits(), other.bits()), kind)


@lowers("testp")
def _classify(op: Op) -> None:
    classes = _CLASSES[op.need(" ".join(_CLASSES))]
    op.put(op.body.call("i1", "is.fpclass", *op.sources(op.type("f32 f64")), f"i32 {classes}"), PRED)
