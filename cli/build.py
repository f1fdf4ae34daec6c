"""`gfxforge build`."""

from pathlib import Path
from typing import Annotated

import typer

from .common import Emit, EmitOption, new_app

app = new_app()


@app.command()
def build(
    kernel: Annotated[str, typer.Argument(help="A name from `gfxforge list`.")],
    arch: Annotated[str, typer.Option(help="The architecture, such as gfx1100.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The file to write.")],
    emit: EmitOption = Emit.HSACO,
) -> None:
    """Compile one kernel for one architecture."""
    from ..hardware.arch import get_arch
    from ..toolchain.storage import write_atomically
    from .specs import any_spec

    write_atomically(output, emit.of(any_spec(kernel).compile(get_arch(arch))))
