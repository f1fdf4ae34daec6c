"""Importing this registers `attn_implementation="gfxforge"` with Transformers."""

from typing import Any

from transformers import AttentionInterface
from transformers.masking_utils import AttentionMaskInterface, sdpa_mask

from .dense import attention

NAME = "gfxforge"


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
    **others: Any,
) -> tuple[Any, None]:
    """Takes [batch, heads, tokens, columns], and gives [batch, tokens, heads, columns]."""
    if dropout:
        raise ValueError(f"attention dropout is {dropout}, and gfxforge's kernels have none; call model.eval()")
    for name in ("head_mask", "cache"):
        if others.get(name) is not None:
            raise ValueError(f'attn_implementation="{NAME}" does not support {name}')
    # The mask function leaves a mask out only where torch's own `is_causal` would do: top-left, or a single query.
    causal = attention_mask is None and query.shape[2] > 1
    causal = causal and (getattr(module, "is_causal", True) if is_causal is None else is_causal)
    mask = None if attention_mask is None else attention_mask[..., : key.shape[2]]
    if position_bias is not None:
        hides = mask is not None and not mask.is_floating_point()
        mask = position_bias.where(mask, float("-inf")) if hides else position_bias + (0 if mask is None else mask)
    options = {"scale": scaling, "softcap": softcap or 0.0, "sinks": s_aux, "mask": mask}
    out = attention(query, key, value, causal="top_left" if causal else None, **options)
    return out.transpose(1, 2).contiguous(), None


AttentionInterface.register(NAME, attention_forward)
# Without a mask function, Transformers would pass no mask at all, and padding would be attended to.
AttentionMaskInterface.register(NAME, sdpa_mask)
