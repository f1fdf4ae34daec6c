"""`cvt`."""

from .. import rounding
from ..ir import V, joined, split
from ..rounding import MODES, flushed, narrowed, widened
from ..syntax import RefusalError
from ..types import B32, F32, INTEGERS, S32, Type, limits
from .floating import rectified, saturated
from .op import Op, by_lane, lowers

_TYPES = f"s8 u8 {INTEGERS} f16 bf16 f32 f64 f16x2 bf16x2 e4m3x2 e5m2x2"
_TO_WHOLE = {"rni": "roundeven", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}
_LARGEST = {"f16": 65504.0, "bf16": (2 - 2.0**-7) * 2.0**127, "tf32": (2 - 2.0**-10) * 2.0**127}
_MODES = " ".join(MODES)


@lowers("cvt")
def _convert(op: Op) -> None:
    if op.take("pack"):
        _pack(op)
        return
    target, source = op.type(f"{_TYPES} tf32"), op.type(_TYPES)
    if target.lanes == 2 and source is F32:
        values = op.sources(F32, F32)[::-1]
    elif target.lanes == source.lanes and (target.lanes == 1 or {target.width, source.width} == {16, 32}):
        whole = op.frame.read(op.expect(2)[1], source, wider=True)
        values = [half for (half,) in by_lane([whole], source)]
    else:
        raise RefusalError(f"{source} cannot be converted to {target}")
    modifiers, results = op.modifiers, []
    for value in values:
        op.modifiers = list(modifiers)
        convert = _from_integer if source.is_integer else _to_integer if target.is_integer else _between_floats
        results.append(convert(op, value, source.element, target.element))
    op.frame.write(op.operands[0], joined(results), target, wider=True)


def _from_integer(op: Op, x: V, source: Type, target: Type) -> V:
    if target.is_integer:
        wide = x.resized(max(2 * source.width, 2 * target.width), source.signed)
        return (wide.clamped(*target.limits) if op.take("sat") else wide).resized(target.width)
    mode, instruction = op.need(_MODES), "sitofp" if source.signed else "uitofp"
    op.take("ftz")  # no integer is subnormal
    if mode == "rn" and target.name in ("f32", "f64"):
        result = x.cast(instruction, target.llvm)
    elif source.width < 64:
        result = narrowed(x.cast(instruction, "double" if source.width == 32 else "float"), target.name, mode)
    else:
        low, high = split(x, 2)
        parts = high.cast(instruction, "double") * 2.0**32, low.cast("uitofp", "double")
        total = x.eq(0).choose(0.0, rounding.add(*parts, mode if target.name == "f64" else "odd"))
        result = narrowed(total, target.name, mode)
    return saturated(result) if result.is_float and op.take("sat") else result


def _input(op: Op, x: V, source: Type) -> V:
    return widened(flushed(x) if source is F32 and "ftz" in op.modifiers else x, source.name)


def _to_integer(op: Op, x: V, source: Type, target: Type) -> V:
    whole = _input(op, x, source).call(_TO_WHOLE[op.need(" ".join(_TO_WHOLE))])
    op.take("ftz")
    op.take("sat")  # it always does
    result = op.body.call(f"i{max(target.width, 32)}", f"fpto{target.name[0]}i.sat", whole)
    if target.width < 32:
        result = result.clamped(*target.limits) if target.signed else result.call("umin", target.limits[1])
    result = result.resized(target.width)
    # NaN gives zero, but only the top bit where either type has 64 bits.
    return whole.ne(whole).choose(1 << target.width - 1, result) if 64 in (source.width, target.width) else result


def _between_floats(op: Op, x: V, source: Type, target: Type) -> V:
    x = x if source is F32 and target.name == "f16" else _input(op, x, source)  # there NVIDIA flushes nothing
    ftz = op.take("ftz")
    if source is target and (whole := op.take(" ".join(_TO_WHOLE))):
        x = x.call(_TO_WHOLE[whole])
    exact = source is target or (target.width > source.width and target.name != "tf32")
    modes = {"tf32": "rna rn rz", "e4m3": "rn", "e5m2": "rn"}.get(target.name, _MODES)
    mode = op.take(modes, "rn") if exact else op.need(modes)
    if mode == "rna":
        return _away_from_zero(x, bool(op.take("satfinite")))
    if op.take("sat"):
        x = saturated(x)
    if op.take("relu"):
        x = rectified(x)
    if target.width == 8:
        op.need("satfinite")
        return rounding.to_fp8(x, target.name)
    if target.name in _LARGEST and op.take("satfinite"):
        x = (abs(x) > _LARGEST[target.name]).choose(x.like(_LARGEST[target.name]).call("copysign", x), x)
    result = narrowed(x, target.name, mode)
    if ftz and target is F32 and source.width == 64:  # tiny after rounding with no limit on the exponent
        tiny = abs(narrowed(x * 2.0, "f32", mode)) < 2 * rounding.SMALLEST_NORMAL[32]
        return tiny.choose(result.like(0.0).call("copysign", result), result)
    return flushed(result) if ftz and target is F32 else result


def _away_from_zero(x: V, finite: bool) -> V:
    """tf32 as NVIDIA makes it, by integer arithmetic. A NaN whose payload is all in the low bits is lost."""
    bits = rounding.is_finite(x).choose(x.bits() + 0x1000, x.bits()) & ~0x1FFF
    return rounding.is_finite(bits.as_float()).choose(bits, bits - 0x2000) if finite else bits


def _pack(op: Op) -> None:
    name = op.need("s16 u16 s8 u8 s4 u4 s2 u2")
    width = int(name[1:])
    op.need("sat")
    high, low, *rest = op.sources(op.type("s32"), S32, *([op.type("b32")] if width < 16 else []))
    packed = joined([x.clamped(*limits(width, name[0] == "s")).resized(width) for x in (low, high)]).resized(32)
    op.put(packed | rest[0] << 2 * width if rest else packed, B32)
