"""torch's `scaled_dot_product_attention`, and the switch that routes torch's own to ours."""

import logging
import math
import os
from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np

from ..kernels.dense import BUCKETS
from ..runtime import Device, select_device
from ..runtime.arrays import is_tensor
from .dense import attention
from .tensors import compiling

_log = logging.getLogger("gfxforge")
_logged: set[str] = set()


def scaled_dot_product_attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
    *,
    device: str | Device | None = None,
) -> Any:
    """As torch's, for [..., heads, tokens, columns] with any leading axes that broadcast. Forward only."""
    if dropout_p:
        raise ValueError(f"dropout_p is {dropout_p}, and gfxforge's kernels are for inference: they have no dropout")
    named = {"query": query, "key": key, "value": value}
    for name, tensor in named.items():
        if not (is_tensor(tensor) or isinstance(tensor, np.ndarray)) or tensor.ndim < 2:
            raise ValueError(f"{name} must be an array or a tensor with at least two axes")
    settings: dict[str, Any] = {"causal": "top_left" if is_causal else None, "scale": scale, "device": device}
    if query.ndim == key.ndim == 4 and query.shape[:2] == key.shape[:2] == value.shape[:-2]:
        return attention(query, key, value, mask=attn_mask, **settings)

    rank = max(query.ndim, key.ndim, value.ndim)
    q, k, v = (tensor[(None,) * (max(rank, 4) - tensor.ndim)] for tensor in named.values())
    batch = tuple(
        _common("leading axes", sizes) for sizes in zip(q.shape[:-3], k.shape[:-3], v.shape[:-3], strict=True)
    )
    kv_heads = _common("heads", (k.shape[-3], v.shape[-3]))
    heads = q.shape[-3] if enable_gqa else _common("heads (see enable_gqa)", (q.shape[-3], kv_heads))
    mask = attn_mask
    if mask is not None and mask.ndim > 3:
        mask = _flattened(mask, batch, mask.shape[-3])
    q, k, v = _flattened(q, batch, heads), _flattened(k, batch, kv_heads), _flattened(v, batch, kv_heads)
    out = attention(q, k, v, mask=mask, **settings)
    return out.reshape((*batch, *out.shape[1:])[-rank:])


def _common(what: str, sizes: tuple[int, ...]) -> int:
    others = [size for size in sizes if size != 1]
    if any(size != others[0] for size in others):
        raise ValueError(f"the {what} of query, key and value do not broadcast: {sizes}")
    return others[0] if others else 1


def _flattened(tensor: Any, batch: tuple[int, ...], heads: int) -> Any:
    shape = (*batch, heads, *tensor.shape[-2:])
    try:
        spread = tensor.expand(shape) if is_tensor(tensor) else np.broadcast_to(tensor, shape)
    except (RuntimeError, ValueError):
        raise ValueError(
            f"attn_mask has the shape {tuple(tensor.shape)}, which does not broadcast to {shape}"
        ) from None
    return spread.reshape((math.prod(batch), *shape[-3:]))


def _reason_to_decline(torch: Any, tensors: list[Any], dropout_p: float) -> str | None:
    query, _, value = tensors[:3]
    if any(
        type(each) not in (torch.Tensor, torch.nn.Parameter) or each.is_nested or each.is_sparse for each in tensors
    ):
        return "an input is no plain tensor"
    if dropout_p:
        return "dropout is on"
    if torch.is_grad_enabled() and any(each.requires_grad for each in tensors):
        return "an input needs a gradient"
    if not query.is_cuda and not (query.is_cpu and os.environ.get("GFXFORGE_DEVICE")):
        return f"the tensors are on {query.device.type}{' and GFXFORGE_DEVICE is not set' * query.is_cpu}"
    if query.dtype not in (torch.float16, torch.bfloat16):
        return f"the inputs are {query.dtype}"
    if max(query.shape[-1], value.shape[-1]) > BUCKETS[-1][0]:
        return f"a head has more than {BUCKETS[-1][0]} columns"
    return None


def _routed(torch: Any, original: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(original)
    def routed(
        query: Any,
        key: Any,
        value: Any,
        attn_mask: Any = None,
        dropout_p: float = 0.0,
        is_causal: bool = False,
        *,
        scale: float | None = None,
        enable_gqa: bool = False,
    ) -> Any:
        tensors = [query, key, value] + ([] if attn_mask is None else [attn_mask])
        if is_tensor(query) and torch.is_autocast_enabled(kind := "cuda" if query.is_cuda else "cpu"):
            dtype = torch.get_autocast_dtype(kind)  # torch's own casts its inputs, below the function that we replace
            tensors = [each.to(dtype) if _autocasts(each) else each for each in tensors]
        if (reason := _reason_to_decline(torch, tensors, dropout_p)) is None:
            mask = None if attn_mask is None else tensors[3]
            try:
                return scaled_dot_product_attention(
                    tensors[0], tensors[1], tensors[2], mask, 0.0, is_causal, scale, enable_gqa
                )
            except ValueError as error:  # nothing was launched, so torch may serve it or say what is wrong
                reason = str(error)
        if not compiling() and reason not in _logged and len(_logged) < 100:
            _logged.add(reason)
            _log.warning("gfxforge leaves scaled_dot_product_attention to torch where %s", reason)
        return original(query, key, value, attn_mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa)

    routed.is_gfxforge = True  # type: ignore[attr-defined]
    return routed


def _autocasts(tensor: Any) -> bool:
    return is_tensor(tensor) and tensor.is_floating_point() and tensor.element_size() < 8


def enable() -> None:
    """Routes `torch.nn.functional.scaled_dot_product_attention` to our kernels wherever they apply."""
    import torch

    if os.environ.get("GFXFORGE_DEVICE"):
        select_device(None)  # a wrong name should fail here, not quietly hand every call back
    functional = torch.nn.functional
    if not hasattr(functional.scaled_dot_product_attention, "is_gfxforge"):
        functional.scaled_dot_product_attention = _routed(torch, functional.scaled_dot_product_attention)


def disable() -> None:
    """Undoes `enable`."""
    import torch

    functional: Any = torch.nn.functional
    if hasattr(functional.scaled_dot_product_attention, "is_gfxforge"):
        functional.scaled_dot_product_attention = functional.scaled_dot_product_attention.__wrapped__
