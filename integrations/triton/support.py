"""Finds out whether the installed Triton can compile for an architecture."""

import os
import re
import sys
import tempfile
from functools import cache

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from ...hardware.arch import Arch

_OLDEST = (3, 6)


def target_of(arch: Arch) -> GPUTarget:
    return GPUTarget("hip", arch.name, arch.wave_size)


def require_support(arch: Arch) -> None:
    version = triton.__version__
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < _OLDEST:
        raise ValueError(f"the emulator needs Triton 3.6 or later, not {version}")
    if triton.knobs.runtime.interpret:
        raise ValueError("TRITON_INTERPRET is set, so Triton would compile no machine code to emulate")
    if (other := triton.knobs.runtime.override_arch) and other != arch.name:
        raise ValueError(f"TRITON_OVERRIDE_ARCH is set, so Triton would compile for {other} and not for {arch}")
    if reason := _refusal(arch):
        known = "3.6.0 compiles for RDNA1 and RDNA2, 3.9.0 for gfx906, and none for gfx900 or gfx90c"
        raise ValueError(f"Triton {version} cannot compile for {arch} ({reason}). {known}")


def _probe(pointer):  # type: ignore[no-untyped-def]  # Triton would read an annotation as the argument's type
    tl.store(pointer, 1)


@cache
def _refusal(arch: Arch) -> str | None:
    """Triton has no list of targets. For one that it lacks, a pass fails and prints the whole module."""
    source = ASTSource(triton.jit(_probe), {"pointer": "*i32"})
    sys.stderr.flush()
    with tempfile.TemporaryFile("w+") as log, os.fdopen(os.dup(2)) as stderr:
        os.dup2(log.fileno(), 2)
        try:
            triton.compile(source, target_of(arch), {"enable_fp_fusion": False})
        except RuntimeError as error:
            log.seek(0)
            found = re.search(r"error: (.*)", log.read())
            return found[1] if found else str(error)
        finally:
            os.dup2(stderr.fileno(), 2)
    return None
