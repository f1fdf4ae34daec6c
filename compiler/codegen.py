"""LLVM itself, through llvmlite. Only a process that has the locked version may import this."""

from functools import cache

import llvmlite.binding as llvm

from .targets.base import Target


class Module:
    """Parsed and optimised IR. Making its assembly or its object consumes it."""

    def __init__(self, ir: str, target: Target, features: str, optimise: bool | str) -> None:
        self._machine = machine = _llvm_target(target.triple).create_target_machine(
            target.processor, features, opt=3, reloc="pic", codemodel="small"
        )
        # The header shares the first line, so that errors keep the caller's line numbers.
        header = f'target datalayout = "{machine.target_data}" target triple = "{machine.triple}" '
        try:
            # A context of its own keeps one module's type names from renaming the next one's.
            self._module = llvm.parse_assembly(f"{header}{ir}\n{target.module_flags}", llvm.create_context())
            self._module.verify()
        except RuntimeError as error:
            raise ValueError(f"invalid LLVM IR: {error}") from None
        if optimise:
            builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=2))
            passes = _light_passes() if optimise == "lightly" else builder.getModulePassManager()
            passes.run(self._module, builder)

    def __str__(self) -> str:
        return str(self._module)

    def assembly(self) -> str:
        return str(self._machine.emit_assembly(self._module))

    def object(self) -> bytes:
        return bytes(self._machine.emit_object(self._module))


def _light_passes() -> llvm.ModulePassManager:
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_aggressive_dce_pass()
    return passes


@cache
def _llvm_target(triple: str) -> llvm.Target:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(triple)
