"""The attention calls of real models, for most of which no kernel was tuned."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Shape:
    name: str
    batch: int
    heads: int
    kv_heads: int
    q_len: int
    kv_len: int
    head_dim: int
    causal: bool = False
    # A tensor: a float bias, or booleans that hide up to half of an entry's keys on the left.
    mask: Literal["bias", "padding", "causal padding"] | None = None

    def __str__(self) -> str:
        return self.name


MODEL_SHAPES = (
    Shape("Llama GQA causal", 2, 32, 8, 2048, 2048, 128, causal=True),
    Shape("Gemma d256", 1, 16, 8, 4096, 4096, 256, causal=True),
    Shape("Phi d96", 1, 32, 32, 4096, 4096, 96, causal=True),
    Shape("Flux", 1, 24, 24, 4608, 4608, 128),
    Shape("Wan video", 1, 12, 12, 32760, 32760, 128),
    Shape("SD1.5 d40", 2, 8, 8, 4096, 4096, 40),
    Shape("SD1.5 d80", 2, 8, 8, 1024, 1024, 80),
    Shape("SD1.5 d160", 2, 8, 8, 256, 256, 160),
    Shape("SDXL cross", 2, 10, 10, 4096, 77, 64),
    Shape("VAE d512", 1, 1, 1, 16384, 16384, 512),
    Shape("SigLIP d72", 16, 16, 16, 729, 729, 72),
    Shape("ViT", 128, 12, 12, 197, 197, 64),
    Shape("Swin d32", 2048, 4, 4, 49, 49, 32),
    Shape("padded causal batch", 4, 32, 8, 2048, 2048, 128, mask="causal padding"),
    Shape("BERT padding", 32, 12, 12, 512, 512, 64, mask="padding"),
    Shape("T5 bias", 8, 12, 12, 1024, 1024, 64, mask="bias"),
    Shape("dense decode", 1, 32, 8, 1, 16384, 128),
    Shape("dense decode, 1000 keys", 1, 32, 8, 1, 1000, 128),
    Shape("dense decode, masked", 2, 32, 8, 1, 16384, 128, mask="padding"),
    Shape("4 draft tokens", 1, 32, 8, 4, 16384, 128),
)
