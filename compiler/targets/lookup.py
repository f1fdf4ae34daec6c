"""Finds an architecture's target."""

from ...hardware.arch import Arch
from ..ir.builder import current
from .amdgpu import Amdgpu
from .base import Target
from .gfx1250 import Gfx1250
from .nvptx import Nvptx
from .rdna1 import Rdna1

_BY_ISA: dict[str, type[Target]] = {
    **dict.fromkeys(("gfx9", "gfx10", "gfx11", "gfx12"), Amdgpu),
    "gfx12.5": Gfx1250,
    "ptx": Nvptx,
}


def target_for(arch: Arch) -> Target:
    return Rdna1(arch) if arch.family == "rdna1" else _BY_ISA[arch.isa](arch)


def current_target() -> Target:
    """That of the kernel that is being traced."""
    return target_for(current().arch)
