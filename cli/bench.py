"""`gfxforge bench`."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from .common import AsJson, new_app, print_json, print_lines, print_table, require_apart

if TYPE_CHECKING:
    from ..bench.report.records import Report
    from ..bench.validate import Summary
    from ..hardware.arch import Arch

app = new_app()

Archs = Annotated[list[str] | None, typer.Option("--arch", help="Only this architecture. May be repeated.")]
Sweep = Annotated[bool, typer.Option("--sweep", help="First search and store Triton's best settings.")]


@app.callback(no_args_is_help=True)
def bench() -> None:
    """Run a benchmark. docs/performance.md gives the methods."""


@app.command("compile")
def compile_time(archs: Archs = None, as_json: AsJson = False) -> None:
    """Measure the seconds from a spec to an object, beside Triton."""
    from ..bench.compilation import measure

    _report((row for arch in _architectures(archs) for row in measure(arch)), as_json)


@app.command()
def simulate(
    archs: Archs = None,
    only: Annotated[str, typer.Option(help="Only the cases with this in their names, such as prefill.")] = "",
    sweep: Sweep = False,
    as_json: AsJson = False,
) -> None:
    """Simulate ours beside Triton and AITER's assembly, as far as they are installed. It takes minutes."""
    from ..bench import contenders, peer_sweep, simulated
    from ..bench.cases import simulated_cases

    rows: list[simulated.SimulatedRow] = []
    missing: dict[str, None] = {}
    for arch in _architectures(archs):
        cases = [case for case in simulated_cases(arch) if only.lower() in str(case)]
        has_aiter = any(contenders.aiter_card(case, arch) for case in cases)
        causes = {name: simulated.why_missing(name, arch) for name in simulated.PEERS if has_aiter or name != "aiter"}
        missing |= dict.fromkeys(filter(None, causes.values()))
        if sweep:
            peer_sweep.sweep(arch, cases)
        rows += simulated.measure(arch, cases, [name for name, cause in causes.items() if not cause])
    if not rows:
        raise ValueError(f"no case has {only!r} in its name; try prefill, backward, decode or mla")
    summaries = simulated.summaries(rows)
    if as_json:
        print_json({"rows": rows, "summaries": summaries, "missing": list(missing)})
        return
    _report(rows, False)
    for each in summaries:
        speed = f"{each['geometric_mean']:.2f} ({each['least']:.2f} to {each['most']:.2f})"
        print_lines(f"{each['arch']}, {each['kind']}: {speed} times the speed of {each['peer_name']}")
    print_lines(*(f"A peer is left out: {cause}" for cause in missing))


@app.command()
def model(archs: Archs = None, sweep: Sweep = False, as_json: AsJson = False) -> None:
    """The part of `simulate` that has the tuned prefills and decodes, beside Triton."""
    from ..bench import peer_sweep, simulated
    from ..bench.cases import CASES

    for arch in _architectures(archs) if sweep else ():
        peer_sweep.sweep(arch, CASES)
    _report((row for arch in _architectures(archs) for row in simulated.measure(arch, CASES, ["triton"])), as_json)


@app.command()
def validate(
    reports: Annotated[
        list[Path] | None, typer.Argument(help="Files of `gfxforge report`, in place of the published times.")
    ] = None,
    archs: Archs = None,
    only: Annotated[str, typer.Option(help="Only the rows with this in their kernel or case, such as backward.")] = "",
    every: Annotated[int, typer.Option(min=1, help="Only one in so many of each kernel's rows.")] = 1,
    jobs: Annotated[int, typer.Option(min=1, help="How many rows to simulate at once.")] = 1,
    chart: Annotated[Path | None, typer.Option(help="Draw simulated against measured into this SVG file.")] = None,
    as_json: AsJson = False,
) -> None:
    """Compare the simulator with times that others measured on AMD cards. A row takes a second or two."""
    from ..bench import validate as bench
    from ..bench.chart import drawn
    from ..hardware.cards import cards
    from ..toolchain.storage import write_atomically

    if reports:
        if (every, jobs) != (1, 1):
            raise ValueError("--every and --jobs are for the published times; a report has only a few rows")
        _validate_reports(reports, _architectures(archs) if archs else None, only, chart, as_json)
        return
    asked = [card for card in cards().values() if not archs or card.arch in _architectures(archs)]
    unvalidated = [card.name for card in asked if not card.validated]
    positions = bench.chosen(asked, only, every) if len(unvalidated) < len(asked) else []
    if only and not positions:
        raise ValueError(f"no published time for those cards has {only!r} in its kernel or case")
    if chart:
        write_atomically(chart, drawn([]))  # a file that cannot be written should fail before the work
    rows = list(bench.compare_all(positions, jobs))
    if chart:
        write_atomically(chart, drawn(rows))
    summaries = bench.summaries(rows)
    if as_json:
        print_json({"summaries": summaries, "unvalidated": unvalidated, "rows": rows})
        return
    _print_summaries(summaries)
    if unvalidated:
        print_lines(f"With no published time to reproduce, these are unvalidated: {', '.join(unvalidated)}.")


