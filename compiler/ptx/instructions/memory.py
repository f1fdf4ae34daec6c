"""Loads, stores, atomics, fences and the conversion of addresses."""

from collections.abc import Callable

from ..ir import V, joined, split
from ..rounding import flushed, narrowed, widened
from ..symbols import pointer_type
from ..syntax import Operand, RefusalError
from ..types import BITS, HALVES, INTEGERS, PRED, U32, U64, Type
from .cache import without_hints
from .op import Op, by_lane, lowers

_TYPES = f"b8 s8 u8 b128 {BITS} {INTEGERS} f32 f64"
_SPACES = "global shared shared::cta local const param param::entry param::func"
_SCOPES = {"cta": 'syncscope("workgroup")', "cluster": 'syncscope("agent")', "gpu": 'syncscope("agent")', "sys": ""}
_ORDERS = {"relaxed": "monotonic", "acquire": "acquire", "release": "release", "acq_rel": "acq_rel", "sc": "seq_cst"}


def _space(op: Op, choices: str = _SPACES) -> str:
    return op.take(choices, "generic").partition("::")[0]


def _access(op: Op, orders: str, data: int) -> tuple[V, Type, tuple[Operand, ...], str, str]:
    """The pointer, the type, the elements, and the words that go before and after the operands in the IR."""
    vector, kind, operands = int(op.take("v2 v4 v8", "v1")[1]), op.type(_TYPES), without_hints(op, 2)
    space, elements = _space(op), op.frame.elements(operands[data])
    if len(elements) != vector or vector * kind.width > 256:
        raise RefusalError(f"expected {vector} element(s), of at most 32 bytes in all")
    pointer, size = op.frame.address(operands[1 - data], space), vector * kind.width // 8
    if data and pointer.kind == pointer_type("const"):
        raise RefusalError(f"the .{space} state space is read-only here")
    before, after = "volatile " * bool(op.take("volatile cv mmio")), f", align {size}"
    if order := op.take(orders):
        if size > 8 or space in ("const", "param", "local"):
            raise RefusalError(f".{order} is supported for up to 8 bytes of global or shared memory")
        before, after = f"atomic {before}", f" {_SCOPES[op.need(' '.join(_SCOPES))]} {_ORDERS[order]}{after}"
    return pointer, kind, elements, before, after


def _in_memory(width: int) -> str:
    return f"i{width}" if width <= 64 else f"<{width // 32} x i32>"


@lowers("ld ldu")
def _load(op: Op) -> None:
    pointer, kind, targets, before, after = _access(op, "relaxed acquire", 0)
    width = kind.width * len(targets)
    whole = op.body.emit(_in_memory(width), f"load {before}{_in_memory(width)}, {pointer}{after}")
    for target, part in zip(targets, split(whole.cast("bitcast", f"i{width}"), len(targets)), strict=True):
        op.frame.write(target, part, kind, wider=True)


@lowers("st")
def _store(op: Op) -> None:
    pointer, kind, sources, before, after = _access(op, "relaxed release", 1)
    whole = joined([op.frame.read(source, kind, wider=True) for source in sources])
    op.body.do(f"store {before}{whole.cast('bitcast', _in_memory(whole.width))}, {pointer}{after}")


@lowers("cp")
def _copy(op: Op) -> None:
    """The copy is done at once, so there is never anything to wait for."""
    op.need("async")
    if op.take("commit_group wait_group wait_all"):
        return
    op.need("shared shared::cta")
    op.need("global")
    target, source, size, *rest = without_hints(
        op, max(3, min(4, len(op.operands) - ("L2::cache_hint" in op.modifiers)))
    )
    if size not in (4, 8, 16) or not isinstance(size, int):
        raise RefusalError("a copy has 4, 8 or 16 bytes")
    to, origin, kind = op.frame.address(target, "shared"), op.frame.address(source, "global"), _in_memory(8 * size)
    wanted = op.body.constant("i32", size)
    if rest:
        register = op.frame.register(rest[0])
        ignores = register is not None and register[1] == 1
        wanted = op.frame.read(rest[0], PRED).choose(0, wanted) if ignores else op.frame.read(rest[0], U32)
    with op.body.when(~wanted.below(size)):
        op.body.do(f"store {op.body.emit(kind, f'load {kind}, {origin}, align {size}')}, {to}, align {size}")
    if rest:
        with op.body.when(wanted.below(size)):
            op.body.do(f"store {kind} zeroinitializer, {to}, align {size}")
            op.body.call("void", "memcpy", to, origin, wanted, "i1 0")


def _float_operation(name: str, kind: Type, ftz: Callable[[V], V]) -> Callable[[V, V], V]:
    def combine(a: V, b: V) -> V:
        return ftz(ftz(a) + ftz(b)) if name == "add" else a.call(f"{name}imumnum", b)

    def lane(a: V, b: V) -> V:
        if kind.element.name == "bf16":
            return narrowed(combine(widened(a, "bf16"), widened(b, "bf16")), "bf16", "rn")
        return combine(a, b)

    return lambda old, value: joined([lane(*pair) for pair in by_lane([old, value], kind)])


def _exchange(pointer: V, expected: V, new: V, tail: str) -> V:
    pair = pointer.body.emit(f"{{{new.kind}, i1}}", f"cmpxchg {pointer}, {expected}, {new} {tail} monotonic")
    return pointer.body.emit(new.kind, f"extractvalue {pair}, 0")


