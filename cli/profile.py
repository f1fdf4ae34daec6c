"""`gfxforge profile`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from .common import AsJson, new_app, print_lines, require_apart

if TYPE_CHECKING:
    from ..timing import Estimate
    from ..toolchain.llvm import Frame

app = new_app()


def _size(text: str, least: int = 1) -> object:
    return typer.Option(min=least, max=(1 << 31) - 1, help=text, metavar="N")


@app.command()
def profile(
    kernel: Annotated[
        str,
        typer.Argument(help="A name from `gfxforge list`, a script that uses Triton, or with --launches any hsaco."),
    ],
    arguments: Annotated[list[str] | None, typer.Argument(help="The script's own, after `--`.")] = None,
    arch: Annotated[str | None, typer.Option(help="The architecture, such as gfx942. An hsaco names its own.")] = None,
    card: Annotated[
        str | None, typer.Option(help="Such as MI300X; by default the architecture's typical card.")
    ] = None,
    launches: Annotated[Path | None, typer.Option(help="The hsaco's launch file.")] = None,
    autotune: Annotated[
        str | None, typer.Option(help="A script's autotuners: simulate (the default), first or all.", metavar="MODE")
    ] = None,
    execute: Annotated[
        bool | None, typer.Option(help="Whether a script's launches also run, as by default.", show_default=False)
    ] = None,
    batch: Annotated[int | None, _size("By default 1, or 64 for a decode.")] = None,
    heads: Annotated[int | None, _size("By default 32.")] = None,
    kv_heads: Annotated[int | None, _size("By default --heads, or an eighth of them for a decode or pages.")] = None,
    head_dim: Annotated[int | None, _size("By default the kernel's, or 128.")] = None,
    head_dim_v: Annotated[int | None, _size("By default --head-dim, up to the kernel's.")] = None,
    q_len: Annotated[int | None, _size("Of each sequence; by default 4096, or 1 for a decode.")] = None,
    kv_len: Annotated[int | None, _size("By default --q-len, or 4096 for a decode.")] = None,
    causal: Annotated[bool | None, typer.Option(help="By default only paged kernels are.", show_default=False)] = None,
    window: Annotated[int | None, _size("The keys that a query sees behind it.", least=0)] = None,
    page_size: Annotated[int | None, _size("Paged, append and dequant: by default 16.")] = None,
    segments: Annotated[int | None, _size("Of the keys; by default as many as a real call takes.")] = None,
    tokens: Annotated[int | None, _size("Append and dequant: by default 4096.")] = None,
    m: Annotated[int | None, _size("GEMM: rows, by default 4096.")] = None,
    n: Annotated[int | None, _size("GEMM: columns, by default 4096.")] = None,
    k: Annotated[int | None, _size("GEMM: depth, by default 4096.")] = None,
    top: Annotated[int, typer.Option(min=0, help="How many of the instructions that stall most to list.")] = 10,
    trace: Annotated[Path | None, typer.Option(help="Write a timeline that ui.perfetto.dev opens.")] = None,
    as_json: AsJson = False,
) -> None:
    """Simulate a kernel's time on a card, and show where it goes."""
    from ..bench.calls import option
    from ..timing.perfetto import write_trace
    from .profile_report import print_report

    options = {
        "batch": batch,
        "heads": heads,
        "kv_heads": kv_heads,
        "head_dim": head_dim,
        "head_dim_v": head_dim_v,
        "q_len": q_len,
        "kv_len": kv_len,
        "causal": causal,
        "window": window,
        "page_size": page_size,
        "segments": segments,
        "tokens": tokens,
        "m": m,
        "n": n,
        "k": k,
    }
    sizes = {name: value for name, value in options.items() if value is not None}
    lines: list[dict[int, Frame]] = []
    if Path(kernel).suffix == ".py":
        if sizes or launches:
            raise ValueError(f"{option(next(iter(sizes), 'launches'))} does not apply to a script")
        if trace:
            require_apart(trace, Path(kernel))
        estimates, lines = _of_script(Path(kernel), arguments or [], arch, card, autotune, execute, top)
    elif arguments:
        raise ValueError(f"unexpected argument {arguments[0]!r}: only a script takes more than one")
    elif autotune is not None or execute is not None:
        raise ValueError(f"{'--execute' if autotune is None else '--autotune'} applies only to a script")
    elif launches is None:
        sizes, estimates = _of_catalogue(kernel, arch, card, sizes)
    elif sizes:
        raise ValueError(f"{option(next(iter(sizes)))} does not apply to an hsaco, whose launch file gives its sizes")
    else:
        if trace:
            require_apart(trace, Path(kernel), launches)
        estimates = _of_object(Path(kernel), launches, arch, card)
    if trace and not write_trace(trace, estimates):
        print_lines(f"gfxforge: {trace} holds only the start of the timeline, so that it opens quickly", stderr=True)
    print_report(estimates, sizes, top, as_json, lines)


def _of_script(
    script: Path,
    arguments: Sequence[str],
    arch: str | None,
    card: str | None,
    autotune: str | None,
    execute: bool | None,
    top: int,
) -> "tuple[Sequence[Estimate], list[dict[int, Frame]]]":
    if arch is None:
        raise ValueError(f"give the architecture for {script}, as in --arch gfx942")
    from .profile_script import profile_script, source_lines

    launches = profile_script(script, arguments, arch, card, autotune or "simulate", execute is not False)
    profiled = [(launch.hsaco, launch.estimate) for launch in launches if launch.estimate]
    return [estimate for _, estimate in profiled], [source_lines(*each, top) for each in profiled]


def _of_catalogue(
    name: str, arch: str | None, card: str | None, given: Mapping[str, int]
) -> "tuple[dict[str, int], Sequence[Estimate]]":
    from ..bench.calls import launches_of, sizes_of
    from ..hardware.arch import get_arch
    from ..hardware.cards import card_named, get_card
    from ..kernels.spec import Spec
    from .specs import any_spec

    if Path(name).suffix:  # no kernel's name has a dot
        raise ValueError(f"to profile the file {name}, describe its launch with --launches FILE")
    spec = any_spec(name)
    if not isinstance(spec, Spec):
        raise ValueError(f"{spec.name} has no typical call; give its object and a launch file")
    if arch is None:
        raise ValueError(f"give the architecture for {spec.name}, as in --arch gfx942")
    chosen = get_card(target := get_arch(arch), card or card_named(arch))
    return sizes_of(spec, **given), [launch.simulate(chosen) for launch in launches_of(spec, target, **given)]


def _of_object(file: Path, launch_file: Path, arch: str | None, card: str | None) -> "Sequence[Estimate]":
    from ..emulator.faults import MismatchError
    from ..golden.ptx.launch import read_launch_file
    from ..hardware.arch import get_arch
    from ..hardware.cards import card_named, get_card
    from ..runtime import open_device
    from ..timing import simulate
    from ..toolchain.code_object import CodeObject

    code = CodeObject.read(file)
    if arch is not None and get_arch(arch).name != code.arch:
        raise ValueError(f"{file} is for {code.arch}, not {get_arch(arch)}")
    device = open_device(f"emulator:{code.arch}")
    chosen, module = get_card(device.arch, card or card_named(arch)), device.load(code.data)
    arrays, launches = read_launch_file(launch_file, free_zeros=True)
    estimates = []
    for launch in launches:
        with launch.arguments(device, arrays) as args:
            try:
                kernel = module.kernel(launch.entry)
                estimates.append(simulate(kernel, launch.grid, launch.block, args, launch.shared_bytes, chosen))
            except MismatchError as error:
                raise ValueError(f"{launch_file}: {error}") from None
    return estimates
