"""A NaN must reach the rows that see it, and no other. Each element of a tile has its own code for both."""

import numpy as np

from ...cases import Array, Draws
from ...reference import widen
from ...reference.compare import worst
from .result import Check


def hide_nans(k: Array, bias: Array, step_keys: int) -> None:
    """Changes k [2 × step_keys, D] and bias [..., tokens, 2 × step_keys].

    The first step hides its even keys, and the second its odd. The last token sees none.
    """
    keys = np.arange(2 * step_keys)
    hidden = keys % 2 == keys // step_keys
    k[hidden] = np.nan
    bias[..., hidden] = bias[..., -1, :] = False if bias.dtype == np.bool_ else -np.inf


def plant_nans(draws: Draws, array: Array, axis: int) -> None:
    """One in each line along that axis."""
    places = draws.random.random(array.shape).argmax(axis, keepdims=True)
    np.put_along_axis(array, places, np.nan, axis)


def check_all_nan(case: str, out: Array) -> Check:
    got = widen(out)
    return Check(case, worst(np.where(np.isnan(got), 0.0, np.inf), got, np.full_like(got, np.nan)), 0.0)
