"""Writing a paged KV cache, and reading an fp8 one back."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ...compiler.language import Divisor
from ...kernels.arguments import Strides
from ...kernels.cache import Append, AppendArguments, Dequantize, DequantizeArguments
from ...kernels.spec import FP8, HALVES, Launch
from ...runtime import Device, select_device
from .. import options
from ..aliasing import Output, coincide, copy_of
from ..launching import PLANS_KEPT, Call, Prepared
from ..repeats import Launched
from ..tensors import Signature, Table, Tensor, View, index_signature, on_host, signature
from .paged import CACHE_AXES

_MOST_SLOTS = (1 << 31) - 1


class Tables(NamedTuple):
    """The optional arguments of an append, as the caller gave them."""

    positions: Table | None
    cos: Table | None
    sin: Table | None
    k_scale: Table | None
    v_scale: Table | None


def append_kv(
    k: Tensor,
    v: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    listed_slots: Table,
    given: Tables,
    rope: str,
    device: str | Device | None,
) -> Launched:
    slots, positions = (
        _last_of_each(options.integers("slots", listed_slots)),
        options.integers("positions", given.positions),
    )
    cos, sin = options.table("cos", given.cos), options.table("sin", given.sin)
    k_scale, v_scale = options.table("k_scale", given.k_scale), options.table("v_scale", given.v_scale)
    chosen = select_device(device, k, k_cache)
    rest, tables = (
        (signature(k_cache), signature(v_cache), index_signature(slots)),
        (positions, cos, sin, k_scale, v_scale),
    )
    key = chosen, tuple(map(signature, tables)), rope
    launch, k_out, v_out = _plan_append((signature(k), signature(v), *rest), *key)
    if shared := k_out.overlapped(k_cache, k, v, v_cache) + v_out.overlapped(v_cache, k, v):
        # V may be K's first columns, as in MLA, where both writes then store the same bits.
        same_scale = k_cache.itemsize > 1 or _same_scale(k_scale, v_scale)
        same_bits = coincide(k, v) and coincide(k_cache, v_cache) and positions is None and same_scale
        if "v_cache" in shared and not same_bits:
            raise ValueError("k_cache shares memory with v_cache, and would be given other values")
        if {"k", "v"} & set(shared):  # one token could be overwritten before it is read
            k, v = copy_of(k), copy_of(v)
            launch = _plan_append((signature(k), signature(v), *rest), *key)[0]
    if k_cache.itemsize == 1:  # only an fp8 cache is scaled
        options.require_divisor("k_scale", k_scale)
        options.require_divisor("v_scale", v_scale)
    if (listed := on_host(slots)) is not None:
        options.require_within("slots", listed[listed >= 0], 0, k_cache.shape[0] * k_cache.shape[1] - 1)
        if (angles := on_host(positions)) is not None:
            rows = cos.shape[0]  # type: ignore[union-attr]  # the plan has refused anything but a tensor
            options.require_within("positions", angles[: len(listed)][listed >= 0], 0, rows - 1)
    tensors: dict[str, object] = {"k": k, "v": v, "k_cache": k_cache, "v_cache": v_cache, "slots": slots}
    tensors.update(zip(Tables._fields, map(options.pointer, tables), strict=True))
    launch(tensors)
    return Launched(launch, {} if shared else tensors, {}, [k_out, v_out])  # shared memory is checked in every call


def _same_scale(one: object, other: object) -> bool:
    return one is other or (type(one) is type(other) is float and one == other)


def _last_of_each(slots: Table | None) -> Table | None:
    """Tokens that name one slot would race for it, so all but the last are skipped."""
    if (listed := on_host(slots)) is None or listed.ndim != 1 or listed.dtype.kind != "i":
        return slots
    kept = len(listed) - 1 - np.unique(listed[::-1], return_index=True)[1]
    alone = np.full(len(listed), -1, listed.dtype)
    alone[kept] = listed[kept]
    return alone


@lru_cache(PLANS_KEPT)
def _plan_append(
    described: tuple[Signature, ...], device: Device, tables: tuple[Signature, ...], rope: str
) -> tuple[Prepared, Output, Output]:
    named = dict(zip(("k", "v", "k_cache", "v_cache", "slots", *Tables._fields), described + tables, strict=True))
    k, v = (View.of(name, named[name], "token", "head", "column") for name in ("k", "v"))
    k_cache, v_cache = (View.of(name, named[name], *CACHE_AXES) for name in ("k_cache", "v_cache"))
    k_scale, v_scale = (options.operand(name, named[name]) for name in ("k_scale", "v_scale"))
    (tokens, heads, head_dim), (pages, page_size, _, _) = k.shape, k_cache.shape
    v.require_shape((tokens, heads, v.shape[2]), "k")
    for cache, added in ((k_cache, k), (v_cache, v)):
        cache.require_shape((pages, page_size, *added.shape[1:]), added.name)
    outputs = Output(k_cache, k, v, v_cache), Output(v_cache, k, v)
    if 0 in (k_scale, v_scale):
        raise ValueError("k_scale and v_scale must not be zero: values are divided by them")
    if max(pages * page_size, tokens * heads) > _MOST_SLOTS:
        raise ValueError(f"k_cache may have at most {_MOST_SLOTS} slots, and k as many heads of tokens")
    slots = options.index_view("slots", named["slots"], "token")
    rotation, angles = _rotation(named["positions"], named["cos"], named["sin"], k)
    # vLLM pads the rows for a captured graph, and not the slots.
    slots.require_shape((min(tokens, *slots.shape),), "k")
    spec = Append(v.dtype([k.dtype(HALVES)]), v_cache.dtype([k_cache.dtype()]))
    packed = AppendArguments.pack(
        **{view.name: _token_strides(view) for view in (k, v)},
        **{view.name: _cache_strides(view) for view in (k_cache, v_cache)},
        heads=Divisor.of(max(heads, 1)),
        page_size=Divisor.of(max(page_size, 1)),
        capacity=pages * page_size,
        head_dim=head_dim,
        head_dim_v=v.shape[2],
        slots=options.indices(slots),
        k_scale=options.per_head(k_scale, (1, 1)),
        v_scale=options.per_head(v_scale, (1, 1)),
        rotation=rotation | {"interleaved": rope == "interleaved"},
    )
    operands = k, v, k_cache, v_cache, slots, k_scale, v_scale, *angles
    call = Call(Launch.of(spec, device.arch, slots.shape[0] * heads), {"args": packed})
    return Prepared(device, [call], operands), *outputs


def _rotation(
    positions: Signature, cos: Signature, sin: Signature, k: View
) -> tuple[dict[str, object], list[View | None]]:
    """The fields of a `Rotation` except `interleaved`, and the views that they describe."""
    rows, pairs, strides, tables = 1, 0, [(0, 0), (0, 0)], []
    if (positions, cos, sin) != (None, None, None):
        if None in (positions, cos, sin):
            raise ValueError("RoPE needs all of positions, cos and sin")
        tables = [View.of(name, each, "position", "pair") for name, each in (("cos", cos), ("sin", sin))]
        rows, pairs = tables[0].shape
        for table in tables:
            table.require_shape((rows, pairs), "cos")
            options.encoding(table, None)
        if 2 * pairs > k.shape[2]:
            raise ValueError(f"cos has {pairs} pairs, and a head of k has only {k.shape[2]} columns")
        strides = [(table.strides[0], table.strides[1]) for table in tables]
    vector = options.index_vector("positions", positions, k.shape[0], "k")
    fields = {
        "pairs": pairs,
        "positions": options.indices(vector),
        "rows": rows,
        "cos": Strides.of(0, 0, *strides[0]),
        "sin": Strides.of(0, 0, *strides[1]),
    }
    return fields, [vector, *tables]


def dequantize_kv(cache: Tensor, out: Tensor, scale: Table | None, device: str | Device | None) -> None:
    scale = options.table("scale", scale)
    launch, written = _plan_dequantize(
        (signature(cache), signature(out)), select_device(device, cache, out), signature(scale)
    )
    written.require_apart(out, cache)
    launch({"cache": cache, "out": out, "scale": options.pointer(scale)})


@lru_cache(PLANS_KEPT)
def _plan_dequantize(described: tuple[Signature, ...], device: Device, scale: Signature) -> tuple[Prepared, Output]:
    stored, result = described
    cache, out = View.of("cache", stored, *CACHE_AXES), View.of("out", result)
    out.require_shape(cache.shape, "cache")
    written, factor = Output(out, cache), options.operand("scale", scale)
    pages, page_size, heads, head_dim = cache.shape
    packed = DequantizeArguments.pack(
        cache=_cache_strides(cache),
        out=_cache_strides(out),
        heads=heads,
        page_size=Divisor.of(max(page_size, 1)),
        head_dim=head_dim,
        scale=options.per_head(factor, (1, heads)),
    )
    spec = Dequantize(cache.dtype(FP8), out.dtype(HALVES))
    call = Call(Launch.of(spec, device.arch, pages * page_size), {"args": packed})
    return Prepared(device, [call], (cache, out, factor)), written


def _token_strides(view: View) -> dict[str, int]:
    token, head, column = view.strides
    return Strides.of(0, head, token, column)


def _cache_strides(view: View) -> dict[str, int]:
    page, slot, head, column = view.strides
    return Strides.of(page, head, slot, column)
