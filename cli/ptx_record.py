"""`gfxforge ptx-record`."""

from pathlib import Path
from typing import Annotated

import typer

from .common import AsJson, new_app, print_json, print_lines, require_apart

app = new_app()


@app.command()
def ptx_record(
    file: Annotated[Path, typer.Argument(help="The PTX.")],
    launches: Annotated[Path, typer.Option(help="A JSON file of arrays and launches; see docs/ptx.md.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The recording to write, an .npz file.")],
    device: Annotated[str, typer.Option(help="The NVIDIA GPU.")] = "cuda:0",
    as_json: AsJson = False,
) -> None:
    """Run PTX on an NVIDIA GPU with nothing contracted, and save the outputs for `gfxforge ptx --check`."""
    from ..compiler.ptx import read_ptx
    from ..golden.ptx.check import record
    from ..golden.ptx.launch import read_launch_file
    from ..runtime import open_device

    require_apart(output, file, launches)
    source = read_ptx(file)
    arrays, wanted = read_launch_file(launches)
    source.require([launch.entry for launch in wanted])
    recording = record(source, arrays, wanted, open_device(device))
    recording.write(output)
    if as_json:
        print_json(
            {"output": str(output), "device": recording.device, "launches": len(wanted), "entries": recording.entries}
        )
    else:
        print_lines(
            f"{output}: {len(wanted)} launch(es) of {', '.join(recording.entries)}, recorded on {recording.device}"
        )
