"""Float64 references and error limits. They use NumPy only, and import nothing else of gfxforge."""

from .backward import Gradients, attention_backward
from .dense import Floats, Reference, attention, widen
from .dropout import dropout_mask
from .varlen import varlen_attention, varlen_attention_backward

__all__ = [
    "Floats",
    "Gradients",
    "Reference",
    "attention",
    "attention_backward",
    "dropout_mask",
    "varlen_attention",
    "varlen_attention_backward",
    "widen",
]
