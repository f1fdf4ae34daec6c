"""Reads the shape of a model of Transformers from its modules."""

import inspect
import re
from collections import Counter
from collections.abc import Sequence

import transformers
from torch import nn
from transformers.pytorch_utils import Conv1D

from ..integrations.transformers.source import branch_for_special_kernels, calls_back_end
from .model_shape import Layer, Linears, ModelShape, saved_by_expert, saved_by_mlp

# Transformers has no base class for attention, but its models name that module alike.
_ATTENTION = re.compile(r"att(n|ention)", re.IGNORECASE)
# PEFT takes these names for a layer's experts, which it can adapt only without dropout, DoRA or quantisation.
_EXPERT_NAMES = {"gate", "gate_proj", "up_proj", "down_proj"}


def read_shape(model: transformers.PreTrainedModel, *, with_towers: bool) -> ModelShape:
    config, head = model.config.get_text_config(decoder=True), model.get_output_embeddings()
    decoder = model if model.get_decoder() is head else model.get_decoder()
    counted = model if with_towers else nn.ModuleList([decoder, head])
    stacks = [module for module in decoder.modules() if isinstance(module, nn.ModuleList)]
    stack = max(stacks, key=_params)
    hidden = _number([config], "hidden_size") or model.get_input_embeddings().embedding_dim

    targets = _target_modules(stack)
    linears = {name: module for name, module in _linears(counted).items() if module is not head}
    layers = Counter(_layer(layer, config, hidden, targets) for layer in stack)
    most_common = layers.most_common(1)[0][0]
    notes = ["its layers differ, so the activations are estimated from the most common one"] if len(layers) > 1 else []
    if any(isinstance(module, nn.Conv1d) for module in stack.modules()) or not most_common.heads:
        notes.append("the state of its recurrent layers is not counted; without fused kernels it is large")
    if _params(counted) > _params(nn.ModuleList([decoder, head])) and model.config is not config:
        notes.append("the input is taken to be text, so only the weights of its towers are counted")
    parts = [module for module in model.modules() if isinstance(module, transformers.PreTrainedModel)]
    has_window = _get(config, "use_sliding_window") is not False
    return ModelShape(
        name="this model",
        params=_params(counted),
        quantisable_params=sum(weight.numel() for weight in {module.weight for module in linears.values()}),
        hidden=hidden,
        vocab=head.out_features if isinstance(head, nn.Linear) else _number([config], "vocab_size"),
        layers=max(len(stack), _number([config], "num_hidden_layers")),  # some run a layer more than once
        layer=most_common,
        adapted=Counter(_sizes(linears, targets)),
        target_modules=targets,
        softcapped_logits=bool(_get(config, "final_logit_softcapping")),
        attention_dropout=bool(_get(config, "attention_dropout") or _get(config, "attn_pdrop")),
        sliding_window=_number([config], "sliding_window") if has_window else 0,
        max_positions=_number([config], "max_position_embeddings"),
        has_flash_attention=all(_get(p, "_supports_flash_attn") or _get(p, "_supports_flash_attn_2") for p in parts),
        has_sdpa=all(part._supports_sdpa for part in parts),
        takes_gfxforge=_takes_gfxforge(model, stack),
        has_loss_function="loss_function" in inspect.unwrap(type(model).forward).__code__.co_names,
        assumptions=tuple(notes),
    )


def _takes_gfxforge(model: nn.Module, stack: nn.ModuleList) -> bool:
    everywhere: set[type] = {type(module) for module in model.modules()}
    in_layers: set[type] = {type(module) for module in stack.modules()}
    return any(map(calls_back_end, in_layers)) and not any(map(branch_for_special_kernels, everywhere))


def _layer(layer: nn.Module, config: transformers.PretrainedConfig, hidden: int, targets: tuple[str, ...]) -> Layer:
    modules = list(layer.modules())
    attentions = [module for name, module in layer.named_modules() if _ATTENTION.search(name)]
    heads = _number([config], "num_attention_heads") or _number(attentions, "num_heads", "n_heads")
    groups = _number(modules, "num_key_value_groups")
    linears = {name: module for name, module in _linears(layer).items() if not _is_routed(name)}
    attention = {name: module for name, module in linears.items() if _ATTENTION.search(name)}
    mlp = {name: module for name, module in linears.items() if name not in attention}
    norms = [name for name, module in layer.named_modules() if type(module).__name__.endswith("Norm")]
    qk_norms = [name for name in norms if _leaf(name).startswith(("q", "k"))]
    activation = _get(config, "activation_function") or _get(config, "hidden_act")
    visited = _number([config, *modules], "num_experts_per_tok", "top_k") if _expert_params(layer) else 0
    return Layer(
        heads=heads,
        kv_heads=heads // groups if groups else _number([*modules, config], "num_key_value_heads") or heads,
        head_dim=heads and (_number(modules, "qk_head_dim", "head_dim") or hidden // heads),
        attention_adapted=_sizes(attention, targets),
        mlp_adapted=_sizes(mlp, targets),
        mlp_saved=saved_by_mlp(_sizes(mlp), hidden, activation)
        + visited * saved_by_expert(_expert_params(layer), hidden),
        norms=len(norms) - len(qk_norms),
        qk_norm=bool(qk_norms),
    )


def _target_modules(stack: nn.ModuleList) -> tuple[str, ...]:
    """The names of the modules to adapt, where PEFT's "all-linear" would not do."""
    names = [name for name in _linears(stack) if not _leaf(name).isdigit()]  # a number would match a layer too
    barred = set()
    if any(map(_expert_params, stack)):
        mlp = [name for name in names if not _ATTENTION.search(name) and "mixer" not in name]
        barred |= {*_EXPERT_NAMES, *map(_leaf, mlp)}
    if any(hasattr(module, "A_log") and hasattr(module, "D") for module in stack.modules()):
        barred.add("out_proj")  # Mamba's kernels read its weight directly, so PEFT refuses it
    return tuple(dict.fromkeys(_leaf(name) for name in names if barred and _leaf(name) not in barred))


def _expert_params(layer: nn.Module) -> int:
    """The size of one routed expert, whether they are stacked in one weight or listed."""
    weights = [(name, weight) for name, weight in layer.named_parameters() if _is_routed(name)]
    stacked = sum(weight.shape[1:].numel() for _, weight in weights if weight.ndim == 3)
    return stacked or sum(weight.numel() for name, weight in weights if "experts.0." in name)


def _is_routed(name: str) -> bool:
    return "experts" in name.split(".")


def _linears(parent: nn.Module) -> dict[str, nn.Linear | Conv1D]:
    return {name: module for name, module in parent.named_modules() if isinstance(module, nn.Linear | Conv1D)}


def _sizes(linears: dict[str, nn.Linear | Conv1D], targets: tuple[str, ...] = ()) -> Linears:
    chosen = [module for name, module in linears.items() if not targets or _leaf(name) in targets]
    return tuple(
        (each.nx, each.nf) if isinstance(each, Conv1D) else (each.in_features, each.out_features) for each in chosen
    )


def _params(module: nn.Module) -> int:
    return sum(weight.numel() for weight in module.parameters())


def _leaf(name: str) -> str:
    return name.rpartition(".")[2]


def _get(owner: object, name: str) -> object:
    try:
        return getattr(owner, name, None)
    except RuntimeError:  # raised by a config whose layers differ in it
        return None


def _number(owners: Sequence[object], *names: str) -> int:
    """The first positive integer that one of them has under one of the names, or 0."""
    values = (_get(owner, name) for owner in owners for name in names)
    return next((value for value in values if type(value) is int and value > 0), 0)
