"""Cache policies, hints and prefetches. They change no value, so they are checked and have no effect."""

from ..syntax import Operand
from ..types import F32, U32, U64
from .op import Op, lowers

_PRIORITIES = "L2::evict_last L2::evict_normal L2::evict_first L2::evict_unchanged"
_HINTS = (
    "ca cg cs lu wb wt",
    "weak",
    "L1::evict_last L1::evict_normal L1::evict_first L1::evict_unchanged L1::no_allocate",
    _PRIORITIES,
    "L2::64B L2::128B L2::256B",
)


def without_hints(op: Op, count: int) -> list[Operand]:
    """The `count` operands of a memory access, which a cache policy may follow."""
    op.take("nc")  # it may stand beside another cache operator
    for choices in _HINTS:
        op.take(choices)
    operands = op.expect(count + bool(op.take("L2::cache_hint")))
    for policy in operands[count:]:
        op.frame.read(policy, U64)
    return list(operands[:count])


@lowers("createpolicy")
def _create_policy(op: Op) -> None:
    """A policy is opaque, and here it is always zero."""
    kind, form = op.type("b64"), op.need("fractional range cvt")
    if form == "cvt":
        op.need("L2")
        op.sources(kind)
    else:
        op.need(_PRIORITIES)
        op.take("L2::evict_first L2::evict_unchanged")
        if form == "range":
            _, address, *sizes = op.expect(4)
            op.frame.address(address, op.take("global", "generic"))
            for size in sizes:
                op.frame.read(size, U32)
        else:
            for fraction in op.expect(1, 2)[1:]:
                op.frame.read(fraction, F32)
    op.put(op.body.constant("i64", 0), kind)


@lowers("prefetch prefetchu")
def _prefetch(op: Op) -> None:
    op.expect(1)
    op.take("global local const param")
    op.need("L1 L2 L2::evict_last L2::evict_normal tensormap")
