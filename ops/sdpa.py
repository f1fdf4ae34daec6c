"""torch's `scaled_dot_product_attention` as a call of ours."""

import math
import sys
from typing import TYPE_CHECKING, TypeGuard

import numpy as np

from ..runtime import Device
from ..runtime.arrays import is_tensor
from .dense import attention
from .tensors import Tensor, TensorT, not_dense

if TYPE_CHECKING:
    from torch.nn.attention.bias import CausalBias


def scaled_dot_product_attention(
    query: TensorT,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
    *,
    device: str | Device | None = None,
) -> TensorT:
    """As torch's, for [..., heads, tokens, columns] with any leading axes that broadcast."""
    for name, tensor in (("query", query), ("key", key), ("value", value)):
        _require_dense(name, tensor, 2)
    mask, causal = attn_mask, "top_left" if is_causal else None
    if mask is not None and _is_causal_bias(mask):
        causal = _alignment(mask, query.shape[-2], key.shape[-2], is_causal)
        mask = None
    if query.ndim == key.ndim == 4 and query.shape[:2] == key.shape[:2] == value.shape[:-2]:
        out: TensorT = attention(
            query, key, value, mask=mask, causal=causal, scale=scale, dropout=dropout_p, device=device
        )
        return out

    rank = max(query.ndim, key.ndim, value.ndim)
    q, k, v = (tensor[(None,) * (max(rank, 4) - tensor.ndim)] for tensor in (query, key, value))
    *batch, heads = leading_axes(q.shape, k.shape, v.shape, enable_gqa)
    k, v = _with_equal_heads(k, v)
    if mask is not None:
        _require_dense("attn_mask", mask, 0)
        # A mask that the batch shares stays small where it can, and so does its gradient.
        mask = _flattened(mask, batch, mask.shape[-3]) if mask.ndim > (4 if len(batch) == 1 else 3) else mask
    kv_heads = max(k.shape[-3], v.shape[-3])
    q, k, v = _flattened(q, batch, heads), _flattened(k, batch, kv_heads), _flattened(v, batch, kv_heads)
    flat: TensorT = attention(q, k, v, mask=mask, causal=causal, scale=scale, dropout=dropout_p, device=device)
    return flat.reshape((*batch, *flat.shape[1:])[-rank:])


def leading_axes(q: tuple[int, ...], k: tuple[int, ...], v: tuple[int, ...], enable_gqa: bool) -> list[int]:
    """The result's axes up to its heads, for inputs of these shapes and of equal rank."""
    batch = [_common("leading axes", sizes) for sizes in zip(q[:-3], k[:-3], v[:-3], strict=True)]
    heads = q[-3], k[-3], v[-3]
    if not enable_gqa:
        return [*batch, _common("heads (see enable_gqa)", heads)]
    if any(each == 0 or heads[0] % each for each in heads[1:]):
        raise ValueError(f"the heads of key and of value must each divide those of query: {heads}")
    return [*batch, heads[0]]


def _require_dense(name: str, tensor: Tensor, axes: int) -> None:
    if is_tensor(tensor):
        foreign = not_dense(tensor)
    else:
        plain = isinstance(tensor, np.ndarray) and not np.ma.isMaskedArray(tensor)
        foreign = None if plain else f"a {type(tensor).__name__}"
    if foreign:
        raise ValueError(f"{name} must be a NumPy array or a torch tensor, not {foreign}")
    if tensor.ndim < axes:
        raise ValueError(f"{name} must be an array or a tensor with at least two axes")


def _is_causal_bias(mask: object) -> "TypeGuard[CausalBias]":
    module = sys.modules.get("torch.nn.attention.bias")
    return module is not None and type(mask) is module.CausalBias


def _alignment(bias: "CausalBias", q_len: int, kv_len: int, is_causal: bool) -> str:
    """A `CausalBias` only names a mask: its memory is uninitialised."""
    if is_causal:
        raise ValueError("attn_mask is a CausalBias, so is_causal must be False")
    if bias.seq_len_q != q_len or bias.seq_len_kv != kv_len:
        sizes = f"{bias.seq_len_q} queries and {bias.seq_len_kv} keys"
        raise ValueError(f"attn_mask is a CausalBias for {sizes}, and there are {q_len} and {kv_len}")
    return {"UPPER_LEFT": "top_left", "LOWER_RIGHT": "bottom_right"}[bias.variant.name]


def _with_equal_heads(k: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
    """The kernels pair each head of K with one of V. A single head is left to broadcast; others are copied."""
    k_heads, v_heads = k.shape[-3], v.shape[-3]
    if k_heads == v_heads or k_heads == 1 or v_heads == 1:
        return k, v
    heads = math.lcm(int(k_heads), int(v_heads))
    return _repeated(k, heads // k_heads), _repeated(v, heads // v_heads)


def _repeated(tensor: Tensor, times: int) -> Tensor:
    if times == 1:
        return tensor
    return tensor.repeat_interleave(times, -3) if is_tensor(tensor) else tensor.repeat(times, -3)


def _common(what: str, sizes: tuple[int, ...]) -> int:
    others = [size for size in sizes if size != 1]
    if any(size != others[0] for size in others):
        raise ValueError(f"the {what} of query, key and value do not broadcast: {sizes}")
    return others[0] if others else 1


def _flattened(tensor: Tensor, batch: list[int], heads: int) -> Tensor:
    shape = (*batch, heads, *tensor.shape[-2:])
    try:
        spread = tensor.expand(shape) if is_tensor(tensor) else np.broadcast_to(tensor, shape)
    except (RuntimeError, ValueError):
        raise ValueError(
            f"attn_mask has the shape {tuple(tensor.shape)}, which does not broadcast to {shape}"
        ) from None
    return spread.reshape((math.prod(batch), *shape[-3:]))


def enable(*, float32_as: object = None) -> None:
    """Routes torch's own attention to our kernels wherever they apply.

    With `float32_as`, float16 or bfloat16, float32 inputs are rounded to that type. Otherwise torch keeps them.
    """
    from ..integrations.torch import enable  # imports torch

    enable(float32_as=float32_as)


def disable() -> None:
    """Undoes `enable`."""
    from ..integrations.torch import disable

    disable()
