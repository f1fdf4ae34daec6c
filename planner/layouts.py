"""Counts a model from its config alone, leaving out biases and norms."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from .layout_table import (
    EXPERT_SIZES,
    LAYOUTS,
    MULTIMODAL,
    ONLY_VALUES,
    OTHER_NAMES,
    SIZES,
    TIED_BY_TEXT_CONFIG,
    Layout,
)
from .model_shape import (
    ATTENTION_PROJECTIONS,
    Layer,
    Linears,
    ModelShape,
    UnknownModelError,
    saved_by_expert,
    saved_by_mlp,
)
from .sections import LanguageModel, find_language_model
from .training_config import whole_number

_BARE_SIZES = {*SIZES, "num_key_value_heads", "head_dim", "max_position_embeddings", "tie_word_embeddings"}


def count_layout(config: Mapping[str, object]) -> ModelShape:
    """Raises `UnknownModelError` for a type or an option that the tables do not hold."""
    language = find_language_model(config)
    values, outer_type = language.values, config.get("model_type")
    model_type = values.get("model_type") or language.parent.get("model_type") or outer_type
    if model_type is None:
        if not values.keys() <= _BARE_SIZES:
            raise UnknownModelError("it has no model_type")
        return _count(language, Layout()).assuming("it gives sizes and no model_type, so it is taken to be a Llama")
    layout = LAYOUTS.get(MULTIMODAL.get(str(model_type), str(model_type)))
    if layout is None:
        raise UnknownModelError(f"model_type {model_type!r} is not one of the built-in layouts")
    fixed = ONLY_VALUES | {"word_embed_proj_dim": values.get("hidden_size")}
    odd = [f"{key} of {values[key]!r}" for key, value in fixed.items() if values.get(key) not in (None, value)]
    odd += [] if outer_type in MULTIMODAL else language.towers
    if odd:
        raise UnknownModelError(f"no built-in layout of {outer_type or model_type!r} has its {odd[0]}")
    return _count(language, layout)


def count_stand_in(config: Mapping[str, object]) -> ModelShape:
    """A Llama or a Mixtral of the same widths, for a model whose size the user gives."""
    language = find_language_model(config)
    experts = tuple(key for key in EXPERT_SIZES if _size(language.values, key))
    layout = Layout(experts=experts if "num_experts" in experts else ())
    width = _size(language.values, layout.mlp_key) or 4 * _size(language.values, "hidden_size")
    return _count(replace(language, values={**language.values, layout.mlp_key: width}, towers={}), layout)


def _count(language: LanguageModel, layout: Layout) -> ModelShape:
    values, notes = _with_defaults(language, layout)
    hidden, layers, heads, _, vocab = (_size(values, key) for key in SIZES)
    if not _size(values, "head_dim") and hidden % heads:
        raise UnknownModelError(f"it has no head_dim, and {heads} heads do not divide hidden_size {hidden}")
    head_dim = _size(values, "head_dim") or hidden // heads
    kv_heads = _size(values, "num_key_value_heads") or heads
    widths = [heads * head_dim, kv_heads * head_dim, kv_heads * head_dim]
    attention = _block(hidden, [sum(widths)] if layout.fused_qkv else widths, heads * head_dim)

    width = _size(values, "intermediate_size") or 4 * hidden
    experts, visited, expert_width, shared_width = (
        _size(values, key) if key in layout.experts else 0 for key in EXPERT_SIZES
    )
    expert_params = 3 * hidden * (expert_width or width)
    width = shared_width if experts else width
    mlp = _block(hidden, {"gated": [width, width], "fused gate": [2 * width], "plain": [width]}[layout.mlp], width)
    activation = values.get("activation_function") or values.get("hidden_act") or layout.activation
    layer = Layer(
        heads=heads,
        kv_heads=kv_heads,
        head_dim=head_dim,
        attention_adapted=attention,
        mlp_adapted=() if experts else mlp,
        mlp_saved=saved_by_mlp(mlp, hidden, activation) + visited * saved_by_expert(expert_params, hidden),
        norms=layout.norms,
        qk_norm=layout.qk_norm,
    )

    positions = _size(values, "max_position_embeddings") or layout.learnt_positions
    rows = vocab * (1 if _is_tied(language, layout) else 2) + (layout.learnt_positions and positions)
    linear_params = layers * sum(inputs * outputs for inputs, outputs in attention + mlp)
    routed_params = layers * experts * (expert_params + hidden)  # each has a row of the router
    tower_params = sum(_tower_params(key, tower, hidden) for key, tower in language.towers.items())
    notes += [f"its {key} is counted as a plain transformer, and taken to be unused" for key in language.towers]
    adapted = Counter(layer.attention_adapted + layer.mlp_adapted)
    return ModelShape(
        name="this model",
        params=rows * hidden + linear_params + routed_params + tower_params,
        quantisable_params=linear_params,
        hidden=hidden,
        vocab=vocab,
        layers=layers,
        layer=layer,
        adapted=Counter({linear: layers * count for linear, count in adapted.items()}),
        target_modules=ATTENTION_PROJECTIONS if experts else (),
        softcapped_logits=bool(values.get("final_logit_softcapping")),
        attention_dropout=bool(values.get("attention_dropout", values.get("attn_pdrop", layout.dropout))),
        sliding_window=_size(values, "sliding_window") if values.get("use_sliding_window", True) else 0,
        max_positions=positions,
        has_flash_attention=layout.has_flash_attention,
        has_sdpa=layout.has_sdpa,
        takes_gfxforge=layout.takes_gfxforge,
        assumptions=tuple(notes),
    )


def _size(values: Mapping[str, object], key: str) -> int:
    """The value under any of the key's names; 0 when it is absent, null or 0."""
    names = [name for name in (key, *OTHER_NAMES.get(key, ())) if values.get(name) not in (None, 0)]
    sizes = {whole_number(name, values[name], limit=2**31) for name in names}
    if len(sizes) > 1:
        raise UnknownModelError(f"its {' and '.join(names)} differ")
    return max(sizes, default=0)


