"""Floating-point formats, and arithmetic that rounds exactly once in any rounding mode."""

import ctypes
import math
from fractions import Fraction
from functools import cache, partial

import ml_dtypes
import numpy as np

from ..toolchain.host import math_library
from .arrays import Array
from .decode.target import Rounding
from .native.symbols import Symbol

DTYPES: dict[str, type] = {
    "u8": np.uint8, "i8": np.int8, "u16": np.uint16, "i16": np.int16, "u32": np.uint32, "i32": np.int32,
    "u64": np.uint64, "i64": np.int64, "f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32,
    "f64": np.float64,
}  # fmt: skip
WIDTHS = {kind: np.dtype(dtype).itemsize * 8 for kind, dtype in DTYPES.items()}
FLOATS = frozenset({"f16", "bf16", "f32", "f64"})
_UNSIGNED = {1: np.uint8, 2: np.uint16, 4: np.uint32, 8: np.uint64}
_SMALLEST_NORMAL = {2: 2.0**-14, 4: 2.0**-126, 8: 2.0**-1022}


def bits(x: Array) -> Array:
    return x.view(_UNSIGNED[x.itemsize])


def wide(x: Array) -> Array:
    return x.astype(np.float64)


def small_float(name: str, fnuz: bool) -> type:
    """The format that an instruction's name calls fp8, bf8, fp6, bf6 or fp4."""
    formats: dict[str, type] = {
        "fp8": ml_dtypes.float8_e4m3fnuz if fnuz else ml_dtypes.float8_e4m3fn,
        "bf8": ml_dtypes.float8_e5m2fnuz if fnuz else ml_dtypes.float8_e5m2,
        "fp6": ml_dtypes.float6_e2m3fn,
        "bf6": ml_dtypes.float6_e3m2fn,
        "fp4": ml_dtypes.float4_e2m1fn,
    }
    return formats[name]


@cache
def _values_of(dtype: type) -> Array:
    with np.errstate(invalid="ignore"):
        return np.arange(256, dtype=np.uint8).view(dtype).astype(np.float64)


def decode_small(pattern: Array, dtype: type) -> Array:
    """The float64 values of the low bytes, in a format of at most 8 bits."""
    table, index = _values_of(dtype), pattern & 255
    return index.index_into(table) if isinstance(index, Symbol) else table[index]  # type: ignore[no-any-return]


def flush(x: Array) -> Array:
    """Denormals become zeros of the same sign."""
    return x * (abs(x) >= _SMALLEST_NORMAL[x.itemsize])


def quiet(x: Array) -> Array:
    return np.where(x != x, (bits(x) | 1 << ml_dtypes.finfo(x.dtype).nmant - 1).view(x.dtype), x)


def is_signalling(x: Array) -> Array:
    return (x != x) & (bits(x) & 1 << ml_dtypes.finfo(x.dtype).nmant - 1 == 0)  # type: ignore[no-any-return]


def sum_to_odd(a: Array, b: Array) -> Array:
    """a + b in float64, with the last bit set if that was inexact: narrowing this rounds as the exact sum would."""
    total = a + b
    part = total - a
    error = (a - (total - part)) + (b - part)
    inexact = abs(error) > 0
    beyond = inexact & ((error < 0) != (total < 0))
    return ((bits(total) - beyond) | inexact).view(np.float64)  # type: ignore[no-any-return]


def narrow(x: Array, dtype: type, rounding: int = Rounding.NEAREST) -> Array:
    """Rounds to `dtype`, once."""
    if x.dtype == dtype:
        return x
    if x.dtype == np.float64 and dtype not in (np.float16, np.float32):
        # ml_dtypes would round to float32 on the way.
        chopped = narrow(x, np.float32, Rounding.ZERO)
        x = (bits(chopped) | (abs(chopped) < abs(x))).view(np.float32)
    near: Array = x.astype(dtype)
    if rounding == Rounding.NEAREST:
        return near
    back, exact = wide(near), wide(x)
    outward = False if rounding == Rounding.ZERO else np.signbit(exact) == (rounding == Rounding.DOWN)
    grow, shrink = (abs(back) < abs(exact)) & outward, (abs(back) > abs(exact)) & np.logical_not(outward)
    return (bits(near) + grow - shrink).view(dtype)  # type: ignore[no-any-return]


def fma(a: Array, b: Array, c: Array) -> Array:
    """a·b + c to nearest. Types narrower than f64 may come back wider, ready to be narrowed."""
    if isinstance(a, Symbol) and a.itemsize > 2:
        return a.fma(b, c)
    if a.dtype == np.float64:
        return np.asarray(_libm_fma()(a, b, c), np.float64)
    return _fma_to_odd(a, b, c)


def _fma_to_odd(a: Array, b: Array, c: Array) -> Array:
    return sum_to_odd(np.multiply(a, b, dtype=np.float64), wide(c))


def scaled(x: Array, power: Array | int) -> Array:
    """x·2^power in float64, for a power whose 2^power is a normal number."""
    return x * (np.add(power, 1023, dtype=np.int64) << 52).view(np.float64)


def fma_directed(a: Array, b: Array, c: Array, dtype: type, rounding: int, scale: Array | int = 0) -> Array:
    """(a·b + c)·2^scale in any rounding mode."""
    if rounding == Rounding.DOWN:  # this also gives an exact zero its sign
        return -fma_directed(-a, b, -c, dtype, Rounding.UP, scale)
    if dtype != np.float64:
        return narrow(scaled(_fma_to_odd(a, b, c), scale), dtype, rounding)
    exactly = np.frompyfunc(partial(_fma64, rounding=rounding), 4, 1)
    return np.asarray(exactly(a, b, c, scale), np.float64)


def _fma64(a: float, b: float, c: float, scale: int, rounding: int) -> float:
    if not (math.isfinite(a) and math.isfinite(b)):
        return a * b + c
    if not math.isfinite(c):
        return c
    exact = (Fraction(a) * Fraction(b) + Fraction(c)) * Fraction(2) ** int(scale)
    if not exact:
        return a * b + c
    try:
        near = float(exact)
    except OverflowError:
        near = math.inf if exact > 0 else -math.inf
    if rounding == Rounding.UP and near < exact:
        return math.nextafter(near, math.inf)
    if rounding == Rounding.ZERO and abs(near) > abs(exact):
        return math.nextafter(near, 0)
    return near


@cache
def _libm_fma() -> np.ufunc:
    function = math_library().fma
    function.restype, function.argtypes = ctypes.c_double, [ctypes.c_double] * 3
    return np.frompyfunc(function, 3, 1)


def to_integer(x: Array, dtype: type) -> Array:
    """Truncates and saturates; NaN gives zero."""
    limits = np.iinfo(dtype)
    return np.where(x != x, 0, np.clip(wide(x), limits.min, limits.max)).astype(dtype)


def extreme(a: Array, b: Array, largest: bool, nan: str) -> Array:
    """The larger or smaller, -0 being below +0. `nan` says which NaNs win: "any", "signalling" or "none"."""
    result: Array = np.maximum(a, b) if largest else np.minimum(a, b)
    tie = (bits(a) & bits(b) if largest else bits(a) | bits(b)).view(a.dtype)
    result = np.where(a == b, tie, result)
    if nan != "any":
        number = np.where(a != a, b, np.where(b != b, a, result))
        result = np.where(is_signalling(a) | is_signalling(b), result, number) if nan == "signalling" else number
    return quiet(result)
