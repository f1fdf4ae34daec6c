"""The five functions of `flash_attn_2_cuda`, as flash-attn 2.8 calls them. docs/flash-attn.md is the manual."""

from .. import report
from .dense import bwd, fwd
from .kvcache import fwd_kvcache
from .varlen import varlen_bwd, varlen_fwd

__all__ = ["bwd", "fwd", "fwd_kvcache", "varlen_bwd", "varlen_fwd"]

report.start()