def _update(pointer: V, value: V, function: Callable[[V, V], V], tail: str) -> V:
    """A loop of compare-and-swap, since the hardware's float atomics differ from chip to chip in how they round."""
    body, kind = pointer.body, f"i{value.width}"
    seen, again, done = body.slot(kind), body.name("again"), body.name("done")
    seen.store(body.constant(kind, 0))  # a guess, which the first swap corrects
    body.start(again)
    old = seen.load(kind)
    seen.store(found := _exchange(pointer, old, function(old, value), tail))
    body.do(f"br {found.eq(old)}, label %{done}, label %{again}\n{done}:")
    return old


def _ordering(op: Op) -> str:
    scope, order = op.take(" ".join(_SCOPES), "gpu"), op.take("relaxed acquire release acq_rel", "relaxed")
    return f"{_SCOPES[scope]} {_ORDERS[order]}"


def _vector_atomic(op: Op, name: str, count: int) -> None:
    """Each element is atomic by itself, as in PTX."""
    if name not in ("add", "min", "max"):
        raise RefusalError(f".{name} takes no vector")
    returns, kind = op.name == "atom", op.type(f"f32 {HALVES}" if name == "add" else HALVES)
    *targets, address, source = without_hints(op, 2 + returns)
    if count * kind.width > 128 or any(len(op.frame.elements(each)) != count for each in (*targets, source)):
        raise RefusalError(f"expected {count} elements, of at most 16 bytes in all")
    pointer, tail = op.frame.address(address, _space(op, "global")), _ordering(op)
    if pointer.kind not in ("ptr", pointer_type("global")):
        raise RefusalError("an atomic on a vector needs global memory")
    if kind.name != "f32":
        op.need("noftz")
    function = _float_operation(name, kind, flushed if kind.name == "f32" else lambda x: x)
    values = [op.frame.read(element, kind) for element in op.frame.elements(source)]
    olds = [_update(pointer.offset(i * kind.width // 8), value, function, tail) for i, value in enumerate(values)]
    for target in targets:
        for element, old in zip(op.frame.elements(target), olds, strict=True):
            op.frame.write(element, old, kind)


@lowers("atom red")
def _atomic(op: Op) -> None:
    returns, name = op.name == "atom", op.need("and or xor exch cas add inc dec min max")
    if vector := op.take("v2 v4 v8"):
        _vector_atomic(op, name, int(vector[1]))
        return
    kind = op.type(
        {"add": f"s32 u32 s64 u64 f32 f64 {HALVES}", "inc": "u32", "dec": "u32", "cas": BITS}.get(
            name, "s32 u32 s64 u64" if name in ("min", "max") else "b32 b64"
        )
    )
    space, tail = _space(op, "global shared shared::cta"), _ordering(op)
    address, *operands = without_hints(op, 2 + returns + (name == "cas"))[returns:]
    pointer, values = op.frame.address(address, space), [op.frame.read(operand, kind) for operand in operands]
    if pointer.kind.endswith(("(4)", "(5)")):
        raise RefusalError("an atomic needs global or shared memory")
    if name == "cas":
        old = _exchange(pointer, values[0], values[1], tail)
    elif kind.is_integer:
        names = {"exch": "xchg", "inc": "uinc_wrap", "dec": "udec_wrap"}
        operation = f"u{name}" if name in ("min", "max") and not kind.signed else names.get(name, name)
        old = op.body.emit(kind.llvm, f"atomicrmw {operation} {pointer}, {values[0]} {tail}")
    else:
        op.take("noftz")
        # NVIDIA's f32 atomics flush in global memory, and not in shared memory.
        shared = op.body.constant("i1", space == "shared")
        shared = op.body.call("i1", "amdgcn.is.shared", pointer) if pointer.kind == "ptr" else shared
        ftz = (lambda x: shared.choose(x, flushed(x))) if kind.name == "f32" else lambda x: x
        old = _update(pointer, values[0], _float_operation(name, kind, ftz), tail)
    if returns:
        op.put(old, kind)


@lowers("membar fence")
def _fence(op: Op) -> None:
    op.expect(0)
    scope = op.need("cta gl sys" if op.name == "membar" else " ".join(_SCOPES))
    order = "sc" if op.name == "membar" else op.take("sc acq_rel acquire release", "acq_rel")
    op.body.do(f"fence {_SCOPES['gpu' if scope == 'gl' else scope]} {_ORDERS[order]}")


@lowers("cvta")
def _convert_address(op: Op) -> None:
    inward, space, kind = op.take("to"), op.need(_SPACES).partition("::")[0], op.type("u64")
    (address,) = op.sources(kind)
    if space == "param":
        space = "const" if op.frame.function.is_entry else "local"
    if space in ("shared", "local"):  # the others' addresses are generic already
        kinds = ("ptr", pointer_type(space))[:: 1 if inward else -1]
        address = address.cast("inttoptr", kinds[0]).cast("addrspacecast", kinds[1]).cast("ptrtoint", "i64")
    op.put(address, kind)


@lowers("isspacep")
def _is_in_space(op: Op) -> None:
    space, pointer = op.need("global shared shared::cta local"), op.sources(U64)[0].cast("inttoptr", "ptr")
    shared, private = (op.body.call("i1", f"amdgcn.is.{name}", pointer) for name in ("shared", "private"))
    op.put(~(shared | private) if space == "global" else private if space == "local" else shared, PRED)
