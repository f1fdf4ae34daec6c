"""The attention function that Transformers' layers call."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from ...kernels.attention.specs import BUCKETS
from ...ops import attention, varlen_attention
from .batching import attend_to_batch, take_batch
from .keywords import require_harmless
from .masks import LazyMask
from .messages import NAME, count_served, hand_back
from .patterns import Pattern
from .source import eager_function

_WIDEST_HEAD = max(head_dim for head_dim, _ in BUCKETS)


def attention_forward(
    module: object,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    position_bias: Tensor | None = None,
    sinks: Tensor | None = None,
    **others: object,
) -> tuple[Tensor, None]:
    """Takes [batch, heads, tokens, columns], and gives [batch, tokens, heads, columns]."""
    dropout = dropout if getattr(module, "training", True) else 0.0  # as in eager
    if sinks is not None and s_aux is not None:
        raise ValueError("sinks and s_aux are two names for one thing; pass only one")
    batch = take_batch(others, module)
    require_harmless(others, key.shape[2], attention_mask is not None)
    is_causal = (
        attention_mask is None and query.shape[2] > 1 and (_is_causal(module) if is_causal is None else is_causal)
    )
    if torch.is_autocast_enabled(query.device.type):  # as eager's matrix products would
        query, key, value = (each.to(torch.get_autocast_dtype(query.device.type)) for each in (query, key, value))

    # Some layers of 16-bit models stay in float32. That is known only when they run, too late to refuse the model.
    if missing := _missing_kernel(query, value):
        extras = {"softcap": softcap, "s_aux": s_aux, "position_bias": position_bias, "sinks": sinks}
        extras = {name: each for name, each in extras.items() if each is not None}
        eager = None if is_causal else eager_function(type(module))
        if batch or (extras and not eager):
            raise ValueError(f'attn_implementation="{NAME}" has no kernel for {missing}')
        hand_back(missing)
        if eager:
            return eager(
                module, query, key, value, attention_mask, dropout=dropout, scaling=scaling, **others, **extras
            )[0], None
        mask = None if attention_mask is None else attention_mask[..., : key.shape[2]]
        out = scaled_dot_product_attention(query, key, value, mask, dropout, is_causal, scale=scaling, enable_gqa=True)
        return out.transpose(1, 2).contiguous(), None

    sinks = s_aux if sinks is None else sinks
    if batch:
        if dropout or position_bias is not None:
            raise ValueError(
                f'attn_implementation="{NAME}" takes no dropout and no position_bias in a continuous batch'
            )
        out = attend_to_batch(*map(_as_tokens, (query, key, value)), batch, scaling, softcap or 0.0, sinks)[None]
    else:
        if query.shape[0] == 1 and key.shape[0] > 1:  # learned queries, which the batch shares
            query = query.expand(key.shape[0], -1, -1, -1)
        options = {"scale": scaling, "softcap": softcap or 0.0, "dropout": dropout}
        pattern = Pattern((-1, 0 if is_causal else -1))
        if _is_described(attention_mask, query, key, position_bias):
            pattern, attention_mask = attention_mask.pattern, None  # type: ignore[union-attr]
        out = _attend(query, key, value, pattern, attention_mask, position_bias, sinks, options).transpose(1, 2)
    count_served()
    return out.contiguous(), None


def _is_described(mask: Tensor | None, query: Tensor, key: Tensor, bias: Tensor | None) -> bool:
    """Whether its pattern will do. Once its values have been read, they may have been changed."""
    if not isinstance(mask, LazyMask) or mask.dense is not None:
        return False
    fits = mask.shape[0] == query.shape[0] and mask.shape[2] == query.shape[2] and mask.shape[3] == key.shape[2]
    return fits and (bias is None or mask.pattern.starts is None)


def _attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    pattern: Pattern,
    mask: Tensor | None,
    bias: Tensor | None,
    sinks: Tensor | None,
    options: dict[str, Any],
) -> Tensor:
    kv_lens, starts, flags, blind = (None if each is None else each.to(query.device) for each in pattern[2:])
    if mask is None:
        mask = flags
    elif (mask := mask[..., : key.shape[2]]).dtype == torch.float16:
        # Eager adds in float16, where the mask swallows the scores, so a wholly masked row has uniform weights.
        query = query.masked_fill(mask.amax(-1, keepdim=True) == torch.finfo(mask.dtype).min, 0)
    if bias is not None:
        is_boolean = mask is not None and not mask.is_floating_point()
        mask = bias if mask is None else bias.where(mask, -torch.inf) if is_boolean else bias + mask

    # The kernels take a sink for each head. One for each query, [B, H, Sq, 1], gets its share of the sum here.
    for_each_query = isinstance(sinks, Tensor) and sinks.ndim == 4
    options |= {"window": pattern.window, "diagonal": pattern.diagonal, "kv_lens": kv_lens}
    options |= {"sinks": None if for_each_query else sinks, "return_lse": for_each_query}
    if starts is None:
        results = attention(query, key, value, mask=mask, **options)
        out, *lse = results if for_each_query else [results]
    else:
        (batch, _, tokens, _), packed = (
            query.shape,
            (_as_tokens(each[:, :, : query.shape[2]]) for each in (query, key, value)),
        )
        results = varlen_attention(*packed, starts, starts, max_seqlen_q=tokens, max_seqlen_k=tokens, **options)
        out, *lse = (
            each.unflatten(0, (batch, tokens)).transpose(1, 2) for each in (results if for_each_query else [results])
        )
    if lse:
        out = (out * (lse[0] - sinks).sigmoid().masked_fill(lse[0].isneginf(), 0)).to(out.dtype)
    if blind is not None and sinks is None:  # eager weighs all keys alike in such a row, and some models read it
        out = torch.where(
            blind, value.mean(2, keepdim=True).repeat_interleave(query.shape[1] // value.shape[1], 1), out
        )
    result: Tensor = out
    return result


def _as_tokens(tensor: Tensor) -> Tensor:
    """[batch × tokens, heads, columns]."""
    return tensor.transpose(1, 2).flatten(0, 1)


def _missing_kernel(query: Tensor, value: Tensor) -> str | None:
    if query.dtype in (torch.float32, torch.float64):
        return f"{query.dtype}, only for float16 and bfloat16"
    if (head_dim := max(query.shape[-1], value.shape[-1])) > _WIDEST_HEAD:
        return f"a head size of {head_dim}"
    return None


def _is_causal(module: object) -> bool:
    """Whether a caller that passes no mask expects causal attention."""
    # Transformers' own layers get a mask from us whenever eager would, and eager ignores their flag.
    if type(module).__module__.startswith("transformers.models."):
        return False
    # Other code may follow SDPA's convention. There a caller that is no layer, and so has no config, is causal.
    config = getattr(module, "config", None)
    return bool(getattr(module, "is_causal", config is None) and getattr(config, "is_causal", True))
