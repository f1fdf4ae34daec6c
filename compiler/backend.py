"""Compiles LLVM IR to a linked code object, or to PTX for an NVIDIA GPU."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property

import llvmlite.binding as llvm

from ..hardware.arch import Arch
from ..toolchain.llvm import TRIPLE, link

_PTX_TRIPLE = "nvptx64-nvidia-cuda"
_CODE_OBJECT_VERSION = 500  # LLVM's default is 6, which older runtimes refuse


@dataclass(frozen=True)
class Compiled:
    llvm: str
    binary: bytes
    _emit_asm: Callable[[], str]

    @cached_property
    def asm(self) -> str:
        return self._emit_asm()


@cache
def _target(triple: str) -> llvm.Target:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(triple)


def compile_ir(
    ir: str, arch: Arch, *, wave_size: int | None = None, optimise: bool = True, features: str = ""
) -> Compiled:
    wave_size = wave_size or arch.wave_size
    triple = TRIPLE if arch.is_amd else _PTX_TRIPLE
    own = f"+wavefrontsize{wave_size}" if arch.is_amd else "+ptx78"
    machine = _target(triple).create_target_machine(
        cpu=arch.name, features=",".join(filter(None, [own, features])), opt=3, reloc="pic", codemodel="small"
    )
    text = f'target datalayout = "{machine.target_data}"\ntarget triple = "{triple}"\n{ir}\n'
    if arch.is_amd:
        text += f'!llvm.module.flags = !{{!999999}}\n!999999 = !{{i32 1, !"amdhsa_code_object_version", i32 {_CODE_OBJECT_VERSION}}}\n'
    try:
        module = llvm.parse_assembly(text, llvm.create_context())
        module.verify()
    except RuntimeError as error:
        raise ValueError(f"invalid LLVM IR: {error}") from None
    if optimise:
        builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=2))
        builder.getModulePassManager().run(module, builder)
    text = str(module)
    if not arch.is_amd:
        ptx = machine.emit_assembly(module)
        return Compiled(text, ptx.encode(), lambda: ptx)
    return Compiled(text, link(machine.emit_object(module)), lambda: machine.emit_assembly(llvm.parse_assembly(text)))
