"""Finds the read of unwritten LDS behind a value on which twins disagree. Such a read is harmless until it is used."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from ..arrays import Array
from ..faults import Located

_EXAMINED = 4  # executions of one instruction that bring the twins different values


class Executed(Located, Protocol):
    reads: int
    writes: int
    queues: tuple[str, ...]


class Read(NamedTuple):
    instruction: Located
    row: int
    lane: int
    byte: int


class UnwrittenReads:
    def __init__(self) -> None:
        self._examined: Counter[tuple[int, int]] = Counter()
        self._found: dict[Located, tuple[Array, Array]] = {}

    def wants(self, instruction: Located, waves: int) -> bool:
        self._examined[instruction.address, waves] += 1
        return self._examined[instruction.address, waves] <= _EXAMINED

    def add(self, instruction: Located, unwritten: Array, addresses: Array) -> None:
        """Takes [waves, lanes, size] flags, and the [waves, lanes] addresses of their first bytes."""
        lanes, bytes_read = np.logical_or.reduce(unwritten, axis=2), addresses + unwritten.argmax(axis=2)
        if earlier := self._found.pop(instruction, None):
            lanes, bytes_read = lanes | earlier[0], bytes_read + (earlier[1] - bytes_read) * earlier[0]
        if lanes.any():
            self._found[instruction] = lanes, bytes_read

    def behind(self, path: Iterable[Executed], rows: Sequence[int], lane: int) -> Read | None:
        """The read that feeds the first instruction of `path`, which runs backwards. Failing that, the latest.

        `rows` are the wave's, then its workgroup's.
        """
        wanted, through_lds, feeding = None, False, []
        for i in path:
            if wanted is None or i.writes & wanted or (through_lds and "lds_store" in i.queues):
                feeding.append(i)
                wanted = (wanted or 0) & ~i.writes | i.reads
                through_lds |= "lds" in i.queues
        for instruction in [*feeding, *reversed(self._found)]:
            if instruction in self._found:
                lanes, bytes_read = self._found[instruction]
                for row in (row for row in rows if lanes[row].any()):
                    chosen = lane if lanes[row, lane] else int(lanes[row].argmax())
                    return Read(instruction, row, chosen, int(bytes_read[row, chosen]))
        return None
