"""Conversions between number formats."""

import ml_dtypes
import numpy as np

from .. import floats
from ..arrays import Array
from ..decode.instruction import Instruction, Reader, Step, Writer
from ..decode.target import Rounding
from ..floats import DTYPES, FLOATS, WIDTHS, bits, wide
from ..state.waves import Waves
from . import bitwise
from .operands import Function, combine, mapped, operation, rounded, source
from .registry import decodes

_NUMBER = "(f16|bf16|f32|f64|[iu]16|[iu]32)"
_SMALL = "(fp8|bf8|fp4)"


@decodes(rf"[vs]_cvt_(f16|f32|f64)_{_NUMBER}")
def _to_float(i: Instruction, kind: str, origin: str) -> Step:
    return operation(i, kind, [origin], (lambda x: x) if origin in FLOATS else wide)


@decodes(r"s_cvt_hi_f32_f16", "salu")
def _high_half_to_float(i: Instruction) -> Step:
    return combine(i.dest(0, "f32"), lambda x: x, [source(i, 1, "f16", 0, 1)])


@decodes(r"[vs]_cvt_(rpi_|nearest_|flr_|floor_|)([iu]16|[iu]32)_(f16|f32|f64)")
def _to_integer(i: Instruction, rounding: str, kind: str, origin: str) -> Step:
    i.ignore("clamp")
    bias = 0.5 if rounding in ("rpi_", "nearest_") else 0
    whole: Function = (lambda x: np.floor(wide(x) + bias)) if rounding else np.trunc
    return operation(i, kind, [origin], lambda x: floats.to_integer(whole(x), DTYPES[kind]))


@decodes(r"v_cvt_f32_ubyte([0-3])")
def _byte_to_float(i: Instruction, byte: str) -> Step:
    return operation(i, "f32", ["u32"], lambda x: wide(x >> 8 * int(byte) & 255))


@decodes(r"v_cvt_off_f32_i4")
def _nibble_to_float(i: Instruction) -> Step:
    return operation(i, "f32", ["i32"], lambda x: (x << 28 >> 28) / 16)


def _pair(i: Instruction, origin: str, function: Function) -> Step:
    return operation(i, "u32", [origin] * 2, lambda a, b: bits(function(b)).astype(np.uint32) << 16 | bits(function(a)))


@decodes(r"v_pack_b32_f16")
def _pack(i: Instruction) -> Step:
    return _pair(i, "f16", lambda x: x)


@decodes(r"[vs]_cvt_pk_?rtz_f16_f32")
def _pack_towards_zero(i: Instruction) -> Step:
    return _pair(i, "f32", lambda x: floats.narrow(x, np.float16, Rounding.ZERO))


@decodes(r"v_cvt_pk_(f16|bf16)_f32")
def _pack_floats(i: Instruction, kind: str) -> Step:
    clamp = i.flag("clamp")
    low, high = (rounded(i, i.dest(0, kind, half), kind, clamp=clamp) for half in range(2))
    a, b = (source(i, 1 + k, "f32", k) for k in range(2))

    def step(w: Waves) -> None:
        second = b(w).copy()
        low(w, a(w).copy())
        high(w, second)

    return step


@decodes(r"v_cvt_pk_([iu]16)_([iuf]32)")
def _pack_integers(i: Instruction, kind: str, origin: str) -> Step:
    return _pair(i, origin, lambda x: floats.to_integer(x, DTYPES[kind]))


@decodes(r"v_cvt_(pk_?|)norm_([iu]16)_(f16|f32)")
def _normalised(i: Instruction, packed: str, kind: str, origin: str) -> Step:
    def function(x: Array) -> Array:
        return floats.to_integer(np.rint(np.clip(wide(x), -1, 1) * np.iinfo(DTYPES[kind]).max), DTYPES[kind])

    return _pair(i, origin, function) if packed else operation(i, kind, [origin], function)


@decodes(r"v_cvt_pk_u8_f32")
def _insert_byte(i: Instruction) -> Step:
    def function(x: Array, byte: Array, word: Array) -> Array:
        shift = (byte & 3) * 8
        inserted: Array = word & ~(np.uint32(255) << shift) | floats.to_integer(np.rint(x), np.uint8) << shift
        return inserted

    return operation(i, "u32", ["f32", "u32", "u32"], function)


def _format(i: Instruction, name: str) -> type:
    return floats.small_float(name, i.target.arch.has("fp8_fnuz"))


def _power_of_two(i: Instruction, index: int) -> Reader:
    """A scaled conversion keeps only its scale's exponent."""
    return mapped(i.source(index, like="f32"), lambda x: floats.decode_small(x >> 23, ml_dtypes.float8_e8m0fnu))


def _writers(i: Instruction, kind: str, count: int, first: int = 0) -> list[Writer]:
    return [rounded(i, i.dest(0, kind, first + k), kind, clamp=False) for k in range(count)]


