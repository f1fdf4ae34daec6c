"""Translates PTX to AMD code objects that round as NVIDIA's GPUs do."""

from .source import Source, parse_ptx, read_ptx
from .syntax import PtxError

__all__ = ["PtxError", "Source", "parse_ptx", "read_ptx"]
