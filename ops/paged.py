"""Attention over a paged KV cache, called as vLLM and AITER call theirs."""

from typing import Any

from ..kernels.attention.config import SERVER
from ..kernels.attention.dispatch import Attention
from ..kernels.attention.specs import DecodeTuning
from ..runtime import Device
from . import options
from .plans import paged
from .plans.forward import Options
from .repeats import Repeats
from .tensors import Table, Tensor
from .tracing import traced

_UNSUPPORTED = (
    "mm_prefix_range must be None: bidirectional ranges inside a causal mask are not supported",
    "rswa_window and rswa_prefix_lens must be None: a window that spares the prompt is not supported",
    "chunk_lookback must be -1: attention within aligned chunks is not supported",
    "kv_quant_mode must be 0 or 1: the cache holds 16-bit values, or fp8 with one scale for each head",
    "k_scale_cache must be None: a scale for each token is not supported",
    "v_scale_cache must be None: a scale for each token is not supported",
    "q_scales must be None: 4-bit queries are not supported",
    "shuffled_kv_cache must be False: the caches are [pages, page, Hkv, D]",
    "skip_reduce must be False: the splits' partial results are not given",
    "causal must be one bool for the batch: a flag for each sequence is not supported",
    "q_descale must be None unless the queries are fp8",
)

_repeats = Repeats()


def unified_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    cu_seqlens_q: Table,
    max_seqlen_q: int,
    seqused_k: Table,
    max_seqlen_k: int,
    softmax_scale: float,
    causal: bool,
    window_size: tuple[int, int] | None,
    block_table: Table,
    softcap: float | None,
    q_descale: Table | None,
    k_descale: Table | None,
    v_descale: Table | None,
    *,
    alibi_slopes: Table | None = None,
    output_scale: Table | None = None,
    qq_bias: Table | None = None,
    sinks: Table | None = None,
    use_alibi_sqrt: bool = False,
    return_lse: bool = False,
    # These must keep their defaults, but for the two modes of `kv_quant_mode` that the cache's type already gives.
    mm_prefix_range: object = None,
    rswa_prefix_lens: object = None,
    rswa_window: int | None = None,
    chunk_lookback: int = -1,
    kv_quant_mode: int | None = None,
    k_scale_cache: object = None,
    v_scale_cache: object = None,
    q_scales: object = None,
    shuffled_kv_cache: bool = False,
    skip_reduce: bool = False,
    # vLLM's own tuning and scratch memory, and a setting of `mm_prefix_range`. They cannot change the result.
    mm_prefix_clamp_sliding_window: bool = False,
    use_td: bool = False,
    window_aware_segments: bool = True,
    seq_threshold_3D: object = None,
    num_par_softmax_segments: object = None,
    softmax_segm_output: object = None,
    softmax_segm_max: object = None,
    softmax_segm_expsum: object = None,
    device: str | Device | None = None,
    kernel: str | Attention | None = None,
    tuning: DecodeTuning | None = None,
    segments: int | None = None,
) -> Any:
    """Fills and returns `out`. q and out are [tokens, Hq, D], and the caches k and v [pages, page, Hkv, D].

    With `return_lse` it also gives the float32 log-sum-exp [tokens, Hq, 1].
    """
    unsupported = (  # in the order of `_UNSUPPORTED`
        mm_prefix_range is not None,
        rswa_window is not None and rswa_prefix_lens is not None,  # vLLM ignores either alone
        chunk_lookback != -1,
        kv_quant_mode not in (None, 0, 1),
        k_scale_cache is not None,
        v_scale_cache is not None,
        q_scales is not None,
        bool(shuffled_kv_cache),
        bool(skip_reduce),
        type(causal) is not bool and (isinstance(causal, list | tuple) or getattr(causal, "ndim", 0) > 0),
        q_descale is not None and getattr(q, "itemsize", 1) > 1,
    )
    if True in unsupported:
        raise ValueError(_UNSUPPORTED[unsupported.index(True)])
    if not causal and kv_quant_mode is not None:
        # Only today's vLLM passes that keyword. It gives (left, 0) for a window that it takes to be on both sides.
        window_size = (options.window_pair("window_size", window_size)[0],) * 2
    if getattr(k, "itemsize", 1) > 1:  # vLLM passes its descales whatever the cache holds
        k_descale = v_descale = None
    tables = None
    if not (sinks is alibi_slopes is qq_bias is k_descale is v_descale is output_scale is q_descale is None):
        tables = paged.Tables(sinks, alibi_slopes, qq_bias, k_descale, v_descale, output_scale, q_descale)
    tensors = q, k, v, out, cu_seqlens_q, seqused_k, block_table
    if not (is_traced := traced(q)):  # under a tracer the lengths may be symbolic, so its op rounds them
        longest = paged.hints(max_seqlen_q, max_seqlen_k)
        key = softmax_scale, softcap, window_size, causal, use_alibi_sqrt, longest, return_lse
        choices = device, kernel, tuning, segments
        if (made := _repeats.launch(key + choices, tensors, tables)) is not None:
            return (out, *made) if return_lse else out

    left, right = options.window_pair("window_size", window_size)
    chosen = Options(
        SERVER,
        options.number("softmax_scale", softmax_scale),
        options.softcap(softcap),
        (left, 0 if causal else right),
        bottom_right=True,
        alibi_sqrt=bool(use_alibi_sqrt),
        longest=(max_seqlen_q, max_seqlen_k) if is_traced else longest,
        kernel="decode" if segments is not None and kernel is None else kernel,
        tuning=tuning,
        splits=None if segments is None else options.whole("segments", segments),
    )
    batch = cu_seqlens_q, seqused_k, block_table
    lse: Tensor | None
    if is_traced:
        from . import torch_ops

        lse = torch_ops.unified_attention((q, k, v, out), return_lse, batch, tables, chosen, device)
    else:
        lse = paged.lse_of(q).new(q) if return_lse else None
        launched = paged.unified_attention(q, k, v, out, lse, batch, tables, chosen, device)
        _repeats.remember(key + choices, tensors, tables, launched)
    return (out, lse) if return_lse else out