def _widen(i: Instruction, name: str, part: int, writers: list[Writer], scale: Reader | None) -> Step:
    """Decodes as many numbers as there are writers, from the source's `part`th group of that size."""
    dtype, width = _format(i, name), 4 if name == "fp4" else 8
    read = i.source(1, f"u{max(8, width * len(writers))}", part)

    def step(w: Waves) -> None:
        packed, factor = read(w).copy(), scale(w) if scale else 1
        for k, write in enumerate(writers):
            write(w, floats.decode_small(packed >> k * width & (1 << width) - 1, dtype) * factor)

    return step


@decodes(rf"v_cvt_(scalef32_|)(pk_|)(f32|f16|bf16)_{_SMALL}")
def _from_small(i: Instruction, scaled: str, packed: str, kind: str, name: str) -> Step:
    chosen = i.numbers("op_sel")
    part = int(i.modifiers.pop("src0_sel", "0").replace("DWORD", "0")[-1]) + i.number("byte_sel")
    part += chosen[0] + (2 * chosen[1] if scaled and (name == "fp4" or not packed) else 0)
    half = chosen[-1] if WIDTHS[kind] == 16 and not packed else 0
    if not scaled and not packed:
        part -= chosen[0]  # these select their byte differently
    return _widen(i, name, part, _writers(i, kind, 2 if packed else 1, half), _power_of_two(i, 2) if scaled else None)


@decodes(rf"v_cvt_scale_pk8_(f32|f16|bf16)_{_SMALL}")
def _eight_from_small(i: Instruction, kind: str, name: str) -> Step:
    read, powers = i.source(2), ml_dtypes.float8_e8m0fnu
    lanes = np.arange(i.target.lanes) % 16  # without `scale_sel`, both halves take the lower one's first byte
    return _widen(i, name, 0, _writers(i, kind, 8), lambda w: floats.decode_small(w.spread(read(w))[:, lanes], powers))


@decodes(rf"v_cvt_(scalef32_|)pk(8?)_{_SMALL}_(f32|f16|bf16)")
def _to_small(i: Instruction, scaled: str, eight: str, name: str, origin: str) -> Step:
    dtype, count, width = _format(i, name), 8 if eight else 2, 4 if name == "fp4" else 8
    if origin == "f32" and not eight:
        readers = [source(i, 1 + k, origin, k) for k in range(2)]
    else:
        readers = [i.source(1, origin, k) for k in range(count)]
    scale = _power_of_two(i, len(i.operands) - 1) if scaled else lambda _: np.array(1.0)
    chosen = i.numbers("op_sel")
    write = i.dest(0, f"u{count * width}", chosen[-2] + 2 * chosen[-1] if count * width == 8 else chosen[-1])

    def function(factor: Array, *values: Array) -> Array:
        return sum(_encoded(i, value, factor, dtype) << k * width for k, value in enumerate(values))  # type: ignore[return-value]

    return combine(write, function, [scale, *readers])


def _encoded(i: Instruction, value: Array, scale: Array, dtype: type) -> Array:
    """The bits of a small float, as uint64."""
    x, largest = wide(value) / scale, float(ml_dtypes.finfo(dtype).max)
    if i.mode.saturates:
        x = np.where(np.isinf(x), x, np.clip(x, -largest, largest))
    return bits(floats.narrow(x, dtype)).astype(np.uint64)


@decodes(r"v_cvt_scalef32_pk32_(f32|f16|bf16)_(fp6|bf6)")
def _from_six_bits(i: Instruction, kind: str, name: str) -> Step:
    readers, scale, writers = [i.source(1, "u32", k) for k in range(6)], _power_of_two(i, 2), _writers(i, kind, 32)

    def step(w: Waves) -> None:
        factor, patterns = scale(w), bitwise.fields([read(w) for read in readers], 6)
        for write, pattern in zip(writers, patterns, strict=True):
            write(w, floats.decode_small(pattern, _format(i, name)) * factor)

    return step


@decodes(r"v_cvt_scalef32_(pk32|2xpk16)_(fp6|bf6)_(f32|f16|bf16)")
def _to_six_bits(i: Instruction, form: str, name: str, origin: str) -> Step:
    """Two sources take turns."""
    sources = 1 if form == "pk32" else 2
    readers = [i.source(1 + k % sources, origin, k // sources) for k in range(32)]
    scale, writers = _power_of_two(i, 1 + sources), [i.dest(0, "u32", k) for k in range(6)]

    def step(w: Waves) -> None:
        patterns = [_encoded(i, read(w), scale(w), _format(i, name)) for read in readers]
        for k, write in enumerate(writers):
            shifts = ((pattern, 6 * n - 32 * k) for n, pattern in enumerate(patterns))
            write(w, sum(x << shift if shift >= 0 else x >> -shift for x, shift in shifts if -6 < shift < 32))

    return step
