"""flash-attn's `rng_state`: a seed and an offset on the device, which the forward pass leaves for the backward."""

import torch

from ...ops import options
from . import checks


def probability(p_dropout: float, return_softmax: bool = False) -> float:
    p = options.number("p_dropout", p_dropout, 0)
    if p >= 1:
        raise ValueError(f"p_dropout must be below 1, not {p_dropout!r}")
    if return_softmax and not p:
        raise ValueError("return_softmax needs a p_dropout above 0")
    return p


def draw(q: torch.Tensor, p: float, gen: torch.Generator | None) -> torch.Tensor:
    """A draw like any other of torch's, so checkpointing and graph capture treat it alike."""
    if not p:
        return q.new_zeros(2, dtype=torch.int64)
    if gen is not None and (not isinstance(gen, torch.Generator) or gen.device.type != q.device.type):
        raise ValueError(f"gen must be a torch.Generator on {q.device}")
    return q.new_empty(2, dtype=torch.int64).random_(generator=gen)


def seed(p: float, rng_state: torch.Tensor) -> torch.Tensor | None:
    """Our masks have no offset, so both words go into the seed."""
    return rng_state[:1] ^ rng_state[1:] if p else None


def seed_again(
    q: torch.Tensor, p: float, gen: torch.Generator | None, rng_state: torch.Tensor | None
) -> torch.Tensor | None:
    """The forward pass's seed, from its `rng_state` or from a generator in the state that it found."""
    if not p:
        return None
    if rng_state is None:
        if gen is None:
            raise ValueError("with a p_dropout above 0, the backward pass needs the forward pass's rng_state")
        rng_state = draw(q, p, gen)
    checks.indices("rng_state", rng_state, q, 2)
    return seed(p, rng_state.long())
