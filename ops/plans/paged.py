"""Attention for a server's batch: packed queries over a paged cache."""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ...kernels.attention.arguments import LONGEST
from ...kernels.attention.specs import Forward
from ...kernels.attention.tiling import LATENT
from ...runtime import Device, select_device
from ...runtime.arrays import Array
from .. import options
from ..aliasing import Output, coincide, copy_of
from ..launching import PLANS_KEPT
from ..repeats import Launched
from ..tensors import Result, Signature, Table, Tensor, View, contiguous_strides, index_signature, on_host, signature
from .forward import Options, Plan, plan_forward
from .operands import Operands

CACHE_AXES = ("page", "slot", "head", "column")


class Tables(NamedTuple):
    """The optional tensors, as the caller gave them."""

    sinks: Table | None = None
    slopes: Table | None = None
    qq_bias: Table | None = None
    k_descale: Table | None = None
    v_descale: Table | None = None
    output_scale: Table | None = None
    q_descale: Table | None = None  # last, since exported programs store the others by position


_NO_TABLES: tuple[Signature, ...] = (None,) * len(Tables._fields)


@dataclass(frozen=True)
class _Plan:
    forward: Plan
    out: Output
    has_host_tables: bool
    pages: int
    bias_rows: int


def unified_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    lse: Tensor | None,
    batch: tuple[Table | None, Table | None, Table | None],
    tables: Tables | None,
    chosen: Options,
    device: str | Device | None,
) -> Launched:
    """`batch` is cu_seqlens_q, seqused_k and block_table."""
    starts, lengths = options.integers("cu_seqlens_q", batch[0]), options.integers("seqused_k", batch[1])
    table, described = options.integers("block_table", batch[2]), _NO_TABLES
    tensors: dict[str, object] = {
        "q": q,
        "k": k,
        "v": v,
        "out": out,
        "lse": lse,
        "q_lens": starts,
        "kv_lens": lengths,
        "block_table": table,
    }
    if tables:
        tables = Tables(
            options.table("sinks", tables.sinks, q),
            options.table("alibi_slopes", tables.slopes, q),
            options.table("qq_bias", tables.qq_bias, q),
            options.table("k_descale", tables.k_descale),
            options.table("v_descale", tables.v_descale),
            options.table("output_scale", tables.output_scale),
            options.table("q_descale", tables.q_descale),
        )
        described = tuple(map(signature, tables))
        tensors.update(zip(Tables._fields, map(options.pointer, tables), strict=True))
    indices = index_signature(starts), index_signature(lengths), index_signature(table)
    others = signature(k), signature(v), signature(out), signature(lse)
    if latent := _is_latent(k, v, chosen):
        chosen = chosen._replace(latent=True)
    rest = others, indices, described, chosen
    place = select_device(device, q, k, out)
    plan = _plan(place, signature(q), *rest)
    if tables and tables.output_scale is not None:
        options.require_divisor("output_scale", tables.output_scale)
    if plan.out.overlapped(out, q, k, v):
        # A call may be made in place, though one workgroup can write a row before another has read it.
        tensors["q"] = q = copy_of(q)
        plan = _plan(place, signature(q), *rest)
        plan.out.require_apart(out, q, k, v)
    if plan.has_host_tables:
        _check_tables(on_host(starts), on_host(lengths), on_host(table), plan, chosen.window[0])
    plan.forward.run(tensors)
    made = {} if lse is None else {"lse": lse_of(q)}
    return Launched(plan.forward.run, tensors, made, [plan.out], [("k", "v")] if latent else [])


def _is_latent(k: Tensor, v: Tensor, chosen: Options) -> bool:
    """Only a head that is too wide for the other kernels is worth the look."""
    if len(k.shape) != 4 or len(v.shape) != 4:
        return False
    is_wanted = k.shape[3] > LATENT[1] or (isinstance(chosen.kernel, Forward) and chosen.kernel.shape.latent)
    return is_wanted and v.shape[3] <= k.shape[3] and coincide(k, v)


def hints(max_seqlen_q: int, max_seqlen_k: int) -> tuple[int, int]:
    """Rounds max_seqlen_k up to a power of two, so that the steps of a decode share a plan."""
    if not type(max_seqlen_q) is type(max_seqlen_k) is int:
        return hints(options.whole("max_seqlen_q", max_seqlen_q), options.whole("max_seqlen_k", max_seqlen_k))
    return max_seqlen_q, 1 << (max_seqlen_k - 1).bit_length()


