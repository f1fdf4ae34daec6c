"""`gfxforge build`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from .common import new_app

app = new_app()


class Emit(StrEnum):
    HSACO = "hsaco"
    LLVM = "llvm"
    ASM = "asm"


@app.command()
def build(
    kernel: Annotated[str, typer.Argument(help="A name from `gfxforge list`.")],
    arch: Annotated[str, typer.Option(help="The architecture, such as gfx1100.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The file to write.")],
    emit: Annotated[Emit, typer.Option(case_sensitive=False, help="The object, its IR or its assembly.")] = Emit.HSACO,
) -> None:
    """Compile one kernel for one architecture."""
    from ..hardware.arch import get_arch
    from ..toolchain.storage import write_atomically
    from .specs import any_spec

    target = get_arch(arch)
    compiled = any_spec(kernel).compile(target)
    if emit is Emit.HSACO:
        write_atomically(output, compiled.binary)
    else:
        write_atomically(output, (compiled.llvm if emit is Emit.LLVM else compiled.asm).encode())
