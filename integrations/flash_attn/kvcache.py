"""`fwd_kvcache`: one step of inference, which appends to a cache and attends to it."""

from typing import Any, NoReturn

import torch

from ...kernels.attention.dispatch import MOST_SPLITS
from ...ops import append_kv, attention, options
from .. import report
from . import checks, lse, paged, results
from .cache import Cache
from .rotary import Keywords, Rotary
from .scores import Scores


@torch.compiler.disable  # type: ignore[untyped-decorator]  # flash-attn calls this one outside any custom op
@report.counting("flash_attn")
def fwd_kvcache(
    q: torch.Tensor,
    k_cache: torch.Tensor,
    v_cache: torch.Tensor,
    k: torch.Tensor | None,
    v: torch.Tensor | None,
    cache_seqlens: torch.Tensor | None,
    rotary_cos: torch.Tensor | None,
    rotary_sin: torch.Tensor | None,
    cache_batch_idx: torch.Tensor | None,
    cache_leftpad: torch.Tensor | None,
    block_table: torch.Tensor | None,
    alibi_slopes: torch.Tensor | None,
    out: torch.Tensor | None,
    softmax_scale: float,
    is_causal: bool,
    window_size_left: int,
    window_size_right: int,
    softcap: float,
    is_rotary_interleaved: bool,
    num_splits: int,
) -> list[torch.Tensor]:
    """Gives `out` and the LSE [batch, nheads, seqlen_q]. k and v are first stored after each sequence's last key."""
    with torch.no_grad():
        checks.queries(checks.BATCHED, q)
        checks.like("out", out, q)
        batch = len(q)
        scores = Scores.of(
            q, batch, alibi_slopes, softmax_scale, is_causal, window_size_left, window_size_right, softcap
        )
        splits = min(max(options.whole("num_splits", num_splits), 0), MOST_SPLITS) or None
        cache = Cache.of(q, k_cache, v_cache, cache_batch_idx, block_table)
        checks.indices("cache_seqlens", cache_seqlens, q, batch, most=cache.room)
        checks.indices("cache_leftpad", cache_leftpad, q, batch, most=cache.room)
        rotary = Rotary.of(q, rotary_cos, rotary_sin, is_rotary_interleaved, cache.room)

        rotated, kv_lens = q, cache_seqlens
        if k is not None or v is not None:
            if k is None or v is None or cache_seqlens is None:
                raise ValueError("to append to the cache, k, v and cache_seqlens must all be given")
            kv_lens = _lengths_after(q, k, v, cache, cache_seqlens)
            if rotary:  # with no mask, all of a sequence's queries count as being at its end
                steps = torch.arange(q.shape[1], device=q.device) * (scores.window != (-1, -1))
                rotated = rotary.applied(q, cache_seqlens[:, None] + steps)
            _append(k, v, cache, cache_seqlens, rotary)
        elif rotary:
            raise ValueError("rotary_cos and rotary_sin need k and v, the keys and values to append")
        if cache_leftpad is not None:
            kv_lens = ((cache.room if kv_lens is None else kv_lens) - cache_leftpad).clamp_(min=0)
            cache = cache.without_first(cache_leftpad)

        computed, softmax_lse = _attend(rotated, cache, kv_lens, scores, splits)
        out = results.delivered(computed, out, q)
        softmax_lse = lse.of_batch(scores, q.shape[1], cache.room, kv_lens).theirs(softmax_lse)
    if torch.is_grad_enabled() and (
        tracked := [x for x in (q, k_cache, v_cache, k, v) if x is not None and x.requires_grad]
    ):
        return [*_NoGradient.apply([out, softmax_lse], *tracked)]  # type: ignore[no-untyped-call]
    return [out, softmax_lse]


def _lengths_after(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, cache: Cache, before: torch.Tensor
) -> torch.Tensor:
    checks.inputs(checks.BATCHED, q, k=k, v=v)
    checks.shape("k", k, (len(q), k.shape[1], *cache.k.shape[2:]))
    checks.shape("v", v, k.shape)
    after = before + k.shape[1]
    checks.within(f"the cache is full: cache_seqlens plus the {k.shape[1]} new keys", after, cache.room)
    return after.clamp_(max=cache.room)


def _append(k: torch.Tensor, v: torch.Tensor, cache: Cache, before: torch.Tensor, rotary: Rotary | None) -> None:
    positions = before[:, None] + torch.arange(k.shape[1], device=k.device)
    angles = rotary.at(positions) if rotary else Keywords()
    append_kv(k.flatten(0, 1), v.flatten(0, 1), cache.k, cache.v, cache.slots(positions).flatten(), **angles)


def _attend(
    q: torch.Tensor, cache: Cache, kv_lens: torch.Tensor | None, scores: Scores, splits: int | None
) -> tuple[torch.Tensor, torch.Tensor]:
    if cache.table is None:
        tensors = (each.transpose(1, 2) for each in (q, cache.k, cache.v))
        out, ours = attention(*tensors, **scores.keywords, kv_lens=kv_lens, return_lse=True, segments=splits)
        return out.transpose(1, 2), ours[..., 0]
    batch, q_len, heads, _ = q.shape
    tokens, starts = q.flatten(0, 1), torch.arange(batch + 1, device=q.device) * q_len
    if kv_lens is None:
        kv_lens = starts.new_full((batch,), cache.room)
    out, ours = q.new_empty(tokens.shape), q.new_empty(heads, len(tokens), dtype=torch.float32)
    paged.attend(
        tokens, cache.k, cache.v, out, ours, (starts, kv_lens, cache.table), (q_len, cache.room), scores, splits
    )
    return out.view(q.shape), ours.view(heads, batch, q_len).transpose(0, 1).contiguous()


class _NoGradient(torch.autograd.Function):
    """flash-attn detaches the results, which would train a model wrongly. These raise once a gradient is asked for."""

    @staticmethod
    def forward(ctx: Any, computed: list[torch.Tensor], *tracked: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(each.detach() for each in computed)

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> NoReturn:
        raise ValueError("attention over a KV cache (fwd_kvcache) has no gradient")
