"""Finds the language model in a config that describes other parts too."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

NESTED = ("thinker_config", "text_config", "llm_config", "language_config")
INHERITED = ("model_type", "vocab_size", "tie_word_embeddings")  # by a nested config that lacks them


@dataclass(frozen=True)
class LanguageModel:
    values: Mapping[str, Any]  # its section, or the whole config
    path: tuple[str, ...] = ()  # the keys that lead to that section
    towers: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # the sections beside it, such as vision's
    parent: Mapping[str, Any] = field(default_factory=dict)  # the section that holds it


def find_language_model(config: Mapping[str, Any]) -> LanguageModel:
    """Of an omni model, this gives the thinker's parts. The others only turn its text into speech."""
    path: tuple[str, ...] = ()
    parent: Mapping[str, Any] = {}
    while key := next((key for key in NESTED if isinstance(config.get(key), Mapping)), None):
        path, parent, config = (*path, key), config, config[key]
    towers = {key: value for key, value in (parent or config).items() if key not in path and _is_tower(key, value)}
    return LanguageModel(config, path, towers, parent)


def _is_tower(key: str, value: object) -> bool:
    """Tools add sections too, such as transformers.js_config. Theirs hold neither a model_type nor a size."""
    if not isinstance(value, Mapping) or not key.endswith("_config") or key == "generation_config":
        return False
    return not value or "model_type" in value or any(type(each) is int for each in value.values())
