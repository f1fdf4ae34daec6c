"""`gfxforge mutate`."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from .common import FAILED_CHECK, AsJson, new_app, print_json, print_lines

if TYPE_CHECKING:
    from ..golden.verify.mutation import Trial
    from ..golden.verify.release import Subject

app = new_app()


@app.command()
def mutate(
    releases: Annotated[list[Path] | None, typer.Argument(help="Release zips.")] = None,
    arch: Annotated[list[str] | None, typer.Option(help="Take this architecture's kernels. May be repeated.")] = None,
    kernel: Annotated[list[str] | None, typer.Option(help="Take only this kernel. May be repeated.")] = None,
    count: Annotated[int, typer.Option(min=1, help="The number of mutants, in all.")] = 100,
    seed: Annotated[int, typer.Option(help="The same seed and objects give the same mutants.")] = 0,
    min_caught: Annotated[float, typer.Option(help="Fail if a smaller share is caught, from 0 to 1.")] = 0.0,
    as_json: AsJson = False,
) -> None:
    """Change one opcode, operand, constant or branch at a time, and list the mutants that pass verification."""
    from ..golden.verify.gate import VerificationError
    from ..golden.verify.mutation import try_mutants

    if not 0 <= min_caught <= 1:
        raise ValueError(f"--min-caught is a share from 0 to 1, not {min_caught}")
    trials = []
    try:
        for trial in try_mutants(_subjects(releases or [], arch or [], kernel or None), count, seed):
            trials.append(trial)
            if not as_json and not trial.caught:
                mutant, kernel_name = trial.mutant, trial.verdict.name
                change = f"{mutant.before}  ->  {mutant.after}"
                print_lines(f"survived  {trial.arch} {kernel_name} at {mutant.address:#x}: {change}")
    except VerificationError as error:
        raise ValueError(str(error)) from None
    tried = Counter(trial.mutant.kind for trial in trials)
    caught = Counter(trial.mutant.kind for trial in trials if trial.caught)
    share = caught.total() / count
    if as_json:
        print_json({"seed": seed, "count": count, "caught": caught.total(), "mutants": list(map(_row, trials))})
    else:
        by_kind = ", ".join(f"{kind} {caught[kind]} of {number}" for kind, number in tried.items())
        print_lines(f"{caught.total()} of {count} mutants caught ({share:.1%}), emulated: {by_kind}")
    if share < min_caught:
        raise typer.Exit(FAILED_CHECK)


def _row(trial: "Trial") -> dict[str, object]:
    mutant, verdict = trial.mutant, trial.verdict
    change = {name: getattr(mutant, name) for name in ("kind", "address", "before", "after")}
    return {"arch": trial.arch, "kernel": verdict.name, **change, "caught": trial.caught, "detail": verdict.detail}


def _subjects(paths: list[Path], archs: list[str], names: list[str] | None) -> "list[Subject]":
    from ..golden.verify.gate import Verdict
    from ..golden.verify.release import architecture_subjects, release_subjects
    from ..runtime import open_device
    from ..runtime.objects.release import Release
    from ..toolchain.locked_tools import require_tools

    require_tools("disassembler")
    if not paths and not archs:
        raise ValueError("say what to mutate: a release zip or --arch")
    subjects = []
    for path in paths:
        for each in release_subjects(Release(path), names):
            if not isinstance(each, Verdict):
                subjects.append(each)
            elif names or each.status == "failed":
                raise ValueError(f"{path}: {each.name} cannot be mutated: {each.detail}")
    for arch in [open_device(f"emulator:{name}").arch for name in archs]:
        subjects += architecture_subjects(arch, names)
    if not subjects:
        raise ValueError(f"{', '.join(map(str, paths))}: no object is one that this version can run and check")
    return subjects
