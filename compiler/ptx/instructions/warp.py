"""Barriers, shuffles and votes. A warp is 32 lanes, so in a wave of 64 each half works by itself."""

from functools import reduce

from ..ir import V, joined
from ..special import WARP, from_lane, lane, wave_lane
from ..syntax import Pair, RefusalError, Variable
from ..types import B32, PRED, U32, Type
from .op import Op, lowers

_VOTES = Variable("$barrier_votes", "shared", "u32", 1, None, (), 0)


def _ballot(op: Op, condition: V) -> V:
    wave = op.body.call(f"i{op.frame.unit.wave_size}", "amdgcn.ballot", condition)
    return wave if wave.width == WARP else (wave >> (wave_lane(op.body) & WARP).resized(64)).resized(32)


def _active(op: Op) -> V:
    return _ballot(op, op.body.constant("i1", 1))


def _put_both(op: Op, value: V, kind: Type, predicate: V) -> None:
    """To `d` or `d|p`."""
    target = op.operands[0]
    op.frame.write(target.first if isinstance(target, Pair) else target, value, kind)
    if isinstance(target, Pair):
        op.frame.write(target.second, predicate, PRED)


def _synchronise(op: Op, scope: str, intrinsic: str) -> None:
    op.body.do(f'fence syncscope("{scope}") release')
    op.body.call("void", intrinsic)
    op.body.do(f'fence syncscope("{scope}") acquire')


def _barrier(op: Op) -> None:
    _synchronise(op, "workgroup", "amdgcn.s.barrier")


@lowers("bar barrier")
def _bar(op: Op) -> None:
    if op.take("warp"):
        op.need("sync")
        op.frame.read(op.expect(1)[0], B32)
        _synchronise(op, "wavefront", "amdgcn.wave.barrier")
        return
    op.take("cta")
    op.take("aligned")
    reduces = op.need("sync red") == "red"
    if len(op.operands) == (4 if reduces else 2):
        raise RefusalError("a barrier for only some of a block's threads is not supported")
    if not reduces:
        op.frame.read(op.expect(1)[0], U32)
        _barrier(op)
        return
    name = op.need("popc and or")
    kind, (_, vote) = op.type("u32" if name == "popc" else "pred"), op.sources(U32, PRED)
    votes = op.frame.pointer_to(_VOTES)
    votes.store(op.body.constant("i32", 0))
    _barrier(op)
    with op.body.when(~vote if name == "and" else vote):
        op.body.emit("i32", f'atomicrmw add {votes}, i32 1 syncscope("workgroup") monotonic')
    _barrier(op)
    count = votes.load("i32")
    _barrier(op)
    op.put(count if name == "popc" else count.eq(0) if name == "and" else count.ne(0), kind)


@lowers("activemask")
def _active_mask(op: Op) -> None:
    op.sources()
    op.put(_active(op), op.type("b32"))


@lowers("shfl")
def _shuffle(op: Op) -> None:
    mode = op.need("up down bfly idx")
    value, distance, control, *_ = op.sources(op.type("b32"), B32, B32, *[B32] * bool(op.take("sync")))
    own, distance, segment = lane(op.body), distance & 31, control >> 8 & 31
    bound = own & segment | control & 31 & ~segment
    sources = {"up": own - distance, "down": own + distance, "bfly": own ^ distance}
    source = sources[mode] if mode in sources else own & segment | distance & ~segment
    valid = source >= bound if mode == "up" else source <= bound
    _put_both(op, from_lane(value, valid.choose(source, own)), B32, valid)


@lowers("vote")
def _vote(op: Op) -> None:
    mode = op.need("all any uni ballot")
    kind = op.type("b32" if mode == "ballot" else "pred")
    vote, *members = op.sources(PRED, *[B32] * bool(op.take("sync")))
    ayes, noes = (reduce(V.__and__, members, _ballot(op, side)) for side in (vote, ~vote))
    op.put({"ballot": ayes, "any": ayes.ne(0), "all": noes.eq(0), "uni": ayes.eq(0) | noes.eq(0)}[mode], kind)


@lowers("elect")
def _elect(op: Op) -> None:
    op.need("sync")
    leader = op.body.call("i32", "cttz", op.sources(B32)[0] & _active(op), "i1 0")
    _put_both(op, leader, B32, leader.eq(lane(op.body)))


def _everyones(op: Op, value: V) -> list[V]:
    return [from_lane(value, op.body.constant("i32", source)) for source in range(WARP)]


@lowers("match")
def _match(op: Op) -> None:
    op.need("sync")
    value, members = op.sources(op.type("b32 b64"), B32)
    members = members & _active(op)
    equal = joined([other.eq(value) for other in _everyones(op, value)]) & members
    if op.need("any all") == "any":
        op.put(equal, B32)
    else:
        _put_both(op, equal.eq(members).choose(members, 0), B32, equal.eq(members))


@lowers("redux")
def _reduce(op: Op) -> None:
    op.need("sync")
    name = op.need("add min max and or xor")
    kind = op.type("b32" if name in ("and", "or", "xor") else "s32 u32")
    total, members = op.sources(kind, B32)
    others = members & _active(op) & ~(1 << lane(op.body))
    for source, value in enumerate(_everyones(op, total)):
        combined = total.call(f"{kind.name[0]}{name}", value) if name in ("min", "max") else total.op(name, value)
        total = others.field(source, 1).choose(combined, total)
    op.put(total, kind)
