"""Finds LDS accesses of different waves that no barrier orders, and reads of copies that are still in flight.

Accesses are logged, and checked together when a barrier opens. The result for a set of addresses is cached, so a loop
is checked once. Two accesses do not race if the values are the same in either order.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ..arrays import Array, bits_to_flags
from ..faults import Located, Other, Trap
from ..state.patterns import Pattern, Patterns

_LONGEST_LOG = 4096


@dataclass(slots=True, eq=False)
class _Access:
    instruction: Located
    pattern: Pattern
    offset: int
    size: int
    waves: int  # the waves for which no barrier has ordered it yet
    kind: str  # load, store, copy or atomic
    old: Array | None = None
    new: Array | None = None
    continues: bool = False  # it belongs to the same instruction as the previous access
    signalled: int = 0  # the waves whose next barrier will order it
    in_flight: int = 0  # the waves that have not waited for this copy

    @property
    def span(self) -> tuple[int, int]:
        return self.pattern.low + self.offset, self.pattern.high + self.offset + self.size


class _Cells:
    """An access as the cells that it touches, a cell being the largest unit that no access splits."""

    def __init__(self, access: _Access, waves: int, count: int, waves_per_group: int, unit: int) -> None:
        self.access = access
        self._where = access.pattern.active[:count] & bits_to_flags(access.waves & waves, count)[:, None]
        self.rows, self.lanes = np.nonzero(self._where)
        self._unit = unit
        starts = access.pattern.index[self._where] + (access.pattern.low + access.offset)
        self.cells = (starts // unit)[:, None] + np.arange(access.size // unit)
        self.wave = (1 << self.rows % waves_per_group).astype(np.uint32)[:, None]

    def values(self, items: Array | None) -> Array:
        assert items is not None
        return items[: len(self._where)][self._where].view(f"u{self._unit}").reshape(self.cells.shape)  # type: ignore[no-any-return]


class RaceChecker:
    def __init__(self, stride: int, waves_per_group: int, count: int, patterns: Patterns) -> None:
        self._stride = stride  # the bytes between two workgroups' LDS
        self._waves_per_group = waves_per_group
        self._count = count
        self._race_free = patterns.race_free
        self._log: list[_Access] = []
        self._in_flight: list[_Access] = []
        self._shared = waves_per_group > 1
        self._limit = _LONGEST_LOG

    def load(self, instruction: Located, pattern: Pattern, offset: int, size: int, waves: int) -> None:
        access = _Access(instruction, pattern, offset, size, waves, "load")
        for copy in self._in_flight:
            self._check_landed(copy, access)
        self._append(access)

    def store(
        self,
        instruction: Located,
        pattern: Pattern,
        offset: int,
        size: int,
        waves: int,
        kind: str,
        old: Array,
        new: Array,
        continues: bool,
    ) -> None:
        if kind == "exchange":  # the atomic loads and stores that go with one look like any others
            return
        access = _Access(instruction, pattern, offset, size, waves, kind, old, new, continues)
        if kind == "copy":
            access.in_flight = waves
            self._in_flight.append(access)
        self._append(access)

    def landed(self, waves: int, outstanding: int) -> None:
        """All but the latest `outstanding` copies of these waves have been waited for."""
        for copy, done in _all_but_latest(self._in_flight, waves, outstanding):
            copy.in_flight &= ~done
        self._in_flight = [copy for copy in self._in_flight if copy.in_flight]

    def signal(self, waves: int, outstanding_stores: int) -> None:
        """These waves arrive at a barrier, which will publish the stores that they have waited for."""
        for access in self._log:
            if not outstanding_stores or access.kind in ("load", "copy"):
                access.signalled |= waves & ~access.in_flight
        if outstanding_stores:
            stores = [access for access in self._log if access.kind in ("store", "atomic")]
            for store, done in _all_but_latest(stores, waves, outstanding_stores):
                store.signalled |= done

    def release(self, waves: int) -> None:
        """The barrier opens for these whole workgroups."""
        self.check(waves)
        for access in self._log:
            access.waves &= ~(access.signalled & waves)
        self._log = [access for access in self._log if access.waves]

    def acquire(self, waves: int) -> None:
        """An atomic has returned a value to these whole workgroups, and may order what follows after all before."""
        for access in self._log:
            access.signalled |= waves & ~access.in_flight
        self.release(waves)

    def check(self, waves: int) -> None:
        accesses = [access for access in self._log if access.waves & waves and not access.pattern.empty]
        spans = [access.span for access in accesses if access.kind != "load"]
        if not spans:
            return
        key = tuple((a.pattern, a.offset, a.size, a.kind, a.waves & waves) for a in accesses)
        if key in self._race_free:
            return
        low, high = min(span[0] for span in spans), max(span[1] for span in spans)
        accesses = [access for access in accesses if access.span[0] < high and access.span[1] > low]
        if not self._check_values(accesses, waves):
            self._race_free.add(key)

    def _append(self, access: _Access) -> None:
        if not self._shared:
            return
        self._log.append(access)
        if len(self._log) > self._limit:
            # A loop without barriers must not grow the log: of equal accesses, the first and the last stay.
            self.check((1 << self._count) - 1)
            keys = [(a.pattern, a.offset, a.size, a.kind, a.waves, a.signalled) for a in self._log]
            last = {key: position for position, key in enumerate(keys)}
            first = {key: position for position, key in reversed(list(enumerate(keys)))}
            kept = sorted({*first.values(), *last.values()})[-_LONGEST_LOG:]
            self._log = [self._log[position] for position in kept]
            self._limit = len(self._log) + _LONGEST_LOG

    def _cells(self, accesses: list[_Access], waves: int) -> tuple[list[_Cells], int]:
        alignment = 8
        for access in accesses:
            alignment |= access.pattern.alignment | access.offset | access.size
        unit = alignment & -alignment
        return [_Cells(access, waves, self._count, self._waves_per_group, unit) for access in accesses], unit

    def _check_values(self, accesses: list[_Access], waves: int) -> bool:
        """Raises a trap for a race. Otherwise returns whether values had to be compared to rule one out."""
        touches, unit = self._cells(accesses, waves)
        stores = [touch for touch in touches if touch.access.kind != "load"]
        writers = np.zeros(self._count // self._waves_per_group * self._stride // unit, np.uint32)
        for store in stores:
            np.bitwise_or.at(writers, store.cells, store.wave)
        contested = [writers[touch.cells] & ~touch.wave != 0 for touch in touches]
        if not any(flags.any() for flags in contested):
            return False

        first, final = np.zeros((2, len(writers)), f"u{unit}")
        atomic, own = np.zeros((2, len(writers)), np.uint32)
        for store in reversed(stores):
            first[store.cells] = store.values(store.access.old)
        for store in stores:
            if store.access.kind == "atomic":
                np.bitwise_or.at(atomic, store.cells, store.wave)
            else:
                final[store.cells] = store.values(store.access.new)
        for touch, flags in zip(touches, contested, strict=True):
            cells = touch.cells
            if touch.access.kind == "atomic":
                continue
            if touch.access.kind == "load":
                matters = (first[cells] != final[cells]) & (own[cells] & touch.wave == 0)
            else:
                matters = touch.values(touch.access.new) != final[cells]
                np.bitwise_or.at(own, cells, touch.wave)
            if (racing := flags & (matters | (atomic[cells] & ~touch.wave != 0))).any():
                raise self._race(touch, racing, stores, unit)
        return True

    def _race(self, touch: _Cells, racing: Array, stores: list[_Cells], unit: int) -> Trap:
        at, part = np.argwhere(racing)[0]
        cell, row = touch.cells[at, part], int(touch.rows[at])
        other, others = next(
            (store, others)
            for store in reversed(stores)
            if len(others := np.flatnonzero((store.cells == cell).any(axis=1) & (store.rows != row)))
        )
        wave, lane = int(other.rows[others[0]]) % self._waves_per_group, int(other.lanes[others[0]])
        reason = (
            f"an LDS race at byte {cell * unit % self._stride}: no barrier orders this {touch.access.kind} and wave "
            f"{wave}'s {other.access.kind} (a barrier publishes only the stores that were waited for)"
        )
        second = Other(f"the other access is the {other.access.kind}", other.access.instruction, None, wave, lane)
        return Trap("race", reason, row, int(touch.lanes[at]), touch.access.instruction, second)

    def _check_landed(self, copy: _Access, load: _Access) -> None:
        waves = copy.in_flight & load.waves
        if not waves or copy.pattern.empty or copy.span[0] >= load.span[1] or load.span[0] >= copy.span[1]:
            return
        key = (copy.pattern, copy.offset, copy.size, load.pattern, load.offset, load.size, waves)
        if key in self._race_free:
            return
        (written, read), _ = self._cells([copy, load], waves)
        early = np.isin(
            read.cells * self._count + read.rows[:, None], written.cells * self._count + written.rows[:, None]
        )
        if early.any():
            at = np.argwhere(early)[0, 0]
            reason = f"a missing wait: LDS is read before a wait covers the copy {copy.instruction}"
            raise Trap("wait", reason, int(read.rows[at]), int(read.lanes[at]))
        self._race_free.add(key)


def _all_but_latest(accesses: list[_Access], waves: int, count: int) -> Iterator[tuple[_Access, int]]:
    """Each access, with those of `waves` for which it is not among their latest `count`."""
    # having[k] holds the waves that have seen at least k of their own accesses, going backwards.
    having = [waves] + [0] * count
    for access in reversed(accesses):
        yield access, having[count]
        for k in range(0 if access.continues else count, 0, -1):
            having[k] |= having[k - 1] & access.waves
