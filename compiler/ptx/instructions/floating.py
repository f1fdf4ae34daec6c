"""Floating-point arithmetic."""

import math
from collections.abc import Callable
from functools import partial

from .. import rounding
from ..contraction import may_contract
from ..ir import V
from ..rounding import MODES, flushed, narrowed, widened
from ..types import FLOATS, Type
from .op import Op, lowers

_MODES = " ".join(MODES)


def saturated(x: V) -> V:
    return (x > 0.0).choose(x.call("minnum", 1.0), 0.0)


def rectified(x: V) -> V:
    return (x <= 0.0).choose(0.0, x)


def flushes(op: Op, kind: Type) -> bool:
    return kind.element.name in ("f32", "f16") and bool(op.take("ftz"))


def _apply(op: Op, kind: Type, count: int, function: Callable[..., V], *, ftz: bool, mode: str = "rn") -> None:
    """Takes `.sat` and `.relu`. A bf16 is given to `function` as an f32, and its result is rounded back."""
    brain = kind.element.name == "bf16"
    limit = op.take("relu" if brain else "sat relu" if kind.element.name == "f16" else "sat")

    def lane(*values: V) -> V:
        inputs = [widened(x, "bf16") if brain else x for x in values]
        result = function(*map(flushed, inputs)) if ftz else function(*inputs)
        result = flushed(result) if ftz else result
        result = saturated(result) if limit == "sat" else rectified(result) if limit else result
        return narrowed(result, "bf16", mode) if brain else result

    op.each_lane(kind, count, lane)


def _before_flushing(function: Callable[..., V], doubled: Callable[..., V]) -> Callable[..., V]:
    """NVIDIA flushes a result that is below the smallest normal number when rounded with no limit on its exponent.

    That differs from IEEE's result only where the latter is that number itself, and twice the result tells.
    """

    def flushing(*values: V) -> V:
        result = function(*values)
        underflows = _below_twice_tiny(doubled(*values))
        return (_below_twice_tiny(result) & underflows).choose(result.like(0.0).call("copysign", result), result)

    return flushing


def _below_twice_tiny(x: V) -> V:
    return abs(x) < 2 * rounding.SMALLEST_NORMAL[x.width]


@lowers("add sub mul fma mad", FLOATS)
def _arithmetic(op: Op) -> None:
    kind, fused = op.type(FLOATS), op.name in ("fma", "mad")
    ftz, modes = flushes(op, kind), _MODES if kind.element.width > 16 else "rn"
    mode = op.need(modes) if fused else op.take(modes, "rn")
    count = 3 if fused else 2
    if not (ftz or op.modifiers or mode != "rn") and kind.name in ("f16", "f16x2", "f32", "f64"):
        _natively(op, kind, count)
        return
    inner = "odd" if kind.element.name == "bf16" and op.name not in ("add", "sub") else mode
    functions: dict[str, Callable[..., V]] = {
        "add": lambda a, b: rounding.add(a, b, inner),
        "sub": lambda a, b: rounding.add(a, -b, inner),
        "mul": lambda a, b: rounding.multiply(a, b, inner),
    }
    function: Callable[..., V] = functions.get(op.name, partial(rounding.fma, mode=inner))
    if ftz and op.name not in ("add", "sub"):  # a tiny sum is exact
        plain = function

        def doubled(a: V, b: V, *addend: V) -> V:
            smaller = abs(a) < abs(b)
            return plain(smaller.choose(a, b) * 2.0, smaller.choose(b, a), *(c * 2.0 for c in addend))

        function = _before_flushing(plain, doubled)
    _apply(op, kind, count, function, ftz=ftz)


def _natively(op: Op, kind: Type, count: int) -> None:
    """One instruction, on both halves of a pair at once."""
    native = "<2 x half>" if kind.lanes == 2 else kind.llvm
    values = [value.cast("bitcast", native) for value in op.sources(*[kind] * count)]
    flag = "contract " * (op.frame.unit.contract and may_contract(op.word))
    if count == 3:
        result = op.body.call(native, "fma", *values)
    else:
        result = op.body.emit(native, f"f{op.name} {flag}{values[0]}, {values[1].text}")
    op.put(result.cast("bitcast", kind.llvm), kind)


def _hardware(name: str, x: V) -> V:
    return x.call(f"amdgcn.{name}")


