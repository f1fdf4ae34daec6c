"""The same values, laid out in memory so that a wrong address shows."""

import numpy as np

from ...cases import Array

_PADDING_BYTES = 16  # keeps rows aligned


def backwards(array: Array, *axes: int) -> Array:
    """Negative strides on those axes, by default on all. They fill a stride's upper word, as a 4 GiB tensor would."""
    return np.flip(np.flip(array, axes or None).copy(), axes or None)


def outermost(array: Array, axis: int) -> Array:
    """Gives that axis the longest stride. Its steps then cross the 4 GiB boundary in an emulated buffer's middle."""
    return np.moveaxis(np.moveaxis(array, axis, 0).copy(), 0, axis)


def spaced(array: Array, step: int = 1) -> Array:
    """NaN between the rows, and with a `step` between the columns. The emulator faults on any access to it."""
    *outer, width = array.shape
    view = np.full((*outer, width * step + _PADDING_BYTES // array.itemsize), np.nan, array.dtype)
    view = view[..., : width * step : step]
    view[...] = array
    return view
