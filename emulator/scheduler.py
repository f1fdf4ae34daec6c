"""Runs a batch of workgroups. Waves at the same address step together, the lowest address first."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import dropwhile
from threading import Event
from typing import cast

import numpy as np

from .arrays import bits_to_flags, flags_to_bits
from .decode.instruction import Flow, Instruction
from .decode.target import Mode
from .faults import Other, Trap
from .observers.influence import influences
from .observers.traces import Tracer
from .observers.waits import Outstanding
from .program import Block, Program
from .state.waves import Waves

# Waves may spin on a lock that a wave at a higher address holds, so the order is periodically reversed.
_TURN, _REVERSED = 2048, 64
_PATIENCE = 16  # idle polls, after which other batches get a turn
STEPS_PER_POLL = 100  # what an idle poll counts for against the step limit
_REMEMBERED_BLOCKS = 1024

Place = tuple[int, Mode]


@dataclass(slots=True)
class _Cohort:
    """Waves at one address."""

    waves: int
    histories: dict[Outstanding, int]  # those waves, by their outstanding memory traffic
    steps: int  # the most that any of them has executed

    def part(self, waves: int) -> "_Cohort":
        histories = {state: members & waves for state, members in self.histories.items() if members & waves}
        return _Cohort(self.waves & waves, histories, self.steps)

    def absorb(self, other: "_Cohort") -> None:
        self.waves |= other.waves
        self.steps = max(self.steps, other.steps)
        for state, members in other.histories.items():
            self.histories[state] = self.histories.get(state, 0) | members


class Scheduler:
    def __init__(self, program: Program, w: Waves, entry: Place, step_limit: int, tracer: Tracer | None) -> None:
        self.executed = 0
        self.visited: set[Block] = set()
        self.most_steps = 0  # of a wave that has ended
        self._program = program
        self._w = w
        self._step_limit = step_limit
        self._tracer = tracer
        self._waits = program.wait_checker(strict=w.twins, distances=w.tally is not None)
        self._ready = {entry: _Cohort(w.live, {self._waits.start: w.live}, 0)}
        self._blocked: list[tuple[Place, _Cohort, Instruction]] = []
        self._arrived = 0  # waves that wait at a barrier
        self._signalled = 0
        self._current: Instruction | None = None
        self._path: deque[tuple[Block, int]] = deque(maxlen=_REMEMBERED_BLOCKS)
        self._turns = 0

    def run(self, stop: Event) -> bool:
        """Returns whether the batch has ended. If not, it is waiting for another to write, and may be run again.

        A trap that it raises has its row, lane and instruction.
        """
        w = self._w
        try:
            try:
                with np.errstate(all="ignore"):
                    return self._run(stop)
            finally:
                # Report a race first: it is the likely cause of any later fault.
                if w.lds.races:
                    w.lds.races.check((1 << w.count) - 1)
                self._try_suspects()
        except Trap as trap:
            self._locate(trap)
            raise

    def _run(self, stop: Event) -> bool:
        w, ready, polling = self._w, self._ready, self._w.polling
        poll, patience = -1, _PATIENCE  # the address of the last idle poll: the waves beyond it go first
        while ready:
            if stop.is_set():  # another thread's batch has faulted, or the user has interrupted
                return True
            self._turns += 1
            if not self._turns % (_REMEMBERED_BLOCKS // 2):
                self._try_suspects()
            if poll < 0:
                place = min(ready) if self._turns % _TURN < _TURN - _REVERSED else max(ready)
            elif (place := min((each for each in ready if each[0] > poll), default=min(ready)))[0] <= poll:
                poll, patience = -1, patience - 1 if polling.idle else _PATIENCE
                if not patience:
                    return False
            cohort = ready.pop(place)
            if cohort.waves != w.selected:
                w.select(cohort.waves)
            block = self._program.block(place)
            if self._tracer:
                block = self._tracer.visit(block, cohort.waves)
            self._account(block, cohort)
            idle = polling.idle
            for step, self._current in block.runs.of(w):
                step(w)
            self._current = block.instructions[-1]
            if polling.idle > idle:
                poll = place[0]
                if polling.idle * STEPS_PER_POLL > self._step_limit:
                    raise self._waits_for_ever(block)
            if cohort.steps > self._step_limit:
                raise self._too_long(cohort)
            if block.flow:
                self._follow(block.flow, (block.end, place[1]), cohort)
            else:
                self._enqueue((block.end, place[1]), cohort)
        if self._blocked:
            _, cohort, barrier = self._blocked[0]
            reason = "a barrier never opens: a live wave of the workgroup never signals it"
            raise Trap("barrier", reason, _first(cohort.waves), instruction=barrier)
        return True

    def _account(self, block: Block, cohort: _Cohort) -> None:
        w = self._w
        length = len(block.instructions)
        cohort.steps += length
        w.clock += length
        self.visited.add(block)
        self._path.append((block, cohort.waves))
        self.executed += length * cohort.waves.bit_count()
        if w.tally:
            w.tally.visit(block, cohort.waves)
        elif not w.twins:
            return
        histories: dict[Outstanding, int] = {}
        for state, members in cohort.histories.items():
            if block not in state.after:
                try:
                    state.after[block] = self._waits.follow(state, block.instructions)
                except Trap as trap:
                    trap.row = _first(members)
                    raise
            after, distances = state.after[block]
            histories[after] = histories.get(after, 0) | members
            if w.tally:
                w.tally.waited(distances, members)
        cohort.histories = histories

    def _enqueue(self, place: Place, cohort: _Cohort) -> None:
        if place in self._ready:
            self._ready[place].absorb(cohort)
        else:
            self._ready[place] = cohort

    def _follow(self, flow: Flow, onward: Place, cohort: _Cohort) -> None:
        w, races = self._w, self._w.lds.races
        mode = onward[1]
        if flow.kind == "branch":
            taken = cohort.waves
            if flow.read:
                taken &= flags_to_bits(w.agreed(flow.read(w), "a branch", w.running))
            if taken and taken != cohort.waves:
                self._enqueue(onward, cohort.part(~taken))
                cohort = cohort.part(taken)
            self._enqueue((flow.target, mode) if taken else onward, cohort)
        elif flow.kind in ("jump", "mode"):
            assert flow.read
            values = w.agreed(np.broadcast_to(flow.read(w), (w.rows, 1)), "a branch", w.running)[:, 0]
            for value in set(values[w.running[: w.count, 0]].tolist()):
                place = (value - w.code_base, mode) if flow.kind == "jump" else (onward[0], Mode(value))
                self._enqueue(place, cohort.part(flags_to_bits(values == value)))
        elif flow.kind == "landed":
            if races:
                for state, members in cohort.histories.items():
                    races.landed(members, state.copies)
            self._enqueue(onward, cohort)
        elif flow.kind == "end":
            w.live &= ~cohort.waves
            w.polling.progress()
            self.most_steps = max(self.most_steps, cohort.steps)
            if races and w.live:
                races.landed(cohort.waves, 0)
                races.signal(cohort.waves, 0)
            self._open_barriers()
        else:
            self._barrier(flow.kind, onward, cohort)

    def _barrier(self, kind: str, onward: Place, cohort: _Cohort) -> None:
        if kind != "wait":
            self._signalled |= cohort.waves
            if races := self._w.lds.races:
                for state, members in cohort.histories.items():
                    races.signal(members, state.lds_stores)
        if kind == "signal" or self._w.lds.waves_per_group == 1:
            self._enqueue(onward, cohort)
            return
        assert self._current
        self._arrived |= cohort.waves
        self._blocked.append((onward, cohort, self._current))
        self._open_barriers()

    def _open_barriers(self) -> None:
        """Releases each workgroup whose live waves have all arrived. A wave that has ended leaves its barriers."""
        w = self._w
        if not self._arrived:
            return
        opened = self._whole_groups(self._arrived)
        if missing := w.live & ~(self._arrived & self._signalled):
            opened &= ~self._whole_groups(missing)
        if not opened:
            return
        if w.lds.races:
            w.lds.races.release(opened)
        if w.races:
            w.races.order(bits_to_flags(opened, w.count))
        self._arrived &= ~opened
        self._signalled &= ~opened
        blocked, self._blocked = self._blocked, []
        for place, cohort, barrier in blocked:
            if cohort.waves & opened:
                self._enqueue(place, cohort.part(opened))
            if cohort.waves & ~opened:
                self._blocked.append((place, cohort.part(~opened), barrier))

    def _whole_groups(self, waves: int) -> int:
        """All the waves of the workgroups that have one of these."""
        count, size = self._w.count, self._w.lds.waves_per_group
        if size == count or waves.bit_count() == count:
            return (1 << count) - 1
        return flags_to_bits(bits_to_flags(waves, count).reshape(-1, size).any(axis=1).repeat(size))

    def _too_long(self, cohort: _Cohort) -> Trap:
        reason = f"the step limit is reached: a wave has run {self._step_limit} instructions (see GFXFORGE_STEP_LIMIT)"
        for _, waiting, barrier in self._blocked:
            if late := cohort.waves & self._whole_groups(waiting.waves):
                return Trap("barrier", f"this wave never reaches the barrier {barrier}; {reason}", _first(late))
        return Trap("steps", reason)

    def _try_suspects(self) -> None:
        w = self._w
        for load, traps in w.races.suspects.items() if w.races else ():
            waves = sum(1 << row for row in traps)
            if guilty := influences(cast(Instruction, load), waves, self._path, w.writers):
                raise traps[_first(guilty)]

    def _waits_for_ever(self, block: Block) -> Trap:
        reason = (
            f"the step limit is reached: waves have polled global memory {self._step_limit // STEPS_PER_POLL} times, "
            "and nothing has written to it (see GFXFORGE_STEP_LIMIT)"
        )
        polls = (i for i in block.instructions if i.access and (i.coherent or i.access.kind == "atomic"))
        return Trap("steps", reason, instruction=next(polls, None))

    def _locate(self, trap: Trap) -> None:
        w, size = self._w, self._w.lds.waves_per_group
        row = trap.row = _first(w.selected) if trap.row is None else trap.row
        lane = trap.lane = int(w.exec[row].argmax()) if trap.lane is None else trap.lane
        trap.instruction = trap.instruction or self._current
        group = range(row - row % size, row - row % size + size)
        if trap.kind == "unwritten" and (read := w.lds.unwritten.behind(self._retraced(row), [row, *group], lane)):
            role = f"byte {read.byte} of LDS was read before anything wrote it"
            trap.other = Other(role, read.instruction, None, read.row % size, read.lane)

    def _retraced(self, row: int) -> Iterator[Instruction]:
        """A wave's latest instructions, from the current one backwards."""
        own = (i for block, waves in reversed(self._path) if waves >> row & 1 for i in reversed(block.instructions))
        return dropwhile(lambda i: i is not self._current, own)


def _first(waves: int) -> int:
    return (waves & -waves).bit_length() - 1
