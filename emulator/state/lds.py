"""The local data share of each workgroup in a batch."""

import numpy as np

from ...toolchain.integers import round_up
from ..arrays import Array
from ..decode.target import Target
from ..faults import Located
from ..native.copies import gather, scatter
from ..observers.counts import Tally
from ..observers.races import RaceChecker
from ..observers.unwritten import UnwrittenReads
from .banks import bank_cycles
from .patterns import Pattern, Patterns
from .registers import Registers, poison


class Lds:
    def __init__(
        self, w: Registers, size: int, waves_per_group: int, target: Target, patterns: Patterns, tally: Tally | None
    ) -> None:
        self.size = size
        self.stride = round_up(size, 16)
        self.waves_per_group = waves_per_group
        groups = w.count // waves_per_group
        words = np.empty((w.copies, groups, self.stride // 4), np.uint32)
        words[...] = poison(self.stride // 4)[: w.copies, None]
        self.bytes = words.reshape(-1).view(np.uint8)
        self.races = RaceChecker(self.stride, waves_per_group, w.count, patterns) if w.twins else None
        self.unwritten = UnwrittenReads()
        self._bases = (np.arange(w.rows) // waves_per_group * self.stride)[:, None]
        self._layout = (self.stride, waves_per_group, w.twins)
        self._target = target
        self._tally = tally
        self._patterns = patterns
        self._address = self.bytes.ctypes.data
        self._twin_distance = groups * self.stride

    def pattern(self, w: Registers, addresses: Array, active: Array | None = None) -> Pattern:
        """For [rows, lanes] 32-bit addresses, in the active lanes unless others are given."""
        # Comparing all the addresses is quicker than hashing them.
        content, lanes = addresses.tobytes(), w.active.key if active is None else active.tobytes()
        key = (content[:256], content[-256:], lanes, self._layout)
        for known, pattern in self._patterns.known.get(key, ()):
            if known == content:
                return pattern
        pattern = Pattern(w, w.spread(addresses), w.exec if active is None else active, self._bases)
        self._patterns.add(key, content, pattern)
        return pattern

    def load(
        self, w: Registers, instruction: Located, pattern: Pattern, offset: int, size: int, into: Array | None = None
    ) -> Array:
        """Returns [rows, lanes, size] bytes, or fills the active lanes of registers."""
        data = np.zeros((*w.shape, size), np.uint8) if into is None else into
        if pattern.empty:
            return data
        start = self._start(w, pattern, offset, size, "load")
        differs = gather(start, pattern.index, pattern.active, data, self._twin_distance)
        if self.races:
            self.races.load(instruction, pattern, offset, size, w.selected)
            if differs and self.unwritten.wants(instruction, w.selected):
                self._find_unwritten(w, instruction, pattern, offset, size)
        return data

    def _find_unwritten(self, w: Registers, instruction: Located, pattern: Pattern, offset: int, size: int) -> None:
        addresses, initial = pattern.addresses[: w.count] + offset, poison(self.stride // 4).copy()
        found, first = np.zeros((2, *w.shape, size), np.uint8)
        gather(self._address + pattern.low + offset, pattern.index, pattern.active, found, self._twin_distance)
        gather(initial.ctypes.data, addresses, pattern.active, first, self.stride)
        untouched = (found == first) & (np.roll(first, w.count, axis=0) != first)
        self.unwritten.add(instruction, untouched[: w.count] & untouched[w.count :], addresses)

    def peek(self, w: Registers, pattern: Pattern, size: int) -> Array:
        """A load that the race checker does not see, for an atomic's first half."""
        data = np.zeros((*w.shape, size), np.uint8)
        if not pattern.empty:
            start = self._start(w, pattern, 0, size, "atomic")
            gather(start, pattern.index, pattern.active, data, self._twin_distance)
        return data

    def store(
        self,
        w: Registers,
        instruction: Located,
        pattern: Pattern,
        offset: int,
        data: Array,
        kind: str = "store",
        *,
        continues: bool = False,
    ) -> None:
        """Stores [rows, lanes, size] bytes. `kind` may also be "copy", "atomic" or "exchange".

        `continues` marks the second part of an instruction, which the wait counter does not count again.
        """
        size = data.shape[2]
        old = new = np.ascontiguousarray(data)
        if not pattern.empty:
            start = self._start(w, pattern, offset, size, "store")
            if self.races:
                old = np.empty((w.count, w.lanes, size), np.uint8)
                gather(start, pattern.index, pattern.active, old)
            scatter(start, pattern.index, pattern.active, new, self._twin_distance)
        if self.races:
            w.writers[instruction.address] |= pattern.waves
            self.races.store(instruction, pattern, offset, size, w.selected, kind, old, new, continues)

    def count_exchange(self, w: Registers) -> None:
        """An exchange between lanes takes the crossbar for as long as a load of words without conflicts."""
        assert self._tally
        cycles = w.running[: w.count, 0] * max(1, 4 * w.lanes // self._target.arch.lds_bytes_per_clock)
        self._tally.lds(cycles, cycles, np.zeros_like(cycles))

    def _start(self, w: Registers, pattern: Pattern, offset: int, size: int, verb: str) -> int:
        """The address that a pattern's index applies to, once the access is known to be in bounds."""
        if pattern.low + offset < 0 or pattern.high + offset + size > self.size:
            at = pattern.addresses + offset
            outside = pattern.active & ((at < 0) | (at + size > self.size))
            reason = f"an LDS {verb} is out of bounds: {size} bytes at {at[outside][0]}, of {self.size} allocated"
            raise w.trap("bounds", reason, outside)
        if self._target.aligns_lds and size > 4:
            _require_aligned(w, pattern, offset, size, verb)
        if self._tally:
            key = (size, offset & 3, verb != "load")
            if key not in pattern.cycles:
                addresses, active = pattern.addresses[: w.count] + offset % 4, pattern.active[: w.count]
                cycles = bank_cycles(self._target, addresses, active, size, store=verb != "load")
                pattern.cycles[key] = (*cycles, active.sum(axis=1) * size)
            self._tally.lds(*pattern.cycles[key])
        return self._address + pattern.low + offset


def _require_aligned(w: Registers, pattern: Pattern, offset: int, size: int, verb: str) -> None:
    natural = 8 if size == 8 else 16
    if (pattern.alignment | offset) % natural:
        odd = pattern.active & ((pattern.addresses + offset) % natural != 0)
        if odd.any():
            reason = f"an LDS {verb} of {size} bytes is not aligned to {natural} (RDNA1's lds-misaligned-bug)"
            raise w.trap("alignment", reason, odd)
