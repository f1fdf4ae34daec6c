"""Stand-ins for a model of which only the size is known."""

import math
from dataclasses import replace

from .layout_table import SIZES
from .layouts import count_layout
from .model_shape import ModelShape
from .param_count import format_params

_KEYS = (*SIZES, "num_key_value_heads", "tie_word_embeddings")
# Qwen's large vocabulary errs on the safe side.
_MODELS = {
    "SmolLM2-135M": (576, 30, 9, 1536, 49152, 3, True),
    "Qwen2.5-0.5B": (896, 24, 14, 4864, 151936, 2, True),
    "Qwen2.5-1.5B": (1536, 28, 12, 8960, 151936, 2, True),
    "Qwen2.5-3B": (2048, 36, 16, 11008, 151936, 2, True),
    "Qwen2.5-7B": (3584, 28, 28, 18944, 152064, 4, False),
    "Qwen2.5-14B": (5120, 48, 40, 13824, 152064, 8, False),
    "Qwen2.5-32B": (5120, 64, 40, 27648, 152064, 8, False),
    "Qwen2.5-72B": (8192, 80, 64, 29568, 152064, 8, False),
}


def _shape(name: str, **changes: int) -> ModelShape:
    sizes = dict(zip(_KEYS, _MODELS[name], strict=True)) | changes
    return replace(count_layout({"model_type": "llama", **sizes}), name=name)


TYPICAL_SHAPES = tuple(_shape(name) for name in _MODELS)


def typical_shape(params: int) -> ModelShape:
    """The nearest well-known shape, with as many layers as bring it to `params`."""
    nearest = min(TYPICAL_SHAPES, key=lambda shape: abs(math.log(shape.params / params)))
    more_layers = round((params - nearest.params) * nearest.layers / nearest.quantisable_params)
    return replace(
        _shape(nearest.name, num_hidden_layers=max(1, nearest.layers + more_layers)),
        name=f"a {format_params(params)} model",
        params=params,
        assumptions=(
            f"only the size is known, so the widths and the vocabulary ({nearest.vocab:,}) are {nearest.name}'s; "
            "the model's config.json gives a closer estimate",
        ),
    )
