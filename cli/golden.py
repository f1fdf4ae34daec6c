"""`gfxforge golden`."""

import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, TypeVar

import typer
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from ..golden.bundles.bundle import bundles_under
from ..golden.bundles.execute import CPU, Verdict, check_bundle
from ..golden.bundles.generate import generate as write_bundle
from ..golden.bundles.recipe import Recipe
from ..golden.bundles.tiers import plan_tiers
from ..golden.remotes import transfer
from ..golden.remotes.pointer import outputs_under
from .common import FAILED_CHECK, REFUSAL, AsJson, json_number, new_app, print_json, print_lines, printable

app = new_app()

_Item = TypeVar("_Item")
_DTYPE_SPELLINGS = {"fp16": "f16", "float16": "f16", "half": "f16", "bfloat16": "bf16", "fp8_e4m3": "fp8"}

Pointers = Annotated[Path, typer.Argument(help="A .dvc pointer, a bundle's graph, or a tree of them.")]
DefaultRemote = Annotated[str | None, typer.Option(help="The remote of files whose pointer names none.")]
Jobs = Annotated[int, typer.Option("--jobs", "-j", min=1, max=64, help="Files to transfer at once.")]


@app.callback(no_args_is_help=True)
def golden() -> None:
    """Generate, check and share golden SDPA bundles, in hipDNN's format."""


@app.command()
def generate(
    context: typer.Context,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where to write.")],
    name: Annotated[str | None, typer.Option(help="Writes DIR/NAME.json, DIR/NAME.tensor0.bin and so on.")] = None,
    dtype: Annotated[str, typer.Option(metavar="f16|bf16|fp8", help="Of the inputs. fp8 gives bf16.")] = "bf16",
    q_dims: Annotated[str | None, typer.Option(metavar="B,H,S,D", help="Q's shape.")] = None,
    v_dims: Annotated[str | None, typer.Option(metavar="B,H,S,D", help="V's shape, and K's but for D.")] = None,
    seed: Annotated[int, typer.Option(help="Of the inputs.")] = 42,
    causal: Annotated[str, typer.Option(metavar="none|top_left|bottom_right", help="Hides later keys.")] = "none",
    window_left: Annotated[int, typer.Option(help="Keys kept before the diagonal; -1 is all.")] = -1,
    window_right: Annotated[int, typer.Option(help="Keys kept after the diagonal; -1 is all.")] = -1,
    stats: Annotated[bool, typer.Option("--stats", help="Also write the LSE.")] = False,
    seq_lens_q: Annotated[str | None, typer.Option(metavar="A,B,...", help="GROUP mode: each entry's rows.")] = None,
    seq_lens_kv: Annotated[str | None, typer.Option(metavar="A,B,...", help="GROUP mode: each entry's keys.")] = None,
    amplitude: Annotated[float, typer.Option(help="Inputs lie between its negative and itself.")] = 1.0,
    scale: Annotated[float | None, typer.Option(help="Of the scores; by default 1/sqrt(D).")] = None,
    backward: Annotated[bool, typer.Option("--backward", help="A backward graph, with dO, dQ, dK and dV.")] = False,
    bias_dims: Annotated[
        str | None, typer.Option(metavar="B,H,Sq,Sk", help="With --backward: an additive mask and its gradient.")
    ] = None,
    remote: Annotated[str | None, typer.Option(help="The DVC remote to stamp on the pointer.")] = None,
    tier: Annotated[
        list[str] | None,
        typer.Option(metavar="smoke|quick|standard|all", help="Write a whole tier and its lock. May be repeated."),
    ] = None,
) -> None:
    """Write one bundle, or whole tiers."""
    if tier:
        for option in context.command.params:
            if option.name not in ("folder", "tier", "remote") and context.params[str(option.name)] != option.default:
                raise ValueError(f"--tier fixes its own bundles, so it cannot take {option.opts[0]}")
        plan = plan_tiers(folder, [_word(each) for each in tier], remote)
    elif name is None or q_dims is None or v_dims is None:
        raise ValueError("give --name, --q-dims and --v-dims for one bundle, or --tier")
    else:
        recipe = Recipe(
            _DTYPE_SPELLINGS.get(_word(dtype), _word(dtype)),
            _numbers("--q-dims", q_dims),
            _numbers("--v-dims", v_dims),
            seed=seed,
            causal=_word(causal),
            window_left=window_left,
            window_right=window_right,
            stats=stats,
            seq_lens_q=None if seq_lens_q is None else _numbers("--seq-lens-q", seq_lens_q),
            seq_lens_kv=None if seq_lens_kv is None else _numbers("--seq-lens-kv", seq_lens_kv),
            amplitude=amplitude,
            scale=scale,
            backward=backward,
            bias_dims=None if bias_dims is None else _numbers("--bias-dims", bias_dims),
        )
        plan = [(folder, name, recipe, remote)]
    for arguments in _with_progress(plan, lambda arguments: f"writing {arguments[1]}"):
        print_lines(f"wrote {write_bundle(*arguments).graph_path}")


