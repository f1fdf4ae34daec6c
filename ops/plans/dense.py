"""Attention on a padded batch, or on a packed one, which is a single batch entry with its sequences' starts."""

import math
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ...kernels.attention.config import Parts
from ...kernels.attention.mask import HIDDEN_CELL, PARTIAL_CELL
from ...kernels.attention.problem import Problem
from ...kernels.attention.specs import Forward, default_out
from ...runtime import Device, select_device
from .. import mods, options
from ..launching import PLANS_KEPT
from ..repeats import Launched
from ..tensors import Result, Signature, Table, Tensor, View, contiguous_strides, on_host, signature
from .fields import Options
from .forward import Plan, plan_forward
from .operands import Operands


class Tables(NamedTuple):
    """The optional tensors, as the caller gave them."""

    mask: Table | None = None
    sinks: Table | None = None
    slopes: Table | None = None
    q_lens: Table | None = None
    kv_lens: Table | None = None
    q_descale: Table | None = None
    k_descale: Table | None = None
    v_descale: Table | None = None
    seed: Table | None = None
    q_starts: Table | None = None
    kv_starts: Table | None = None


class Mods(NamedTuple):
    score_mod: mods.Mod | None
    mask_mod: mods.Mod | None
    block_mask: mods.BlockGrid | None


class _DescribedMods(NamedTuple):
    block_mask: Signature = None
    score_values: tuple[Signature | mods.Number, ...] = ()
    mask_values: tuple[Signature | mods.Number, ...] = ()


class Described(NamedTuple):
    """A plan's key."""

    tensors: tuple[tuple[str, Signature], ...]
    tables: tuple[Signature, ...]
    mods: _DescribedMods
    chosen: Options


class Bound(NamedTuple):
    described: Described
    tensors: dict[str, object]  # by the names of the kernels' pointers
    tables: Tables | None  # as the kernels can read them


_NO_TABLES: tuple[Signature, ...] = (None,) * len(Tables._fields)
_NO_MODS = _DescribedMods()


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    tables: Tables | None,
    chosen: Options,
    return_lse: bool,
    device: str | Device | None,
    user: Mods | None = None,
) -> tuple[Tensor, Tensor | None, Launched]:
    """The output, the LSE if it is asked for, and what was launched."""
    place = select_device(device, q, k, v)
    described, tensors, tables = bind(place, {"q": q, "k": k, "v": v}, tables, chosen, user)
    plan, out, lse = _plan(place, described)
    require_valid_lengths(tables, plan.problem, plan.keys)
    results = tensors["out"], tensors["lse"] = out.new(q, place.poisons), lse.new(q) if return_lse else None
    plan.run(tensors)
    return *results, Launched(plan.run, tensors, {"out": out, "lse": lse} if return_lse else {"out": out})


def bind(
    device: Device, given: Mapping[str, Tensor | None], tables: Tables | None, chosen: Options, user: Mods | None
) -> Bound:
    q, parts, described, extra = given["q"], chosen.parts, _NO_TABLES, _NO_MODS
    tensors: dict[str, object] = dict(given)
    assert q is not None
    if tables:
        tables = Tables(
            options.mask(tables.mask, q),
            options.table("sinks", tables.sinks, q),
            options.table("alibi_slopes", tables.slopes, q),
            options.integers("q_lens", tables.q_lens),
            options.integers("kv_lens", tables.kv_lens),
            options.table("descale", tables.q_descale),
            options.table("descale", tables.k_descale),
            options.table("descale", tables.v_descale),
            tables.seed,
            options.integers("cu_seqlens_q", tables.q_starts),
            options.integers("cu_seqlens_k", tables.kv_starts),
        )
        described = tuple(map(signature, tables))
        named = zip(Tables._fields, tables, strict=True)
        tensors.update((name, options.pointer(table)) for name, table in named if table is not None)
        if tables.seed is not None or tables.q_starts is not None:
            parts = parts._replace(training=True)
    if user:
        parts, extra = _bind_mods(user, device, tensors, parts)
    if isinstance(chosen.kernel, Forward) and chosen.kernel.parts.training:
        parts = parts._replace(training=True)
    signatures = tuple((name, signature(tensor)) for name, tensor in given.items())
    chosen = chosen if parts is chosen.parts else chosen._replace(parts=parts)
    return Bound(Described(signatures, described, extra, chosen), tensors, tables)


def _bind_mods(user: Mods, device: Device, tensors: dict[str, object], parts: Parts) -> tuple[Parts, _DescribedMods]:
    """Adds the captured tensors and the block mask to `tensors`."""
    extra = _NO_MODS
    if user.score_mod is not None:
        score = mods.bind("score_mod", user.score_mod, device.arch)
        parts, extra = parts._replace(score_mod=score.function), extra._replace(score_values=score.described)
        tensors |= score.tensors
    if user.mask_mod is not None:
        mask = mods.bind("mask_mod", user.mask_mod, device.arch)
        parts, extra = parts._replace(mask_mod=mask.function), extra._replace(mask_values=mask.described)
        tensors |= mask.tensors
    if user.block_mask is not None:
        if not isinstance(user.block_mask, mods.BlockGrid):
            raise ValueError(f"block_mask must be a BlockGrid, not a {type(user.block_mask).__name__}")
        tensors["block_mask"] = states = user.block_mask.states
        parts = parts._replace(cells=options.block_size(user.block_mask.block_size))
        extra = extra._replace(block_mask=signature(states) or "None")
        options.require_within("a block mask's states", on_host(states), HIDDEN_CELL, PARTIAL_CELL)
    return parts, extra