def _validate_reports(
    paths: list[Path], archs: "list[Arch] | None", only: str, chart: Path | None, as_json: bool
) -> None:
    from ..bench.chart import drawn
    from ..bench.report.evidence import evidence_of, why_no_evidence
    from ..bench.report.records import read_report
    from ..bench.validate import summaries
    from ..toolchain.storage import write_atomically
    from .report import print_summary

    if chart:
        require_apart(chart, *paths)
    reports: list[tuple[Path, Report]] = []
    for path in paths:
        if (report := read_report(path)) in (earlier for _, earlier in reports):
            raise ValueError(f"{path} repeats an earlier report, which would count twice")
        reports.append((path, report))
    if archs:
        reports = [(path, each) for path, each in reports if each.gpu and each.gpu.arch in map(str, archs)]
        if not reports:
            raise ValueError(f"no report is for {', '.join(map(str, archs))}")
    found = [(path, report, evidence_of(report, only)) for path, report in reports]
    if only and not any(any(evidence) for *_, evidence in found):
        raise ValueError(f"no timed case of those reports has {only!r} in its name")
    rows = [row for *_, evidence in found for row in evidence.rows]
    totals = summaries(rows)
    if chart:
        write_atomically(chart, drawn(rows))
    if as_json:
        files = [
            {
                "file": str(path),
                "state": report.state,
                "no_evidence": why_no_evidence(report.gpu),
                "bad_objects": report.bad_objects(),
                "not_counted": evidence.not_counted,
            }
            for path, report, evidence in found
        ]
        print_json({"summaries": totals, "reports": files, "rows": rows})
        return
    for path, report, (own, not_counted) in found:
        print_lines(f"{path}:")
        print_summary(report)
        if why := why_no_evidence(report.gpu):
            print_lines(f"This is no evidence of AMD times: {why}.", "")
            continue
        cells = [
            (row["case"], f"{row['error']:+.1%}", f"{row['spread']:.1%}", row["prediction"], row["model"])
            for row in own
        ]
        print_table(
            [("Case", "Error", "Spread of repeats", "Prediction", "Simulated for"), *cells] if own else [], "  "
        )
        print_lines(*(f"  Not counted: {name}, since {why}" for name, why in not_counted.items()), "")
    _print_summaries(totals)


def _print_summaries(summaries: "list[Summary]") -> None:
    for fitted, title in ((False, "Kept out of the fit"), (True, "In the fit")):
        if part := [each for each in summaries if each["fitted"] == fitted]:
            print_lines(f"{title}. Each error is the simulated time over the measured one, less one.")
            cells = (
                (
                    each["card"],
                    each["kernel"],
                    each["rows"],
                    each["stand_ins"],
                    f"{each['median']:.1%}",
                    f"{each['p90']:.1%}",
                    f"{each['bias']:+.1%}",
                )
                for each in part
            )
            print_table([("Card", "Kernel", "Rows", "Stand-ins", "Median", "90th percentile", "Bias"), *cells], "  ")
            print_lines("")


@app.command("device")
def on_device(
    device: Annotated[str, typer.Option(help="The GPU, as torch numbers it.")] = "cuda:0",
    as_json: AsJson = False,
    only: Annotated[str, typer.Option(help="Only the cases with this in their names, such as backward.")] = "",
) -> None:
    """Measure time on a GPU, beside PyTorch's SDPA back ends and a copy."""
    from ..bench.device import measure
    from ..runtime import open_device

    if (gpu := open_device(device)).name.startswith("emulator:"):
        raise ValueError("the emulator has no clock; `gfxforge bench simulate` gives its simulated cycles")
    _report(measure(gpu, only), as_json)


@app.command()
def memory(
    device: Annotated[str, typer.Option(help="A GPU; or emulator:<arch>, to count the plans' memory.")] = "cuda:0",
    as_json: AsJson = False,
) -> None:
    """Measure the peak memory of forward and backward at 32k tokens, beside that of their tensors."""
    from ..bench.memory import measure
    from ..runtime import open_device

    _report(measure(open_device(device)), as_json)


@app.command()
def emulator(archs: Archs = None, as_json: AsJson = False) -> None:
    """Measure the emulator's wave-instructions a second."""
    from ..bench.emulation import measure

    _report((row for arch in _architectures(archs or ["gfx1100"]) for row in measure(arch)), as_json)


def _architectures(names: list[str] | None) -> "list[Arch]":
    from ..bench.cases import ARCHITECTURES
    from ..hardware.arch import get_arch

    return [get_arch(name) for name in names or ARCHITECTURES]


def _report(found: Iterable[Mapping[str, object]], as_json: bool) -> None:
    rows = list(found)
    if as_json:
        print_json({"rows": rows})
        return
    columns = [name for name in dict.fromkeys(name for row in rows for name in row) if name != "unit"]
    cells = [[row.get(name) for name in columns] for row in rows]
    shown = [
        ["-" if cell is None else round(cell, 2) if isinstance(cell, float) else cell for cell in row] for row in cells
    ]
    print_table([columns, *shown])
    print_lines(*dict.fromkeys(f"ours, peer and floor: {row['unit']}" for row in rows))
