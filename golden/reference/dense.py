"""Attention in float64, as the reference for every kernel. It shares no code with them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from types import EllipsisType
from typing import TypedDict, Unpack

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .dropout import Dropout

Array = NDArray[np.generic]
Floats = NDArray[np.float64]
Indices = NDArray[np.int64]
# What to add to the scores of some rows [R, 1] and keys [K], broadcast to [heads, R, K]. Minus infinity hides a key.
Bias = Callable[[Indices, Indices], Floats]
_Index = int | np.bool_ | slice | EllipsisType | NDArray[np.integer | np.bool_] | None

_SCORES_AT_ONCE = 1 << 18
_ALIGNMENTS = (None, "top_left", "bottom_right")


class Options(TypedDict, total=False):
    """As `gfxforge.ops.attention` takes them."""

    causal: str | None
    diagonal: str | None
    window: tuple[int, int]
    scale: float | None
    softcap: float
    sinks: ArrayLike | None
    alibi_slopes: ArrayLike | None
    mask: ArrayLike | None
    q_lens: ArrayLike | None
    kv_lens: ArrayLike | None
    descale: Sequence[ArrayLike | None] | None
    dropout: float
    seed: ArrayLike | None


@dataclass(frozen=True)
class Reference:
    """The right answer. `lse` and `row_scale` have the shape of `out`, with a last axis of one."""

    out: Floats
    lse: Floats
    row_scale: Floats  # sqrt(Σ pⱼ² ‖vⱼ‖²): the size of a row's terms before they cancel

    @classmethod
    def of_empty_rows(cls, *shape: int) -> "Reference":
        rows = (*shape[:-1], 1)
        return cls(np.zeros(shape), np.full(rows, -np.inf), np.zeros(rows))

    def view(self, pick: Callable[[Floats], Floats]) -> "Reference":
        return Reference(pick(self.out), pick(self.lse), pick(self.row_scale))

    def __getitem__(self, index: _Index | tuple[_Index, ...]) -> "Reference":
        return Reference(self.out[index], self.lse[index], self.row_scale[index])


@dataclass(frozen=True)
class Band:
    """Row i sees the keys from `i + offset - left` to `i + offset + right`. A negative bound is no bound."""

    offset: int
    left: int
    right: int

    def sees(self, rows: Indices, keys: Indices) -> NDArray[np.bool_]:
        ahead = keys - rows - self.offset
        return ((self.left < 0) | (ahead >= -self.left)) & ((self.right < 0) | (ahead <= self.right))

    def span(self, rows: range, key_count: int) -> range:
        """The keys that any of those rows sees."""
        start = 0 if self.left < 0 else max(0, rows.start + self.offset - self.left)
        stop = key_count if self.right < 0 else min(key_count, rows.stop + self.offset + self.right)
        return range(start, max(start, stop))


def widen(values: ArrayLike) -> Floats:
    with np.errstate(invalid="ignore"):  # poison may be a signalling NaN
        return np.asarray(values).astype(np.float64)


def for_each_head(values: ArrayLike | None, sequences: int, heads: int) -> Floats:
    """One number, one for each head, or one for each sequence and head, as [sequences, heads]. None is 1."""
    wide = widen(1.0 if values is None else values)
    return np.broadcast_to(wide.reshape(()) if wide.size == 1 else wide, (sequences, heads))


def head_groups(query_heads: int, kv_heads: int) -> list[slice]:
    """The query heads that each KV head serves."""
    if kv_heads < 1 or query_heads % kv_heads:
        raise ValueError(f"{query_heads} query heads cannot be shared among {kv_heads} KV heads")
    ratio = query_heads // kv_heads
    return [slice(head * ratio, (head + 1) * ratio) for head in range(kv_heads)]


@dataclass(frozen=True)
class Block:
    """Some rows, and all the keys that they see. Arrays are [heads, rows, keys], or broadcast to that."""

    rows: slice
    keys: slice
    capped: Floats  # the scores before any bias
    visible: NDArray[np.bool_]
    p: Floats  # before dropout
    lse: Floats
    kept: Floats  # dropout's factor: 0 or 1 / (1 - dropout)


@dataclass(frozen=True)
class Softmax:
    """How the query heads of one sequence and KV head weigh its keys."""

    scale: float
    softcap: float
    band: Band
    biases: Sequence[Bias]
    sinks: Floats | None
    dropout: Callable[[Indices, range], Floats] | None = None

    def blocks(self, q: Floats, k: Floats) -> Iterator[Block]:
        """For q [heads, Sq, D] and k [Sk, D]. Rows that see no key may be in no block."""
        heads, row_count, _ = q.shape
        step = max(1, _SCORES_AT_ONCE // max(1, heads * len(k)))
        for first in range(0, row_count, step):
            rows = range(first, min(first + step, row_count))
            if keys := self.band.span(rows, len(k)):
                yield self._block(q, k, rows, keys)

    @np.errstate(invalid="ignore", divide="ignore")
    def _block(self, q: Floats, k: Floats, row_range: range, key_range: range) -> Block:
        rows, keys = slice(row_range.start, row_range.stop), slice(key_range.start, key_range.stop)
        row_index, key_index = np.arange(rows.start, rows.stop)[:, None], np.arange(keys.start, keys.stop)
        capped = q[:, rows] @ k[keys].T * self.scale
        if self.softcap:
            capped = self.softcap * np.tanh(capped / self.softcap)
        scores, visible = capped, self.band.sees(row_index, key_index)
        for bias in self.biases:
            term = bias(row_index, key_index)
            scores, visible = scores + term, visible & (term != -np.inf)
        scores = np.where(visible, scores, -np.inf)

        sink = np.float64(-np.inf) if self.sinks is None else self.sinks[:, None, None]
        row_max = scores.max(axis=-1, keepdims=True)
        empty = row_max == -np.inf
        row_max = np.where(empty, 0.0, np.maximum(row_max, sink))
        weights = np.exp(scores - row_max)
        row_sum = np.where(empty, 1.0, weights.sum(axis=-1, keepdims=True) + np.exp(sink - row_max))
        lse = np.where(empty, -np.inf, row_max + np.log(row_sum))
        kept = self.dropout(row_index, key_range) if self.dropout else np.ones(())
        return Block(rows, keys, capped, scores != -np.inf, weights / row_sum, lse, kept)


def product(weights: Floats, visible: NDArray[np.bool_], values: Floats) -> Floats:
    """`weights @ values`. A value that is not finite gives NaN where it is seen, and elsewhere not even 0 × NaN."""
    non_finite = ~np.isfinite(values)
    if not non_finite.any():
        return weights @ values
    return np.where(visible @ non_finite, np.nan, weights @ np.where(non_finite, 0.0, values))


def squared_norms(values: Floats) -> Floats:
    """Of each row's finite elements."""
    squares: Floats = np.where(np.isfinite(values), values * values, 0.0).sum(axis=-1, keepdims=True)
    return squares


