"""`varlen_fwd` and `varlen_bwd`: sequences that lie end to end, as [total, nheads, headdim]."""

import math

import torch

from ...ops import options, varlen_attention
from ...ops.plans.backward import Gradients, Saved
from ...ops.plans.backward_into import backward_into
from ...ops.plans.dense import Tables
from .. import report
from . import checks, lse, paged, results, rng, softmax_d
from .probabilities import s_dmask
from .scores import Scores
from .sequences import covered, lengths, padded


@torch.no_grad()
@report.counting("flash_attn")
def varlen_fwd(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    out: torch.Tensor | None,
    cu_seqlens_q: torch.Tensor,
    cu_seqlens_k: torch.Tensor,
    seqused_k: torch.Tensor | None,
    leftpad_k: torch.Tensor | None,
    block_table: torch.Tensor | None,
    alibi_slopes: torch.Tensor | None,
    max_seqlen_q: int,
    max_seqlen_k: int,
    p_dropout: float,
    softmax_scale: float,
    zero_tensors: bool,
    is_causal: bool,
    window_size_left: int,
    window_size_right: int,
    softcap: float,
    return_softmax: bool,
    gen: torch.Generator | None,
) -> list[torch.Tensor]:
    """Gives `out`, the LSE [nheads, total_q], `S_dmask` and `rng_state`."""
    checks.queries(checks.PACKED, q)
    checks.like("out", out, q)
    batch, longest = _sequences(q, cu_seqlens_q, cu_seqlens_k), _longest(max_seqlen_q, max_seqlen_k)
    checks.indices("seqused_k", seqused_k, q, batch)
    checks.indices("leftpad_k", leftpad_k, q, batch, most=len(k))
    scores = Scores.of(q, batch, alibi_slopes, softmax_scale, is_causal, window_size_left, window_size_right, softcap)
    p = rng.probability(p_dropout, return_softmax)
    if block_table is None:
        checks.qkv(checks.PACKED, q, k, v)
    else:
        checks.inputs(checks.PAGED, q, k=k, v=v)
        checks.shape("v", v, k.shape)
        checks.indices("block_table", block_table, q, batch, -1)
        if p or leftpad_k is not None:
            raise ValueError(f"{'p_dropout' if p else 'leftpad_k'} cannot go with block_table")
    rng_state = rng.draw(q, p, gen)
    seed = rng.seed(p, rng_state)

    kv_starts, kv_lens = cu_seqlens_k, seqused_k
    if leftpad_k is not None:
        skipped = torch.minimum(leftpad_k.clamp(min=0), cu_seqlens_k.diff())
        kv_lens = (lengths(cu_seqlens_k, seqused_k) - skipped).clamp_(min=0)
        kv_starts = cu_seqlens_k + torch.nn.functional.pad(skipped, (0, 1))
    if block_table is None:
        computed, ours = varlen_attention(
            *(q, k, v, cu_seqlens_q, kv_starts),
            max_seqlen_q=longest[0],
            max_seqlen_k=longest[1],
            kv_lens=kv_lens,
            **scores.keywords,
            dropout=p,
            seed=seed,
            return_lse=True,
        )
        ours = ours[..., 0].T.contiguous()
    else:
        computed, ours = torch.zeros_like(q), q.new_full((q.shape[1], len(q)), -math.inf, dtype=torch.float32)
        paged.attend(q, k, v, computed, ours, (cu_seqlens_q, lengths(kv_starts, kv_lens), block_table), longest, scores)

    softmax_lse = lse.of_packed(scores, len(q), longest[1], cu_seqlens_q, kv_starts, kv_lens).theirs(ours)
    if zero_tensors:
        softmax_lse.masked_fill_(~covered(torch.arange(len(q), device=q.device), cu_seqlens_q), -math.inf)
    if return_softmax:
        batched = padded(q, cu_seqlens_q, longest[0]), padded(k, kv_starts, longest[1])
        weights = s_dmask(*batched, cu_seqlens_q.diff(), lengths(kv_starts, kv_lens), scores, p, seed)
    else:
        weights = q.new_empty(0)
    return [results.delivered(computed, out, q), softmax_lse, weights, rng_state]


@torch.no_grad()
def varlen_bwd(
    dout: torch.Tensor,
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    out: torch.Tensor,
    softmax_lse: torch.Tensor,
    dq: torch.Tensor | None,
    dk: torch.Tensor | None,
    dv: torch.Tensor | None,
    cu_seqlens_q: torch.Tensor,
    cu_seqlens_k: torch.Tensor,
    alibi_slopes: torch.Tensor | None,
    max_seqlen_q: int,
    max_seqlen_k: int,
    p_dropout: float,
    softmax_scale: float,
    zero_tensors: bool,
    is_causal: bool,
    window_size_left: int,
    window_size_right: int,
    softcap: float,
    deterministic: bool,
    gen: torch.Generator | None,
    rng_state: torch.Tensor | None,
) -> list[torch.Tensor]:
    """Gives dq, dk, dv and `softmax_d`. It always does what `zero_tensors` and `deterministic` ask for."""
    if getattr(k, "ndim", 0) == len(checks.PAGED):
        raise ValueError("k has the axes of a paged cache, and attention with a block_table has no gradient")
    checks.saved(checks.PACKED, (dout, q, k, v, out), (dq, dk, dv), softmax_lse)
    batch, longest = _sequences(q, cu_seqlens_q, cu_seqlens_k), _longest(max_seqlen_q, max_seqlen_k)
    scores = Scores.of(q, batch, alibi_slopes, softmax_scale, is_causal, window_size_left, window_size_right, softcap)
    p = rng.probability(p_dropout)
    seed = rng.seed_again(q, p, gen, rng_state)

    ours = lse.of_packed(scores, len(q), longest[1], cu_seqlens_q, cu_seqlens_k).ours(softmax_lse)
    dq, dk, dv = results.gradients((dq, dk, dv), (q, k, v))
    saved = Saved._make([*(each.transpose(0, 1)[None] for each in (dout, q, k, v, out)), ours[None, ..., None], None])
    gradients = Gradients(*(each.transpose(0, 1)[None] for each in (dq, dk, dv)))
    tables = Tables(slopes=scores.slopes, seed=seed, q_starts=cu_seqlens_q, kv_starts=cu_seqlens_k)
    sums = backward_into(saved, gradients, tables, scores.chosen._replace(dropout=p, longest=longest))
    return [dq, dk, dv, softmax_d.of_packed(sums, q, p, cu_seqlens_q)]


def _sequences(q: torch.Tensor, cu_seqlens_q: torch.Tensor, cu_seqlens_k: torch.Tensor) -> int:
    if cu_seqlens_q is None or cu_seqlens_k is None:
        raise ValueError("cu_seqlens_q and cu_seqlens_k must both be given")
    checks.indices("cu_seqlens_q", cu_seqlens_q, q, -1)
    if not len(cu_seqlens_q):
        raise ValueError("cu_seqlens_q must have one entry more than there are sequences, and has none")
    checks.indices("cu_seqlens_k", cu_seqlens_k, q, len(cu_seqlens_q))
    return len(cu_seqlens_q) - 1


def _longest(max_seqlen_q: int, max_seqlen_k: int) -> tuple[int, int]:
    return max(options.whole("max_seqlen_q", max_seqlen_q), 0), max(options.whole("max_seqlen_k", max_seqlen_k), 0)
