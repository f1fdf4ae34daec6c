"""Paged attention and KV-cache appends in float64."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from .compare import Miss, relative, worst
from .dense import Array, Band, Bias, Floats, Indices, Reference, Softmax, attend, for_each_head, head_groups, widen
from .rounding import is_fp8, last_place, store

# `cache_error` counts in allowances: one unit in the last place, plus what cancellation may cost.
CACHE_LIMIT = 1.0
# Two float32 products and their sum, relative to the products' magnitudes.
_ROTATION_ROUNDING = 2.0**-22


def _alibi(slopes: Floats, context: int, square_root: bool, rows: Indices, keys: Indices) -> Floats:
    offsets: Floats = -np.sqrt(np.maximum(context + rows - keys, 0)) if square_root else widen(keys - context)
    return slopes[:, None, None] * offsets


def _qq_bias(table: Floats, context: int, rows: Indices, keys: Indices) -> Floats:
    columns = keys - context
    inside = (columns >= 0) & (columns < table.shape[1])
    return np.where(inside, table[rows, np.where(inside, columns, 0)], 0.0)


def unified_attention(
    q: Array,
    k: Array,
    v: Array,
    cu_seqlens_q: ArrayLike,
    max_seqlen_q: int,
    seqused_k: ArrayLike,
    max_seqlen_k: int,
    softmax_scale: float,
    causal: bool,
    window_size: tuple[int, int] | None,
    block_table: ArrayLike,
    softcap: float | None,
    q_descale: ArrayLike | None,
    k_descale: ArrayLike | None,
    v_descale: ArrayLike | None,
    *,
    alibi_slopes: ArrayLike | None = None,
    output_scale: ArrayLike | None = None,
    qq_bias: ArrayLike | None = None,
    sinks: ArrayLike | None = None,
    use_alibi_sqrt: bool = False,
) -> Reference:
    """What `gfxforge.ops.unified_attention` should write to `out`, as [tokens, Hq, Dv].

    As in vLLM, a descale applies only to an fp8 tensor. The two maximum lengths are hints, and change nothing.
    """
    starts, kv_lens, table = np.asarray(cu_seqlens_q).tolist(), np.asarray(seqused_k).tolist(), np.asarray(block_table)
    tokens, heads, _ = q.shape
    _, page_size, kv_heads, head_dim_v = v.shape
    left, right = window_size or (-1, -1)
    q_factor, k_factor, v_factor = (
        for_each_head(descale if is_fp8(tensor.dtype) else None, len(kv_lens), kv_heads)
        for tensor, descale in ((q, q_descale), (k, k_descale), (v, v_descale))
    )
    v_factor = v_factor / for_each_head(output_scale, 1, 1)

    result = Reference.of_empty_rows(tokens, heads, head_dim_v)
    by_head = result.view(lambda array: array.swapaxes(0, 1))
    for sequence, kv_len in enumerate(kv_lens):
        start, stop = starts[sequence : sequence + 2]
        if start == stop or not kv_len:
            continue
        context = kv_len - (stop - start)
        band = Band(context, left, 0 if causal else right)
        # Pages behind the window may have been freed, so their table entries are not read.
        keys = np.arange(kv_len).clip(min=band.span(range(stop - start), kv_len).start)
        pages, page_rows = table[sequence, keys // page_size], keys % page_size
        for kv_head, group in enumerate(head_groups(heads, kv_heads)):
            biases: list[Bias] = []
            if alibi_slopes is not None:
                biases.append(partial(_alibi, widen(alibi_slopes)[group], context, use_alibi_sqrt))
            if qq_bias is not None:
                biases.append(partial(_qq_bias, widen(qq_bias), context))
            attend(
                widen(q[start:stop, group]).swapaxes(0, 1) * q_factor[sequence, kv_head],
                widen(k[pages, page_rows, kv_head]) * k_factor[sequence, kv_head],
                widen(v[pages, page_rows, kv_head]) * v_factor[sequence, kv_head],
                by_head[group, start:stop],
                Softmax(softmax_scale, softcap or 0.0, band, biases, None if sinks is None else widen(sinks)[group]),
            )
    return result


@dataclass(frozen=True)
class ExpectedCache:
    """A cache after an append."""

    cache: Array  # correctly rounded, in the cache's own type
    written: tuple[Indices, Indices]  # the page and row of each appended token
    allowance: Floats  # for each element of those tokens; zero where the bits must be equal


def _rotate(k: Floats, cos: Floats, sin: Floats, rope: str) -> tuple[Floats, Floats]:
    """The rotated keys, and the magnitude of the terms behind each element (zero past the rotary size)."""
    half = cos.shape[-1]
    pairs = {
        "half": (slice(0, half), slice(half, 2 * half)),
        "interleaved": (slice(0, 2 * half, 2), slice(1, 2 * half, 2)),
    }
    if rope not in pairs:
        raise ValueError(f"rope must be 'half' or 'interleaved', not {rope!r}")
    first, second = pairs[rope]
    x, y = k[..., first], k[..., second]
    rotated, terms = k.copy(), np.zeros_like(k)
    for columns, one, other in ((first, x * cos, -y * sin), (second, y * cos, x * sin)):
        rotated[..., columns] = one + other
        terms[..., columns] = np.abs(one) + np.abs(other)
    return rotated, terms


def _expect(cache: Array, slots: Indices, values: Floats, terms: Floats, scale: ArrayLike) -> ExpectedCache:
    divisor = widen(scale).item() if is_fp8(cache.dtype) else 1.0
    stored = store(values / divisor, cache.dtype)
    allowance = last_place(widen(stored), cache.dtype) + terms * _ROTATION_ROUNDING / abs(divisor)
    written = np.divmod(slots, cache.shape[1])
    after = cache.copy()
    after[written] = stored
    return ExpectedCache(after, written, np.where((terms != 0) | (divisor != 1), allowance, 0.0))


def append_kv(
    k: Array,
    v: Array,
    k_cache: Array,
    v_cache: Array,
    slots: ArrayLike,
    *,
    positions: ArrayLike | None = None,
    cos: ArrayLike | None = None,
    sin: ArrayLike | None = None,
    rope: str = "half",
    k_scale: ArrayLike = 1.0,
    v_scale: ArrayLike = 1.0,
) -> tuple[ExpectedCache, ExpectedCache]:
    """What `gfxforge.ops.append_kv` should make of the K and V caches, which this leaves as they are.

    A slot outside the cache is skipped, and a scale applies only to an fp8 cache.
    """
    all_slots = np.asarray(slots, dtype=np.int64)
    kept = (all_slots >= 0) & (all_slots < k_cache.shape[0] * k_cache.shape[1])
    keys, values = widen(k[kept]), widen(v[kept])
    terms = np.zeros_like(keys)
    if positions is not None and cos is not None and sin is not None:
        at = np.asarray(positions)[kept]
        keys, terms = _rotate(keys, widen(np.asarray(cos)[at, None]), widen(np.asarray(sin)[at, None]), rope)
    elif not (positions is None and cos is None and sin is None):
        raise ValueError("RoPE needs all of positions, cos and sin")
    return (
        _expect(k_cache, all_slots[kept], keys, terms, k_scale),
        _expect(v_cache, all_slots[kept], values, np.zeros_like(values), v_scale),
    )


def cache_error(got: Array, expected: ExpectedCache) -> Miss:
    """The worst element, in allowances. Where there is none, as in slots not appended to, other bits give inf."""
    want = expected.cache
    if (got.shape, got.dtype) != (want.shape, want.dtype):
        raise ValueError(f"the cache is {got.dtype} {got.shape}, and the reference {want.dtype} {want.shape}")
    bits = f"u{want.itemsize}"
    differs = got.view(bits) != want.view(bits)
    appended_differs = differs[expected.written]
    differs[expected.written] = False
    if differs.any():
        index = tuple(int(axis) for axis in np.unravel_index(differs.argmax(), differs.shape))
        return Miss(np.inf, index, float(got[index]), float(want[index]))

    got_rows, want_rows = widen(got[expected.written]), widen(want[expected.written])
    with np.errstate(invalid="ignore"):
        errors = np.where(expected.allowance > 0, relative(np.abs(got_rows - want_rows), expected.allowance), np.inf)
    errors[~appended_differs | (np.isnan(got_rows) & np.isnan(want_rows))] = 0.0
    miss = worst(errors, got_rows, want_rows)
    if not miss.index:
        return miss
    token, *element = miss.index
    return replace(miss, index=(*(int(axis[token]) for axis in expected.written), *element))
