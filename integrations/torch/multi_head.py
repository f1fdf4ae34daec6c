"""`aten::_native_multi_head_attention`: the fast path that torch's own layers take in eval mode, around SDPA.

`nn.MultiheadAttention` calls it, and so does the fused `nn.TransformerEncoderLayer`.
"""

from itertools import accumulate
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey, DispatchKeySet
from torch.nn.functional import linear

from ...kernels.attention.specs import BUCKETS
from ...ops import attention, varlen_attention
from ...runtime import select_device
from .. import report
from . import sdpa

OP = torch.ops.aten._native_multi_head_attention.default
_CALLER = "MultiheadAttention's fast path"
_KEYS = (DispatchKey.CPU, DispatchKey.CUDA, DispatchKey.NestedTensorCPU, DispatchKey.NestedTensorCUDA)
_KEY_PADDING = 1  # torch's `mask_type` for [batch, keys]


def backend_select(keys: DispatchKeySet, *arguments: Any, **named: Any) -> tuple[Tensor, Tensor | None]:
    """The op has no derivative, so only this key is needed: autograd, modes and subclasses have all had their turn."""
    below = keys.remove(DispatchKey.BackendSelect)
    if below.highestPriorityTypeId() in _KEYS:
        try:
            out = _attend(*arguments, **named)
        except ValueError as error:
            report.handed_back(_CALLER, str(error), log=True)
        else:
            report.served(_CALLER)
            return out, None
    result: tuple[Tensor, Tensor] = OP.redispatch(below, *arguments, **named)
    return result


def _attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim: int,
    num_head: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    proj_weight: Tensor,
    proj_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average_attn_weights: bool = True,
    mask_type: int | None = None,
) -> Tensor:
    sdpa.require_a_device(query)
    half = sdpa.half_for(query.dtype)
    if need_weights:
        raise ValueError("need_weights is set, as it is by default")
    if not (query is key is value and query.dim() == 3 and query.numel() and query.size(2) == embed_dim):
        raise ValueError("it is not self-attention over [batch, tokens, embed_dim]")
    if embed_dim % num_head or embed_dim // num_head > BUCKETS[-1][0] or (query.is_nested and mask is not None):
        raise ValueError(f"a head has more than {BUCKETS[-1][0]} columns, or the arguments do not fit")
    if mask is not None:
        batch, tokens, _ = query.shape
        if mask.shape != {0: (tokens, tokens), _KEY_PADDING: (batch, tokens)}.get(
            mask_type or 0, (batch, num_head, tokens, tokens)
        ):
            raise ValueError("the mask does not have the shape of its type")
    select_device(None, query)

    # `nn.TransformerEncoder` nests a padded batch.
    sequences = query.unbind() if query.is_nested else ()
    projected = linear(torch.cat(sequences) if sequences else query, qkv_weight, qkv_bias)
    q, k, v = projected.to(half).unflatten(-1, (3, num_head, -1)).unbind(-3)
    if sequences:
        lengths = [len(each) for each in sequences]
        starts = torch.tensor([0, *accumulate(lengths)], device=query.device)
        out = varlen_attention(q, k, v, starts, starts, max_seqlen_q=max(lengths), max_seqlen_k=max(lengths))
    else:
        out = attention(*(each.transpose(1, 2) for each in (q, k, v)), mask=_kept(mask, mask_type)).transpose(1, 2)
    result = linear(out.flatten(-2).to(query.dtype), proj_weight, proj_bias)
    return torch.nested.as_nested_tensor(list(result.split(lengths))) if sequences else result


def _kept(mask: Tensor | None, mask_type: int | None) -> Tensor | None:
    """This op hides a key wherever the mask is not zero, whatever its type."""
    if mask is None:
        return None
    kept = mask[tuple(slice(None if stride else 1) for stride in mask.stride())] == 0  # it may have been expanded
    return kept[:, None, None] if mask_type == _KEY_PADDING else kept
