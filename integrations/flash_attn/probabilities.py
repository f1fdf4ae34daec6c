"""`S_dmask`, flash-attn's debugging output. It holds every score, so it is made with plain torch."""

import math

import torch

from ...ops import dropout_mask
from .scores import Scores
from .sequences import rounded


def s_dmask(
    q: torch.Tensor,
    k: torch.Tensor,
    q_lens: torch.Tensor,
    kv_lens: torch.Tensor,
    scores: Scores,
    p: float,
    seed: torch.Tensor | None,
) -> torch.Tensor:
    """The weights before they are normalised, negative where dropped. q and k are [batch, token, head, column].

    flash-attn goes through the keys from the last block to the first, and stores exp(score - the maximum so far).
    """
    (batch, q_len, heads, head_dim), kv_len = q.shape, k.shape[1]
    result = q.new_zeros(batch, heads, rounded(q_len), rounded(kv_len))
    if result.numel() and seed is not None:
        padded = torch.nn.functional.pad(
            _scores(q, k, q_lens, kv_lens, scores), (0, rounded(kv_len) - kv_len), value=-math.inf
        )
        blocks = padded.unflatten(-1, (-1, _block_keys(head_dim)))
        so_far = blocks.amax(-1, keepdim=True).flip(-2).cummax(-2).values.flip(-2)
        weights = (blocks - so_far.nan_to_num(math.nan, math.inf, 0)).exp().flatten(-2)[..., :kv_len]
        kept = torch.as_tensor(dropout_mask(tuple(weights.shape), p, seed))
        result[:, :, :q_len, :kv_len] = torch.where(kept, weights, -weights)
    return result


def _block_keys(head_dim: int) -> int:
    """With dropout, as flash-attn's `_get_block_size_n` tells its readers on any GPU."""
    return 128 if head_dim <= 32 else 32 if 96 < head_dim <= 128 else 64


def _scores(
    q: torch.Tensor, k: torch.Tensor, q_lens: torch.Tensor, kv_lens: torch.Tensor, scores: Scores
) -> torch.Tensor:
    """Float32 [batch, head, query, key]; minus infinity where hidden."""
    keys = k.float().repeat_interleave(q.shape[2] // k.shape[2], 2)
    with torch.autocast(q.device.type, enabled=False):
        values = torch.einsum("bqhd,bkhd->bhqk", q.float(), keys) * scores.scale
    if scores.softcap:
        values = torch.tanh(values / scores.softcap) * scores.softcap
    query, key = torch.arange(q.shape[1], device=q.device)[:, None], torch.arange(k.shape[1], device=q.device)
    q_len, kv_len = q_lens.view(-1, 1, 1, 1), kv_lens.view(-1, 1, 1, 1)
    ahead, (left, right) = key - query - (kv_len - q_len), scores.window
    if scores.slopes is not None:
        values -= scores.slopes[..., None, None] * ahead.abs()
    hidden = (query >= q_len) | (key >= kv_len) | ((ahead < -left) & (left >= 0)) | ((ahead > right) & (right >= 0))
    return values.masked_fill(hidden, -math.inf)
