"""Floating-point arithmetic, on the vector unit and, where a chip has it, the scalar one."""

import math
from functools import cache

import numpy as np

from .. import floats
from ..arrays import Array
from ..decode.instruction import Instruction, Step
from ..decode.target import Rounding
from ..floats import DTYPES, wide
from ..state.waves import Waves
from .integer import selection
from .operands import Function, operation, result, source
from .registry import decodes

FLOAT = "(f16|bf16|f32|f64)"
EXTREMES = "(min3?|max3?|minmax|maxmin|med3|minimum3?|maximum3?|minimummaximum|maximumminimum)(?:_num)?"
_ONE = np.array(1.0)
_PI_BITS = 1201


def arithmetic(i: Instruction, name: str, kind: str) -> Function:
    """add, sub, subrev, mul or fma. The result may be wider than `kind`; narrowing it then rounds correctly."""
    dtype, rounding = DTYPES[kind], i.mode.rounding(kind)
    if rounding != Rounding.NEAREST:
        zero = np.array(0.0 if rounding == Rounding.DOWN else -0.0)  # adding it changes no product

        def fma(a: Array, b: Array, c: Array) -> Array:
            return floats.fma_directed(a, b, c, dtype, rounding)

        directed: dict[str, Function] = {
            "add": lambda a, b: fma(a, _ONE, b),
            "sub": lambda a, b: fma(a, _ONE, -b),
            "subrev": lambda a, b: fma(b, _ONE, -a),
            "mul": lambda a, b: fma(a, b, zero),
            "fma": fma,
        }
        return directed[name]
    if name == "fma":
        return floats.fma
    ufunc: np.ufunc = {"add": np.add, "sub": np.subtract, "subrev": np.subtract, "mul": np.multiply}[name]
    function: Function = ufunc if kind in ("f32", "f64") else lambda a, b: ufunc(wide(a), wide(b))
    return (lambda a, b: function(b, a)) if name == "subrev" else function


def _zero_wins(function: Function) -> Function:
    """The legacy product, in which zero times anything is zero."""

    def legacy(a: Array, b: Array, *addend: Array) -> Array:
        either = (a == 0) | (b == 0)
        value: Array = function(np.where(either, 0, a), np.where(either, 0, b), *addend)
        return value

    return legacy


@decodes(rf"[vs]_(add|sub|subrev|mul)(_legacy|_dx9_zero|)_{FLOAT}")
def _binary(i: Instruction, name: str, legacy: str, kind: str) -> Step:
    function = arithmetic(i, name, kind)
    return operation(i, kind, [kind] * 2, _zero_wins(function) if legacy else function)


def unfused(*values: Array) -> Array:
    """A `mad` rounds the product, and flushes denormals whatever MODE says."""
    a, b, c = map(floats.flush, values)
    return floats.flush(floats.flush(a * b) + c)


@decodes(rf"[vs]_(fmac?|fmaak|fmamk|mad|mac|madak|madmk)(_legacy|_dx9_zero|)_{FLOAT}")
def _multiply_add(i: Instruction, name: str, legacy: str, kind: str) -> Step:
    function = arithmetic(i, "fma", kind) if name.startswith("f") else unfused
    if legacy and kind == "f32":
        function = _zero_wins(function)
    accumulates = name in ("fmac", "mac")
    return operation(i, kind, [kind] * (2 if accumulates else 3), function, adds_to_result=accumulates)


def extremes(i: Instruction, name: str) -> tuple[int, Function]:
    nan = "any" if "imum" in name else "signalling" if i.mode.ieee and i.target.generation < 12 else "none"

    def low(a: Array, b: Array) -> Array:
        return floats.extreme(a, b, False, nan)

    count, function = selection(name.replace("imum", ""), low, lambda a, b: floats.extreme(a, b, True, nan))
    if name != "med3":
        return count, function
    return 3, lambda a, b, c: np.where((a != a) | (b != b) | (c != c), low(low(a, b), c), function(a, b, c))


@decodes(rf"[vs]_{EXTREMES}_{FLOAT}")
def _extreme(i: Instruction, name: str, kind: str) -> Step:
    count, function = extremes(i, name)
    return operation(i, kind, [kind] * count, function)


def _fraction(x: Array) -> Array:
    return np.minimum(x - np.floor(x), np.nextafter(x.dtype.type(1), x.dtype.type(0)))  # type: ignore[no-any-return]


@decodes(rf"[vs]_(floor|ceil|trunc|rndne|fract|frexp_mant)_{FLOAT}")
def _whole_part(i: Instruction, name: str, kind: str) -> Step:
    special: dict[str, Function] = {"rndne": np.rint, "fract": _fraction, "frexp_mant": lambda x: np.frexp(x)[0]}
    return operation(i, kind, [kind], special.get(name) or getattr(np, name))


@decodes(rf"v_frexp_exp_(i16|i32)_{FLOAT}")
def _exponent(i: Instruction, whole: str, kind: str) -> Step:
    return operation(i, whole, [kind], lambda x: np.where(np.isfinite(x), np.frexp(x)[1], 0))


def _ldexp(x: Array, power: Array) -> Array:
    if x.dtype == np.float64:
        return np.asarray(np.ldexp(x, np.clip(power, -4000, 4000)))
    return floats.scaled(wide(x), np.clip(power, -600, 600))  # so that float64 holds the exact result


