"""Conversions between element types, which `Tile.to` looks up."""

import math

from ..ir.builder import current
from ..ir.dtypes import DType, Kind, bf16, bfloat, boolean, f16, f32, u16, u32
from ..targets.lookup import current_target
from . import fp8
from .derivatives import differentiable, unchanged
from .functions import fma
from .registers import flat, from_words, grouped, to_words, ungrouped
from .tiles import Tile, cast, converts, elementwise, require_type, where

_INTEGERS: tuple[Kind, ...] = ("signed", "unsigned")
_NUMBERS: tuple[Kind, ...] = (*_INTEGERS, "float")


@converts(["stored"], [*_NUMBERS, "bool", "stored"])
def _from_stored(tile: Tile, dtype: DType) -> Tile:
    return _from_fp8(tile, dtype) if tile.dtype.is_fp8 else _widen_bf16(tile).to(dtype)


@converts([*_NUMBERS, "bool"], ["stored"])
def _to_stored(tile: Tile, dtype: DType) -> Tile:
    return fp8.encode(tile.to(f32), dtype) if dtype.is_fp8 else _narrow(tile.to(f32), bfloat, bf16)


@converts(_NUMBERS, ["bool"])
def _to_boolean(tile: Tile, dtype: DType) -> Tile:
    return tile != 0


@converts(["float"], ["float"])
def _float_to_float(tile: Tile, dtype: DType) -> Tile:
    return cast(tile, "fpext", f32) if dtype is f32 else _narrow(tile, f16, f16)


@converts(["float"], _INTEGERS)
def _float_to_integer(tile: Tile, dtype: DType) -> Tile:
    intrinsic = f"fpto{dtype.kind[0]}i.sat"
    return elementwise(dtype, lambda builder, value: builder.call(intrinsic, dtype, value.count, value), tile)


@converts([*_INTEGERS, "bool"], ["float"])
def _integer_to_float(tile: Tile, dtype: DType) -> Tile:
    if tile.dtype is boolean:
        return where(tile, 1.0, 0.0).to(dtype)
    return cast(tile, f"{tile.dtype.kind[0]}itofp", dtype)


@converts([*_INTEGERS, "bool"], _INTEGERS)
def _integer_to_integer(tile: Tile, dtype: DType) -> Tile:
    source = tile.dtype
    instruction = "trunc" if dtype.bits < source.bits else "sext" if source.kind == "signed" else "zext"
    result = tile.view(dtype) if source.bits == dtype.bits else cast(tile, instruction, dtype)
    return result.known_multiple(tile.multiple)


@differentiable(unchanged)
def narrow_quickly(tile: Tile, dtype: DType) -> Tile:
    """As `.to(dtype)` for finite f32 values, but it truncates where the chip has no instruction that rounds."""
    require_type(tile, f32, "what `narrow_quickly` is given")
    return _upper_halves(tile) if _truncates(dtype) else tile.to(dtype)


@differentiable(unchanged)
def narrow_to_nearest(tile: Tile, dtype: DType) -> Tile:
    """As `.to(dtype)` for f32 values, in half the instructions where the chip cannot round. There, ties go outwards."""
    require_type(tile, f32, "what `narrow_to_nearest` is given")
    if not _truncates(dtype):
        return tile.to(dtype)
    power_of_two = (tile.view(u32) & 0xFF800000).view(f32)
    return _upper_halves(fma(power_of_two, 2.0**-8, tile))  # a float sum, unlike an integer one, keeps every NaN


def narrowing_gain(dtype: DType) -> float:
    """The factor that makes up for what `narrow_quickly` takes from a number on average."""
    return 1 + 2.0**-9 / math.log(2) if _truncates(dtype) else 1.0


def _truncates(dtype: DType) -> bool:
    return dtype is bf16 and not current().arch.has("bf16_convert")


def _narrow(tile: Tile, rounded: DType, dtype: DType) -> Tile:
    """In pairs, as the packed conversions take them."""
    builder = current()
    count = 2 if len(tile.held[0]) % 2 == 0 else 1
    kind = rounded.llvm if count == 1 else f"<2 x {rounded.llvm}>"
    values = [builder.pure(f"fptrunc {value} to {kind}", rounded, count) for value in grouped(tile, count)]
    return ungrouped([builder.bitcast(value, dtype) for value in values], tile.layout)


def _widen_bf16(tile: Tile) -> Tile:
    if len(tile.held[0]) % 2:
        return (tile.view(u16).to(u32) << 16).view(f32)
    words = to_words(tile)
    halves = zip(grouped((words << 16).view(f32), 1), grouped((words & 0xFFFF0000).view(f32), 1), strict=True)
    return ungrouped([half for pair in halves for half in pair], tile.layout)


def _upper_halves(tile: Tile) -> Tile:
    """bf16 from 32-bit elements, by dropping their lower halves."""
    target, values = current_target(), grouped(tile.view(u32), 1)
    values += values[-1:] * (len(values) % 2)
    words = [(target.upper_halves(low, high), 0) for low, high in zip(values[::2], values[1::2], strict=True)]
    return from_words(flat(words), bf16, tile.layout)


def _from_fp8(tile: Tile, dtype: DType) -> Tile:
    """Every fp8 value is exact in f16 and in bf16, so nothing needs rounding."""
    wide = fp8.decode(tile)
    if dtype is bf16:
        return _upper_halves(wide.to(f32))
    if dtype is f16 and wide.dtype is f32:
        return ungrouped([current_target().exact_f16(pair) for pair in grouped(wide, 2)], tile.layout)
    return wide.to(dtype)
