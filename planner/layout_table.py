"""The models that can be counted without Transformers. tests/planner/test_layouts.py holds each row to the built model.

The tables are closed: any other model is counted by building it.
"""

from dataclasses import dataclass, replace
from typing import Literal


@dataclass(frozen=True)
class Layout:
    """How a type of model differs from Llama."""

    mlp: Literal["gated", "fused gate", "plain"] = "gated"
    fused_qkv: bool = False
    norms: int = 2  # in a layer
    qk_norm: bool = False
    experts: bool = False
    learnt_positions: bool = False
    has_flash_attention: bool = True
    has_sdpa: bool = True
    # What the type takes where its config is silent; 0 where that follows from the other sizes.
    tied: bool = False
    kv_heads: int = 0
    head_dim: int = 0
    activation: str = ""
    dropout: bool = False
    sizes: tuple[int, ...] = ()  # of SIZES, which Transformers leaves out of a nested config if they are the defaults


SIZES = ("hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size", "vocab_size")

_GEMMA2 = Layout(norms=4, tied=True, kv_heads=4, head_dim=256)
_GPT2 = Layout("plain", fused_qkv=True, learnt_positions=True, tied=True, dropout=True)
_QWEN2_VL = Layout(kv_heads=8)
_QWEN3 = Layout(qk_norm=True, kv_heads=32, head_dim=128)
_QWEN3_MOE = Layout(qk_norm=True, experts=True, kv_heads=4)

LAYOUTS = {
    **dict.fromkeys(("diffllama", "granite", "olmo"), Layout()),
    **dict.fromkeys(("olmo2", "olmo3", "hunyuan_v1_dense"), Layout(qk_norm=True)),
    **dict.fromkeys(("olmoe", "flex_olmo"), Layout(qk_norm=True, experts=True)),
    **dict.fromkeys(("granitemoe", "granitemoeshared"), Layout(experts=True)),
    **dict.fromkeys(("mixtral", "phimoe"), Layout(experts=True, kv_heads=8)),
    **dict.fromkeys(("cwm", "exaone", "iquestcoder", "ministral3", "seed_oss"), Layout(kv_heads=8, head_dim=128)),
    **dict.fromkeys(("cohere", "cohere2"), Layout(norms=1, tied=True)),
    **dict.fromkeys(("gpt2", "gpt-sw3"), replace(_GPT2, activation="gelu_new")),
    "bitnet": Layout(norms=4, kv_heads=5),
    "bloom": Layout("plain", fused_qkv=True, tied=True, has_flash_attention=False, has_sdpa=False),
    "ernie4_5": Layout(tied=True, kv_heads=2, head_dim=128),
    "exaone4": Layout(qk_norm=True, kv_heads=32),
    "gemma": Layout(tied=True, kv_heads=16, head_dim=256, sizes=(3072, 28, 16, 24576, 256000)),
    "gemma2": replace(_GEMMA2, has_sdpa=False, sizes=(2304, 26, 8, 9216, 256000)),
    "gemma3_text": replace(_GEMMA2, qk_norm=True, sizes=(2304, 26, 8, 9216, 262208)),
    "glm": Layout("fused gate", kv_heads=2, head_dim=128),
    "glm4": Layout("fused gate", norms=4, kv_heads=2, head_dim=128),
    "gpt_bigcode": replace(_GPT2, kv_heads=1),
    "gpt_neox": Layout("plain", fused_qkv=True),
    "gpt_oss": Layout(experts=True, kv_heads=8, head_dim=64, has_sdpa=False),
    "granite_swa": Layout(tied=True, kv_heads=4, has_sdpa=False),
    "granitemoe_swa": Layout(experts=True, has_sdpa=False),
    "helium": Layout(kv_heads=20, head_dim=128),
    "hyperclovax": Layout(norms=4),
    "internlm3": Layout(kv_heads=2),
    "kolibri1": replace(_QWEN3_MOE, norms=4, head_dim=128),
    "llama": Layout(sizes=(4096, 32, 32, 11008, 32000)),
    "mellum": replace(_QWEN3_MOE, head_dim=128),
    "minimax_m2": Layout(qk_norm=True, experts=True, kv_heads=8, head_dim=128),
    "ministral": Layout(kv_heads=8),
    "mistral": Layout(kv_heads=8, sizes=(4096, 32, 32, 14336, 32000)),
    "opt": Layout("plain", learnt_positions=True, tied=True),
    "phi": Layout("plain", norms=1, activation="gelu_new"),
    "phi3": Layout("fused gate", fused_qkv=True),
    "qwen2": Layout(kv_heads=32, sizes=(4096, 32, 32, 22016, 151936)),
    "qwen2_moe": Layout(experts=True, kv_heads=16),
    "qwen3": _QWEN3,
    "qwen3_moe": _QWEN3_MOE,
    "smollm3": Layout(tied=True, kv_heads=4),
    "solar_open": Layout(experts=True, kv_heads=8, head_dim=128),
    "stablelm": Layout(kv_heads=32),
    "starcoder2": Layout("plain", tied=True, kv_heads=2),
    "vaultgemma": replace(_GEMMA2, norms=2, has_sdpa=False),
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
    **dict.fromkeys(("llava", "llava_next", "llava_next_video", "vipllava", "idefics3", "smolvlm"), "llama"),
    **dict.fromkeys(("aya_vision", "cohere2_vision"), "cohere2"),
    **dict.fromkeys(("gemma3", "shieldgemma2"), "gemma3_text"),
    **dict.fromkeys(("qwen2_5_omni", "qwen2_5_omni_thinker"), "qwen2_5_omni_text"),
    **dict.fromkeys(("qwen3_omni_moe", "qwen3_omni_moe_thinker"), "qwen3_omni_moe_text"),
    **{name: f"{name}_text" for name in ("qwen2_vl", "qwen2_5_vl", "qwen3_vl", "qwen3_vl_moe")},
    **dict.fromkeys(("got_ocr2", "internvl", "llava_onevision", "video_llama_3"), "qwen2"),
    "llava_onevision1_5": "qwen3",
    "mistral3": "mistral",
    "paligemma": "gemma",
    "qianfan_ocr": "qwen3",
}

# With any other value, each of these makes a model that no row describes.
ONLY_VALUES = {
    "add_cross_attention": False,
    "decoder_sparse_step": 1,
    "mlp_only_layers": [],
    "per_layer_config": {},
    "shared_intermediate_size": 0,
}

OTHER_NAMES = {
    "hidden_size": ("n_embd", "n_embed", "d_model"),
    "num_hidden_layers": ("n_layer", "n_layers", "num_layers", "depth", "encoder_layers"),
    "num_attention_heads": ("n_head", "n_heads"),
    "num_key_value_heads": ("num_kv_heads",),
    "intermediate_size": ("n_inner", "ffn_dim", "ffn_hidden_size"),
    "max_position_embeddings": ("n_positions",),
    "num_experts": ("num_local_experts", "n_routed_experts"),
}
