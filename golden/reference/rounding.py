"""Storing float64 values in narrow types, with one rounding."""

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike, NDArray

from .dense import Floats


def is_fp8(dtype: DTypeLike) -> bool:
    return np.dtype(dtype).name.startswith("float8")


def _limits(dtype: DTypeLike) -> "np.finfo[np.floating]":
    return ml_dtypes.finfo(dtype)


def smallest_normal(dtype: DTypeLike) -> float:
    return float(_limits(dtype).smallest_normal)


def saturate(values: Floats, dtype: DTypeLike) -> Floats:
    """Clamps to an fp8 type's range. Wider types overflow to infinity instead."""
    if not is_fp8(dtype):
        return values
    largest = float(_limits(dtype).max)
    return np.clip(values, -largest, largest)


def last_place(values: Floats, dtype: DTypeLike) -> Floats:
    """The distance between neighbouring numbers of that type, at each value."""
    _, exponent = np.frexp(np.maximum(np.abs(values), smallest_normal(dtype)))
    spacing: Floats = np.ldexp(1.0, exponent - 1 - _limits(dtype).nmant)
    return spacing


def nearest(values: Floats, dtype: DTypeLike) -> Floats:
    """Rounds to that type's precision, ties to even, and never overflows."""
    spacing = last_place(values, dtype)
    with np.errstate(invalid="ignore"):
        return np.rint(values / spacing) * spacing


def store(values: Floats, dtype: DTypeLike) -> NDArray[np.generic]:
    """Rounds once. A plain cast to bf16 or fp8 would round twice, through float32."""
    with np.errstate(over="ignore", invalid="ignore"):
        return nearest(saturate(values, dtype), dtype).astype(dtype)
