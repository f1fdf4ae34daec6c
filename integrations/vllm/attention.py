"""`--attention-backend GFXFORGE`. No length is read on the host, so every kind of batch can be captured in a graph."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor
from vllm.platforms import current_platform
from vllm.v1.attention.backend import (
    AttentionBackend,
    AttentionCGSupport,
    AttentionImpl,
    AttentionMetadataBuilder,
    AttentionType,
)

from ...kernels.attention.specs import BUCKETS
from ...ops import append_kv, unified_attention, varlen_attention
from .. import report
from . import ATTENTION, MLA

CALLER = "vLLM"
CACHE_TYPES = ["auto", "float16", "bfloat16", "fp8", "fp8_e4m3", "fp8_e5m2"]
_UNCACHED = (AttentionType.ENCODER, AttentionType.ENCODER_ONLY)


def fp8_type(kv_cache_dtype: str) -> torch.dtype | None:
    """vLLM allocates an fp8 cache as bytes."""
    if not kv_cache_dtype.startswith("fp8"):
        return None
    return torch.float8_e5m2 if kv_cache_dtype == "fp8_e5m2" else current_platform.fp8_dtype()


def q_descale(layer: Any, query: Tensor) -> Tensor | None:
    """We ask for 16-bit queries, but some models quantise theirs whatever the back end says."""
    return layer._q_scale if query.itemsize == 1 else None


class GfxforgeBackend(AttentionBackend):
    """What it does not claim here, vLLM refuses when the model loads."""

    supported_kv_cache_dtypes: ClassVar[list[str]] = CACHE_TYPES
    forward_includes_kv_cache_update = False

    @staticmethod
    def get_name() -> str:
        return ATTENTION

    @staticmethod
    def get_impl_cls() -> type["GfxforgeImpl"]:
        return GfxforgeImpl

    @staticmethod
    def get_builder_cls() -> type["GfxforgeMetadataBuilder"]:
        return GfxforgeMetadataBuilder

    @classmethod
    def supports_head_size(cls, head_size: int) -> bool:
        return head_size <= BUCKETS[-1][0]

    @classmethod
    def supports_attn_type(cls, attn_type: str) -> bool:
        return attn_type in (AttentionType.DECODER, AttentionType.ENCODER_DECODER, *_UNCACHED)

    @classmethod
    def supports_sliding_window(cls) -> bool:
        return True

    @classmethod
    def supports_sink(cls) -> bool:
        return True

    @classmethod
    def supports_alibi_sqrt(cls) -> bool:
        return True

    @classmethod
    def supports_non_causal(cls) -> bool:
        return True

    @classmethod
    def validate_configuration(cls, *arguments: object, **needs: object) -> list[str]:
        if needs.get("use_mla"):
            return [f"the model has latent attention, so select {MLA}"]
        return list(super().validate_configuration(*arguments, **needs))


@dataclass
class GfxforgeMetadata:
    """The names are those that vLLM's own code looks for in any back end's metadata."""

    num_actual_tokens: int
    max_query_len: int
    query_start_loc: Tensor
    max_seq_len: int
    seq_lens: Tensor
    block_table: Tensor
    causal: bool


class GfxforgeMetadataBuilder(AttentionMetadataBuilder):
    _cudagraph_support = AttentionCGSupport.ALWAYS
    supports_draft_decode_metadata_update = True

    def __init__(self, kv_cache_spec: object, layer_names: list[str], vllm_config: object, device: object) -> None:
        super().__init__(kv_cache_spec, layer_names, vllm_config, device)

    def build(self, common_prefix_len: int, common_attn_metadata: Any, fast_build: bool = False) -> GfxforgeMetadata:
        batch = common_attn_metadata
        return GfxforgeMetadata(
            num_actual_tokens=batch.num_actual_tokens,
            max_query_len=batch.max_query_len,
            query_start_loc=batch.query_start_loc,
            max_seq_len=batch.max_seq_len,
            seq_lens=batch.seq_lens,
            block_table=batch.block_table_tensor,
            causal=batch.causal,
        )

    def update_draft_decode_metadata(self, metadata: GfxforgeMetadata) -> None:
        """The tensors are vLLM's own, which it advances in place. The longest length only steers dispatch."""


