"""Joins a block's steps into compiled runs, as their forms turn out to be worth compiling."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from itertools import groupby
from typing import cast

from ..decode.instruction import Instruction, Step
from ..state.waves import Waves
from .forms import Compiled, Form, form_key
from .tracing import trace

# NumPy takes about as long over so many executions as a form takes to compile.
WORTH_COMPILING = 400
_LANES_PER_EXECUTION = 4096  # more count as more executions
_ARITHMETIC_UNITS = ("valu", "salu", "trans")

Steps = Sequence[tuple[Step, Instruction]]


class _Candidate:
    """A form that NumPy executes until it has done so often enough."""

    def __init__(self, build: Callable[[], Form | None]) -> None:
        self.executions = 0
        self.settled = False
        self.form: Form | None = None
        self._build = build

    def count(self, executions: int) -> bool:
        self.executions += executions
        if not self.settled and self.executions >= WORTH_COMPILING:
            self.form, self.settled = self._build(), True
        return self.settled


_CANDIDATES: dict[Hashable, _Candidate] = {}


class _Arithmetic:
    def __init__(self, step: Step, candidate: _Candidate) -> None:
        self.step = step
        self.candidate = candidate

    def __call__(self, w: Waves) -> None:
        self.step(w)


def compilable(i: Instruction, step: Step, decode: Callable[[Instruction], Step | None]) -> Step:
    """Marks the step that `decode` made, if it may be traced."""
    if i.unit not in _ARITHMETIC_UNITS or i.flow or i.lane_map is not None or i.mode.indexed:
        return step
    if (key := form_key(i)) not in _CANDIDATES:
        _CANDIDATES[key] = _Candidate(lambda: trace(i, decode))
    return _Arithmetic(step, _CANDIDATES[key])


class Runs:
    def __init__(self, steps: Steps) -> None:
        self._steps = steps
        self._waiting = Counter(step.candidate for step, _ in steps if isinstance(step, _Arithmetic))
        self._runs: Steps | None = None

    def of(self, w: Waves) -> Steps:
        """What to execute now. Each step comes with its first instruction."""
        if self._waiting:
            weight = 1 + w.rows * w.lanes // _LANES_PER_EXECUTION
            waiting = {each: count for each, count in self._waiting.items() if not each.count(count * weight)}
            if len(waiting) < len(self._waiting):
                self._runs, self._waiting = self._joined(), Counter(waiting)
        if self._runs is None:
            self._runs = self._joined()
        return self._runs

    def _joined(self) -> Steps:
        runs: list[tuple[Step, Instruction]] = []
        best = ((_best(step, i), i) for step, i in self._steps)
        for is_compiled, group in groupby(best, lambda pair: isinstance(pair[0], Compiled)):
            pairs = list(group)
            if is_compiled:
                pairs = [(Compiled.run_of([cast(Compiled, step) for step, _ in pairs]), pairs[0][1])]
            runs += pairs
        return runs


def _best(step: Step, i: Instruction) -> Step:
    if not isinstance(step, _Arithmetic):
        return step
    return Compiled.of(step.candidate.form, i) if step.candidate.form else step.step
