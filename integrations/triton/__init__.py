"""Runs unmodified Triton kernels on the emulator. docs/triton.md is the manual."""

from .context import emulate
from .emulation import Emulation, Launch

__all__ = ["Emulation", "Launch", "emulate"]