@decodes(rf"v_ldexp_{FLOAT}")
def _scale(i: Instruction, kind: str) -> Step:
    kinds = [kind, "i16" if kind == "f16" else "i32"]
    return operation(i, kind, kinds, _ldexp)


_TRANSCENDENTALS: dict[str, Function] = {
    "rcp": np.reciprocal,
    "rcp_iflag": np.reciprocal,
    "sqrt": np.sqrt,
    "rsq": lambda x: 1 / np.sqrt(x),
    "exp": np.exp2,
    "log": np.log2,
    "tanh": np.tanh,
    "sin": lambda turns: np.sin(2 * np.pi * np.fmod(turns, 1)),
    "cos": lambda turns: np.cos(2 * np.pi * np.fmod(turns, 1)),
}


@decodes(rf"v_(?:s_)?({'|'.join(_TRANSCENDENTALS)})_{FLOAT}", "trans")
def _transcendental(i: Instruction, name: str, kind: str) -> Step:
    """Correctly rounded, where the hardware may be one unit off. Most f32 forms flush denormals."""
    function = _TRANSCENDENTALS[name]
    if kind != "f32" or name in ("sin", "cos", "tanh"):
        return operation(i, kind, [kind], lambda x: function(wide(x)))
    if name == "exp":  # a denormal power gives 1 anyway
        return operation(i, kind, [kind], lambda x: floats.flush(np.exp2(x, dtype=np.float64).astype(np.float32)))
    return operation(i, kind, [kind], lambda x: floats.flush(function(wide(floats.flush(x))).astype(np.float32)))


@cache
def _two_over_pi() -> int:
    """Its first `_PI_BITS` bits after the point, by Machin's formula."""
    one = 1 << _PI_BITS + 64

    def arctan_of_inverse(n: int) -> int:
        return sum((-1) ** k * (one // ((2 * k + 1) * n ** (2 * k + 1))) for k in range(_PI_BITS // 2))

    return (one << _PI_BITS + 1) // (16 * arctan_of_inverse(5) - 4 * arctan_of_inverse(239))


@cache
def _segment(exponent: int, number: int) -> float:
    shift = 53 * number + max(0, exponent - 1077)
    bits = (_two_over_pi() << shift >> _PI_BITS - 53) & (1 << 53) - 1
    return math.ldexp(bits, -53 - shift + (128 if exponent >= 1968 else 0))


@decodes(r"v_trig_preop_f64")
def _reduce_angle(i: Instruction) -> Step:
    """53 bits of 2/π, from the place at which they start to matter to a sine of the first source."""
    segment = np.frompyfunc(_segment, 2, 1)
    return operation(
        i, "f64", ["f64", "u32"], lambda x, n: np.asarray(segment(_biased_exponent(x), n & 31), np.float64)
    )


def _biased_exponent(x: Array) -> Array:
    info = np.finfo(x.dtype)
    return (floats.bits(x) >> info.nmant).astype(np.int32) & (1 << info.nexp) - 1


@decodes(r"v_div_scale_(f32|f64)")
def _scale_for_division(i: Instruction, kind: str) -> Step:
    """Scales a division's operands away from overflow and underflow, and flags whether to scale the quotient back."""
    readers = [source(i, 2 + k, kind, k) for k in range(3)]
    write, write_flags = result(i, kind), i.mask_dest(1)
    apart, power, low = (96, 64, 23) if kind == "f32" else (768, 128, 53)
    tiny = np.finfo(DTYPES[kind]).tiny

    def step(w: Waves) -> None:
        x, below, above = (read(w) for read in readers)
        small_inverse, small_quotient = abs(1 / wide(below)) < tiny, abs(wide(above) / below) < tiny
        cases = (
            (_biased_exponent(above) - _biased_exponent(below) >= apart, power * (x == below), True),
            (abs(below) < tiny, power, False),
            (small_inverse & small_quotient, -power * (x == below), True),
            (small_inverse, -power, False),
            (small_quotient, power * (x == above), True),
            (_biased_exponent(above) <= low, power, False),
        )
        conditions, powers, flags = zip(*cases, strict=True)
        write(w, np.where((above == 0) | (below == 0), np.nan, floats.scaled(wide(x), np.select(conditions, powers))))
        write_flags(w, np.select(conditions, flags, False))

    return step


@decodes(r"v_div_fmas_(f32|f64)")
def _finish_division(i: Instruction, kind: str) -> Step:
    readers = [source(i, 1 + k, kind, k) for k in range(3)]
    scaled, write = i.mask_source("vcc"), result(i, kind)
    power, rounding = 64 if kind == "f32" else 128, i.mode.rounding(kind)

    def step(w: Waves) -> None:
        a, b, c = (read(w) for read in readers)
        scale = np.where(abs(c) >= 2, power, -power) * scaled(w)
        write(w, floats.fma_directed(a, b, c, DTYPES[kind], rounding, scale))

    return step


@decodes(r"v_div_fixup(?:_legacy)?_(f16|f32|f64)")
def _fix_division(i: Instruction, kind: str) -> Step:
    def function(quotient: Array, below: Array, above: Array) -> Array:
        plain = above / below
        special = ~np.isfinite(above) | ~np.isfinite(below) | (above == 0) | (below == 0) | ~np.isfinite(quotient)
        return np.where(special, plain, np.copysign(quotient, plain))

    return operation(i, kind, [kind] * 3, function)