@app.command()
def check(
    path: Annotated[Path, typer.Argument(help="A bundle's graph, or a tree of bundles.")],
    device: Annotated[str, typer.Option(help="cpu for the float64 executor, hip:N, cuda:N or emulator:<arch>.")] = CPU,
    as_json: AsJson = False,
) -> None:
    """Run bundles, and compare the results with their golden tensors."""
    bundles = bundles_under(path)
    device = _device_name(device)
    verdicts = []
    for number, bundle in enumerate(_with_progress(bundles, lambda bundle: f"checking {bundle.name}"), 1):
        verdicts.append(verdict := check_bundle(bundle, device))
        subject = "" if verdict.refusal else f"{bundle.graph_path}: "  # a refusal names its own file
        stderr = as_json or bool(verdict.refusal)
        print_lines(f"[{number}/{len(bundles)}] {verdict.state} {subject}{verdict.detail}", stderr=stderr)
    tally = Counter(verdict.state for verdict in verdicts)
    if as_json:
        passed = tally["passed"] == len(verdicts)
        print_json({"device": device, "passed": passed, "bundles": [_verdict_json(each) for each in verdicts]})
    else:
        refused = f", {tally['refused']} refused" if tally["refused"] else ""
        print_lines(f"{tally['passed']} passed, {tally['failed']} failed{refused}, on {device}")
    if tally["failed"] or tally["refused"]:
        raise typer.Exit(FAILED_CHECK if tally["failed"] else REFUSAL)


@app.command()
def push(path: Pointers, remote: DefaultRemote = None, jobs: Jobs = transfer.JOBS, as_json: AsJson = False) -> None:
    """Upload the tensors that their remotes lack."""
    _transfer(transfer.push, path, remote, jobs, as_json)


@app.command()
def pull(path: Pointers, remote: DefaultRemote = None, jobs: Jobs = transfer.JOBS, as_json: AsJson = False) -> None:
    """Download the tensors that are missing here, or differ from their pointers."""
    _transfer(transfer.pull, path, remote, jobs, as_json)


@app.command()
def status(path: Pointers, remote: DefaultRemote = None, jobs: Jobs = transfer.JOBS, as_json: AsJson = False) -> None:
    """Compare the tensors here and on their remotes with their pointers."""
    if _transfer(transfer.status, path, remote, jobs, as_json) != {transfer.UP_TO_DATE}:
        raise typer.Exit(FAILED_CHECK)


def _transfer(action: transfer.Action, path: Path, remote: str | None, jobs: int, as_json: bool) -> set[str]:
    """Returns the states that the files ended in."""
    outputs = outputs_under(path)
    results = transfer.for_each(action, outputs, default=remote, jobs=jobs)
    outcomes = []
    try:
        for _, outcome in zip(_with_progress(outputs, lambda output: output.path.name), results, strict=True):
            outcomes.append(outcome)
            if outcome.state == transfer.ERROR:
                print_lines(outcome, stderr=True)
            elif outcome.state != transfer.UP_TO_DATE and not as_json:
                print_lines(outcome)
    except KeyboardInterrupt:
        for output in outputs[len(outcomes) :][:1]:
            print_lines(f"gfxforge: interrupted at {output.path}; run the command again to finish", stderr=True)
        raise
    tally = Counter(outcome.state for outcome in outcomes)
    if as_json:
        print_json({"files": [asdict(outcome) | {"path": str(outcome.path)} for outcome in outcomes]})
    else:
        print_lines("; ".join(f"{count} {state}" for state, count in tally.items()))
    if transfer.ERROR in tally:
        raise typer.Exit(REFUSAL)
    return set(tally)


def _with_progress(items: Sequence[_Item], describe: Callable[[_Item], str]) -> Iterator[_Item]:
    """Shows a bar, on a terminal, while the caller works on each item."""
    console = Console(stderr=True, soft_wrap=True)
    columns = BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    with Progress(
        *columns, console=console, transient=True, disable=not sys.stderr.isatty(), redirect_stdout=sys.stdout.isatty()
    ) as progress:
        task = progress.add_task("", total=len(items))
        for done, item in enumerate(items):
            progress.update(task, completed=done, description=printable(describe(item)))
            yield item


def _device_name(written: str) -> str:
    """Opens the device, so that one which is not there is refused once and not for every bundle."""
    if _word(written) == CPU:
        return CPU
    from ..runtime import open_device

    return open_device(written).name


def _verdict_json(verdict: Verdict) -> dict[str, object]:
    tensors = [
        {"tensor": each.tensor, "file": each.file, "passed": each.passed, "limit": each.limit}
        | {key: json_number(value) for key, value in asdict(each.miss).items()}
        for each in verdict.comparisons
    ]
    return {
        "path": str(verdict.bundle.graph_path),
        "state": verdict.state,
        "detail": verdict.detail,
        "tensors": tensors,
    }


def _word(written: str) -> str:
    return written.strip().lower().replace("-", "_")


def _numbers(option: str, written: str) -> tuple[int, ...]:
    try:
        return tuple(int(number) for number in written.strip("[]() ").split(","))
    except ValueError:
        raise ValueError(f"{option} must be whole numbers with commas between them, not {written!r}") from None
