"""gfxforge behind torch's own `scaled_dot_product_attention`. docs/pytorch.md is the manual."""

from .switch import disable, enable

__all__ = ["disable", "enable"]
