"""Reads a model's shape from its Hugging Face `config.json`."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .model_shape import Block, ModelShape
from .training_config import whole_number

MAX_CONFIG_BYTES = 16 * 2**20

_LLAMA = Block()
_GEMMA3 = Block(norms=4, qk_norm=True)
_PLAIN_MLP = Block(gated_mlp=False, mlp_saved=1)
_PLAIN_MLP_FUSED_QKV = Block(gated_mlp=False, mlp_saved=1, fused_qkv=True)
_BLOCKS = {
    **dict.fromkeys(("llama", "mistral", "mixtral", "qwen2", "qwen2_moe", "gemma", "granite", "smollm3"), _LLAMA),
    **dict.fromkeys(("qwen3", "qwen3_moe", "olmo2"), Block(qk_norm=True)),
    **dict.fromkeys(("gemma3", "gemma3_text"), _GEMMA3),
    **dict.fromkeys(("opt", "starcoder2"), _PLAIN_MLP),
    **dict.fromkeys(("gpt_neox", "bloom", "gpt_bigcode"), _PLAIN_MLP_FUSED_QKV),
    "gemma2": Block(norms=4),
    "phi3": Block(fused_qkv=True, fused_gate=True),
    # These two write GELU out in elementary operations, some of which autocast runs in float32.
    "gpt2": Block(gated_mlp=False, mlp_saved=7, fused_qkv=True),
    "phi": Block(gated_mlp=False, mlp_saved=7, norms=1),
}
_TIED_BY_DEFAULT = ("gemma", "gpt2", "gpt_bigcode", "opt", "bloom", "starcoder2", "cohere", "smollm3")
# Transformers saves a nested config without the values that equal its model type's defaults.
_SIZES = (
    "hidden_size",
    "num_hidden_layers",
    "num_attention_heads",
    "num_key_value_heads",
    "intermediate_size",
    "vocab_size",
)
_DEFAULT_SIZES = {
    "llama": (4096, 32, 32, None, 11008, 32000),
    "mistral": (4096, 32, 32, 8, 14336, 32000),
    "qwen2": (4096, 32, 32, 32, 22016, 151936),
    "gemma": (3072, 28, 16, 16, 24576, 256000),
    "gemma2": (2304, 26, 8, 4, 9216, 256000),
    "gemma3_text": (2304, 26, 8, 4, 9216, 262208),
}
_DEFAULT_HEAD_DIMS = {"gemma": 256, "gemma2": 256, "gemma3_text": 256, "qwen3": 128}
_NESTED = ("text_config", "llm_config", "language_config")
_OTHER_NAMES = {
    "hidden_size": ("n_embd", "n_embed", "d_model"),
    "num_hidden_layers": ("n_layer", "n_layers", "num_layers", "depth"),
    "num_attention_heads": ("n_head", "n_heads"),
    "num_key_value_heads": ("num_kv_heads",),
    "intermediate_size": ("n_inner", "ffn_dim", "ffn_hidden_size"),
    "max_position_embeddings": ("n_positions",),
    "num_experts": ("num_local_experts", "n_routed_experts"),
}


class _Section:
    """One JSON object of the file, whose numbers are checked as they are read."""

    def __init__(self, values: Mapping[str, Any], where: str) -> None:
        self.values = values
        self.where = where

    def get(self, key: str) -> int:
        """The value under any of the key's names; 0 when it is absent, null or 0."""
        for name in (key, *_OTHER_NAMES.get(key, ())):
            if self.values.get(name) not in (None, 0):
                return whole_number(f"{self.where}: {name}", self.values[name], limit=2**31)
        return 0

    def fill_in(self, defaults: Mapping[str, Any]) -> list[str]:
        """Takes the defaults of the keys that have no value, and returns those keys."""
        taken = {key: value for key, value in defaults.items() if value and not self.get(key)}
        self.values = {**self.values, **taken}
        return list(taken)

    def require(self, *keys: str) -> list[int]:
        if missing := [key for key in keys if not self.get(key)]:
            raise ValueError(
                f"{self.where} has no {', '.join(missing)}. Add what is missing to a copy of the file, or give the "
                "number of parameters instead"
            )
        return [self.get(key) for key in keys]


def read_model_config(source: str | os.PathLike[str] | Mapping[str, Any]) -> ModelShape:
    """The shape in a `config.json`, in the folder that holds one, or in its parsed contents."""
    if isinstance(source, Mapping):
        return _shape(source, "the model's config")
    path = Path(source)
    if path.is_dir():
        path /= "config.json"
    return _shape(_load(path), str(path))


def _load(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_CONFIG_BYTES + 1)
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > MAX_CONFIG_BYTES:
        raise ValueError(f"{path} is larger than {MAX_CONFIG_BYTES >> 20} MiB, so it is not a model's config.json")
    try:
        # Only numbers and ASCII names are read, so a comment in a legacy encoding does no harm.
        config = json.loads(data.decode(json.detect_encoding(data), errors="replace"))
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not valid JSON: {error}") from None
    if not isinstance(config, dict):
        raise ValueError(f"{path} is not a model's config.json, which holds one JSON object")
    return config


