"""Attention under a model's mask: by its pattern where it has one, and else by its values."""

from typing import Any

import torch
from torch import Tensor

from ...ops import attention, varlen_attention
from .masks import LazyMask
from .patterns import Pattern


def attend_masked(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    *,
    is_causal: bool,
    bias: Tensor | None,
    sinks: Tensor | None,
    **options: Any,
) -> Tensor:
    """All are [batch, heads, tokens, columns]. `options` are those of `attention`."""
    if query.shape[0] == 1 and key.shape[0] > 1:  # learned queries, which the batch shares
        query = query.expand(key.shape[0], -1, -1, -1)
    pattern = Pattern((-1, 0 if is_causal else -1))
    if isinstance(mask, LazyMask) and _pattern_will_do(mask, query, key, bias, options["dropout"]):
        pattern = mask.pattern.to(query.device)
        mask = pattern.flags
    elif mask is not None and (mask := mask[..., : key.shape[2]]).dtype == torch.float16:
        # Eager adds in float16, where the mask swallows the scores, so a wholly masked row has uniform weights.
        query = query.masked_fill(mask.amax(-1, keepdim=True) == torch.finfo(mask.dtype).min, 0)
    if bias is not None and mask is not None:
        mask = bias + mask if mask.is_floating_point() else bias.where(mask, -torch.inf)
    elif bias is not None:
        mask = bias

    if isinstance(sinks, Tensor) and sinks.ndim == 4:
        # A sink for each query, [B, H, Sq, 1]. The kernels take one for each head, so apply its share of the sum here.
        out, lse = _launch(query, key, value, pattern, mask, options | {"return_lse": True})
        return (out * (lse - sinks).sigmoid().masked_fill(lse.isneginf(), 0)).to(out.dtype)
    (out,) = _launch(query, key, value, pattern, mask, options | {"sinks": sinks})
    if pattern.blind is None or sinks is not None:
        return out
    # Eager weighs all keys alike in a row that sees none, and some models read such rows.
    means = value.mean(2, keepdim=True).repeat_interleave(query.shape[1] // value.shape[1], 1)
    return torch.where(pattern.blind, means, out)


def as_tokens(tensor: Tensor) -> Tensor:
    """[batch × tokens, heads, columns]."""
    return tensor.transpose(1, 2).flatten(0, 1)


def _pattern_will_do(mask: LazyMask, query: Tensor, key: Tensor, bias: Tensor | None, dropout: float) -> bool:
    # Once its values have been read, they may have been changed. But offsets drop other weights than a mask does, so
    # a checkpoint must find them again.
    if mask.dense is not None and not (dropout and mask.pattern.starts is not None and mask.is_unwritten()):
        return False
    fits = mask.shape[0] == query.shape[0] and mask.shape[2] == query.shape[2] and mask.shape[3] == key.shape[2]
    return fits and (bias is None or mask.pattern.starts is None)


def _launch(
    query: Tensor, key: Tensor, value: Tensor, pattern: Pattern, mask: Tensor | None, options: dict[str, Any]
) -> list[Tensor]:
    """The output, and the LSE if the options ask for it."""
    options = options | {"window": pattern.window, "diagonal": pattern.diagonal, "kv_lens": pattern.kv_lens}
    if (starts := pattern.starts) is None:
        return _listed(attention(query, key, value, mask=mask, **options))
    batch, _, tokens, _ = query.shape
    q, k, v = (as_tokens(each[:, :, :tokens]) for each in (query, key, value))  # a static cache has more
    results = varlen_attention(q, k, v, starts, starts, max_seqlen_q=tokens, max_seqlen_k=tokens, **options)
    return [each.view(batch, tokens, *each.shape[1:]).transpose(1, 2) for each in _listed(results)]


def _listed(results: Tensor | tuple[Tensor, Tensor]) -> list[Tensor]:
    return list(results) if isinstance(results, tuple) else [results]