def lse_of(q: Tensor) -> Result:
    shape = (*View.of("q", signature(q), "token", "head", "column").shape[:2], 1)
    return Result(shape, contiguous_strides(shape), "float32")


def _check_tables(starts: Array | None, lengths: Array | None, table: Array | None, plan: _Plan, left: int) -> None:
    """Checks the tables that are on the host. The kernels clamp the others."""
    problem = plan.forward.problem
    options.require_within("cu_seqlens_q", starts, 0, problem.tokens)
    options.require_within("seqused_k", lengths, 0, plan.forward.keys)
    if starts is None:
        return
    q_lens = np.diff(starts)
    options.require_within("the steps of cu_seqlens_q", q_lens, 0, problem.tokens)
    if (q_lens > plan.bias_rows).any():
        raise ValueError(f"qq_bias has {plan.bias_rows} rows, and a sequence has {q_lens.max()} queries")
    if lengths is not None and table is not None:
        first_key = lengths - q_lens - min(left, LONGEST) if left >= 0 else np.zeros_like(lengths)
        column = np.arange(table.shape[1])
        used = (column >= first_key[:, None] // problem.page_size) & (column * problem.page_size < lengths[:, None])
        options.require_within("block_table", table[: len(lengths)][used & (q_lens > 0)[:, None]], 0, plan.pages - 1)


@lru_cache(PLANS_KEPT)
def _plan(
    device: Device,
    queries: Signature,
    others: tuple[Signature, ...],
    indices: tuple[Signature, ...],
    tables: tuple[Signature, ...],
    chosen: Options,
) -> _Plan:
    given = dict(zip(Tables._fields, tables, strict=True))
    (keys, values, output, lse), (starts, kv_lens, block_table) = others, indices
    q, out = (View.of(name, each, "token", "head", "column") for name, each in (("q", queries), ("out", output)))
    k, v = (View.of(name, each, *CACHE_AXES) for name, each in (("k", keys), ("v", values)))
    (tokens, heads, head_dim), (pages, page_size, kv_heads, head_dim_v) = q.shape, v.shape
    k.require_shape((pages, page_size, kv_heads, head_dim), "q and v")
    out.require_shape((tokens, heads, head_dim_v), "q and v")
    written = Output(out, q, k, v)
    lengths = options.index_view("seqused_k", kv_lens, "sequence")
    table, (sequences,) = options.index_view("block_table", block_table, "sequence", "page"), lengths.shape
    if table.shape[0] < sequences:
        raise ValueError(f"block_table has {table.shape[0]} rows, and seqused_k has {sequences} sequences")
    bias = None if given["qq_bias"] is None else View.of("qq_bias", given["qq_bias"], "query", "query")
    if bias and (0 in bias.shape or bias.shape[0] < min(chosen.longest[0], tokens)):
        raise ValueError(f"qq_bias has the shape {bias.shape}, and max_seqlen_q is {chosen.longest[0]}")
    first_tokens = options.index_view("cu_seqlens_q", starts)
    first_tokens.require_shape((sequences + 1,), "seqused_k")
    operands = Operands(
        q=q.with_axes(None, 1, 0, 2),
        k=k.with_axes(0, 2, 1, 3),
        v=v.with_axes(0, 2, 1, 3),
        out=out.with_axes(None, 1, 0, 2),
        lse=None if lse is None else View.of("lse", lse).with_axes(None, 1, 0),
        q_lens=first_tokens,
        kv_lens=lengths,
        block_table=table,
        qq_bias=bias,
        sinks=options.operand("sinks", given["sinks"]),
        slopes=options.operand("alibi_slopes", given["slopes"]),
        q_descale=options.operand("q_descale", given["q_descale"]),
        k_descale=options.operand("k_descale", given["k_descale"]),
        v_descale=options.operand("v_descale", given["v_descale"]),
        output_scale=options.operand("output_scale", given["output_scale"]),
    )
    on_the_host = -1 in (first_tokens.gpu, lengths.gpu)
    return _Plan(
        plan_forward(device, operands, chosen), written, on_the_host, pages, bias.shape[0] if bias else LONGEST
    )
