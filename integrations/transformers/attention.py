"""The attention function that Transformers' layers call."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from ...kernels.attention.specs import BUCKETS
from .batching import attend_to_batch, take_batch
from .keywords import require_harmless
from .masked import as_tokens, attend_masked
from .messages import NAME, count_served, hand_back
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
    if attention_mask is not None or query.shape[2] == 1:
        is_causal = False
    elif is_causal is None:
        is_causal = _is_causal(module)
    if torch.is_autocast_enabled(query.device.type):  # as eager's matrix products would
        query, key, value = (each.to(torch.get_autocast_dtype(query.device.type)) for each in (query, key, value))

    # Some layers of 16-bit models stay in float32. That is known only when they run, too late to refuse the model.
    if missing := _missing_kernel(query, value):
        extras = {"softcap": softcap, "s_aux": s_aux, "position_bias": position_bias, "sinks": sinks}
        extras = {name: each for name, each in extras.items() if each is not None}
        layer: type = type(module)
        eager = None if is_causal else eager_function(layer)
        if batch or (extras and not eager):
            raise ValueError(f'attn_implementation="{NAME}" has no kernel for {missing}')
        hand_back(missing)
        if eager:
            others |= extras | {"dropout": dropout, "scaling": scaling}
            return eager(module, query, key, value, attention_mask, **others)[0], None
        mask = None if attention_mask is None else attention_mask[..., : key.shape[2]]
        out = scaled_dot_product_attention(query, key, value, mask, dropout, is_causal, scale=scaling, enable_gqa=True)
        return out.transpose(1, 2).contiguous(), None

    options: dict[str, Any] = {"scale": scaling, "softcap": softcap or 0.0, "sinks": s_aux if sinks is None else sinks}
    if not batch:
        options |= {"is_causal": is_causal, "bias": position_bias, "dropout": dropout}
        out = attend_masked(query, key, value, attention_mask, **options).transpose(1, 2)
    elif dropout or position_bias is not None or attention_mask is not None:
        raise ValueError(f'attn_implementation="{NAME}" takes no dropout, bias or mask in a continuous batch')
    else:
        out = attend_to_batch(as_tokens(query), as_tokens(key), as_tokens(value), batch, **options)[None]
    count_served()
    return out.contiguous(), None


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
