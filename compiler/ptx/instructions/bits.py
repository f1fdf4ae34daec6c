"""Moves, logic, shifts and bit fields. PTX clamps a shift's count, where LLVM would give poison."""

import operator
from functools import reduce

from ..ir import V, joined, split
from ..syntax import RefusalError
from ..types import B32, BITS, FLOATS, INTEGERS, S32, TYPES, U32
from .op import Op, lowers

_WORDS = "s32 u32 s64 u64"
# For each of `prmt`'s modes, the selector that each value of its two low bits stands for.
_BYTE_MODES = {
    "f4e": (0x3210, 0x4321, 0x5432, 0x6543),
    "b4e": (0x5670, 0x6701, 0x7012, 0x0123),
    "rc8": (0x0000, 0x1111, 0x2222, 0x3333),
    "ecl": (0x3210, 0x3211, 0x3222, 0x3333),
    "ecr": (0x0000, 0x1110, 0x2210, 0x3210),
    "rc16": (0x1010, 0x3232, 0x1010, 0x3232),
}


@lowers("mov")
def _move(op: Op) -> None:
    vector, kind, frame = op.take("v2 v4 v8"), op.type(f"pred b128 {BITS} {INTEGERS} {FLOATS}"), op.frame
    targets, sources = map(frame.elements, op.expect(2))
    if vector and not len(targets) == len(sources) == int(vector[1]):
        raise RefusalError(f".{vector} needs vectors of {vector[1]}")
    width = kind.width * (len(sources) if vector else 1)
    source_kind, target_kind = (
        kind if vector or len(parts) == 1 else TYPES.get(f"b{width / len(parts):g}") for parts in (sources, targets)
    )
    if source_kind is None or target_kind is None:
        raise RefusalError(f"{kind} cannot be split into that many parts")
    value = joined([frame.read(source, source_kind) for source in sources])
    for target, part in zip(targets, split(value, len(targets)), strict=True):
        frame.write(target, part, target_kind)


@lowers("and or xor")
def _logic(op: Op) -> None:
    op.each_lane(op.type(f"pred {BITS}"), 2, lambda a, b: a.op(op.name, b))


@lowers("not cnot")
def _not(op: Op) -> None:
    op.each_lane(op.type(f"pred {BITS}"), 1, lambda x: ~x if op.name == "not" else x.eq(0).resized(x.width))


@lowers("lop3")
def _truth_table(op: Op) -> None:
    a, b, c, _ = op.sources(*[op.type("b32")] * 4)
    if not isinstance(table := op.operands[4], int) or not 0 <= table < 256:
        raise RefusalError("the table must be a constant from 0 to 255")
    terms = [
        reduce(V.__and__, (x if row >> place & 1 else ~x for place, x in enumerate((c, b, a))))
        for row in range(8)
        if table >> row & 1
    ]
    op.put(reduce(operator.or_, terms, a.like(0)), B32)


def shifted(x: V, count: V, *, left: bool = False, signed: bool = False) -> V:
    limited = count.call("umin", x.width - 1).resized(x.width)
    if signed:
        return x.shifted_right(limited, True)
    return count.below(x.width).choose(x << limited if left else x >> limited, 0)


def _low_bits(model: V, count: V) -> V:
    return ~shifted(model.like(-1), count, left=True)


@lowers("shl shr")
def _shift(op: Op) -> None:
    kind = op.type(BITS if op.name == "shl" else f"{BITS} {INTEGERS}")
    op.put(shifted(*op.sources(kind, U32), left=op.name == "shl", signed=kind.signed), kind)


def _count(op: Op, count: V) -> V:
    return count & 31 if op.need("clamp wrap") == "wrap" else count.call("umin", 32)


@lowers("shf")
def _funnel(op: Op) -> None:
    low, high, count = op.sources(op.type("b32"), B32, U32)
    both, count = joined([low, high]), _count(op, count).resized(64)
    op.put((both << count).field(32, 32) if op.need("l r") == "l" else (both >> count).resized(32), B32)


@lowers("popc clz brev")
def _whole_word(op: Op) -> None:
    kind = op.type("b32 b64")
    (x,) = op.sources(kind)
    if op.name == "brev":
        op.put(x.call("bitreverse"), kind)
    else:
        op.put((x.call("ctpop") if op.name == "popc" else _leading_zeros(x)).resized(32), U32)


def _leading_zeros(x: V) -> V:
    return x.body.call(x.kind, "ctlz", x, "i1 0")


@lowers("bfind")
def _find_highest(op: Op) -> None:
    kind = op.type(_WORDS)
    (x,) = op.sources(kind)
    x = (x < 0).choose(~x, x) if kind.signed else x
    zeros = _leading_zeros(x).resized(32)
    op.put(x.eq(0).choose(-1, zeros if op.take("shiftamt") else kind.width - 1 - zeros), U32)


@lowers("fns")
def _find_nth(op: Op) -> None:
    mask, base, offset = op.sources(op.type("b32"), U32, S32)
    backwards = offset < 0
    mask, start = backwards.choose(mask.call("bitreverse"), mask), backwards.choose(31 - base, base)
    rest, wanted, position = shifted(shifted(mask, start), start, left=True), abs(offset), mask.like(0)
    for step in (16, 8, 4, 2, 1):  # the longest run of low bits that holds fewer than are wanted
        position = (rest & (1 << position + step) - 1).call("ctpop").below(wanted).choose(position + step, position)
    found = rest.call("ctpop").below(wanted).choose(-1, backwards.choose(31 - position, position))
    op.put(offset.eq(0).choose(shifted(mask, base).resized(1).choose(base, -1), found), B32)


@lowers("bfe")
def _extract(op: Op) -> None:
    kind = op.type(_WORDS)
    x, position, length = op.sources(kind, U32, U32)
    field, length = shifted(x, position & 255, signed=kind.signed), length & 255
    op.put(_extended(field, length, kind.signed), kind)


def _extended(x: V, length: V, signed: bool) -> V:
    if not signed:
        return x & _low_bits(x, length)
    spare = x.width - length.call("umin", x.width)
    return shifted(shifted(x, spare, left=True), spare, signed=True)


@lowers("bfi")
def _insert(op: Op) -> None:
    kind = op.type("b32 b64")
    field, base, position, length = op.sources(kind, kind, U32, U32)
    mask, field = (shifted(x, position & 255, left=True) for x in (_low_bits(base, length & 255), field))
    op.put(base & ~mask | field & mask, kind)


@lowers("szext")
def _extend(op: Op) -> None:
    kind = op.type("s32 u32")
    x, length = op.sources(kind, U32)
    op.put(_extended(x, _count(op, length), kind.signed), kind)


@lowers("bmsk")
def _mask(op: Op) -> None:
    position, length = op.sources(op.type("b32"), U32)
    if op.need("clamp wrap") == "wrap":
        position, length = position & 31, length & 31
    op.put(shifted(_low_bits(length, length), position, left=True), B32)


@lowers("prmt")
def _permute(op: Op) -> None:
    low, high, selector = op.sources(op.type("b32"), B32, B32)
    if mode := op.take(" ".join(_BYTE_MODES)):
        table = sum(choice << 16 * index for index, choice in enumerate(_BYTE_MODES[mode]))
        selector = (table >> (selector & 3).resized(64) * 16).resized(32)
    pool, picked = joined([low, high]), []
    for nibble in split(selector, 8)[:4]:
        byte = (pool >> (nibble & 7).resized(64) * 8).resized(8)
        picked.append((nibble < 0).choose(byte.shifted_right(7, True), byte))
    op.put(joined(picked), B32)
