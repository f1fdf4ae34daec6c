"""The operations as `torch.library` ops, which is how `torch.compile` and `torch.export` see them.

An eager call does not pass through the dispatcher, which would cost as much as the rest of it.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from ..kernels.catalogue import spec_named
from ..kernels.paged import DecodeTuning
from . import cache, dense, paged

_LIBRARY = torch.library.Library("gfxforge", "DEF")
# Each optional argument may be a tensor or a number, and travels in one of two lists.
_TABLES = "Tensor?[] tensors, float[] numbers"
_ABSENT = float("inf")  # no valid number is


def _op(schema: str, fake: Callable[..., Any] = lambda *_: None) -> Callable[[Callable[..., Any]], None]:
    def define(function: Callable[..., Any]) -> None:
        # The kernel is chosen by the strides, and the fake implementation predicts the result's from them.
        name = _LIBRARY.define(schema, tags=(torch.Tag.needs_exact_strides, torch.Tag.pt2_compliant_tag))
        _LIBRARY.impl(name, function, "CompositeExplicitAutograd")
        torch.library.register_fake(f"gfxforge::{name}", fake, lib=_LIBRARY)

    return define


def _split(tables: Sequence[Any]) -> tuple[list[Any], list[float]]:
    plain = [isinstance(table, int | float) for table in tables]
    tensors = [
        None if number or table is None else torch.as_tensor(table) for table, number in zip(tables, plain, strict=True)
    ]
    return tensors, [float(table) if number else _ABSENT for table, number in zip(tables, plain, strict=True)]


def _joined(tensors: Sequence[Any], numbers: Sequence[float]) -> list[Any]:
    return [tensor if number == _ABSENT else number for tensor, number in zip(tensors, numbers, strict=True)]


def _name(named: Any) -> str | None:
    return None if named is None else named if isinstance(named, str) else named.name


def _refuse_gradients(*tensors: Any) -> None:
    if torch.is_grad_enabled() and any(getattr(tensor, "requires_grad", False) for tensor in tensors):
        raise ValueError("an input needs a gradient, and gfxforge's kernels are forward-only; use torch.no_grad()")


def _fake_attention(q: Any, _k: Any, v: Any, *rest: Any) -> tuple[Any, Any]:
    shape, with_lse = (*q.shape[:3], v.shape[3]), rest[-3]
    dtype = torch.bfloat16 if q.element_size() == 1 else q.dtype
    out = q.new_empty_strided(shape, dense.output_strides(shape, q.stride()), dtype=dtype)
    return out, q.new_empty((*shape[:3], 1) if with_lse else (0,), dtype=torch.float32)


@_op(
    f"attention(Tensor q, Tensor k, Tensor v, {_TABLES}, str? causal, int[] window, float? scale, float softcap, "
    "bool return_lse, str? device, str? kernel) -> (Tensor, Tensor)",
    _fake_attention,
)
def _attention(q: Any, k: Any, v: Any, tensors: Any, numbers: Any, *settings: Any) -> tuple[Any, Any]:
    tables = _joined(tensors, numbers)
    names = "mask", "sinks", "alibi_slopes", "q_lens", "kv_lens", "causal", "window", "scale", "softcap", "return_lse"
    given = dict(zip((*names, "device", "kernel"), (*tables[:5], *settings), strict=True))
    given["kernel"] = given["kernel"] and spec_named(given["kernel"])
    result = dense.attention(q, k, v, descale=tables[5:], **given)
    return result if given["return_lse"] else (result, q.new_empty(0, dtype=torch.float32))


def attention(q: Any, k: Any, v: Any, tables: Sequence[Any], *settings: Any) -> Any:
    *plain, return_lse, device, kernel = settings
    _refuse_gradients(q, k, v, *tables)
    out, lse = torch.ops.gfxforge.attention(q, k, v, *_split(tables), *plain, return_lse, _name(device), _name(kernel))
    return (out, lse) if return_lse else out


@_op(
    f"unified_attention(Tensor q, Tensor k, Tensor v, Tensor(a!) out, Tensor[] batch, {_TABLES}, SymInt max_seqlen_q, "
    "SymInt max_seqlen_k, float scale, int left, int right, float softcap, bool alibi_sqrt, str? device, str? kernel, "
    "int[] tuning, int? segments) -> ()"
)
def _unified_attention(
    q: Any, k: Any, v: Any, out: Any, batch: Any, tensors: Any, numbers: Any, *settings: Any
) -> None:
    max_q, max_k, scale, left, right, softcap, alibi_sqrt, device, kernel, tuning, segments = settings
    sinks, slopes, bias, k_descale, v_descale, output_scale = _joined(tensors, numbers)
    starts, lengths, table = batch
    flags = [None if field < 0 else bool(field) for field in tuning[1:]]
    paged.unified_attention(
        *(q, k, v, out, starts, max_q, lengths, max_k, scale, False, (left, right), table, softcap, None),
        *(k_descale, v_descale),
        alibi_slopes=slopes,
        output_scale=output_scale,
        qq_bias=bias,
        sinks=sinks,
        use_alibi_sqrt=alibi_sqrt,
        device=device,
        kernel=spec_named(kernel) if kernel and "_" in kernel else kernel,  # type: ignore[arg-type]
        tuning=DecodeTuning(tuning[0] if tuning[0] > 0 else None, *flags) if tuning else None,
        segments=segments,
    )


def unified_attention(
    tensors: Sequence[Any],
    batch: Sequence[Any],
    tables: Sequence[Any],
    settings: Sequence[Any],
    device: Any,
    kernel: Any,
    tuning: DecodeTuning | None,
    segments: int | None,
) -> None:
    _refuse_gradients(*tensors, *tables)
    chosen = () if tuning is None else (tuning.waves, tuning.wide_lds, tuning.p_in_registers, tuning.prefetch)
    fields = [-1 if field is None else int(field) for field in chosen]
    indices = [torch.as_tensor(each) for each in batch]
    op = torch.ops.gfxforge.unified_attention
    op(*tensors, indices, *_split(tables), *settings, _name(device), _name(kernel), fields, segments)


@_op(
    f"append_kv(Tensor k, Tensor v, Tensor(a!) k_cache, Tensor(b!) v_cache, Tensor slots, {_TABLES}, str rope, "
    "str? device) -> ()"
)
def _append_kv(k: Any, v: Any, k_cache: Any, v_cache: Any, slots: Any, tensors: Any, numbers: Any, *rest: Any) -> None:
    names = "positions", "cos", "sin", "k_scale", "v_scale", "rope", "device"
    cache.append_kv(k, v, k_cache, v_cache, slots, **dict(zip(names, (*_joined(tensors, numbers), *rest), strict=True)))


def append_kv(tensors: Sequence[Any], slots: Any, tables: Sequence[Any], rope: str, device: Any) -> None:
    _refuse_gradients(*tensors)
    torch.ops.gfxforge.append_kv(*tensors, torch.as_tensor(slots), *_split(tables), rope, _name(device))


@_op(f"dequantize_kv(Tensor cache, Tensor(a!) out, {_TABLES}, str? device) -> ()")
def _dequantize_kv(stored: Any, out: Any, tensors: Any, numbers: Any, device: str | None) -> None:
    cache.dequantize_kv(stored, out, *_joined(tensors, numbers), device=device)


def dequantize_kv(stored: Any, out: Any, scale: Any, device: Any) -> None:
    torch.ops.gfxforge.dequantize_kv(stored, out, *_split([scale]), _name(device))
