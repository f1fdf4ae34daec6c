"""Between our log-sum-exp and flash-attn's, which differs in two ways.

A row that sees no key has plus infinity. And under a causal mask, ALiBi adds `slope * key` where we add
`slope * (key - diagonal)`: the same weights, with an LSE that is larger by `slope * diagonal`.
"""

import math
from typing import NamedTuple

import torch

from .scores import Scores
from .sequences import lengths, sequence_of


class Convention(NamedTuple):
    shift: torch.Tensor | None  # what flash-attn's has more than ours
    may_be_empty: bool = True  # False spares a launch

    def theirs(self, lse: torch.Tensor) -> torch.Tensor:
        """Works in place."""
        if self.shift is not None:
            lse += self.shift
        return lse.nan_to_num_(math.nan, math.inf, math.inf) if self.may_be_empty else lse

    def ours(self, lse: torch.Tensor) -> torch.Tensor:
        """The backward kernels take either infinity for an empty row."""
        return lse if self.shift is None else lse - self.shift


def of_batch(scores: Scores, q_len: int, keys: int, kv_lens: torch.Tensor | None = None) -> Convention:
    """For an LSE of [batch, head, query]. Without `kv_lens`, each sequence has all the `keys`."""
    shift, right = None, scores.window[1]
    if (slopes := _causal_slopes(scores, keys)) is not None:
        from_end = torch.arange(-q_len, 0, device=slopes.device)
        shift = slopes[..., None] * (from_end + (keys if kv_lens is None else kv_lens[:, None, None]))
    return Convention(shift, kv_lens is not None or not keys or 0 <= right < q_len - keys)


def of_packed(
    scores: Scores,
    tokens: int,
    keys: int,
    q_starts: torch.Tensor,
    kv_starts: torch.Tensor,
    kv_lens: torch.Tensor | None = None,
) -> Convention:
    """For an LSE of [head, token]. `keys` is `max_seqlen_k`."""
    if (slopes := _causal_slopes(scores, keys)) is None or not len(slopes):
        return Convention(None)
    token = torch.arange(tokens, device=slopes.device)
    sequence = sequence_of(token, q_starts)
    return Convention(slopes[sequence].T * (token - q_starts[sequence + 1] + lengths(kv_starts, kv_lens)[sequence]))


def _causal_slopes(scores: Scores, keys: int) -> torch.Tensor | None:
    left, right = scores.window
    return scores.slopes if right == 0 and not 0 <= left < keys else None
