"""Attention on a padded batch, forward and backward."""

from collections.abc import Sequence
from typing import Any, Unpack

from ..kernels.attention.specs import Forward
from ..runtime import Device
from .keywords import Keywords, Parsed, descales, parse
from .mods import BlockGrid, Mod
from .plans import backward, dense
from .repeats import Key, Repeats
from .tensors import Table, Tensor, wants_gradient
from .tracing import traced

_repeats = Repeats()


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    causal: str | None = None,
    diagonal: str | None = None,
    window: tuple[int, int] = (-1, -1),
    scale: float | None = None,
    softcap: float = 0.0,
    sinks: Table | None = None,
    alibi_slopes: Table | None = None,
    mask: Table | None = None,
    q_lens: Table | None = None,
    kv_lens: Table | None = None,
    descale: Sequence[Table | None] | None = None,
    score_mod: Mod | None = None,
    mask_mod: Mod | None = None,
    block_mask: BlockGrid | None = None,
    dropout: float = 0.0,
    seed: int | Tensor | None = None,
    return_lse: bool = False,
    device: str | Device | None = None,
    kernel: Forward | None = None,
    segments: int | None = None,
) -> Any:
    """softmax(scale · q kᵀ) v, for q [B, Hq, Sq, D], k [B, Hkv, Sk, D] and v [B, Hkv, Sk, Dv].

    Gives [B, Hq, Sq, Dv], and with `return_lse` also the float32 log-sum-exp [B, Hq, Sq, 1].
    """
    key = tables = None
    if not (descale is None and mask is None and sinks is None and alibi_slopes is None and q_lens is kv_lens is None):
        tables = dense.Tables(mask, sinks, alibi_slopes, q_lens, kv_lens, *descales(descale))
    if score_mod is None and mask_mod is None and block_mask is None and not traced(q):
        key = (causal, diagonal, window, scale, softcap, dropout, return_lse, device, kernel, segments)
        if (made := _repeats.launch(key, (q, k, v), tables)) is not None:
            return tuple(made) if return_lse else made[0]

    given: Keywords = {
        "causal": causal,
        "diagonal": diagonal,
        "window": window,
        "scale": scale,
        "softcap": softcap,
        "sinks": sinks,
        "alibi_slopes": alibi_slopes,
        "mask": mask,
        "q_lens": q_lens,
        "kv_lens": kv_lens,
        "descale": descale,
        "score_mod": score_mod,
        "mask_mod": mask_mod,
        "block_mask": block_mask,
        "dropout": dropout,
        "seed": seed,
        "device": device,
        "kernel": kernel,
        "segments": segments,
    }
    parsed = parse(q, given)
    out, lse = run_forward(q, k, v, parsed, return_lse, None if parsed.chosen.dropout else key)
    return (out, lse) if return_lse else out


def attention_backward(
    d_out: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    lse: Tensor,
    *,
    d_lse: Tensor | None = None,
    mask_gradient: bool = False,
    sinks_gradient: bool = False,
    **options: Unpack[Keywords],
) -> tuple[Any, ...]:
    """dq, dk and dv of a call of `attention` with those options, then the mask's and the sinks' gradients if asked."""
    saved, wanted = backward.Saved(d_out, q, k, v, out, lse, d_lse), backward.Wanted(mask_gradient, sinks_gradient)
    return run_backward(saved, parse(q, options, backward=True), wanted)


def run_forward(
    q: Tensor, k: Tensor, v: Tensor, parsed: Parsed, return_lse: bool, key: Key | None = None
) -> tuple[Tensor, Tensor | None]:
    """With a `key`, a call that is like this one will skip the checks."""
    tables, chosen, device, user = parsed
    if traced(q) or wants_gradient(q, k, v, *(tables or ())):
        from . import torch_ops

        return torch_ops.attention(q, k, v, tables, chosen, return_lse, device, user)
    out, lse, launched = dense.attention(q, k, v, tables, chosen, return_lse, device, user)
    if key is not None:
        _repeats.remember(key, (q, k, v), tables, launched)
    return out, lse


def run_backward(saved: backward.Saved, parsed: Parsed, wanted: backward.Wanted) -> tuple[Tensor, ...]:
    tables, chosen, device, user = parsed
    if traced(saved.q) or wants_gradient(*saved, *(tables or ())):
        from . import torch_ops

        gradients = torch_ops.attention_backward(saved, tables, chosen, wanted, device, user)
    else:
        gradients = backward.attention_backward(saved, tables, chosen, wanted, device, user)
    return tuple(each for each in gradients if each is not None)
