"""The models that can be counted without Transformers. tests/planner/test_sizes.py checks each row.

The tables are closed: any other model is counted by building it.
"""

from dataclasses import dataclass, replace
from typing import Literal


@dataclass(frozen=True)
class Layout:
    """How a type of model differs from Llama."""

    mlp: Literal["gated", "fused gate", "plain"] = "gated"
    mlp_key: str = "intermediate_size"  # of its width
    fused_qkv: bool = False
    norms: int = 2  # in a layer
    qk_norm: bool = False
    experts: tuple[str, ...] = ()  # the keys of EXPERT_SIZES that it reads, which its config must give
    classic: bool = False  # as GPT-2: the heads split the hidden size, and the MLP is four times it by default
    has_flash_attention: bool = True
    has_sdpa: bool = True
    takes_gfxforge: bool = True
    # The type's defaults for keys that its config omits; 0 where that follows from the other sizes.
    tied: bool = False
    learnt_positions: int = 0
    kv_heads: int = 0
    head_dim: int = 0
    activation: str = ""
    dropout: bool = False
    sizes: tuple[int, ...] = ()  # of SIZES, which Transformers leaves out of a nested config if they are the defaults


SIZES = ("hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size", "vocab_size")

_ROUTED = ("num_experts", "num_experts_per_tok")
_NARROW = (*_ROUTED, "moe_intermediate_size")
EXPERT_SIZES = (*_NARROW, "shared_expert_intermediate_size")

_GEMMA2 = Layout(norms=4, tied=True, kv_heads=4, head_dim=256)
_NEOX = Layout("plain", fused_qkv=True, classic=True)
_GPT2 = replace(_NEOX, mlp_key="n_inner", learnt_positions=1024, tied=True, dropout=True)
_QWEN2_VL = Layout(kv_heads=8)
_QWEN3 = Layout(qk_norm=True, kv_heads=32, head_dim=128)
_QWEN3_MOE = Layout(qk_norm=True, experts=_NARROW, kv_heads=4)

LAYOUTS = {
    **dict.fromkeys(("granite", "olmo"), Layout()),
    **dict.fromkeys(("olmo2", "olmo3"), Layout(qk_norm=True)),
    **dict.fromkeys(("mixtral", "phimoe"), Layout(experts=_ROUTED, kv_heads=8)),
    **dict.fromkeys(("ministral3", "seed_oss"), Layout(kv_heads=8, head_dim=128)),
    **dict.fromkeys(("cohere", "cohere2"), Layout(norms=1, tied=True)),
    "bloom": replace(_NEOX, mlp_key="", tied=True, has_flash_attention=False, has_sdpa=False, takes_gfxforge=False),
    "ernie4_5": Layout(tied=True, kv_heads=2, head_dim=128),
    "gemma": Layout(tied=True, kv_heads=16, head_dim=256, sizes=(3072, 28, 16, 24576, 256000)),
    "gemma2": replace(_GEMMA2, has_sdpa=False, sizes=(2304, 26, 8, 9216, 256000)),
    "gemma3_text": replace(_GEMMA2, qk_norm=True, sizes=(2304, 26, 8, 9216, 262208)),
    "glm": Layout("fused gate", kv_heads=2, head_dim=128),
    "glm4": Layout("fused gate", norms=4, kv_heads=2, head_dim=128),
    "gpt2": replace(_GPT2, activation="gelu_new"),
    "gpt_bigcode": replace(_GPT2, kv_heads=1),
    "gpt_neox": _NEOX,
    "gpt_oss": Layout(experts=_ROUTED, kv_heads=8, head_dim=64, has_sdpa=False),
    "llama": Layout(sizes=(4096, 32, 32, 11008, 32000)),
    "mistral": Layout(kv_heads=8, sizes=(4096, 32, 32, 14336, 32000)),
    "olmoe": Layout(qk_norm=True, experts=_ROUTED),
    "opt": Layout("plain", "ffn_dim", classic=True, learnt_positions=2048, tied=True),
    "phi": Layout("plain", norms=1, activation="gelu_new"),
    "phi3": Layout("fused gate", fused_qkv=True),
    "qwen2": Layout(kv_heads=32, sizes=(4096, 32, 32, 22016, 151936)),
    "qwen2_moe": Layout(experts=EXPERT_SIZES, kv_heads=16),
    "qwen3": _QWEN3,
    "qwen3_moe": _QWEN3_MOE,
    "smollm3": Layout(tied=True, kv_heads=4),
    "starcoder2": Layout("plain", tied=True, kv_heads=2),
    # These occur only inside the models below.
    "qwen2_vl_text": _QWEN2_VL,
    "qwen2_5_vl_text": _QWEN2_VL,
    "qwen2_5_omni_text": Layout(kv_heads=4),
    "qwen3_vl_text": _QWEN3,
    "qwen3_vl_moe_text": replace(_QWEN3_MOE, kv_heads=16),
    "qwen3_omni_moe_text": _QWEN3_MOE,
}

# Models whose towers are close to plain transformers, each with the default type of its language model.
MULTIMODAL = {
    **dict.fromkeys(("llava", "llava_next", "idefics3", "smolvlm"), "llama"),
    **dict.fromkeys(("qwen2_5_omni", "qwen2_5_omni_thinker"), "qwen2_5_omni_text"),
    **dict.fromkeys(("qwen3_omni_moe", "qwen3_omni_moe_thinker"), "qwen3_omni_moe_text"),
    **{name: f"{name}_text" for name in ("qwen2_vl", "qwen2_5_vl", "qwen3_vl", "qwen3_vl_moe")},
    "gemma3": "gemma3_text",
    "paligemma": "gemma",
}
TIED_BY_TEXT_CONFIG = ("llava", "qwen2_vl", "qwen2_5_vl")  # the others read only their own tie_word_embeddings

# With any other value, each of these makes a model that no row describes.
ONLY_VALUES = {
    "add_cross_attention": False,
    "decoder_sparse_step": 1,
    "mlp_only_layers": [],
    "per_layer_config": {},
}

OTHER_NAMES = {
    "hidden_size": ("n_embd", "n_embed", "d_model"),
    "num_hidden_layers": ("n_layer", "n_layers", "num_layers", "depth", "encoder_layers"),
    "num_attention_heads": ("n_head", "n_heads"),
    "max_position_embeddings": ("n_positions",),
    "num_experts": ("num_local_experts", "n_routed_experts"),
}