class GfxforgeImpl(AttentionImpl):
    def __init__(
        self,
        num_heads: int,
        head_size: int,
        scale: float,
        num_kv_heads: int,
        alibi_slopes: Sequence[float] | None,
        sliding_window: int | None,
        kv_cache_dtype: str,
        logits_soft_cap: float | None = None,
        attn_type: str = AttentionType.DECODER,
        kv_sharing_target_layer_name: str | None = None,
        sinks: Tensor | None = None,
        use_alibi_sqrt: bool = False,
    ) -> None:
        if use_alibi_sqrt and attn_type in _UNCACHED:
            raise ValueError(f"{ATTENTION} does not support use_alibi_sqrt in an encoder")
        self.num_heads, self.num_kv_heads, self.head_size, self.scale = num_heads, num_kv_heads, head_size, float(scale)
        self.alibi_slopes = None if alibi_slopes is None else torch.tensor(alibi_slopes, dtype=torch.float32)
        # A causal batch sees only the left side.
        self.sliding_window = (-1, -1) if sliding_window is None else (sliding_window - 1, sliding_window - 1)
        self.kv_cache_dtype, self._fp8 = kv_cache_dtype, fp8_type(kv_cache_dtype)
        self.logits_soft_cap, self.sinks, self.use_alibi_sqrt = logits_soft_cap or 0.0, sinks, use_alibi_sqrt
        self.attn_type, self.kv_sharing_target_layer_name = attn_type, kv_sharing_target_layer_name
        report.start()

    def forward(
        self,
        layer: Any,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        kv_cache: Tensor,
        attn_metadata: GfxforgeMetadata | None,
        output: Tensor,
        output_scale: Tensor | None = None,
        output_block_scale: Tensor | None = None,
    ) -> Tensor:
        """All but the cache are [tokens, heads, columns], with rows of padding at the end."""
        if output_scale is not None or output_block_scale is not None:
            raise ValueError(
                f"{ATTENTION} does not quantise its output: output_scale and output_block_scale must be None"
            )
        if (batch := attn_metadata) is None:  # vLLM is only measuring memory
            return output.zero_()
        tokens, starts = batch.num_actual_tokens, batch.query_start_loc
        sinks = None if self.sinks is None else self.sinks.detach()  # a Parameter would miss the quick way to launch
        if self.attn_type in _UNCACHED:
            output[:tokens] = varlen_attention(
                *(query[:tokens], key[:tokens], value[:tokens], starts, starts),
                max_seqlen_q=batch.max_query_len,
                max_seqlen_k=batch.max_query_len,
                scale=self.scale,
                window=self.sliding_window,
                softcap=self.logits_soft_cap,
                alibi_slopes=self.alibi_slopes,
                sinks=sinks,
            )
        else:
            unified_attention(
                *(query[:tokens], *self._halves(kv_cache), output[:tokens]),
                cu_seqlens_q=starts,
                max_seqlen_q=batch.max_query_len,
                seqused_k=batch.seq_lens,
                max_seqlen_k=batch.max_seq_len,
                softmax_scale=self.scale,
                causal=batch.causal,
                window_size=self.sliding_window,
                block_table=batch.block_table,
                softcap=self.logits_soft_cap,
                q_descale=q_descale(layer, query),
                k_descale=layer._k_scale,
                v_descale=layer._v_scale,
                alibi_slopes=self.alibi_slopes,
                use_alibi_sqrt=self.use_alibi_sqrt,
                sinks=sinks,
            )
        report.served(CALLER)
        return output

    def do_kv_cache_update(
        self, layer: Any, key: Tensor, value: Tensor, kv_cache: Tensor, slot_mapping: Tensor
    ) -> None:
        if self.attn_type not in _UNCACHED and kv_cache.numel():
            append_kv(key, value, *self._halves(kv_cache), slot_mapping, k_scale=layer._k_scale, v_scale=layer._v_scale)

    def _halves(self, kv_cache: Tensor) -> tuple[Tensor, Tensor]:
        """K and V as [pages, page, heads, columns], from [pages, heads, page, K's columns and then V's]."""
        cache = kv_cache if self._fp8 is None else kv_cache.view(self._fp8)
        keys, values = cache.transpose(1, 2).chunk(2, -1)
        return keys, values
