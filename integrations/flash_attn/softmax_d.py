"""`softmax_d`, which flash-attn's backward pass also returns: rowsum(dO ∘ O) times the share that dropout keeps.

It is taken from the dQ kernel's statistics, which are [batch, KV head, token × the head ratio].
Over a few keys, O is the output before its rounding.
"""

import torch

from ...kernels.attention.statistics import RUN
from ...ops.tensors import Tensor
from .sequences import ROUNDING, covered, rounded, sequence_of


def of_batch(statistics: Tensor, q: torch.Tensor, p: float) -> torch.Tensor:
    """[batch, nheads, seqlen_q rounded up]."""
    sums = torch.as_tensor(statistics)
    (batch, q_len, heads, _), kv_heads = q.shape, sums.shape[1]
    ratio = heads // kv_heads
    result = sums.new_zeros(batch, kv_heads, ratio, rounded(q_len))
    torch.mul(sums[..., : q_len * ratio].unflatten(2, (q_len, ratio)).mT, 1 - p, out=result[..., :q_len])
    return result.flatten(1, 2)


def of_packed(statistics: Tensor, q: torch.Tensor, p: float, starts: torch.Tensor) -> torch.Tensor:
    """[nheads, total_q + 128 × batch], with 128 places left free after each sequence."""
    sums = torch.as_tensor(statistics)
    (tokens, heads, _), (_, kv_heads, rows) = q.shape, sums.shape
    ratio, token = heads // kv_heads, torch.arange(tokens, device=q.device)
    sequence = sequence_of(token, starts)
    first_row = token * ratio - starts[sequence] * ratio % RUN + sequence * RUN
    row = (first_row + torch.arange(ratio, device=q.device)[:, None]).clamp_(0, rows - 1)
    values = torch.where(covered(token, starts), sums[0][:, row].flatten(0, 1) * (1 - p), 0.0)
    result = sums.new_zeros(heads, tokens + ROUNDING * (len(starts) - 1))
    return result.index_copy_(1, token + ROUNDING * sequence, values)
