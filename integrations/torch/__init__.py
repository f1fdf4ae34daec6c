"""gfxforge behind torch's own attention. docs/pytorch.md is the manual."""

from .switch import disable, enable

__all__ = ["disable", "enable"]
