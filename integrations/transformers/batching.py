"""Continuous batching, as in `generate_batch`. It passes offsets and pages in place of a mask.

Transformers admits only its own back ends there, by name, so we wrap the two places that look.
"""

from collections.abc import MutableMapping
from functools import wraps
from importlib import import_module
from typing import Any

import torch
from torch import Tensor

from ...ops import append_kv, unified_attention, varlen_attention
from .messages import NAME, hand_back

_PACKAGE = "transformers.generation.continuous_batching"
_INPUTS = ("cu_seq_lens_q", "cu_seq_lens_k", "max_length_q", "max_length_k", "block_table", "k_cache", "v_cache")
_BOOKKEEPING = ("read_index", "write_index", "logits_indices", "logits_processor_args")


def admit_us() -> None:
    try:
        manager = import_module(_PACKAGE).ContinuousBatchingManager
        setup: Any = import_module(f"{_PACKAGE}.initialization")
        switch, ensure = manager.switch_to_cb_friendly_attn, setup.ensure_block_table_is_available
    except (ImportError, AttributeError):  # an older Transformers, which then refuses us by name
        return

    @wraps(switch)
    def keeping_us(self: Any, model: Any, *arguments: object, **options: object) -> None:
        if model.config._attn_implementation != NAME:
            switch(self, model, *arguments, **options)
        elif model.dtype not in (torch.float16, torch.bfloat16):  # autocast does not reach the manager's thread
            hand_back(f"{model.dtype}, only for float16 and bfloat16")
            model.set_attn_implementation("eager")
            switch(self, model, *arguments, **options)
            self._original_attn_impl = NAME

    @wraps(ensure)
    def keeping_pages(config: Any, *arguments: object, **options: object) -> None:
        allocators = (setup.ATTN_TYPE_TO_ALLOCATOR[kind] for kind in setup.group_layers_by_attn_type(config))
        if config._attn_implementation != NAME or not all(each.supports_block_table for each in allocators):
            ensure(config, *arguments, **options)

    manager.switch_to_cb_friendly_attn, setup.ensure_block_table_is_available = keeping_us, keeping_pages


def take_batch(keywords: MutableMapping[str, Any], layer: Any) -> dict[str, Any] | None:
    """Removes the keywords that describe a continuous batch, and gives them. None for any other call."""
    if "write_index" not in keywords:
        return None
    batch = {name: keywords.pop(name, None) for name in (*_INPUTS, *_BOOKKEEPING, "sliding_window")}
    if not isinstance(batch["cu_seq_lens_k"], Tensor):
        raise ValueError(f'attn_implementation="{NAME}" needs {type(layer).__name__} to update the paged cache itself')
    # Not every layer passes its window. This is how the paged cache finds it.
    kinds = getattr(layer.config, "layer_types", None)
    if batch["sliding_window"] is None and (kinds is None or kinds[layer.layer_idx] == "sliding_attention"):
        batch["sliding_window"] = getattr(layer.config, "sliding_window", None)
    return batch


def attend_to_batch(
    q: Tensor, k: Tensor, v: Tensor, batch: dict[str, Any], scale: float | None, softcap: float, sinks: Tensor | None
) -> Tensor:
    """All are [tokens, heads, columns]. With a block table, each sequence has one new token that is not yet cached."""
    starts, key_starts, table = batch["cu_seq_lens_q"], batch["cu_seq_lens_k"], batch["block_table"]
    window = (batch["sliding_window"] or 0) - 1, 0
    if table is None:
        out: Tensor = varlen_attention(
            *(q, k, v, starts, key_starts),
            max_seqlen_q=batch["max_length_q"],
            max_seqlen_k=batch["max_length_k"],
            causal="bottom_right",
            window=window,
            scale=scale,
            softcap=softcap,
            sinks=sinks,
        )
        return out
    caches, lengths = (batch["k_cache"], batch["v_cache"]), key_starts.diff()
    page_size, newest = caches[0].shape[1], (lengths - 1).clamp(min=0).long()
    slots = table.gather(1, newest[:, None] // page_size).flatten().long() * page_size + newest % page_size
    slots = slots.where(lengths > 0, -1)  # a captured graph pads the batch with empty sequences
    for new, cache in zip((k, v), caches, strict=True):  # the two are views of one pool, a page apart
        append_kv(new, new, cache, cache, slots)
    out = q.new_zeros((*q.shape[:2], v.shape[2]))
    unified_attention(
        *(q, *caches, out),
        cu_seqlens_q=starts,
        max_seqlen_q=1,
        seqused_k=lengths,
        max_seqlen_k=table.shape[1] * page_size,
        softmax_scale=q.shape[2] ** -0.5 if scale is None else scale,
        causal=True,
        window_size=window,
        block_table=table,
        softcap=softcap,
        q_descale=None,
        k_descale=None,
        v_descale=None,
        sinks=sinks,
    )
    return out
