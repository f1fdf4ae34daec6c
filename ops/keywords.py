"""The keywords that the forward and backward calls on padded and packed batches share."""

import sys
from collections.abc import Sequence
from typing import Any, NamedTuple, TypedDict

import numpy as np

from ..kernels.attention.backward_specs import Backward
from ..kernels.attention.specs import Forward
from ..runtime import Device
from . import options
from .mods import BlockGrid, Mod
from .plans.dense import Mods, Tables
from .plans.fields import Options
from .tensors import Table, Tensor

_ALIGNMENTS = (None, "top_left", "bottom_right")
_SEEDS = 1 << 64


class Keywords(TypedDict, total=False):
    """`attention` gives their defaults, and docs/operations.md their meaning."""

    causal: str | None
    diagonal: str | None
    window: tuple[int, int]
    scale: float | None
    softcap: float
    sinks: Table | None
    alibi_slopes: Table | None
    mask: Table | None
    q_lens: Table | None
    kv_lens: Table | None
    descale: Sequence[Table | None] | None
    score_mod: Mod | None
    mask_mod: Mod | None
    block_mask: BlockGrid | None
    dropout: float
    seed: int | Tensor | None
    device: str | Device | None
    kernel: Forward | Backward | None
    segments: int | None


class Parsed(NamedTuple):
    tables: Tables | None
    chosen: Options
    device: str | Device | None
    user: Mods | None


def parse(q: Tensor, given: Keywords, *, backward: bool = False) -> Parsed:
    for name in given:
        if name not in Keywords.__annotations__ or (backward and name == "segments"):
            raise ValueError(f"the {'backward' if backward else 'forward'} pass takes no option {name!r}")
    causal, diagonal = given.get("causal"), given.get("diagonal")
    for name, alignment in (("causal", causal), ("diagonal", diagonal)):
        if alignment is not None and (not isinstance(alignment, str) or alignment not in _ALIGNMENTS):
            raise ValueError(f"{name} must be None, 'top_left' or 'bottom_right', not {alignment!r}")
    if causal and diagonal and causal != diagonal:
        raise ValueError(f"causal is {causal!r}, which places the diagonal, so diagonal cannot be {diagonal!r}")
    left, right = options.window_pair("window", given.get("window"))
    scale, segments, seed = given.get("scale"), given.get("segments"), given.get("seed")
    chosen = Options(
        scale=None if scale is None else options.number("scale", scale),
        softcap=options.softcap(given.get("softcap")),
        window=(left, 0 if causal else right),
        bottom_right=(causal or diagonal) == "bottom_right",
        kernel=given.get("kernel"),
        splits=None if segments is None else options.whole("segments", segments),
        dropout=dropout_share(given.get("dropout", 0.0)),
    )
    if chosen.dropout and seed is None and backward:
        raise ValueError("the backward pass of dropout needs the forward pass's seed")
    tables = Tables(
        *(given.get("mask"), given.get("sinks"), given.get("alibi_slopes"), given.get("q_lens"), given.get("kv_lens")),
        *descales(given.get("descale")),
        seed=seed_beside(q, seed) if chosen.dropout else None,
    )
    user = Mods(given.get("score_mod"), given.get("mask_mod"), given.get("block_mask"))
    has_tables, has_mods = (any(each is not None for each in group) for group in (tables, user))
    return Parsed(tables if has_tables else None, chosen, given.get("device"), user if has_mods else None)


def descales(descale: Sequence[Table | None] | None) -> tuple[Table | None, Table | None, Table | None]:
    if descale is None:
        return None, None, None
    if not isinstance(descale, (tuple, list)) or len(descale) != 3:
        raise ValueError("descale must be three numbers or tensors: (q, k, v)")
    return descale[0], descale[1], descale[2]


def dropout_share(value: float) -> float:
    if (share := options.number("dropout", value, 0)) >= 1:
        raise ValueError(f"dropout must be less than 1, not {value!r}")
    return share


def seed_beside(q: Any, seed: int | Tensor | None) -> Tensor:
    """One int64 that a kernel reads, so that a new seed needs no new plan, and a captured graph can draw its own."""
    torch = sys.modules.get("torch")
    is_torch = torch is not None and isinstance(q, torch.Tensor)
    if seed is None:
        if torch is None:
            raise ValueError("dropout needs a seed, unless torch is imported and its generator can give one")
        from . import torch_ops

        drawn: Tensor = torch_ops.draw_seed(q) if is_torch else torch_ops.draw_seed(torch.empty(0)).numpy()
        return drawn
    if isinstance(seed, np.ndarray) or (torch is not None and isinstance(seed, torch.Tensor)):
        return seed
    if not 0 <= (number := options.whole("seed", seed)) < _SEEDS:
        raise ValueError(f"seed must lie between 0 and 2⁶⁴ - 1, not {number}")
    signed = number - _SEEDS if number >= _SEEDS // 2 else number
    made: Tensor = q.new_full((1,), signed, dtype=torch.int64) if torch and is_torch else np.array([signed], np.int64)
    return made