def require_valid_lengths(tables: Tables | None, problem: Problem, keys: int) -> None:
    """Only those on the host are read. The kernels clamp the others."""
    if not tables:
        return
    sides = ("q_lens", tables.q_lens, "q", tables.q_starts), ("kv_lens", tables.kv_lens, "k", tables.kv_starts)
    for (name, given, side, packed), total in zip(sides, (problem.tokens, keys), strict=True):
        lengths, starts = on_host(given), on_host(packed)
        options.require_within(name, lengths, 0, total)
        options.require_within(f"cu_seqlens_{side}", starts, 0, total)
        if starts is not None and ((room := np.diff(starts)) < 0).any():
            raise ValueError(f"cu_seqlens_{side} must not decrease, but does after entry {np.argmax(room < 0)}")
        if starts is not None and lengths is not None and (lengths > room).any():
            raise ValueError(f"{name} is longer than its sequence at entry {np.argmax(lengths > room)}")


def output_strides(shape: tuple[int, ...], q_strides: tuple[int, ...]) -> tuple[int, ...]:
    """Heads stay inside tokens if they are in q, so that a model's next reshape copies nothing."""
    batch, heads, tokens, width = shape
    if heads > 1 and tokens > 1 and 0 < q_strides[1] < q_strides[2]:
        outer, row, head, column = contiguous_strides((batch, tokens, heads, width))
        return outer, head, row, column
    return contiguous_strides(shape)


@lru_cache(PLANS_KEPT)
def _plan(device: Device, described: Described) -> tuple[Plan, Result, Result]:
    kernel = described.chosen.kernel
    if kernel is not None and not (isinstance(kernel, Forward) and not kernel.parts.packed):
        raise ValueError(f"kernel must be the spec of a dense attention kernel, not {kernel!r}")
    operands, out, lse = dense_operands(described)
    return plan_forward(device, operands, described.chosen), out, lse


def dense_operands(described: Described) -> tuple[Operands, Result, Result]:
    """With the output and the LSE that the forward pass makes."""
    given, extra, parts = (
        dict(zip(Tables._fields, described.tables, strict=True)),
        described.mods,
        described.chosen.parts,
    )
    q, k, v = (View.of(name, dict(described.tensors)[name], "batch", "head", "token", "column") for name in "qkv")
    (batch, _, _, head_dim), (_, kv_heads, kv_len, _) = q.shape, k.shape
    k.require_shape((batch, kv_heads, kv_len, head_dim), "q")
    v.require_shape((batch, kv_heads, kv_len, v.shape[3]), "k")
    dtype = v.dtype([k.dtype([q.dtype()])])
    descales = {name: options.operand("descale", each) for name, each in given.items() if "descale" in name}
    if not dtype.is_fp8 and any(each is not None for each in descales.values()):
        raise ValueError(f"descale is for fp8 inputs, and q is {q.type_name}")
    q_starts, kv_starts = _starts(given["q_starts"], given["kv_starts"], q, k)
    if q_starts and (given["mask"] is not None or parts.mask_mod or parts.cells):
        raise ValueError("packed sequences take no mask, mask_mod or block_mask; pad them, and give their lengths")
    sequences = q_starts.shape[0] - 1 if q_starts else batch

    rows, shape = q.shape[:3], (*q.shape[:3], v.shape[3])
    out = Result(shape, output_strides(shape, q.strides), default_out(dtype).numpy)
    lse = Result((*rows, 1), contiguous_strides((*rows, 1)), "float32")
    operands = Operands(
        q=q,
        k=k,
        v=v,
        out=out.view("out", q),
        lse=lse.view("lse", q).with_axes(0, 1, 2),
        q_lens=options.index_vector("q_lens", given["q_lens"], sequences, "the batch"),
        kv_lens=options.index_vector("kv_lens", given["kv_lens"], sequences, "the batch"),
        q_starts=q_starts,
        kv_starts=kv_starts,
        mask=None if given["mask"] is None else View.of("mask", given["mask"]),
        block_mask=None if extra.block_mask is None else View.of("block_mask", extra.block_mask),
        sinks=options.operand("sinks", given["sinks"]),
        slopes=options.operand("alibi_slopes", given["slopes"]),
        q_descale=descales["q_descale"],
        k_descale=descales["k_descale"],
        v_descale=descales["v_descale"],
        seed=seed_view(given["seed"], described.chosen.dropout),
        captured=mods.operands_of(parts.score_mod, extra.score_values)
        | mods.operands_of(parts.mask_mod, extra.mask_values),
    )
    return operands, out, lse


def _starts(of_q: Signature, of_k: Signature, q: View, k: View) -> tuple[View, View] | tuple[None, None]:
    if of_q is None and of_k is None:
        return None, None
    q_starts = options.index_view("cu_seqlens_q", of_q, "sequence")
    kv_starts = options.index_view("cu_seqlens_k", of_k, "sequence")
    kv_starts.require_shape(q_starts.shape, "cu_seqlens_q")
    if q_starts.shape[0] < 1 + bool(q.shape[2] or k.shape[2]):
        raise ValueError("cu_seqlens_q must hold each sequence's first token, and then the end of the last")
    q.require_shape((1, *q.shape[1:]), "a packed batch")
    return q_starts, kv_starts


def seed_view(described: Signature, dropout: float) -> View | None:
    if (described is None) != (dropout == 0):
        raise ValueError("dropout needs a seed, and a seed needs dropout")
    if described is None:
        return None
    view = View.of("seed", described)
    if view.type_name != "int64" or math.prod(view.shape) != 1:
        raise ValueError(f"seed must be an integer, or a tensor of one int64; not {view.type_name} {view.shape}")
    return view