def _with_defaults(language: LanguageModel, layout: Layout) -> tuple[dict[str, object], list[str]]:
    """The values with the layout's defaults filled in, and what to tell the user of that."""
    head_sizes = {"head_dim": layout.head_dim, "num_key_value_heads": layout.kv_heads}
    values: dict[str, object] = {"vocab_size": language.parent.get("vocab_size"), **head_sizes, **language.values}
    values["intermediate_size"] = _size(values, layout.mlp_key)
    if layout.classic:
        values |= head_sizes if values.get("multi_query", True) else dict.fromkeys(head_sizes)
    given = [key for key in SIZES if _size(values, key)]
    defaults = {key: size for key, size in zip(SIZES, layout.sizes, strict=False) if language.path and key not in given}
    values |= defaults

    required = list(SIZES)
    if layout.classic or "moe_intermediate_size" in layout.experts:
        required.remove("intermediate_size")
    if missing := ", ".join(key for key in required if not _size(values, key)):
        # Transformers would fill these in. But a file that gives some of its sizes has lost the others by mistake.
        error = ValueError if given and not language.path else UnknownModelError
        raise error(f"{'.'.join(language.path) or 'it'} has no {missing}")
    if missing := ", ".join(key for key in layout.experts if not _size(values, key)):
        raise UnknownModelError(f"it has no {missing}")
    return values, [f"the model type's defaults stand in for the missing {', '.join(defaults)}"] if defaults else []


def _block(hidden: int, ups: list[int], down: int) -> Linears:
    return (*((hidden, up) for up in ups), (down, hidden))


def _is_tied(language: LanguageModel, layout: Layout) -> bool:
    given = [each.get("tie_word_embeddings") for each in (language.parent, language.values)]
    if bad := [tied for tied in given if tied not in (None, True, False)]:
        raise ValueError(f"tie_word_embeddings must be true or false, not {bad[0]!r}")
    outer, inner = given if language.path else (given[1], None)
    if inner and language.parent.get("model_type") in TIED_BY_TEXT_CONFIG:
        return True
    tied = inner if outer is None and not language.towers else outer
    return layout.tied if tied is None else bool(tied)


def _tower_params(key: str, tower: Mapping[str, object], language_hidden: int) -> int:
    hidden = _size(tower, "embed_dim") or _size(tower, "hidden_size")
    matrices = 3 if tower.get("hidden_act") == "silu" else 2
    width = _size(tower, "intermediate_size") or 4 * hidden
    blocks = _size(tower, "num_hidden_layers") * hidden * (4 * hidden + matrices * width)
    if not blocks:
        raise UnknownModelError(f"its {key} does not give its size")
    # Qwen's towers merge neighbouring patches with an MLP at their end, and at each layer that they tap.
    merged = hidden * _size(tower, "spatial_merge_size") ** 2
    taps = tower.get("deepstack_visual_indexes")
    mergers = 1 + (len(taps) if isinstance(taps, list | tuple) else 0)
    return blocks + mergers * merged * (merged + language_hidden)
