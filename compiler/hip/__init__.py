"""Compiles HIP source to a code object: hiprtc is the front end, and the locked LLVM makes the machine code."""

from .compilation import CompiledHip, HipError, compile_hip

__all__ = ["CompiledHip", "HipError", "compile_hip"]