def attend(q: Floats, k: Floats, v: Floats, into: Reference, softmax: Softmax) -> None:
    """One sequence and KV head: q [heads, Sq, D], k [Sk, D], v [Sk, Dv]. `into` starts as empty rows."""
    for block in softmax.blocks(q, k):
        p, values = block.p * block.kept, v[block.keys]
        into.out[:, block.rows] = product(p, block.visible, values)
        into.lse[:, block.rows] = block.lse
        into.row_scale[:, block.rows] = np.sqrt((p * p) @ squared_norms(values))


def _alibi(slopes: Floats, offset: int, rows: Indices, keys: Indices) -> Floats:
    distance: Floats = np.abs(keys - rows - offset).astype(np.float64)
    return -slopes[:, None, None] * distance


def _mask(mask: Array, rows: Indices, keys: Indices) -> Floats:
    part = mask[:, rows, keys]
    return np.where(part, 0.0, -np.inf) if part.dtype == np.bool_ else widen(part)


def _kept(dropout: Dropout, sequence: int, group: slice, rows: Indices, keys: range) -> Floats:
    heads = np.arange(group.start, group.stop)[:, None, None]
    return widen(dropout.keeps(sequence, heads, rows, keys)) / (1 - dropout.probability)


def _lengths(name: str, lengths: ArrayLike | None, batch: int, padded: int) -> list[int]:
    if lengths is None:
        return [padded] * batch
    found = [int(length) for length in np.asarray(lengths).ravel()]
    if len(found) != batch or not all(0 <= length <= padded for length in found):
        raise ValueError(f"{name} must be {batch} lengths from 0 to {padded}, not {found}")
    return found