def _shape(config: Mapping[str, Any], where: str) -> ModelShape:
    if "peft_type" in config:
        base = config.get("base_model_name_or_path") or "the base model"
        raise ValueError(f"{where} describes an adapter; give the config.json of {base}")
    nested = next((key for key in _NESTED if isinstance(config.get(key), Mapping)), None)
    text = _Section(config[nested], f"{nested} in {where}") if nested else _Section(config, where)
    if config.get("is_encoder_decoder"):
        raise ValueError(f"{where} describes an encoder-decoder model; only causal language models can be planned")

    model_type = str(text.values.get("model_type") or config.get("model_type") or "").lower()
    block = _BLOCKS.get(model_type, _LLAMA)
    text.fill_in({"vocab_size": config.get("vocab_size"), "head_dim": _DEFAULT_HEAD_DIMS.get(model_type)})
    defaulted = []
    if nested and model_type in _DEFAULT_SIZES:
        defaulted = text.fill_in(dict(zip(_SIZES, _DEFAULT_SIZES[model_type], strict=True)))
    experts = text.get("num_experts")
    required = ["hidden_size", "num_hidden_layers", "num_attention_heads", "vocab_size"]
    if block.gated_mlp and not text.get("moe_intermediate_size"):
        required.append("intermediate_size")
    hidden, layers, heads, vocab, *_ = text.require(*required)
    if not text.get("head_dim") and hidden % heads:
        raise ValueError(f"{text.where} has no head_dim, and {heads} heads do not divide hidden_size {hidden}")

    intermediate = text.get("intermediate_size") or 4 * hidden
    expert_intermediate = (text.get("moe_intermediate_size") or intermediate) if experts else 0
    if experts:
        intermediate = text.get("shared_expert_intermediate_size") or text.get("n_shared_experts") * expert_intermediate
    vision_params = _vision_params(config, where)
    return ModelShape(
        name=f"this {model_type} model" if model_type else "this model",
        layers=layers,
        hidden=hidden,
        heads=heads,
        kv_heads=text.get("num_key_value_heads")
        or (1 if text.values.get("multi_query", model_type == "gpt_bigcode") else heads),
        head_dim=text.get("head_dim") or hidden // heads,
        intermediate=intermediate,
        vocab=vocab,
        tied_embeddings=_is_tied(text, config, model_type),
        block=block,
        softcapped_logits=bool(text.values.get("final_logit_softcapping")),
        attention_dropout=bool(
            text.values.get("attention_dropout", text.values.get("attn_pdrop", model_type == "gpt2"))
        ),
        sliding_window=text.get("sliding_window") if text.values.get("use_sliding_window", True) else 0,
        max_positions=text.get("max_position_embeddings"),
        experts=experts,
        experts_per_token=text.require("num_experts_per_tok")[0] if experts else 0,
        expert_intermediate=expert_intermediate,
        other_params=vision_params,
        assumptions=_assumptions(config, model_type, defaulted, experts, vision_params),
    )


def _is_tied(text: _Section, config: Mapping[str, Any], model_type: str) -> bool:
    tied = text.values.get("tie_word_embeddings", config.get("tie_word_embeddings"))
    if tied not in (None, True, False):
        raise ValueError(f"{text.where}: tie_word_embeddings must be true or false, not {tied!r}")
    return model_type.startswith(_TIED_BY_DEFAULT) if tied is None else bool(tied)


def _vision_params(config: Mapping[str, Any], where: str) -> int:
    if not isinstance(config.get("vision_config"), Mapping):
        return 0
    vision = _Section(config["vision_config"], f"vision_config in {where}")
    width = vision.get("embed_dim") or vision.get("hidden_size")
    return vision.get("num_hidden_layers") * width * (4 * width + 2 * (vision.get("intermediate_size") or 4 * width))


def _assumptions(
    config: Mapping[str, Any], model_type: str, defaulted: list[str], experts: int, vision_params: int
) -> tuple[str, ...]:
    assumptions = []
    if model_type not in _BLOCKS:
        assumptions.append(f"model_type {model_type!r} is not one that the estimate knows; Llama's layer stands in")
    if defaulted:
        assumptions.append(f"{model_type}'s defaults stand in for the missing {', '.join(defaulted)}")
    if experts:
        assumptions.append("every layer is taken to have experts, which get no adapter and are not quantised")
    if "vision_config" in config:
        counted = "only its weights are counted" if vision_params else "its size is not given, so it is not counted"
        assumptions.append(f"the vision tower is taken to be unused: {counted}")
    if "quantization_config" in config:
        assumptions.append("quantization_config is ignored: the weights are counted as the plan loads them")
    return tuple(assumptions)
