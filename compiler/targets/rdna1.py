"""RDNA1, for which LLVM 22 leaves one hazard."""

from ...toolchain.llvm import assemble, link
from .amdgpu import Amdgpu
from .base import CodeGenerator
from .hazards.errata import pad_exec_writes


class Rdna1(Amdgpu):
    def assembly(self, llvm: CodeGenerator) -> str:
        return pad_exec_writes(super().assembly(llvm))

    def binary(self, llvm: CodeGenerator) -> bytes:
        return link(assemble(self.assembly(llvm), self.arch, llvm.wave_size))
