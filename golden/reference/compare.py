"""How far a result is from the reference, and how far it may be."""

from collections.abc import Mapping
from dataclasses import dataclass
from types import MappingProxyType

import numpy as np
from numpy.typing import NDArray

from .backward import Gradients
from .dense import Floats, Reference, widen
from .rounding import saturate, smallest_normal

_BF16_LIMIT = 1.5e-2

# By NumPy's name for the output's type. An fp8 output may also be off by its own rounding: half its last place.
LIMITS: Mapping[str, float] = MappingProxyType(
    {"float16": 2e-3, "bfloat16": _BF16_LIMIT}
    | dict.fromkeys(("float8_e4m3fn", "float8_e4m3fnuz"), _BF16_LIMIT + 2**-4)
    | dict.fromkeys(("float8_e5m2", "float8_e5m2fnuz"), _BF16_LIMIT + 2**-3)
)
LSE_LIMIT = 1e-3
# By NumPy's name for the type of q, whatever the gradient's own type.
GRADIENT_LIMITS: Mapping[str, float] = MappingProxyType({"float16": 4e-3, "bfloat16": 2e-2})
# A gradient has cancelled when less than this share of its terms is left. Above it, rounding stays within the limits.
_CANCELLED = 1 / 4
# Where the terms cancel exactly, as with one key, 16 bits make no error, yet float32 sums in two orders still differ.
_FLOAT32_SUMS = 2.0**-20


@dataclass(frozen=True)
class Miss:
    """The largest error, and the element that contributes most to it. NaN is an infinite error."""

    error: float
    index: tuple[int, ...] = ()
    got: float = 0.0
    want: float = 0.0

    def __str__(self) -> str:
        return f"error {self.error:.3g} at {list(self.index)}: got {self.got:.6g}, want {self.want:.6g}"


def row_error(got: NDArray[np.generic], reference: Reference) -> Miss:
    """The worst row's `‖got - want‖ / max(‖want‖, row_scale)`. A row that sees no key must be exactly zero."""
    want = saturate(reference.out, got.dtype)
    wide = _widen_like(got, want)
    with np.errstate(invalid="ignore", over="ignore"):
        gaps = np.abs(wide - want)
        size = np.maximum(np.linalg.norm(want, axis=-1, keepdims=True), reference.row_scale)
        errors = relative(np.linalg.norm(gaps, axis=-1, keepdims=True), size)
    if not gaps.size:
        return Miss(0.0)
    row = _worst_index(errors)[:-1]
    index = row + _worst_index(gaps[row])
    return Miss(float(errors[row][0]), index, float(wide[index]), float(want[index]))


def lse_error(got: NDArray[np.generic], reference: Reference) -> Miss:
    """The worst `|got - want| / max(1, |want|)`. Minus infinity matches only itself."""
    want = reference.lse
    wide = _widen_like(got, want)
    with np.errstate(invalid="ignore"):
        gaps = np.where(wide == want, 0.0, np.abs(wide - want))
    return worst(relative(gaps, np.maximum(1.0, np.abs(want))), wide, want)


def gradient_error(got: NDArray[np.generic], want: Gradients, name: str) -> Miss:
    """The worst head's `‖got - want‖ / ‖want‖` for "dq", "dk", "dv", "d_mask" or "d_sinks".

    A head whose gradient cancels to nearly nothing, or is subnormal, may have twice the error of the same formula in
    16 bits: the result is scaled so that this too is at the limit. What has no terms must be exactly zero.
    """
    exact, terms, axes = want.of(name), want.terms[name], want.head_axes(name)
    wide = _widen_like(got, exact)
    if not wide.size:
        return Miss(0.0)
    with np.errstate(invalid="ignore", over="ignore"):
        gaps = np.abs(wide - exact)
        if (wrong := ~np.isfinite(gaps) | (terms == 0) & (wide != 0) & (gaps != 0)).any():
            return worst(widen(np.where(wrong, np.inf, 0.0)), wide, exact)
        gap, size, term_size = (np.sqrt(x.sum(axes, keepdims=True)) for x in (gaps**2, exact**2, terms))
    limit = GRADIENT_LIMITS[want.dtype.name]
    subnormal = size**2 < smallest_normal(want.dtype) ** 2 * (terms != 0).sum(axes, keepdims=True)
    excused = (gap > limit * size) & ((size < _CANCELLED * term_size) | subnormal)
    if excused.any():
        allowance = 2 * np.maximum(want.error_in_16_bits(name), _FLOAT32_SUMS * term_size)
        size = np.where(excused, np.maximum(size, allowance / limit), size)
    errors = np.broadcast_to(relative(gap, size), gaps.shape)
    index = _worst_index(np.where(errors == errors.max(), gaps, -1.0))
    return Miss(float(errors[index]), index, float(wide[index]), float(exact[index]))


def relative(gaps: Floats, sizes: Floats) -> Floats:
    """`gaps / sizes`, where no gap is no error and NaN is an infinite one."""
    with np.errstate(invalid="ignore", divide="ignore"):
        errors = np.where(gaps == 0, 0.0, gaps / sizes)
    return np.where(np.isnan(errors), np.inf, errors)


def worst(errors: Floats, got: Floats, want: Floats) -> Miss:
    if not errors.size:
        return Miss(0.0)
    index = _worst_index(errors)
    return Miss(float(errors[index]), index, float(got[index]), float(want[index]))


def _worst_index(errors: Floats) -> tuple[int, ...]:
    return tuple(int(axis) for axis in np.unravel_index(np.argmax(errors), errors.shape))


def _widen_like(got: NDArray[np.generic], want: Floats) -> Floats:
    if got.shape != want.shape:
        raise ValueError(f"the result has shape {got.shape}, and the reference {want.shape}")
    return widen(got)
