"""Lengths and places of sequences, worked out on their own device."""

import torch

from ...toolchain.integers import round_up

ROUNDING = 128  # flash-attn pads the lengths of its extra outputs to a multiple of this


def rounded(length: int) -> int:
    return round_up(length, ROUNDING)


def lengths(starts: torch.Tensor, used: torch.Tensor | None) -> torch.Tensor:
    return starts.diff() if used is None else used


def sequence_of(token: torch.Tensor, starts: torch.Tensor) -> torch.Tensor:
    """A token outside all sequences counts towards the nearest."""
    return torch.searchsorted(starts[1:-1].contiguous(), token, right=True)


def covered(token: torch.Tensor, starts: torch.Tensor) -> torch.Tensor:
    return (token >= starts[0]) & (token < starts[-1])


def padded(tokens: torch.Tensor, starts: torch.Tensor, longest: int) -> torch.Tensor:
    """[sequence, token, head, column]. Past a sequence's end it holds whatever follows."""
    if not len(tokens):
        return tokens.new_zeros(len(starts) - 1, longest, *tokens.shape[1:])
    return tokens[(starts[:-1, None] + torch.arange(longest, device=starts.device)).clamp_(0, len(tokens) - 1)]
