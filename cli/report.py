"""`gfxforge report`."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from .common import FAILED_CHECK, AsJson, new_app, print_json, print_lines, print_table
from .main import installed_version

if TYPE_CHECKING:
    from ..bench.report.records import Report, Step

app = new_app()

_LONGEST_TIMEOUT = 86400
_ENDINGS = {
    "running": "It was cut short",
    "interrupted": "It was interrupted",
    "gpu_lost": "The GPU stopped answering",
}


@app.command()
def report(
    device: Annotated[str | None, typer.Option(help="Such as hip:1; by default the best AMD GPU.")] = None,
    output: Annotated[Path, typer.Option("--output", "-o", help="The file to write.")] = Path("gfxforge-report.json"),
    resume: Annotated[bool, typer.Option("--resume", help="Take the steps that the file lacks.")] = False,
    only: Annotated[
        list[str] | None, typer.Option(help="Only the kernels and cases with this in their names. May be repeated.")
    ] = None,
    timeout: Annotated[float, typer.Option(help="The seconds after which a step counts as hung.")] = 120,
    as_json: AsJson = False,
) -> None:
    """Verify every object on a card, time the benchmark's cases, and write one file. Nothing is sent."""
    import msgspec

    from ..bench.report.identity import software
    from ..bench.report.session import Session

    if not 1 <= timeout <= _LONGEST_TIMEOUT:
        raise ValueError(f"--timeout is from 1 to {_LONGEST_TIMEOUT} seconds, not {timeout:g}")
    session = Session(output, software(installed_version()), timeout, resume)
    print_lines(
        f"This takes minutes, and a step at most {timeout:g} s. Save your work: a faulty kernel can reset the display.",
        stderr=True,
    )
    try:
        session.run(device, only or (), _print_progress)
    except KeyboardInterrupt:
        print_lines(f"Interrupted. {output} has the steps so far, and --resume takes the rest.", stderr=True)
        raise
    found = session.report
    if as_json:
        print_json(msgspec.to_builtins(found))
    else:
        print_summary(found)
        print_lines("", f"Wrote {output}. Nothing was sent: read it, and attach it to an issue if you would like to.")
    if found.state != "finished":
        print_lines("Restart the machine if need be, and --resume takes the rest.", stderr=True)
    if found.state != "finished" or any(step.went_wrong for step in found.steps if not step.is_peers):
        raise typer.Exit(FAILED_CHECK)


def _print_progress(number: int, total: int, step: "Step") -> None:
    print_lines(f"[{number:{len(str(total))}}/{total}] {_line(step)}", stderr=True)


def _line(step: "Step") -> str:
    figure = f"{step.median:,.1f} us, {step.kind}" if step.median else ""
    said = "; ".join(filter(None, (figure, step.detail)))
    return f"{step.status:<9}{f'{step.task} {step.name}'.strip()}{f': {said}' if said else ''}"


def print_summary(found: "Report") -> None:
    software, verified = found.software, [step for step in found.steps if step.task == "verify"]
    print_lines(f"On {found.gpu or 'no GPU'}, with gfxforge {software.gfxforge} on {software.os}")
    if found.state != "finished":
        print_lines(f"{_ENDINGS[found.state]} after {len(found.steps)} steps.")
    tally = Counter(step.status for step in verified)
    print_lines(f"Objects: {', '.join(f'{count} {status}' for status, count in tally.items()) or 'none was run'}")
    cut_short = ("running", "interrupted")
    print_lines(*(f"  {_line(step)}" for step in found.steps if step.went_wrong or step.status in cut_short))
    rows = []
    for ours in (step for step in found.steps if step.task == "time"):
        peer, simulated = found.step("sdpa", ours.name), found.step("simulate", ours.name)
        backend = (peer and peer.by) or "-"
        rows.append((ours.name, ours.shape or "-", _cell(ours), _cell(peer), backend, _cell(simulated)))
    if rows:
        is_marked = any(step.is_host_bound for step in found.steps)
        print_lines("Microseconds a call." + (" A * marks a time that the host's speed set." if is_marked else ""))
        print_table([("Case", "Size", "Measured", "SDPA, measured", "Back end", "Simulated"), *rows], "  ")


def _cell(step: "Step | None") -> str:
    if step is None:
        return "-"
    if step.median is None:
        return "no clock" if step.status == "passed" else step.status
    return f"{step.median:,.1f}{'*' if step.is_host_bound else ''}"
