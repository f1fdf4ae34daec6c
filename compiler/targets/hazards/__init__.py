"""Checks machine code for what the hardware gets wrong, which no functional emulator sees."""

from collections.abc import Iterable, Sequence

from ....hardware.arch import Arch
from ....toolchain.code_object import KernelInfo
from ....toolchain.llvm import Line
from ..prologue import MissingPrologue, has_prologue
from .coexecution import Hazard, coexecution_hazards
from .errata import ERRATA, Breach, breaches


def has_hazards(arch: Arch) -> bool:
    """Whether there are rules to check its code against."""
    return arch.isa == "gfx12.5" or arch.family in ERRATA


def find_hazards(
    lines: Sequence[Line], arch: Arch, kernels: Iterable[KernelInfo] = ()
) -> Sequence[Hazard | MissingPrologue | Breach]:
    """The hazards in a disassembly: at the entries of those kernels, and along every path through its branches."""
    if arch.isa != "gfx12.5":
        return breaches(lines, ERRATA.get(arch.family, ()))
    bare = [MissingPrologue(kernel.name) for kernel in kernels if not has_prologue(lines, kernel.entry)]
    return [*bare, *coexecution_hazards(lines)]