@dataclass(frozen=True)
class Part:
    """One sequence and KV head of a call, without padding, and descaled."""

    rows: tuple[int, slice, slice]  # where it is in q
    keys: tuple[int, int, slice]  # and in k and v
    q: Floats
    k: Floats
    v: Floats
    descale: tuple[float, float, float]
    softmax: Softmax


def parts(q: Array, k: Array, v: Array, options: Options) -> Iterator[Part]:
    if unknown := options.keys() - Options.__annotations__:
        raise TypeError(f"attention has no option {', '.join(sorted(unknown))}")
    causal, diagonal, scale = options.get("causal"), options.get("diagonal"), options.get("scale")
    sinks, slopes, mask = options.get("sinks"), options.get("alibi_slopes"), options.get("mask")
    left, right = options.get("window", (-1, -1))
    dropout = Dropout.of(options.get("dropout", 0.0), options.get("seed"))
    if causal not in _ALIGNMENTS or diagonal not in _ALIGNMENTS:
        raise ValueError(f"causal and diagonal must be one of {_ALIGNMENTS}, not {causal!r} and {diagonal!r}")
    if not (q.ndim == k.ndim == v.ndim == 4 and k.shape[:3] == v.shape[:3] and q.shape[::3] == k.shape[::3]):
        raise ValueError(f"q {q.shape}, k {k.shape} and v {v.shape} do not fit together")
    batch, heads, padded_q, head_dim = q.shape
    _, kv_heads, padded_kv, _ = v.shape
    descales = [for_each_head(x, batch, kv_heads) for x in options.get("descale") or (None, None, None)]
    q_lens = _lengths("q_lens", options.get("q_lens"), batch, padded_q)
    kv_lens = _lengths("kv_lens", options.get("kv_lens"), batch, padded_kv)

    for entry, (q_len, kv_len) in enumerate(zip(q_lens, kv_lens, strict=True)):
        offset = kv_len - q_len if (causal or diagonal) == "bottom_right" else 0
        for kv_head, group in enumerate(head_groups(heads, kv_heads)):
            biases: list[Bias] = []
            if slopes is not None:
                biases.append(partial(_alibi, for_each_head(slopes, batch, heads)[entry, group], offset))
            if mask is not None:
                biases.append(partial(_mask, np.broadcast_to(mask, (batch, heads, padded_q, padded_kv))[entry, group]))
            softmax = Softmax(
                scale=1 / np.sqrt(head_dim) if scale is None else scale,
                softcap=options.get("softcap", 0.0),
                band=Band(offset, left, 0 if causal else right),
                biases=biases,
                sinks=None if sinks is None else for_each_head(sinks, batch, heads)[entry, group],
                dropout=partial(_kept, dropout, entry, group) if dropout.probability else None,
            )
            rows, keys = (entry, group, slice(q_len)), (entry, kv_head, slice(kv_len))
            of_q, of_k, of_v = (float(descale[entry, kv_head]) for descale in descales)
            wide = widen(q[rows]) * of_q, widen(k[keys]) * of_k, widen(v[keys]) * of_v
            yield Part(rows, keys, *wide, (of_q, of_k, of_v), softmax)


def attention(q: Array, k: Array, v: Array, **options: Unpack[Options]) -> Reference:
    """What `gfxforge.ops.attention` should give for the same arguments.

    A row that sees no key has zero output and an LSE of minus infinity, with or without a sink.
    """
    result = Reference.of_empty_rows(*q.shape[:-1], v.shape[-1])
    for part in parts(q, k, v, options):
        attend(part.q, part.k, part.v, result[part.rows], part.softmax)
    return result
