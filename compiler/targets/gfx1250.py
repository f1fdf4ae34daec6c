"""gfx1250, for which LLVM 22's assembly must be repaired before it is linked."""

from collections.abc import Sequence

from ...toolchain.code_object import CodeObject
from ...toolchain.llvm import assemble, disassemble, link
from ..ir.builder import Value, current
from ..ir.dtypes import lds_address
from .amdgpu import Amdgpu
from .base import CodeGenerator, ShufflingRead
from .hazards import find_hazards
from .hazards.coexecution import pad_hazards
from .high_registers import SELECT, misencoded_lines, move_before_select
from .prologue import with_prologues


class HazardError(RuntimeError):
    """A hazard, or another fault of LLVM's, is left in an object after its repair."""


class Gfx1250(Amdgpu):
    consecutive_copies = False
    lds_read_metadata = ""

    def copy_async(self, source: Value, destination: Value, parts: tuple[Value, Value] | None) -> None:
        builder = current()
        # Empty assembly keeps the address below v256: LLVM and AMD's simulator differ on which bank holds it.
        low = builder.effect(f'call {destination.type} asm "", "=v,0"({destination})', lds_address)
        # The immediate offset stays zero, since simulators disagree on what it means.
        builder.call_void("amdgcn.global.load.async.to.lds.b128", source, low, "i32 0", "i32 0")

    def wait_for_copies(self) -> None:
        current().call_void("amdgcn.s.wait.asynccnt", "i16 0")

    @property
    def shuffling_reads(self) -> Sequence[ShufflingRead]:
        return (ShufflingRead("l0 l1 l2", "s0 s1 s2 l3 l4", "amdgcn.ds.load.tr16.b128"),)

    def assembly(self, llvm: CodeGenerator) -> str:
        return self._repaired(llvm)[0]

    def binary(self, llvm: CodeGenerator) -> bytes:
        return self._repaired(llvm)[1]

    def _repaired(self, llvm: CodeGenerator) -> tuple[str, bytes]:
        """The repaired assembly, and its object, which is checked again."""
        asm = pad_hazards(with_prologues(super().assembly(llvm)))
        for _ in range(2):
            hsaco = link(assemble(asm, self.arch, llvm.wave_size))
            lines = disassemble(hsaco)
            if not (wrong := misencoded_lines(asm, lines) if SELECT in asm else []):
                break
            instruction, asm = asm.splitlines()[wrong[0]].strip(), move_before_select(asm, wrong)
        else:
            raise HazardError(f"`{instruction}` is encoded with other registers than LLVM allocated")
        kernels = CodeObject.parse(hsaco).kernels if ".amdhsa_kernel" in asm else {}
        if left := find_hazards(lines, self.arch, kernels.values()):
            raise HazardError(f"{len(left)} hazard(s) are left after padding; the first: {left[0]}")
        return asm, hsaco
