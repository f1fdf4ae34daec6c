"""`--attention-backend GFXFORGE_MLA`. vLLM decodes over the latent cache, and expands K and V for a prefill."""

from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor
from vllm.config import get_current_vllm_config
from vllm.model_executor.layers.attention.mla_attention import (
    MLACommonBackend,
    MLACommonImpl,
    MLACommonMetadataBuilder,
    QueryLenSupport,
)
from vllm.v1.attention.backend import AttentionCGSupport, AttentionType
from vllm.v1.attention.backends.mla.prefill.base import MLAPrefillBackend
from vllm.v1.attention.backends.mla.prefill.registry import MLAPrefillBackendEnum

from ...ops import append_kv, unified_attention, varlen_attention
from .. import report
from . import ATTENTION, MLA
from .attention import CACHE_TYPES, CALLER, fp8_type, q_descale


class GfxforgeMLABackend(MLACommonBackend):
    # vLLM's own code reads any fp8 latent cache as e4m3.
    supported_kv_cache_dtypes: ClassVar[list[str]] = [name for name in CACHE_TYPES if name != "fp8_e5m2"]

    @staticmethod
    def get_name() -> str:
        return MLA

    @staticmethod
    def get_impl_cls() -> type["GfxforgeMLAImpl"]:
        return GfxforgeMLAImpl

    @staticmethod
    def get_builder_cls() -> type["GfxforgeMLAMetadataBuilder"]:
        return GfxforgeMLAMetadataBuilder

    @classmethod
    def validate_configuration(cls, *arguments: object, **needs: object) -> list[str]:
        if not needs.get("use_mla", True):
            return [f"the model has no latent attention, so select {ATTENTION}"]
        return list(super().validate_configuration(*arguments, **needs))


@dataclass
class DecodeMetadata:
    block_table: Tensor
    seq_lens: Tensor
    dcp_tot_seq_lens: Tensor | None
    query_start_loc: Tensor
    max_query_len: int
    max_seq_len: int


class GfxforgeMLAMetadataBuilder(MLACommonMetadataBuilder):
    _cudagraph_support = AttentionCGSupport.UNIFORM_BATCH
    query_len_support = QueryLenSupport.VARLEN  # so speculative tokens count as a decode

    def _build_decode(
        self,
        block_table_tensor: Tensor,
        seq_lens_device: Tensor,
        max_seq_len: int,
        query_start_loc_cpu: Tensor,
        query_start_loc_device: Tensor,
        num_decode_tokens: int,
        max_query_len: int,
        dcp_tot_seq_lens_device: Tensor | None,
    ) -> DecodeMetadata:
        lengths = query_start_loc_device, max_query_len, max_seq_len
        return DecodeMetadata(block_table_tensor, seq_lens_device, dcp_tot_seq_lens_device, *lengths)


class GfxforgeMLAImpl(MLACommonImpl):
    supports_pcp = False

    def __init__(self, **layer: Any) -> None:
        for name in ("alibi_slopes", "sliding_window", "logits_soft_cap"):
            if layer[name]:
                raise ValueError(f"{MLA} does not support {name}")
        if layer["attn_type"] != AttentionType.DECODER:
            raise ValueError(f"{MLA} does not support the attn_type {layer['attn_type']}")
        super().__init__(**layer)
        self.supports_quant_query_input = False
        self._dtype = torch.get_default_dtype()  # vLLM sets it to the model's while it builds the layers
        # The layer chooses its prefill next. vLLM's own needs flash-attn or AITER, which most Radeons lack.
        config = get_current_vllm_config().attention_config
        config.mla_prefill_backend = config.mla_prefill_backend or MLAPrefillBackendEnum[MLA]
        report.start()

    def forward_mqa(
        self, q: Tensor | tuple[Tensor, Tensor], kv_c_and_k_pe_cache: Tensor, attn_metadata: Any, layer: Any
    ) -> tuple[Tensor, None]:
        q = torch.cat(q, -1) if isinstance(q, tuple) else q
        cache, batch = kv_c_and_k_pe_cache[:, :, None], attn_metadata.decode
        out = q.new_empty((*q.shape[:2], self.kv_lora_rank), dtype=q.dtype if q.itemsize > 1 else self._dtype)
        unified_attention(
            *(q, cache, cache[..., : self.kv_lora_rank], out),
            cu_seqlens_q=batch.query_start_loc,
            max_seqlen_q=batch.max_query_len,
            seqused_k=batch.seq_lens,
            max_seqlen_k=batch.max_seq_len,
            softmax_scale=self.scale,
            causal=attn_metadata.causal,
            window_size=None,
            block_table=batch.block_table,
            softcap=None,
            q_descale=q_descale(layer, q),
            k_descale=layer._k_scale,
            v_descale=layer._k_scale.detach(),  # one tensor in two places would miss the quick way to launch
        )
        report.served(CALLER)
        return out, None

    def do_kv_cache_update(
        self,
        kv_c_normed: Tensor,
        k_pe: Tensor,
        kv_cache: Tensor,
        slot_mapping: Tensor,
        kv_cache_dtype: str,
        k_scale: Tensor,
        skip_scale: bool = False,  # only says that the scale is 1
    ) -> None:
        """The cache is [pages, page, the latent columns and then the rotated ones]."""
        if kv_cache.numel():
            cache = (kv_cache.view(fp8) if (fp8 := fp8_type(kv_cache_dtype)) else kv_cache)[:, :, None]
            parts = cache[..., : self.kv_lora_rank], cache[..., self.kv_lora_rank :]
            new = kv_c_normed[:, None], k_pe.flatten(1)[:, None]
            append_kv(*new, *parts, slot_mapping.flatten(), k_scale=k_scale, v_scale=k_scale.detach())


class GfxforgePrefillBackend(MLAPrefillBackend):
    """vLLM merges the results for the new tokens and for each chunk of the context, by their log-sum-exps."""

    @staticmethod
    def get_name() -> str:
        return MLA

    def run_prefill_new_tokens(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        return_softmax_lse: bool,
        out: Tensor | None = None,
        output_scale: Tensor | None = None,
    ) -> Tensor | tuple[Tensor, Tensor]:
        if out is not None or output_scale is not None:
            raise ValueError(f"{MLA}'s prefill takes neither out nor output_scale")
        batch = self._prefill_metadata
        lengths = batch.query_start_loc, batch.max_query_len
        result, lse = self._attend(q, k, v, lengths, lengths, "bottom_right")
        return (result, lse) if return_softmax_lse else result

    def run_prefill_context_chunk(
        self, chunk: Any, q: Tensor, k: Tensor, v: Tensor, out: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        if out is not None:
            raise ValueError(f"{MLA}'s prefill takes no out")
        queries, keys = (chunk.query_start_loc, chunk.max_query_len), (chunk.cu_seq_lens, chunk.max_seq_len)
        return self._attend(q, k, v, queries, keys, None)

    def _attend(
        self, q: Tensor, k: Tensor, v: Tensor, queries: tuple[Tensor, int], keys: tuple[Tensor, int], causal: str | None
    ) -> tuple[Tensor, Tensor]:
        """`queries` and `keys` are each the offsets and the longest length. The log-sum-exp is [heads, tokens]."""
        out, lse = varlen_attention(
            *(q, k, v, queries[0], keys[0]),
            max_seqlen_q=queries[1],
            max_seqlen_k=keys[1],
            return_lse=True,
            scale=self.scale,
            causal=causal,
        )
        report.served(CALLER)
        return out.contiguous(), lse.squeeze(-1).T.contiguous()
