"""Compiles LLVM IR to a linked code object, or to PTX for an NVIDIA GPU."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, TypeVar

from ..hardware.arch import Arch
from ..toolchain import locked_llvmlite
from ..toolchain.forking import delaying_fork, slow_cached_property
from ..toolchain.llvm import OBJECT_FEATURES
from .isolation import isolated
from .targets.base import Target
from .targets.gfx1250 import HazardError
from .targets.lookup import target_for

if TYPE_CHECKING:
    from .codegen import Module

__all__ = ["Compiled", "HazardError", "Optimise", "compile_ir", "require_wave_size"]

# "lightly" is for IR that is already in its final shape, but for variables kept in memory and unused values.
Optimise = bool | Literal["lightly"]
_T = TypeVar("_T")


@dataclass(frozen=True)
class _Job:
    ir: str
    target: Target
    wave_size: int
    optimise: Optimise
    features: str

    def module(self, more_features: str = "") -> "Module":
        from .codegen import Module  # imports llvmlite, which in the caller's process may be another version

        features = ",".join(filter(None, (self.target.features(self.wave_size), self.features, more_features)))
        return Module(self.ir, self.target, features, self.optimise)

    def emit_ir(self) -> str:
        return str(self.module())

    def emit_assembly(self) -> str:
        return self.module().assembly()

    def emit_object(self) -> bytes:
        return self.module(OBJECT_FEATURES).object()

    def assembly(self) -> str:
        return self.target.assembly(self)

    def binary(self) -> bytes:
        return self.target.binary(self)


@dataclass(frozen=True)
class Compiled:
    """A compiled module. Code generation consumes its IR, so the two texts are made afresh when asked for."""

    binary: bytes = field(repr=False)  # the linked hsaco, or PTX text
    _job: _Job = field(repr=False)

    @slow_cached_property
    def llvm(self) -> str:
        """The IR that code generation was given."""
        return _run(self._job.emit_ir)

    @slow_cached_property
    def asm(self) -> str:
        return _run(self._job.assembly)


@delaying_fork()
def compile_ir(
    ir: str,
    arch: Arch,
    *,
    wave_size: int | None = None,
    optimise: Optimise = True,
    features: str = "",
    isolate: bool = False,
) -> Compiled:
    """Compiles IR that has no triple or data layout of its own. The same input always gives the same bytes.

    `features` are LLVM's, such as `+cumode`. LLVM ends the process on inline assembly and on an intrinsic that `arch`
    cannot select, so callers check capabilities first. With `isolate`, that is a ValueError instead.
    """
    job = _Job(ir, target_for(arch), require_wave_size(arch, wave_size), optimise, features)
    return Compiled(_run(job.binary, isolate), job)


def require_wave_size(arch: Arch, wave_size: int | None) -> int:
    """By default the architecture's own."""
    allowed = target_for(arch).wave_sizes
    if wave_size not in (None, *allowed):
        raise ValueError(f"{arch} runs waves of {' or '.join(map(str, allowed))} lanes, not {wave_size}")
    return wave_size or arch.wave_size


def _run(work: Callable[[], _T], isolate: bool = False) -> _T:
    """A process can hold one llvmlite, so beside another version the locked one gets a process of its own."""
    return isolated(work) if isolate or not locked_llvmlite.is_importable() else work()
