"""Takes a report's steps one by one, and keeps its file up to date. This process never touches the GPU."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec.structs import replace

from ...hardware.detect.software import is_installed
from ...toolchain.storage import discard_partials
from . import worker
from .records import Report, Software, Step, Task, read_report, write_report

_RECOVERY_PAUSES = (0, 3, 7)  # seconds; a driver takes a few to reset a GPU

Plan = list[tuple[Task, str]]
Progress = Callable[[int, int, Step], None]  # takes a finished step's number, and how many there are


class Session:
    def __init__(self, path: Path, software: Software, timeout: float, resume: bool) -> None:
        if path.exists() and not resume:
            raise ValueError(f"{path} exists; name another file with --output, or go on with that one with --resume")
        self._path, self._resumes, self._device = path, resume, ""
        self.report = Report(state="running", timeout_seconds=timeout, software=software, gpu=None, steps=[])
        if resume:
            earlier = read_report(path)
            if earlier.software != software:
                raise ValueError(f"{path} was begun with another gfxforge, Python or system; begin a new report")
            self.report = replace(self.report, gpu=earlier.gpu, steps=_kept(earlier.steps))
            discard_partials(path)

    def run(self, device: str | None, only: Sequence[str], progress: Progress) -> None:
        """After Ctrl-C too, the file is whole and says so."""
        try:
            plan = self._open(device, only)
            self.report.state = "finished" if plan and self._take_all(plan, progress) else "gpu_lost"
        except KeyboardInterrupt:
            self.report.state = "interrupted"
            steps = self.report.steps
            steps[:] = [replace(step, status="interrupted") if step.status == "running" else step for step in steps]
            if self._device or not self._resumes:
                self._save()
            raise
        self._save()

    def _open(self, device: str | None, only: Sequence[str]) -> Plan:
        """The steps to take, or none if opening the GPU went wrong. A refusal leaves the disk as it was."""
        report = self.report
        if not self._resumes:
            report.steps.append(Step(task="open", name="", status="running"))
            self._save()
        found = self._ask("identity:open_gpu", device)
        try:
            if refusal := found.get("refusal"):
                raise ValueError(refusal)
            if self._resumes and found["status"] != "passed":
                raise ValueError(f"the GPU cannot be opened: {found['detail']}")
            if self._resumes and report.gpu not in (None, found["gpu"]):
                raise ValueError(f"{self._path} was begun on another GPU or driver: {report.gpu}")
            plan = _plan(found["kernels"], found["cases"], only) if found["status"] == "passed" else []
        except ValueError:
            if not self._resumes:
                self._path.unlink()
            raise
        opened = Step(task="open", name="", status=found["status"], detail=found.get("detail", ""))
        report.steps[:] = [opened, *(step for step in report.steps if step.task != "open")]
        report.gpu, self._device = found.get("gpu"), found.get("device", "")
        return plan

    def _take_all(self, plan: Plan, progress: Progress) -> bool:
        """False if the GPU was lost on the way, since every further step would then be blamed for it."""
        report = self.report
        for number, (task, name) in enumerate(plan, 1):
            if (earlier := report.step(task, name)) and earlier.status != "left_out":
                continue
            step = Step(task=task, name=name, status="running")
            report.steps[:] = [*(each for each in report.steps if each is not earlier), step]
            self._save()  # if the step stops the machine, the file names it
            report.steps[-1] = step = self._take(step)
            self._save()
            progress(number, len(plan), step)
            if step.went_wrong and task != "simulate" and not self._gpu_answers():
                return False
        return True

    def _take(self, step: Step) -> Step:
        if why := self._why_not(step):
            return replace(step, status="left_out", detail=why)
        gpu, timed, start = self.report.gpu, self.report.step("time", step.name), time.monotonic()
        shape = timed and timed.shape
        function, *args = {
            "verify": ("steps:verify", self._device, step.name),
            "time": ("steps:time", self._device, step.name, gpu, self.report.bad_objects()),
            "simulate": ("steps:simulate", gpu, step.name, shape),
            "torch": ("sdpa:start", self._device),
            "sdpa": ("sdpa:time", self._device, gpu, step.name, shape),
        }[step.task]
        return replace(step, **self._ask(str(function), *args), took_seconds=round(time.monotonic() - start, 1))

    def _why_not(self, step: Step) -> str | None:
        gpu, task = self.report.gpu, step.task
        assert gpu
        timed, torch = self.report.step("time", step.name), self.report.step("torch", "")
        if task == "simulate" and gpu.kind == "cuda":
            return "the simulator knows only AMD cards"
        if step.is_peers and gpu.kind == "emulator":
            return "the emulator has no clock"
        if step.is_peers and not is_installed("torch"):
            return "torch is not installed"
        if task == "sdpa" and not (torch and torch.status == "passed"):
            return "torch does not run on the GPU"
        if task in ("simulate", "sdpa") and not (timed and timed.status == "passed"):
            return "our kernel has no result to compare with"
        return None

    def _gpu_answers(self) -> bool:
        for pause in _RECOVERY_PAUSES:
            time.sleep(pause)
            found = self._ask("identity:open_gpu", self._device)
            if found.get("gpu") == self.report.gpu:  # another may have taken its number
                return True
            if found["status"] == "hung":
                break
        return False

    def _ask(self, function: str, *args: object) -> worker.Fields:
        return worker.take(self.report.timeout_seconds, function, *args)

    def _save(self) -> None:
        write_report(self._path, self.report)


def _plan(kernels: Sequence[str], cases: Sequence[str], only: Sequence[str]) -> Plan:
    """SDPA comes last, so that nothing of ours is lost if it takes the machine down."""
    for text in only:
        if not any(text.lower() in name for name in (*kernels, *cases)):
            raise ValueError(f"no kernel or case has {text!r} in its name; try attention_, prefill or backward")

    def chosen(task: Task, names: Sequence[str]) -> Plan:
        return [(task, name) for name in names if not only or any(text.lower() in name for text in only)]

    peer = chosen("sdpa", cases)
    start: Plan = [("torch", "")] if peer else []
    return [*chosen("verify", kernels), *chosen("time", cases), *chosen("simulate", cases), *start, *peer]


def _kept(steps: Sequence[Step]) -> list[Step]:
    """A step that was running may have stopped the machine, so it is not taken again."""
    lost = "the machine stopped, or the command was killed, during this step"
    kept = [step for step in steps if step.status != "interrupted"]
    return [replace(step, status="unfinished", detail=lost) if step.status == "running" else step for step in kept]
