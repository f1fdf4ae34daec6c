"""Runs a launch's workgroups in batches: side by side on threads, or in turns if they may wait for each other."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import NamedTuple

from ..toolchain.integers import cdiv
from . import report
from .faults import Trap
from .observers.counts import Tally
from .observers.global_races import BatchRaces, GlobalRaces
from .observers.polling import Polling
from .observers.traces import Tracer
from .program import Block, Program
from .scheduler import Place, Scheduler
from .state.dispatch import Descriptor, Geometry, Triple, start_waves
from .state.hostcalls import Hostcalls
from .state.lds import Lds
from .state.memory import Memory
from .state.waves import Waves

# A batch is wide enough to hide Python's cost for each instruction, and no wider, which bounds memory.
_BATCH_LANES = 8192
_BATCH_BYTES = 32 << 20
_THREAD_LANES = 2048  # the fewest that are worth a thread
_RESIDENT_BATCHES = 32  # that may wait for each other
MOST_WAVES = _RESIDENT_BATCHES * _BATCH_LANES // 32

_thread = threading.local()


def runs_batches_of(memory: Memory) -> bool:
    """Whether this is one of the threads that a launch on that memory has started."""
    return getattr(_thread, "memory", None) is memory


class _Batch(NamedTuple):
    workgroups: Sequence[int]
    scheduler: Scheduler
    tally: Tally | None


@dataclass
class Launch:
    name: str
    program: Program
    entry: Place
    code_base: int
    descriptor: Descriptor
    geometry: Geometry
    workgroups: Sequence[int]  # flat ids
    user: list[int]  # the scalar registers with which every wave starts
    memory: Memory
    hostcalls: Hostcalls | None
    step_limit: int

    visited: set[Block] = field(default_factory=set)
    _totals: list[tuple[int, int]] = field(default_factory=list)
    _polling: Polling = field(default_factory=Polling)
    _stop: threading.Event = field(default_factory=threading.Event)

    @property
    def executed(self) -> int:
        return sum(executed for executed, _ in self._totals)

    @property
    def most_steps(self) -> int:
        return max((steps for _, steps in self._totals), default=0)

    @property
    def _waves_per_group(self) -> int:
        return cdiv(self.geometry.threads, self.program.target.lanes)

    def run(self, checks: bool, global_races: bool, threads: int, tally: Tally | None) -> None:
        target, total = self.program.target, len(self.workgroups)
        lanes = self._waves_per_group * target.lanes
        group_bytes = self.geometry.lds_bytes + lanes * (self.descriptor.stack_bytes + 4 * target.registers)
        size = max(1, min(_BATCH_LANES // lanes, _BATCH_BYTES // group_bytes))
        # The order of atomics shows in the results, and those must not vary from run to run.
        side_by_side = threads > 1 and not tally and not self.program.listing.synchronises
        side_by_side &= threading.main_thread().is_alive()  # after it, a pool takes no work
        if side_by_side:
            size = min(size, max(cdiv(total, threads), cdiv(_THREAD_LANES, lanes)))
        races = GlobalRaces(self.memory, self._position) if checks and global_races else None
        firsts = range(0, total, size)

        def start(first: int) -> _Batch:
            return self._start(first, size, checks, races, tally, None)

        if side_by_side and len(firsts) > 1:
            self._run_on_threads(threads, start, firsts)
            return
        unstarted, waiting = deque(firsts), deque[_Batch]()
        while unstarted or waiting:
            has_room = unstarted and len(waiting) < (1 if tally else _RESIDENT_BATCHES)
            batch = start(unstarted.popleft()) if has_room else waiting.popleft()
            if not self._advance(batch):
                waiting.append(batch)

    def trace(self, tracer: Tracer) -> None:
        self._finish(self._start(0, len(self.workgroups), False, None, None, tracer))

    def _position(self, place: int) -> Triple:
        return self.geometry.position(self.workgroups[place])

    def _run_on_threads(self, threads: int, start: Callable[[int], _Batch], firsts: Sequence[int]) -> None:
        """The fault of the earliest batch is the one that is raised."""
        with ThreadPoolExecutor(threads, initializer=setattr, initargs=(_thread, "memory", self.memory)) as pool:
            try:
                list(pool.map(lambda first: self._finish(start(first)), firsts))
            finally:
                self._stop.set()
                pool.shutdown(cancel_futures=True)

    def _finish(self, batch: _Batch) -> None:
        while not self._advance(batch):
            pass

    def _start(
        self, first: int, size: int, checks: bool, races: GlobalRaces | None, tally: Tally | None, tracer: Tracer | None
    ) -> _Batch:
        workgroups, per_group, target = (
            self.workgroups[first : first + size],
            self._waves_per_group,
            self.program.target,
        )
        w = Waves(target, len(workgroups) * per_group, checks, self.memory, self.descriptor.stack_bytes, tally)
        w.code_base, w.polling = self.code_base, self._polling
        w.lds = Lds(w, self.geometry.lds_bytes, per_group, target, self.program.patterns, tally)
        w.races = BatchRaces(races, first, len(workgroups), per_group) if races else None
        start_waves(w, target, self.descriptor, self.geometry, self.user, list(map(self.geometry.position, workgroups)))
        if tally:
            tally.begin(w.count)
        return _Batch(workgroups, Scheduler(self.program, w, self.entry, self.step_limit, tracer), tally)

    def _advance(self, batch: _Batch) -> bool:
        """Returns whether the batch has ended."""
        scheduler = batch.scheduler
        try:
            ended = scheduler.run(self._stop)
        except Trap as trap:
            assert trap.row is not None and trap.lane is not None
            group, wave = divmod(trap.row, self._waves_per_group)
            if trap.kind == "trap" and self.hostcalls and self.hostcalls.complaint:
                trap.args = (f"{trap}: {self.hostcalls.complaint}",)
            workgroup = self.geometry.position(batch.workgroups[group])
            raise report.fault(self.program.listing, self.name, trap, workgroup, wave, trap.lane) from None
        finally:
            self._totals.append((scheduler.executed, scheduler.most_steps))
            self.visited.update(scheduler.visited)
            scheduler.executed = 0
        if ended and batch.tally:
            batch.tally.end(batch.workgroups, self._waves_per_group)
        return ended