@lowers("div", "f32 f64")
def _divide(op: Op) -> None:
    kind = op.type("f32 f64")
    mode, ftz = op.need(f"{_MODES} approx full" if kind.width == 32 else _MODES), flushes(op, kind)
    if mode not in MODES:
        op.approximate()

    def quotient(a: V, b: V) -> V:
        if mode in MODES:
            return rounding.divide(a, b, mode)
        scale = rounding.is_tiny(b).choose(b.like(2.0**24), 1.0)
        scale = (abs(b) > 2.0**126).choose(0.25, scale) if mode == "full" else scale
        return a * scale * _hardware("rcp", b * scale)

    exact = ftz and mode in MODES
    _apply(op, kind, 2, _before_flushing(quotient, lambda a, b: quotient(a * 2.0, b)) if exact else quotient, ftz=ftz)


def _tanh(x: V) -> V:
    far = _hardware("rcp", _hardware("exp2", x * (2 / math.log(2))) + 1.0).call("fma", -2.0, 1.0)
    return (abs(x) < 1 / 16).choose(x * (x * x).call("fma", -1 / 3, 1.0), far)


_APPROXIMATIONS: dict[str, tuple[str, Callable[[V], V]]] = {
    "rcp": ("f32 f64", lambda x: 1.0 / x),
    "sqrt": ("f32", lambda x: x.call("sqrt")),
    "rsqrt": ("f32 f64", lambda x: 1.0 / x.call("sqrt")),
    "ex2": ("f32 f16 f16x2 bf16 bf16x2", lambda x: x.call("exp2")),
    "lg2": ("f32", lambda x: x.call("log2")),
    "sin": ("f32", lambda x: x.call("sin")),
    "cos": ("f32", lambda x: x.call("cos")),
    "tanh": ("f32 f16 f16x2 bf16 bf16x2", _tanh),
}
# With `.ftz`, one instruction does: the hardware's own know no denormals.
_FLUSHING = {"rcp": "rcp", "sqrt": "sqrt", "rsqrt": "rsq", "ex2": "exp2", "lg2": "log"}


def _exact_function(op: Op, mode: str) -> None:
    kind = op.type("f32 f64")
    ftz = flushes(op, kind)
    once, twice = (partial(rounding.divide, op.body.constant(kind.llvm, above), mode=mode) for above in (1.0, 2.0))
    reciprocal = _before_flushing(once, twice) if ftz else once
    _apply(op, kind, 1, reciprocal if op.name == "rcp" else partial(rounding.square_root, mode=mode), ftz=ftz)


@lowers(" ".join(_APPROXIMATIONS))
def _function(op: Op) -> None:
    mode = op.need(f"approx {_MODES}" if op.name in ("rcp", "sqrt") else "approx")
    if mode != "approx":
        _exact_function(op, mode)
        return
    op.approximate()
    types, function = _APPROXIMATIONS[op.name]
    kind, ftz = op.type(types), bool(op.take("ftz"))

    def lane(x: V) -> V:
        if x.kind == "half":
            return rounding.nearest_half(function(widened(x, "f16")))
        if ftz and x.kind == "double":  # it reads and writes only the upper word
            return (function((x.bits() & -1 << 32).as_float()).bits() & -1 << 32).as_float()
        return _hardware(_FLUSHING[op.name], x) if ftz and op.name in _FLUSHING else function(x)

    _apply(op, kind, 1, lane, ftz=ftz)


@lowers("abs neg", FLOATS)
def _sign(op: Op) -> None:
    kind = op.type(FLOATS)
    _apply(op, kind, 1, abs if op.name == "abs" else V.__neg__, ftz=flushes(op, kind))


@lowers("copysign")
def _copy_sign(op: Op) -> None:
    op.each_lane(op.type("f32 f64"), 2, lambda sign, x: x.call("copysign", sign))


@lowers("min max", FLOATS)
def _extreme(op: Op) -> None:
    kind = op.type(FLOATS)
    intrinsic = f"{op.name}imum" + ("" if op.take("NaN") else "num")
    crossed, absolute = op.take("xorsign"), op.take("abs")

    def function(*values: V) -> V:
        result, *others = map(abs, values) if absolute else values
        for other in others:
            result = result.call(intrinsic, other)
        return result.call("copysign", (values[0].bits() ^ values[1].bits()).as_float()) if crossed else result

    _apply(op, kind, len(op.expect(3, 4)) - 1, function, ftz=flushes(op, kind))
