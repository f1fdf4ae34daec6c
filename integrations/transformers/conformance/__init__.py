"""Compares gfxforge with eager attention, in a tiny model of each causal-LM type that Transformers has."""

from .compare import LIMIT, Result, Status, check, logit_error, model_types

__all__ = ["LIMIT", "Result", "Status", "check", "logit_error", "model_types"]
