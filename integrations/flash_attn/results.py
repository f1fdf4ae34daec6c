"""Hands results over where flash-attn expects them."""

from collections.abc import Sequence

import torch


def gradients(given: Sequence[torch.Tensor | None], inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    return [torch.empty_like(x) if each is None else each for each, x in zip(given, inputs, strict=True)]


def delivered(computed: torch.Tensor, given: torch.Tensor | None, like: torch.Tensor) -> torch.Tensor:
    """In the caller's tensor, or with the strides of `empty_like`, which flash-attn has promised to torch.compile."""
    if given is None:
        if like.is_contiguous() and computed.is_contiguous():
            return computed
        strides = torch.empty_like(like, device="meta").stride()
        if all(size == 1 or a == b for size, a, b in zip(like.shape, strides, computed.stride(), strict=True)):
            return computed
        given = torch.empty_like(like)
    return given.copy_(computed)
