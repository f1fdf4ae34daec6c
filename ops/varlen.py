"""Attention on packed sequences, forward and backward. Their lengths are never read back from a GPU."""

from typing import Any, Unpack

from ..kernels.attention.arguments import LONGEST
from .dense import run_backward, run_forward
from .keywords import Keywords, Parsed, parse
from .options import whole
from .plans.backward import Saved, Wanted
from .plans.dense import Tables
from .tensors import Table, Tensor


def varlen_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Table,
    cu_seqlens_k: Table,
    *,
    max_seqlen_q: int | None = None,
    max_seqlen_k: int | None = None,
    return_lse: bool = False,
    **options: Unpack[Keywords],
) -> Any:
    """`attention` for q [Tq, Hq, D], k [Tk, Hkv, D] and v [Tk, Hkv, Dv], in which the sequences lie end to end.

    Gives [Tq, Hq, Dv], and with `return_lse` also [Tq, Hq, 1]. The longest lengths only steer the choice of kernel.
    """
    parsed = _packed(parse(q, options), cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k)
    out, lse = run_forward(_as_batch("q", q), _as_batch("k", k), _as_batch("v", v), parsed, return_lse)
    return (_as_tokens(out), _as_tokens(lse)) if return_lse and lse is not None else _as_tokens(out)


def varlen_attention_backward(
    d_out: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    lse: Tensor,
    cu_seqlens_q: Table,
    cu_seqlens_k: Table,
    *,
    max_seqlen_q: int | None = None,
    max_seqlen_k: int | None = None,
    d_lse: Tensor | None = None,
    sinks_gradient: bool = False,
    **options: Unpack[Keywords],
) -> tuple[Any, ...]:
    """dq, dk and dv of a call of `varlen_attention` with those options, then the sinks' gradient if it is asked for."""
    parsed = _packed(parse(q, options, backward=True), cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k)
    saved = Saved(
        *(_as_batch("d_out", d_out), _as_batch("q", q), _as_batch("k", k), _as_batch("v", v)),
        *(_as_batch("out", out), _as_batch("lse", lse), None if d_lse is None else _as_batch("d_lse", d_lse)),
    )
    gradients = run_backward(saved, parsed, Wanted(sinks=sinks_gradient))
    return *map(_as_tokens, gradients[:3]), *gradients[3:]


def _packed(parsed: Parsed, q_starts: Table, kv_starts: Table, longest_q: int | None, longest_k: int | None) -> Parsed:
    if q_starts is None or kv_starts is None:
        raise ValueError("cu_seqlens_q and cu_seqlens_k must be vectors of integers, not None")
    tables = (parsed.tables or Tables())._replace(q_starts=q_starts, kv_starts=kv_starts)
    longest = _hint("max_seqlen_q", longest_q), _hint("max_seqlen_k", longest_k)
    return parsed._replace(tables=tables, chosen=parsed.chosen._replace(longest=longest))


def _hint(name: str, length: int | None) -> int:
    if length is None:
        return LONGEST
    if (hint := whole(name, length)) < 0:
        raise ValueError(f"{name} must not be negative, but is {length}")
    return min(hint, LONGEST)


def _as_batch(name: str, tensor: Tensor) -> Tensor:
    """[1, head, token, column]."""
    if getattr(tensor, "ndim", None) != 3:
        got = tuple(tensor.shape) if hasattr(tensor, "shape") else f"a {type(tensor).__name__}"
        raise ValueError(f"{name} must be an array or a tensor with the axes [token, head, column], not {got}")
    return tensor.swapaxes(0, 1)[None]


def _as_tokens(tensor: Tensor) -> Tensor:
    return tensor.squeeze(0).swapaxes(0, 1)
