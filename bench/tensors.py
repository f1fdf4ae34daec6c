"""A case's tensors and their check: at its full size, to be simulated or timed, or small, for the emulator."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..compiler.ir.dtypes import bf16
from ..golden import reference
from ..golden.cases import Draws, PagedCase, poisoned
from ..golden.reference.backward import attention_backward
from ..golden.reference.compare import GRADIENT_LIMITS, LIMITS, Miss, gradient_error, row_error
from ..golden.verify.checks import Check
from ..hardware.arch import Arch
from .calls import normal, page_table, values, zeros
from .cases import Case, Decoding, Prefill, Training, half_for

_CHECKED_TOKENS = 512  # two of the largest blocks of rows
_CHECKED_KEYS = 1024  # of a decode

# By name, inputs and results alike. Those of a decode are the arguments of `unified_attention`.
Tensors = dict[str, Any]


def causal_of(case: Prefill | Training) -> dict[str, Any]:
    return {"causal": "top_left" if case.causal else None}


def full_size(case: Case, arch: Arch) -> Tensors:
    """Those that steer no branch are untouched zeros, which take no memory."""
    if isinstance(case, Decoding):
        table, cache = page_table(case.batch, case.length, case.page_size), case.cache(arch)
        k = normal(cache, table.size, case.page_size, case.kv_heads, case.head_dim)
        return small(replace(case, length=1), arch) | {
            "q": normal(bf16, case.batch, case.heads, case.head_dim, seed=1),
            "k": k,
            "v": k[..., : case.latent] if case.latent else zeros(cache, *k.shape),
            "out": zeros(bf16, case.batch, case.heads, case.head_dim_v),
            "block_table": table,
            "cu_seqlens_q": np.arange(case.batch + 1, dtype=np.int32),
            "seqused_k": np.full(case.batch, case.length, np.int32),
            "max_seqlen_k": case.length,
        }
    dtype, shape = case.dtype or half_for(arch), (1, case.heads, case.length, case.head_dim)
    if isinstance(case, Prefill):
        inputs = {"q": normal(dtype, *shape, seed=1), "k": normal(dtype, *shape)}
        return inputs | {"v": values(arch, dtype, *shape), "out": zeros(dtype, *shape)}
    matrices = {name: zeros(dtype, *shape) for name in ("q", "k", "v", "out", "d_out", "dq", "dk", "dv")}
    return matrices | {name: np.zeros((*shape[:3], 1), np.float32) for name in ("lse", "delta")}


def filled(case: Case, arch: Arch) -> Tensors:
    """At full size, with every input random. A backward pass's `out` and `lse` are left to a forward pass."""
    if isinstance(case, Decoding):
        tensors = full_size(case, arch)
        v = tensors["v"] if case.latent else normal(case.cache(arch), *tensors["k"].shape, seed=2)
        return tensors | {"v": v, "out": poisoned(bf16, *tensors["out"].shape)}
    dtype, shape = case.dtype or half_for(arch), (1, case.heads, case.length, case.head_dim)
    names = ("q", "k", "v", "d_out") if isinstance(case, Training) else ("q", "k", "v")
    return {name: normal(dtype, *shape, seed=seed) for seed, name in enumerate(names)}


def small(case: Case, arch: Arch) -> Tensors:
    if isinstance(case, Decoding):
        sizes: Tensors = {
            name: getattr(case, name) for name in ("heads", "kv_heads", "head_dim", "page_size", "latent")
        }
        batch = PagedCase.of(bf16, [1], [min(case.length, _CHECKED_KEYS)], cache=case.cache(arch), **sizes)
        return batch.arguments | {"out": batch.out}
    dtype, shape = case.dtype or half_for(arch), (1, 1, min(case.length, _CHECKED_TOKENS), case.head_dim)
    q, k, v, d_out = Draws().normal(dtype, 4, *shape)
    if isinstance(case, Prefill):
        return {"q": q, "k": k, "v": v, "out": poisoned(dtype, *shape)}
    forward = reference.attention(q, k, v, **causal_of(case))
    saved = {"out": forward.out.astype(q.dtype), "lse": forward.lse.astype(np.float32)}
    results = {name: poisoned(dtype, *shape) for name in ("dq", "dk", "dv")}
    return {"q": q, "k": k, "v": v, "d_out": d_out, "delta": np.full_like(saved["lse"], np.nan), **saved, **results}


def results_of(case: Case) -> tuple[str, ...]:
    return ("dq", "dk", "dv") if isinstance(case, Training) else ("out",)


def check(case: Case, tensors: Tensors) -> Check:
    q, k, v = (tensors[name] for name in "qkv")
    if isinstance(case, Training):
        gradients, limit = attention_backward(tensors["d_out"], q, k, v, **causal_of(case)), GRADIENT_LIMITS
        misses = [gradient_error(tensors[name], gradients, name) for name in results_of(case)]
    elif isinstance(case, Prefill):
        misses, limit = [row_error(tensors["out"], reference.attention(q, k, v, **causal_of(case)))], LIMITS
    else:
        out, inputs = tensors["out"], {name: value for name, value in tensors.items() if name != "out"}
        misses, limit = [row_error(out, PagedCase(inputs, out).reference())], LIMITS
    return Check(str(case), max(misses, key=lambda miss: miss.error), limit[q.dtype.name])


def spot_check(case: Case, tensors: Tensors) -> Check:
    """For the full size: the last head, or a decode's last sequence, must be right, and all the rest finite."""
    if isinstance(case, Decoding):
        last = {name: tensors[name][-1:] for name in ("q", "out", "block_table", "seqused_k")}
        found = check(case, tensors | last | {"cu_seqlens_q": tensors["cu_seqlens_q"][:2]})
    else:
        found = check(case, {name: tensor[-1:, -1:] for name, tensor in tensors.items()})
    for name in results_of(case):
        if not (finite := np.isfinite(tensors[name])).all():
            index = tuple(map(int, np.unravel_index(finite.argmin(), finite.shape)))
            return replace(found, miss=Miss(np.inf, index, float(tensors[name][index]), np.nan))
    return found


def require_right(who: str, case: Case, tensors: Tensors) -> None:
    if not (found := check(case, tensors)).passed:
        raise ValueError(f"{who} gives wrong results for {found.detail}")
