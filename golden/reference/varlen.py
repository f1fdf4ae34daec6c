"""Packed sequences in float64: each becomes one entry of a padded batch."""

from dataclasses import dataclass, replace
from typing import TypeVar, Unpack

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .backward import Gradients, attention_backward
from .dense import Array, Floats, Indices, Options, Reference, attention, widen

_Element = TypeVar("_Element", bound=np.generic)


@dataclass(frozen=True)
class _Packing:
    """Where the used tokens of [tokens, heads, D] stand in [sequences, heads, longest, D]."""

    token_count: int
    lengths: Indices
    tokens: Indices
    sequences: Indices
    positions: Indices

    @classmethod
    def of(cls, packed: Array, cu_seqlens: ArrayLike, used: ArrayLike | None) -> "_Packing":
        starts = np.asarray(cu_seqlens, dtype=np.int64)
        spans = np.diff(starts)
        if starts[0] < 0 or (spans < 0).any() or starts[-1] > len(packed):
            raise ValueError(f"cu_seqlens must rise from 0 or more to {len(packed)} or less, not {starts.tolist()}")
        lengths = spans if used is None else np.asarray(used, dtype=np.int64)
        if lengths.shape != spans.shape or ((lengths < 0) | (lengths > spans)).any():
            raise ValueError(f"sequences of {spans.tolist()} tokens cannot use {lengths.tolist()} of them")
        sequences, positions = np.nonzero(np.arange(lengths.max(initial=0)) < lengths[:, None])
        return cls(len(packed), lengths, starts[sequences] + positions, sequences, positions)

    def pad(self, packed: NDArray[_Element]) -> NDArray[_Element]:
        _, heads, size = packed.shape
        padded = np.zeros((len(self.lengths), heads, self.lengths.max(initial=0), size), packed.dtype)
        padded[self.sequences, :, self.positions] = packed[self.tokens]
        return padded

    def pack(self, padded: Floats, fill: float = 0.0) -> Floats:
        packed = np.full((self.token_count, *padded.shape[1::2]), fill)
        packed[self.tokens] = padded[self.sequences, :, self.positions]
        return packed


def _packings(
    q: Array, k: Array, cu_seqlens_q: ArrayLike, cu_seqlens_k: ArrayLike, options: Options
) -> tuple[_Packing, _Packing, Options]:
    if options.get("mask") is not None:
        raise ValueError("packed sequences take no mask")
    rows = _Packing.of(q, cu_seqlens_q, options.get("q_lens"))
    keys = _Packing.of(k, cu_seqlens_k, options.get("kv_lens"))
    return rows, keys, {**options, "q_lens": rows.lengths, "kv_lens": keys.lengths}


def varlen_attention(
    q: Array,
    k: Array,
    v: Array,
    cu_seqlens_q: ArrayLike,
    cu_seqlens_k: ArrayLike,
    *,
    max_seqlen_q: int | None = None,
    max_seqlen_k: int | None = None,
    **options: Unpack[Options],
) -> Reference:
    """What `gfxforge.ops.varlen_attention` should give. The two maximum lengths are hints, and change nothing."""
    rows, keys, options = _packings(q, k, cu_seqlens_q, cu_seqlens_k, options)
    padded = attention(rows.pad(q), keys.pad(k), keys.pad(v), **options)
    return Reference(rows.pack(padded.out), rows.pack(padded.lse, -np.inf), rows.pack(padded.row_scale))


def varlen_attention_backward(
    d_out: Array,
    q: Array,
    k: Array,
    v: Array,
    cu_seqlens_q: ArrayLike,
    cu_seqlens_k: ArrayLike,
    *,
    d_lse: ArrayLike | None = None,
    max_seqlen_q: int | None = None,
    max_seqlen_k: int | None = None,
    **options: Unpack[Options],
) -> Gradients:
    """What `gfxforge.ops.varlen_attention_backward` should give. A head extends over all the sequences."""
    rows, keys, options = _packings(q, k, cu_seqlens_q, cu_seqlens_k, options)
    padded_d_lse = None if d_lse is None else rows.pad(widen(d_lse))
    padded = attention_backward(rows.pad(d_out), rows.pad(q), keys.pad(k), keys.pad(v), d_lse=padded_d_lse, **options)
    packings = {"dq": rows, "dk": keys, "dv": keys}
    return replace(padded.view(lambda name, x: packings[name].pack(x) if name in packings else x), token_axis=0)
