"""`gfxforge hip`."""

import re
import sys
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..toolchain.storage import write_atomically
from .common import FAILED_CHECK, REFUSAL, AsJson, Emit, EmitOption, new_app, print_json, print_lines, require_apart
from .ptx import Mode

if TYPE_CHECKING:
    from ..compiler.hip import CompiledHip

app = new_app()


@app.command()
def hip(
    file: Annotated[Path, typer.Argument(help="The HIP source.")],
    arch: Annotated[str, typer.Option(help="The architecture, such as gfx942.")],
    output: Annotated[Path | None, typer.Option("--output", "-o", help="The file to write.")] = None,
    kernel: Annotated[
        list[str] | None,
        typer.Option(help="Compile only this kernel: `scale<float>`, or `SYMBOL=scale<float>`; may be repeated."),
    ] = None,
    include: Annotated[list[Path] | None, typer.Option("--include", "-I", help="A folder of headers.")] = None,
    define: Annotated[list[str] | None, typer.Option("--define", "-D", help="NAME or NAME=VALUE.")] = None,
    flag: Annotated[list[str] | None, typer.Option(help="A compiler flag, such as --flag=-ffast-math.")] = None,
    wave: Annotated[int | None, typer.Option(help="32 or 64; by default the architecture's own.")] = None,
    mode: Annotated[Mode | None, typer.Option(case_sensitive=False, help="Where a workgroup runs, on RDNA.")] = None,
    emit: EmitOption = Emit.HSACO,
    run: Annotated[Path | None, typer.Option(help="Run a JSON file's launches on the emulator.")] = None,
    as_json: AsJson = False,
) -> None:
    """Compile HIP source to an hsaco. An object that faults when it is run is not written."""
    from ..compiler.hip import HipError, compile_hip

    if output is None and run is None:
        raise ValueError("give -o FILE to write the object, --run FILE to run it, or both")
    if output:
        require_apart(output, file, run)
    try:
        compiled = compile_hip(
            file,
            arch,
            kernels=_kernels(kernel or []),
            includes=include or [],
            defines=define or [],
            flags=flag or [],
            wave_size=wave,
            mode=mode.value if mode else None,
        )
    except HipError as error:
        print_lines(*f"gfxforge: {error}".split("\n"), stderr=True)
        raise typer.Exit(REFUSAL) from None
    print_lines(*compiled.log.split("\n") if compiled.log else (), stderr=True)
    # What a kernel prints must not be in the JSON, nor a report in an object that is sent to standard output.
    piped = bool(output and output.exists() and not output.is_file())
    launches, fault = _run(run, compiled, quiet=as_json or piped) if run else (0, None)
    if output and not fault:
        write_atomically(output, emit.of(compiled))
    if as_json:
        written = str(output) if output and not fault else None
        facts = {"arch": compiled.arch.name, "wave_size": compiled.wave_size, "kernels": dict(compiled.kernels)}
        print_json({**facts, "output": written, "run": {"launches": launches, "fault": fault} if run else None})
    else:
        names = (name if name == symbol else f"{name} as {symbol}" for symbol, name in compiled.kernels.items())
        lines = [f"{file.name}: {', '.join(names)} for {compiled.arch}, wave{compiled.wave_size}"]
        if fault:
            lines += f"FAILED on emulator:{compiled.arch}: {fault['message']}".split("\n")
        elif run:
            lines.append(f"no fault on emulator:{compiled.arch}: {launches} launch(es)")
        print_lines(*lines, stderr=piped)
    if fault:
        raise typer.Exit(FAILED_CHECK)


def _kernels(given: list[str]) -> list[str] | dict[str, str]:
    pairs = [(found[1], found[2]) for each in given if (found := re.fullmatch(r"(\w+)=(.*)", each))]
    if pairs and len(dict(pairs)) != len(given):
        raise ValueError("if one --kernel is SYMBOL=NAME, each must be, with a symbol of its own")
    return dict(pairs) or given


def _run(path: Path, compiled: "CompiledHip", *, quiet: bool) -> tuple[int, dict[str, object] | None]:
    """The number of launches that ended well, and the fault of the next."""
    from ..emulator import Fault
    from ..golden.ptx.arguments import arrays_named
    from ..golden.ptx.launch import read_launch_file
    from ..runtime import open_device

    arrays, launches = read_launch_file(path)
    if any(launch.compare for launch in launches):
        raise ValueError(f'{path}: "compare" is for recordings of PTX; a run only looks for faults')
    device = open_device(f"emulator:{compiled.arch}")
    module = device.load(compiled.binary)
    kernels = [module.kernel(compiled.symbol(launch.entry)) for launch in launches]
    for index, (launch, kernel) in enumerate(zip(launches, kernels, strict=True)):
        copies = {name: arrays[name].copy() for name in arrays_named(launch.args)}
        # A buffer is passed as an array, not as its address, so that a fault can name the argument.
        others = replace(launch, args=[arg for arg in launch.args if arg.buffer is None])
        try:
            with others.arguments(device, copies) as packed, redirect_stdout(sys.stderr if quiet else sys.stdout):
                args = [packed.pop(0) if arg.buffer is None else copies[arg.buffer] for arg in launch.args]
                kernel.launch(tuple(launch.grid), tuple(launch.block), args, launch.shared_bytes)
        except Fault as fault:
            if isinstance(fault, ValueError):  # the launch file is wrong, and not the kernel
                raise ValueError(f"{path}: {fault}") from None
            return index, {"kind": fault.kind, "file": fault.file, "line": fault.line, "message": str(fault)}
    return len(launches), None
