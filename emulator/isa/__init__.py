"""What each instruction does. A module for each family registers the mnemonics that it decodes."""

from . import buffer, compare, control, convert, ds, dual, floating, image, integer, lanes, matrix, packed, scalar, vmem
from .registry import decode

FAMILIES = (buffer, compare, control, convert, ds, dual, floating, image, integer, lanes, matrix, packed, scalar, vmem)

__all__ = ["decode"]
