"""Lowers each instruction. A module for each family of the PTX manual registers its opcodes."""

from . import bits, cache, compare, control, convert, floating, fragments, image, integer, memory, mma, video, warp
from .op import lower_instruction

FAMILIES = (bits, cache, compare, control, convert, floating, fragments, image, integer, memory, mma, video, warp)

__all__ = ["lower_instruction"]
