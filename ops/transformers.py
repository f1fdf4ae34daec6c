"""The released name of `gfxforge.integrations.transformers`. Importing either registers the back end."""

from ..integrations.transformers import NAME, attention_forward

__all__ = ["NAME", "attention_forward"]
