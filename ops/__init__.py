"""Attention and KV-cache operations on NumPy arrays and torch tensors. docs/operations.md is their manual."""

from ..kernels.attention.specs import DecodeTuning
from .cache import append_kv, dequantize_kv
from .dense import attention, attention_backward
from .dropout import dropout_mask
from .flex import flex_attention
from .gemm import gemm
from .mods import BlockGrid
from .paged import unified_attention
from .sdpa import disable, enable, scaled_dot_product_attention
from .user_kernels import launch
from .varlen import varlen_attention, varlen_attention_backward

__all__ = [
    "BlockGrid",
    "DecodeTuning",
    "append_kv",
    "attention",
    "attention_backward",
    "dequantize_kv",
    "disable",
    "dropout_mask",
    "enable",
    "flex_attention",
    "gemm",
    "launch",
    "scaled_dot_product_attention",
    "unified_attention",
    "varlen_attention",
    "varlen_attention_backward",
]
