"""Launches of AITER's decode objects, as its host code (`asm_pa.cu`, `asm_mla.cu` and `mla.py`) makes them.

Queries are bfloat16 [sequences, heads, columns], one token each. Caches are bfloat16 [pages, keys, KV heads, columns].
"""

import math
from typing import NamedTuple

import numpy as np

from ....emulator.arrays import Array
from ....toolchain.integers import round_up
from ..measurement import Launch
from .wheel import Field, arch_of, held, launch, tensor

PAGE_SIZE, HEAD_RATIO = 16, 8  # of the paged object
LATENT_HEADS, LATENT_WIDTH = (16, 128), 512

_RUN = 8  # elements in 16 bytes
_SPLIT_COST = 84.1  # in keys
_MOST_SPLITS = 16


class Splits(NamedTuple):
    """What MLA's assembly leaves to a Triton kernel, for [sequences, splits, heads]."""

    out: Array
    lse: Array

    @classmethod
    def zeros(cls, sequences: int, splits: int, heads: int) -> "Splits":
        return cls(*(tensor((sequences, splits, heads, width), np.float32) for width in (LATENT_WIDTH, 1)))

    def merged(self) -> Array:
        weights = np.exp(self.lse - self.lse.max(axis=1, keepdims=True))
        merged: Array = (weights * self.out).sum(axis=1) / weights.sum(axis=1)
        return merged


def paged(card: str, q: Array, k: Array, v: Array, out: Array, table: Array, lengths: Array) -> Launch:
    """It has a layout of its own for the caches, in which each lane's operand is one load. It never splits the keys."""
    pages, _, kv_heads, width = k.shape
    keys = held(k.reshape(pages, PAGE_SIZE, kv_heads, -1, _RUN).transpose(0, 2, 3, 1, 4))
    values = held(v.reshape(pages, -1, _RUN, kv_heads, width).transpose(0, 3, 1, 4, 2))
    fields: list[Field] = [out, held(q), keys, values, held(table), held(lengths), None, None]
    fields += [math.log2(math.e) / math.sqrt(width), table.shape[1], kv_heads, q.strides[0], *keys.strides[:2]]
    name = f"{arch_of(card)}/pa/pa_bf16_noquant_gqa{HEAD_RATIO}_1tg_4w.co"
    return launch(name, (kv_heads, len(q), 1), [*fields, HEAD_RATIO])


def latent(card: str, q: Array, cache: Array, into: Splits, table: Array, scale: float) -> Launch:
    """Every sequence fills its row of the table. It takes pages of one key, so each of ours is listed key by key."""
    (sequences, splits, heads, _), page_size = into.out.shape, cache.shape[1]
    keys = (table[..., None] * page_size + np.arange(page_size, dtype=np.int32)).reshape(sequences, -1)
    tokens, first_keys, first_splits = (
        held(np.arange(sequences + 1, dtype=np.int32) * each) for each in (1, keys.shape[1], splits)
    )
    ones = held(np.ones(sequences, np.int32))
    fields: list[Field] = [*into, held(q), held(cache), first_keys, held(keys), ones, scale, heads, splits]
    fields += [q.strides[0], cache.strides[1], 0, tokens, first_splits, None, None, None]
    name = f"{arch_of(card)}/mla/mla_dec_stage1_bf16_a16w16_subQ{heads}_mqa{heads}.co"
    return launch(name, (1, sequences, splits), [*fields, splits])


def latent_splits(sequences: int, length: int, cus: int) -> int:
    """The count that wastes least, in idle CUs and in each split's own cost."""

    def useful(splits: int) -> float:
        workgroups = sequences * splits
        return workgroups / round_up(workgroups, cus) / (length + _SPLIT_COST * splits)

    return max(range(1, _MOST_SPLITS + 1), key=useful)
