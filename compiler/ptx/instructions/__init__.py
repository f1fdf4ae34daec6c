"""Lowers each instruction. A module for each family of the PTX manual registers its opcodes."""

from . import bits, compare, control, convert, floating, image, integer, memory, video, warp
from .op import lower_instruction

FAMILIES = (bits, compare, control, convert, floating, image, integer, memory, video, warp)

__all__ = ["lower_instruction"]
