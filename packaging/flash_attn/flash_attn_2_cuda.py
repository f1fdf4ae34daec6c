"""Takes the place of flash-attn's compiled extension."""

from gfxforge.integrations.flash_attn import bwd, fwd, fwd_kvcache, varlen_bwd, varlen_fwd
from gfxforge.integrations.flash_attn.random_ops import tag_random_ops

__all__ = ["bwd", "fwd", "fwd_kvcache", "varlen_bwd", "varlen_fwd"]

tag_random_ops()
