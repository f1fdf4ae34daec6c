"""Translates PTX to AMD code objects that round as NVIDIA's GPUs do."""

from .source import Source, parse_ptx, read_ptx
from .syntax import PtxError
from .translation import Translation, translate

__all__ = ["PtxError", "Source", "Translation", "parse_ptx", "read_ptx", "translate"]
