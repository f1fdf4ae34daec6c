"""The attention function that Transformers' layers call."""

import sys
from typing import Any

import torch

from ...ops.dense import attention
from .keywords import require_harmless
from .masks import CausalMask
from .messages import NAME


def attention_forward(
    module: Any,
    query: Any,
    key: Any,
    value: Any,
    attention_mask: Any,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    softcap: float | None = None,
    s_aux: Any = None,
    position_bias: Any = None,
    sinks: Any = None,
    **others: Any,
) -> tuple[Any, None]:
    """Takes [batch, heads, tokens, columns], and gives [batch, tokens, heads, columns]."""
    if dropout:
        raise ValueError(f"attention dropout is {dropout}, and gfxforge's kernels have none; call model.eval()")
    if torch.float32 in (query.dtype, key.dtype, value.dtype):
        raise ValueError(f'attn_implementation="{NAME}" has no float32 kernels; load the model in float16 or bfloat16')
    if sinks is not None and s_aux is not None:
        raise ValueError("sinks and s_aux are two names for one thing; pass only one")
    require_harmless(others, key.shape[2], attention_mask is not None)
    sinks = s_aux if sinks is None else sinks
    if query.shape[0] == 1 and key.shape[0] > 1:  # learned queries, which the batch shares
        query = query.expand(key.shape[0], -1, -1, -1)

    if attention_mask is None:
        mask, causal = None, query.shape[2] > 1 and (_is_causal(module) if is_causal is None else is_causal)
    elif isinstance(attention_mask, CausalMask) and attention_mask.dense is None:  # once read, it may have been changed
        mask, causal = None, attention_mask.shape[2] > 1
    else:
        mask, causal = attention_mask[..., : key.shape[2]], False
    if position_bias is not None:
        hides = mask is not None and not mask.is_floating_point()
        mask = position_bias.where(mask, float("-inf")) if hides else position_bias + (0 if mask is None else mask)

    options = {"causal": "top_left" if causal else None, "scale": scaling, "softcap": softcap or 0.0, "mask": mask}
    if getattr(sinks, "ndim", 0) == 4:
        # A sink for each query, [B, H, Sq, 1]. The kernels take one for each head, so apply its share of the sum here.
        out, lse = attention(query, key, value, return_lse=True, **options)
        out = (out * (lse - sinks).sigmoid().masked_fill(lse.isneginf(), 0)).to(out.dtype)
    else:
        out = attention(query, key, value, sinks=sinks, **options)
    return out.transpose(1, 2).contiguous(), None


def _is_causal(module: Any) -> bool:
    """Whether a caller that passes no mask counts on us to be causal, as when SDPA's mask function left it out."""
    config = getattr(module, "config", None)
    # A layer that says nothing is bidirectional, as under eager. A caller that is no layer gets SDPA's default.
    if not getattr(module, "is_causal", config is None) or not getattr(config, "is_causal", True):
        return False
    # Some of Transformers' encoders set the flag, which eager ignores. A decoder has a cache slot and a causal mask.
    source = type(module).__module__
    if source.startswith("transformers.models."):
        return hasattr(module, "layer_idx") and hasattr(sys.modules[source], "create_causal_mask")
    return True
