"""Takes a report's steps one by one, and keeps its file up to date. This process never touches the GPU."""

import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from ...hardware.detect.software import is_installed
from .records import Report, Software, Step, Task, read_report, write_report
from .worker import Fields, Worker

_RECOVERY_PAUSES = (0, 3, 7)  # seconds; a driver takes a few to reset a GPU

Progress = Callable[[int, int, Step], None]  # takes a finished step's number, and how many there are


class Session:
    def __init__(self, path: Path, software: Software, timeout: float, resume: bool) -> None:
        if path.exists() and not resume:
            raise ValueError(f"{path} exists; name another file with --output, or go on with that one with --resume")
        self._path, self._resumes = path, resume
        self._ours, self._peers = Worker(timeout), Worker(timeout)
        self._device = ""
        self.report = Report(state="running", timeout_seconds=timeout, software=software, gpu=None, steps=[])
        if resume:
            earlier = read_report(path)
            if earlier.software != software:
                raise ValueError(f"{path} was begun with another gfxforge, Python or system; begin a new report")
            self.report = replace(earlier, state="running", timeout_seconds=timeout, steps=_kept(earlier.steps))

    def run(self, device: str | None, only: Sequence[str], progress: Progress) -> None:
        """After Ctrl-C too, the file is whole and says so."""
        try:
            plan = self._open(device, only)
            if plan is None:
                self.report.state = "gpu_lost"
            else:
                self._take_all(plan, progress)
        except KeyboardInterrupt:
            self.report.state = "interrupted"
            steps = self.report.steps
            steps[:] = [replace(step, status="interrupted") if step.status == "running" else step for step in steps]
            if self._device or not self._resumes:
                self._save()
            raise
        else:
            self._save()
        finally:
            self._ours.stop()
            self._peers.stop()

    def _open(self, device: str | None, only: Sequence[str]) -> list[tuple[Task, str]] | None:
        """The steps to take, or None if opening the GPU went wrong. A refusal leaves the disk as it was."""
        report = self.report
        if not self._resumes:
            report.steps.append(Step(task="open", name="", status="running"))
            self._save()
        found = self._ours.call("identity:open_gpu", device)
        try:
            if refusal := found.get("refusal"):
                raise ValueError(refusal)
            if self._resumes and found["status"] != "passed":
                raise ValueError(f"the GPU cannot be opened: {found['detail']}")
            if self._resumes and report.gpu not in (None, found["gpu"]):
                raise ValueError(f"{self._path} was begun on another GPU or driver: {report.gpu}")
            plan = _plan(found["kernels"], found["cases"], only) if found["status"] == "passed" else None
        except ValueError:
            if not self._resumes:
                self._path.unlink()
            raise
        opened = Step(task="open", name="", status=found["status"], detail=found.get("detail", ""))
        report.steps[:] = [opened, *(step for step in report.steps if step.task != "open")]
        report.gpu, self._device = found.get("gpu"), found.get("device", "")
        return plan

    def _take_all(self, plan: Sequence[tuple[Task, str]], progress: Progress) -> None:
        for number, (task, name) in enumerate(plan, 1):
            if self.report.step(task, name):
                continue
            step = self._take(task, name)
            self._save()
            progress(number, len(plan), step)
            if step.went_wrong:
                # The step may have corrupted its process, or poisoned the GPU's context.
                self._ours.stop()
                self._peers.stop()
                if task != "simulate" and not self._gpu_answers():
                    self.report.state = "gpu_lost"
                    return
        self.report.state = "finished"

    def _take(self, task: Task, name: str) -> Step:
        steps, start = self.report.steps, time.monotonic()
        step = Step(task=task, name=name, status="running")
        if why := self._why_not(step):
            steps.append(replace(step, status="left_out", detail=why))
            return steps[-1]

        def note(fields: Fields) -> None:
            steps[-1] = replace(steps[-1], **fields)
            self._save()

        function, *args = self._request(task, name)
        steps.append(step)
        self._save()
        if step.is_peers:
            self._ours.stop()  # which frees its memory
        fields = (self._peers if step.is_peers else self._ours).call(str(function), *args, note=note)
        steps[-1] = replace(steps[-1], **fields, took_seconds=round(time.monotonic() - start, 1))
        return steps[-1]

    def _request(self, task: Task, name: str) -> tuple[object, ...]:
        gpu, timed = self.report.gpu, self.report.step("time", name)
        shape = timed and timed.shape
        return {
            "verify": ("steps:verify", self._device, name),
            "time": ("steps:time", self._device, name, gpu, self.report.bad_objects()),
            "simulate": ("steps:simulate", gpu, name, shape),
            "torch": ("sdpa:start", self._device),
            "sdpa": ("sdpa:time", self._device, gpu, name, shape),
        }[task]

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
            found = self._ours.call("identity:open_gpu", self._device)
            if found["status"] == "passed" and found["gpu"] == self.report.gpu:  # another may have taken its number
                return True
            self._ours.stop()
            if found["status"] == "hung":
                break
        return False

    def _save(self) -> None:
        write_report(self._path, self.report)


def _plan(kernels: Sequence[str], cases: Sequence[str], only: Sequence[str]) -> list[tuple[Task, str]]:
    """The peer comes last, so that nothing of ours is lost if it takes the machine down."""
    for text in only:
        if not any(text.lower() in name for name in (*kernels, *cases)):
            raise ValueError(f"no kernel or case has {text!r} in its name; try attention_, prefill or backward")

    def chosen(task: Task, names: Sequence[str]) -> Iterator[tuple[Task, str]]:
        return ((task, name) for name in names if not only or any(text.lower() in name for text in only))

    peer = list(chosen("sdpa", cases))
    start: list[tuple[Task, str]] = [("torch", "")] if peer else []
    return [*chosen("verify", kernels), *chosen("time", cases), *chosen("simulate", cases), *start, *peer]


def _kept(steps: Sequence[Step]) -> list[Step]:
    """A step that was running may have stopped the machine, so it is not taken again. What was left out is."""
    lost = "the machine stopped, or the command was killed, during this step"
    kept = [step for step in steps if step.status not in ("interrupted", "left_out")]
    return [replace(step, status="unfinished", detail=lost) if step.status == "running" else step for step in kept]
