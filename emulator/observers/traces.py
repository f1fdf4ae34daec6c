"""The path of each wave and the addresses of its accesses, from a run that leaves out the arithmetic."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from ..arrays import Array
from ..decode.instruction import Instruction, Step
from ..decode.syntax import PRIVATE_APERTURE, SHARED_APERTURE
from ..decode.target import Target
from ..faults import Trap
from ..program import Block
from ..slicing import Slice
from ..state.banks import bank_cycles
from ..state.memory import AccessError, Mapping
from ..state.patterns import MASKED_ADDRESS
from ..state.waves import Waves
from .guesses import Guesses

_RECORDED_VISITS = {"load": 12, "store": 2, "atomic": 2}  # LDS accesses count as stores
_LDS_WAVES = 16
_LONG_LOOP = 40  # visits, after which a narrower slice is worth finding


class Request(NamedTuple):
    """One execution of a global or scalar access. `waves` and `lines` list each line once for each wave."""

    instruction: Instruction
    running: int  # how many waves
    lanes: int  # active ones, over all those waves
    waves: Array
    lines: Array  # their numbers
    buffer: Mapping | None  # one of those that it touches


@dataclass
class LdsUse:
    """Sums over some executions of one instruction."""

    waves: int = 0
    cycles: int = 0
    conflict_free_cycles: int = 0


@dataclass
class Trace:
    """Waves are numbered through the workgroups. Only an instruction's first few executions have their addresses."""

    target: Target
    workgroups: Sequence[int]  # flat ids
    waves_per_group: int
    line_bytes: int
    visits: list[tuple[Block, int]] = field(default_factory=list)  # in order, each with its waves as a set of bits
    requests: list[Request] = field(default_factory=list)  # in order
    lds: defaultdict[int, LdsUse] = field(default_factory=lambda: defaultdict(LdsUse))  # by instruction address
    scratch: set[int] = field(default_factory=set)  # the addresses of the instructions that access it

    def paths(self, position: int) -> list[list[Block]]:
        """Those of the waves of `workgroups[position]`."""
        first, members = position * self.waves_per_group, (1 << self.waves_per_group) - 1
        own = [(block, part) for block, waves in self.visits if (part := waves >> first & members)]
        return [[block for block, part in own if part >> wave & 1] for wave in range(self.waves_per_group)]


class Tracer:
    """Gives the scheduler, for each visit of a block, the steps to run. With no slice, it runs them all."""

    def __init__(self, trace: Trace, sliced: Slice | None, guesses: Guesses) -> None:
        self.trace = trace
        self._slice = sliced
        self._visits: Counter[Block] = Counter()
        self._variants: dict[tuple[Block, bool, tuple[str, ...]], Block] = {}
        self._guesses = guesses
        self._unwatched: frozenset[int] = frozenset()  # the blocks whose addresses are no longer wanted

    def visit(self, block: Block, waves: int) -> Block:
        self.trace.visits.append((block, waves))
        earlier = self._visits[block]
        self._visits[block] = earlier + 1
        whole = self._slice is None or self._guesses.learning
        if earlier and not earlier % _LONG_LOOP and not whole and block.instructions[0].address not in self._unwatched:
            self._unwatch()
        key = (block, whole, tuple(kind for kind, most in _RECORDED_VISITS.items() if earlier < most))
        if key not in self._variants:
            self._variants[key] = self._variant(*key)
        return self._variants[key]

    def _unwatch(self) -> None:
        """The same code is another block under another MODE, and each must have been recorded."""
        starts = [(block.instructions[0].address, times) for block, times in self._visits.items()]
        most = max(_RECORDED_VISITS.values())
        self._unwatched = frozenset(at for at, _ in starts) - {at for at, times in starts if times < most}
        self._variants.clear()

    def _variant(self, block: Block, whole: bool, recorded: tuple[str, ...]) -> Block:
        steps: list[tuple[Step, Instruction]] = []
        for step, i in block.steps:
            if i.access and ("store" if i.access.space == "lds" else i.access.kind) in recorded:
                steps.append((partial(self._record, i), i))
            if self._slice and i.address in self._slice.guesses:
                steps.append((partial(self._guesses.learn if whole else self._guesses.guess, i, step), i))
            elif whole or (self._slice and i.address in self._slice.needed(self._unwatched)):
                steps.append((step, i))
        # The step limit counts these instructions, so it bounds the work that is done.
        return Block(
            block.instructions if whole else [*(i for _, i in steps), block.instructions[-1]], steps, block.end
        )

    def _record(self, i: Instruction, w: Waves) -> None:
        assert i.access
        addresses, active = i.access.locate(w)
        if addresses is None:
            self.trace.scratch.add(i.address)
            return
        if i.access.space == "lds":
            rows = np.flatnonzero(w.running)[:_LDS_WAVES]
            places = w.spread(addresses)[rows].astype(np.int64)
            lanes, store = active[rows] & (places != MASKED_ADDRESS), i.access.kind != "load"
            cycles, conflict_free = bank_cycles(self.trace.target, places, lanes, i.access.size, store=store)
            use = self.trace.lds[i.address]
            use.waves += len(rows)
            use.cycles += int(cycles.sum()) * i.access.parts
            use.conflict_free_cycles += int(conflict_free.sum()) * i.access.parts
            return
        running, lanes_used = w.selected.bit_count(), int(np.count_nonzero(active))
        if i.access.space == "flat":
            active = active & (addresses >> 32 != SHARED_APERTURE >> 32) & (addresses >> 58 != PRIVATE_APERTURE >> 58)
        try:
            buffers = [mapping for mapping, _ in w.memory.locate(addresses, active, 1, i.access.kind)]
        except AccessError as error:
            if self._slice is None:
                return  # the access itself reports it, and names the lane
            raise Trap("bounds", str(error)) from None
        # A GPU's allocator starts each buffer on a line, which the host's does not.
        shift = buffers[0].start % self.trace.line_bytes if buffers else 0
        lines = np.sort(np.where(active, (addresses - shift) // self.trace.line_bytes, -1), axis=1)
        waves, columns = np.nonzero(np.diff(lines, prepend=-1))
        request = Request(
            i, running, lanes_used, waves.astype(np.int32), lines[waves, columns], next(iter(buffers), None)
        )
        self.trace.requests.append(request)
