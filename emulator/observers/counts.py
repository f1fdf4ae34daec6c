"""What a launch executed. These are counts, never times."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from ..arrays import Array, bits_to_flags, item, windows

_MEASURES = ("lds_cycles", "lds_conflict_cycles", "lds_bytes", "global_read_bytes", "global_written_bytes")


@dataclass
class Work:
    """Totals over waves. A dual-issue pair is one instruction."""

    instructions: int = 0
    # Keyed by matrix, valu, trans, salu, smem, vmem, lds, branch and other.
    by_unit: Counter[str] = field(default_factory=Counter)
    by_opcode: Counter[str] = field(default_factory=Counter)
    matrix_flops: int = 0  # of WMMA and MFMA
    lds_cycles: int = 0
    lds_conflict_cycles: int = 0  # the part of `lds_cycles` that bank conflicts add
    lds_bytes: int = 0
    global_read_bytes: int = 0  # by vector and scalar loads, re-reads included
    global_written_bytes: int = 0

    @property
    def matrix_operations(self) -> int:
        return self.by_unit["matrix"]

    @property
    def global_bytes(self) -> int:
        return self.global_read_bytes + self.global_written_bytes

    def add(self, other: "Work", times: int = 1) -> None:
        for name in ("instructions", "matrix_flops", *_MEASURES):
            setattr(self, name, getattr(self, name) + getattr(other, name) * times)
        for total, part in ((self.by_unit, other.by_unit), (self.by_opcode, other.by_opcode)):
            for key, count in part.items():
                total[key] += count * times


@dataclass
class Counts(Work):
    waves: int = 0
    unique_read_bytes: int = 0
    unique_written_bytes: int = 0
    # How many vector loads from global memory had that many instructions between them and the wait that covered them.
    load_to_wait: Counter[int] = field(default_factory=Counter)
    workgroups: dict[int, Work] = field(default_factory=dict, repr=False)  # by flat id

    @property
    def unique_bytes(self) -> int:
        return self.unique_read_bytes + self.unique_written_bytes

    @property
    def median_load_to_wait(self) -> int:
        remaining = self.load_to_wait.total() / 2
        for distance in sorted(self.load_to_wait):
            remaining -= self.load_to_wait[distance]
            if remaining <= 0:
                return distance
        return 0


class Block(Protocol):
    """A basic block, as far as counting needs it."""

    @property
    def work(self) -> Work: ...


class _Footprint:
    """The distinct bytes that were touched, as flags in pages that are allocated on demand."""

    _PAGE_BITS = 20

    def __init__(self) -> None:
        self._pages: dict[int, Array] = {}

    def touch(self, addresses: Array, size: int) -> None:
        ones = np.ones(size, np.uint8).view(item(size))
        numbers = addresses >> self._PAGE_BITS
        for number in np.unique(numbers).tolist():
            if number not in self._pages:
                self._pages[number] = np.zeros((1 << self._PAGE_BITS) + 64, np.uint8)
            windows(self._pages[number], size)[addresses[numbers == number] - (number << self._PAGE_BITS)] = ones

    def size(self) -> int:
        total = 0
        for number, flags in self._pages.items():
            own = flags[:-64].copy()
            if (earlier := self._pages.get(number - 1)) is not None:
                own[:64] |= earlier[-64:]
            total += int(np.count_nonzero(own)) + (0 if number + 1 in self._pages else int(flags[-64:].sum()))
        return total


class Tally:
    """Gathers `Counts`, one batch of workgroups after another."""

    def __init__(self) -> None:
        self._counts = Counts()
        self._read, self._written = _Footprint(), _Footprint()
        self._visits: Counter[tuple[Block, int]] = Counter()
        self._by_wave: dict[str, Array] = {}

    def begin(self, waves: int) -> None:
        self._visits.clear()
        self._by_wave = {name: np.zeros(waves, np.int64) for name in _MEASURES}

    def visit(self, block: Block, waves: int) -> None:
        self._visits[block, waves] += 1

    def waited(self, distances: Sequence[int], waves: int) -> None:
        for distance in distances:
            self._counts.load_to_wait[distance] += waves.bit_count()

    def lds(self, cycles: Array, conflict_free: Array, size: Array) -> None:
        self._by_wave["lds_cycles"] += cycles
        self._by_wave["lds_conflict_cycles"] += cycles - conflict_free
        self._by_wave["lds_bytes"] += size

    def traffic(self, addresses: Array, active: Array, size: int, written: bool) -> None:
        """`addresses` are those of the active lanes. Lanes of one wave that name the same one make one access."""
        by_lane = np.full(active.shape, -1)
        by_lane[active] = addresses
        distinct = np.count_nonzero(np.diff(np.sort(by_lane), prepend=-1), axis=1)
        self._by_wave["global_written_bytes" if written else "global_read_bytes"] += distinct * size
        (self._written if written else self._read).touch(addresses, size)

    def end(self, workgroups: Sequence[int], waves_per_group: int) -> None:
        waves = len(workgroups) * waves_per_group
        runs: dict[Block, Array] = {}
        for (block, members), times in self._visits.items():
            by_group = bits_to_flags(members, waves).reshape(-1, waves_per_group).sum(axis=1)
            runs[block] = runs.get(block, 0) + by_group * times
        for position, workgroup in enumerate(workgroups):
            work = Work()
            for name, values in self._by_wave.items():
                setattr(work, name, int(values.reshape(-1, waves_per_group)[position].sum()))
            for block, by_group in runs.items():
                if by_group[position]:
                    work.add(block.work, int(by_group[position]))
            self._counts.workgroups[workgroup] = work
            self._counts.add(work)
        self._counts.waves += waves

    def result(self) -> Counts:
        self._counts.unique_read_bytes, self._counts.unique_written_bytes = self._read.size(), self._written.size()
        return self._counts
