"""What a report says about the simulator, and why its other times do not count."""

import hashlib
from typing import Literal, NamedTuple

import msgspec

from ...hardware.arch import ARCHITECTURES
from ..validate import Row
from . import prediction
from .records import Gpu, Report, Step


class ReportedRow(Row):
    prediction: Literal["today", "stored"]
    model: str  # the card that was simulated
    spread: float  # the range of the repeats, over their median


class Evidence(NamedTuple):
    rows: list[ReportedRow]
    not_counted: dict[str, str]  # by case


def why_no_evidence(gpu: Gpu | None) -> str | None:
    if gpu is None:
        return "no GPU was opened"
    if gpu.kind == "emulator":
        return "the emulator has no clock, and its wall time is no GPU's time"
    if gpu.kind == "cuda":
        return "the times were measured on NVIDIA, and the simulator knows only AMD cards"
    return None


def evidence_of(report: Report, only: str = "") -> Evidence:
    found = Evidence([], {})
    for step in report.steps:
        if step.task == "time" and only.lower() in step.name.lower():
            row = why_no_evidence(report.gpu) or _why_not(report, step) or _row(report, step)
            if isinstance(row, str):
                found.not_counted[step.name] = row
            else:
                found.rows.append(row)
    return found


def _why_not(report: Report, step: Step) -> str | None:
    if step.status != "passed":
        return f"its step ended as {step.status}"
    if not (step.microseconds and step.launches and step.shape):
        return "it has no measured time"
    if step.error is None or step.limit is None or step.error > step.limit:
        return "its result was not found right"
    if bad := sorted({launch.kernel for launch in step.launches} & report.bad_objects().keys()):
        return f"{bad[0]} did not pass verification"
    if step.is_host_bound:
        return "the host could not submit its launches fast enough"
    return None


def _row(report: Report, step: Step) -> ReportedRow | str:
    assert report.gpu and step.median and step.microseconds
    today, stored = _today(report.gpu, step), report.step("simulate", step.name)
    if today:
        simulated, model = today
    elif stored and stored.median and (stored.shape, stored.launches) == (step.shape, step.launches):
        simulated, model = stored.median, stored.by or ""
    else:
        return "today's objects or launches differ, and it has no prediction of its own"
    return {
        "card": "".join(filter(str.isprintable, str(report.gpu))),  # a chart is XML, which has no escape for the rest
        "kernel": step.name.partition(" ")[0],
        "case": f"{step.name}, {step.shape}",
        "measured_us": step.median,
        "simulated_us": simulated,
        "error": simulated / step.median - 1,
        "fitted": False,
        "stand_in": False,
        "method": "stream",
        "source": f"an owner's report, {hashlib.sha256(msgspec.json.encode(report)).hexdigest()[:12]}",
        "prediction": "today" if today else "stored",
        "model": model,
        "spread": (max(step.microseconds) - min(step.microseconds)) / step.median,
    }


def _today(gpu: Gpu, step: Step) -> tuple[float, str] | None:
    """None unless today's gfxforge would make the same launches of the same objects."""
    arch = ARCHITECTURES.get(gpu.arch)
    case = arch and prediction.case_of(step.name, step.shape, arch)
    if not arch or not case:
        return None
    launches = prediction.todays_launches(case, arch)
    if prediction.described(launches) != step.launches:
        return None
    card = prediction.owners_card(gpu)
    return prediction.microseconds_on(card, launches), prediction.model_name(card)
