"""`fwd` and `bwd`: a batch of sequences of one length, as [batch, seqlen, nheads, headdim]."""

import torch

from ...ops import attention
from ...ops.plans.backward import Gradients, Saved
from ...ops.plans.backward_into import backward_into
from ...ops.plans.dense import Tables
from .. import report
from . import checks, lse, results, rng, softmax_d
from .probabilities import s_dmask
from .scores import Scores


@torch.no_grad()
@report.counting("flash_attn")
def fwd(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    out: torch.Tensor | None,
    alibi_slopes: torch.Tensor | None,
    p_dropout: float,
    softmax_scale: float,
    is_causal: bool,
    window_size_left: int,
    window_size_right: int,
    softcap: float,
    return_softmax: bool,
    gen: torch.Generator | None,
) -> list[torch.Tensor]:
    """Gives `out`, the LSE [batch, nheads, seqlen_q], `S_dmask` and `rng_state`."""
    checks.qkv(checks.BATCHED, q, k, v)
    checks.like("out", out, q)
    batch, q_len, kv_len = len(q), q.shape[1], k.shape[1]
    scores = Scores.of(q, batch, alibi_slopes, softmax_scale, is_causal, window_size_left, window_size_right, softcap)
    p = rng.probability(p_dropout, return_softmax)
    rng_state = rng.draw(q, p, gen)
    seed = rng.seed(p, rng_state)

    tensors = (each.transpose(1, 2) for each in (q, k, v))
    computed, ours = attention(*tensors, **scores.keywords, dropout=p, seed=seed, return_lse=True)
    if return_softmax:
        q_lens, kv_lens = rng_state.new_full((batch,), q_len), rng_state.new_full((batch,), kv_len)
        weights = s_dmask(q, k, q_lens, kv_lens, scores, p, seed)
    else:
        weights = q.new_empty(0)
    softmax_lse = lse.of_batch(scores, q_len, kv_len).theirs(ours[..., 0])
    return [results.delivered(computed.transpose(1, 2), out, q), softmax_lse, weights, rng_state]


@torch.no_grad()
def bwd(
    dout: torch.Tensor,
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    out: torch.Tensor,
    softmax_lse: torch.Tensor,
    dq: torch.Tensor | None,
    dk: torch.Tensor | None,
    dv: torch.Tensor | None,
    alibi_slopes: torch.Tensor | None,
    p_dropout: float,
    softmax_scale: float,
    is_causal: bool,
    window_size_left: int,
    window_size_right: int,
    softcap: float,
    deterministic: bool,
    gen: torch.Generator | None,
    rng_state: torch.Tensor | None,
) -> list[torch.Tensor]:
    """Gives dq, dk, dv and `softmax_d`. The bits are the same every time, whatever `deterministic` says."""
    checks.saved(checks.BATCHED, (dout, q, k, v, out), (dq, dk, dv), softmax_lse)
    batch, q_len = q.shape[:2]
    scores = Scores.of(q, batch, alibi_slopes, softmax_scale, is_causal, window_size_left, window_size_right, softcap)
    p = rng.probability(p_dropout)
    seed = rng.seed_again(q, p, gen, rng_state)

    ours = lse.of_batch(scores, q_len, k.shape[1]).ours(softmax_lse)
    dq, dk, dv = results.gradients((dq, dk, dv), (q, k, v))
    saved = Saved._make([*(each.transpose(1, 2) for each in (dout, q, k, v, out)), ours[..., None], None])
    gradients = Gradients(*(each.transpose(1, 2) for each in (dq, dk, dv)))
    sums = backward_into(saved, gradients, Tables(slopes=scores.slopes, seed=seed), scores.chosen._replace(dropout=p))
    return [dq, dk, dv, softmax_d.of_batch(sums, q, p)]
