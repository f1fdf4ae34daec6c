"""ComfyUI's two kinds of attention function. A call that we cannot serve goes to the one that ComfyUI had chosen."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ...ops import scaled_dot_product_attention
from .. import report
from ..torch.sdpa import require_a_device

Function = Callable[..., Tensor]

MODEL, VAE = "ComfyUI's model attention", "ComfyUI's VAE attention"
# `attn_precision` asks for scores in float32, which ours always are.
_HARMLESS = ("attn_precision", "transformer_options", "_inside_attn_wrapper")


def model_attention(theirs: Function, *, keep_float32: bool) -> Function:
    def attend(
        q: Tensor,
        k: Tensor,
        v: Tensor,
        heads: int,
        mask: Tensor | None = None,
        attn_precision: object = None,
        skip_reshape: bool = False,
        skip_output_reshape: bool = False,
        **others: Any,
    ) -> Tensor:
        """[batch, tokens, heads × columns], or with `skip_reshape` [batch, heads, tokens, columns]."""
        try:
            if unknown := [name for name, value in others.items() if value is not None and name not in _HARMLESS]:
                raise ValueError(f"it has the option {unknown[0]}")
            by_head = [each if skip_reshape else _split(each, heads) for each in (q, k, v)]
            for_heads = mask[:, None] if mask is not None and mask.ndim == 3 else mask
            out = _serve(MODEL, by_head, for_heads, keep_float32)
        except ValueError as error:
            _hand_back(MODEL, error)
            shapes = {"skip_reshape": skip_reshape, "skip_output_reshape": skip_output_reshape}
            return theirs(q, k, v, heads, mask=mask, attn_precision=attn_precision, **shapes, **others)
        return out if skip_output_reshape else out.transpose(1, 2).flatten(2)

    return attend


def vae_attention(theirs: Function, *, keep_float32: bool) -> Function:
    def attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        """[batch, channels, ...]: one head, whose tokens are the pixels."""
        try:
            out = _serve(VAE, [each.flatten(2).mT[:, None] for each in (q, k, v)], None, keep_float32)
        except ValueError as error:
            _hand_back(VAE, error)
            return theirs(q, k, v)
        return out[:, 0].mT.reshape(q.shape)

    return attend


def _split(tensor: Tensor, heads: int) -> Tensor:
    if tensor.ndim != 3 or tensor.shape[2] % heads:
        raise ValueError(f"an input of the shape {tuple(tensor.shape)} does not have {heads} heads")
    return torch.unflatten(tensor, 2, (heads, -1)).transpose(1, 2)


def _serve(caller: str, inputs: list[Tensor], mask: Tensor | None, keep_float32: bool) -> Tensor:
    require_a_device(inputs[0])
    dtype = inputs[0].dtype
    if dtype not in (torch.float16, torch.bfloat16) and (dtype != torch.float32 or keep_float32):
        raise ValueError(f"the inputs are {dtype}")
    # bfloat16 has float32's range, and is what ComfyUI gives a VAE where the card has it.
    halves = [each.bfloat16() if each.dtype == dtype == torch.float32 else each for each in inputs]
    q, k, v = (each if each.stride(-1) == 1 else each.contiguous() for each in halves)
    out = scaled_dot_product_attention(q, k, v, mask)
    if not torch.compiler.is_compiling():
        report.served(caller)
    return out.to(dtype)


def _hand_back(caller: str, error: ValueError) -> None:
    if not torch.compiler.is_compiling():
        report.handed_back(caller, str(error), log=True)
