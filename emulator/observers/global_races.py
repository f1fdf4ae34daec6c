"""Finds accesses to global memory that nothing orders, within a workgroup and between workgroups.

A shadow of each buffer holds, for each cell, its last write and two of its reads. An access is ordered after an earlier
one if the same wave made both, if their workgroup has passed a barrier since, or if the later one's workgroup has
*acquired*: read, atomically, something that was written no earlier. That may miss a race, but takes no correct use of
atomics for one. As in LDS, two accesses do not race if the values are the same in either order.
"""

import threading
from collections.abc import Callable, Sequence
from enum import IntEnum
from functools import cache
from typing import Any

import numpy as np

from ...toolchain.integers import cdiv
from ..arrays import Array
from ..faults import Located, Other, Trap
from ..native.routine import Routine
from ..native.symbols import where
from ..state.dispatch import Geometry
from ..state.memory import Mapping, Memory


class Use(IntEnum):
    """A cell's last write is one of the first five."""

    STORE = 0
    REPEAT = 1  # of a store by another wave of the workgroup, which may therefore all read it
    SAME = 2  # any other store that changed nothing, which only a write can race with
    UPDATE = 3  # an atomic that returns nothing
    SIGNAL = 4  # an atomic store or exchange
    LOAD = 5
    POLL = 6  # an atomic load
    EXCHANGE = 7  # an atomic that returns the old value: a poll, then a signal


# A record is time (27 bits), use (3), workgroup (23), wave (5) and lane (6).
_TIME, _USE, _GROUP, _WAVE = 37, 34, 11, 6
_GROUPS = 1 << _USE - _GROUP
_RECORDS = 3  # in a cell
_PAGE_BITS = 8  # shadows are allocated on demand, for so many bytes at a time
_WIDEST_CELL = 16
_NAMES = {Use.LOAD: "load", Use.UPDATE: "atomic"}


class _Shadow:
    """Of host memory, so that arguments which overlap share one. Cells are as wide as the accesses so far allow."""

    def __init__(self, low: int, high: int) -> None:
        self.start = low >> _PAGE_BITS << _PAGE_BITS
        self.cell = _WIDEST_CELL
        self.pages = np.zeros(cdiv(high - self.start, 1 << _PAGE_BITS) + 1, np.int32)  # last, the number in use
        self.pool = np.zeros((1, (1 << _PAGE_BITS) // self.cell, _RECORDS), np.uint64)

    def prepare(self, accesses: int, alignment: int) -> None:
        used, cell = int(self.pages[-1]) + 1, min(self.cell, alignment & -alignment)
        wanted = min(used + 2 * accesses, len(self.pages))
        if cell < self.cell or wanted > len(self.pool):
            pool = np.zeros((min(2 * wanted, len(self.pages)), (1 << _PAGE_BITS) // cell, _RECORDS), np.uint64)
            pool[:used] = self.pool[:used].repeat(self.cell // cell, axis=1)
            self.pool, self.cell = pool, cell


class GlobalRaces:
    """What the batches of one launch share."""

    def __init__(self, memory: Memory, geometry: Geometry, workgroups: Sequence[int]) -> None:
        self.lock = threading.Lock()
        self.history: list[Located | None] = [None]  # the instruction at each time
        self._memory = memory
        self._geometry = geometry
        self._workgroups = workgroups
        self._shadows: dict[Mapping, _Shadow] = {}

    def shadow(self, mapping: Mapping) -> _Shadow:
        if mapping not in self._shadows:
            overlapping: list[Mapping] = []
            end = 0
            for each in sorted(self._memory.slots.values(), key=lambda each: each.host):
                if each.host >= end and mapping in overlapping:
                    break
                overlapping = [*overlapping, each] if each.host < end else [each]
                end = max(end, each.host + each.size)
            self._shadows |= dict.fromkeys(overlapping, _Shadow(overlapping[0].host, end))
        return self._shadows[mapping]

    def described(self, record: int, was_read: bool) -> Other:
        instruction = self.history[record >> _TIME]
        assert instruction
        name = "load" if was_read else _NAMES.get(Use(record >> _USE & 7), "store")
        workgroup = self._geometry.position(self._workgroups[(record >> _GROUP) % _GROUPS])
        return Other(f"the other access is the {name}", instruction, workgroup, record >> _WAVE & 31, record & 63)


class BatchRaces:
    """`first` is the place of the batch's first workgroup among the launch's."""

    def __init__(self, launch: GlobalRaces, first: int, groups: int, waves_per_group: int) -> None:
        self._launch = launch
        group, wave = np.divmod(np.arange(groups * waves_per_group), waves_per_group)
        # For each wave: its record, when its workgroup's last barrier opened, and where the workgroup's horizon is.
        self._horizons = np.zeros(groups, np.int64)  # the time of the latest write that each has acquired
        identity = (first + group) % _GROUPS << _GROUP | wave << _WAVE
        self._waves = np.stack([identity, 0 * group, self._horizons.ctypes.data + 8 * group], axis=1)
        self._found = np.zeros(4, np.uint64)

    def order(self, waves: Array) -> None:
        """What their workgroups have done so far comes before all that these waves do next."""
        self._waves[waves, 1] = len(self._launch.history) - 1

    def access(
        self, i: Located, use: Use, mapping: Mapping, addresses: Array, active: Array, size: int, data: Array | None
    ) -> None:
        """Records an access that is in bounds. A write is also made, since each lane must see the one before."""
        addresses, active = np.ascontiguousarray(addresses, np.int64), np.ascontiguousarray(active)
        data = None if data is None else np.ascontiguousarray(data)
        to_host, launch = mapping.host - mapping.start, self._launch
        with launch.lock:
            shadow = launch.shadow(mapping)
            launch.history.append(i)
            alignment = size
            while True:
                shadow.prepare(addresses.size, alignment)
                arrays = map(id, (shadow.pages, shadow.pool, self._waves, addresses, active, data, self._found))
                numbers = len(shadow.pages), shadow.start, to_host, *addresses.shape, size, len(launch.history) - 1
                if (alignment := _recorder(use, shadow.cell)(*arrays, *numbers)) <= 0:
                    break
        if alignment:
            lane, host, record, was_read = self._found.tolist()
            reason = (
                f"a race in global memory at byte {host - mapping.host} of {mapping.name}: no barrier or atomic "
                f"orders this {_NAMES.get(use, 'store')} and another lane's access"
            )
            row, lane = divmod(lane, addresses.shape[1])
            raise Trap("race", reason, row, lane, other=launch.described(record, bool(was_read)))


@cache
def _recorder(use: Use, cell: int) -> Callable[..., int]:
    """Returns 0; or -1 for a race; or, with nothing done, the low bits of addresses that are off the cells' edges."""
    r = Routine(14)
    pages, pool, waves, addresses, active, data, found = map(r.data_of, r.arguments[:7])
    page_count, start, to_host, rows, lanes, size, time = r.arguments[7:]

    with r.accumulating(rows * lanes, [r.number(0)]) as (index, low_bits):
        is_active = r.load(active + index, np.uint8) != 0
        low_bits[0] |= where(is_active, r.load(addresses + 8 * index) + to_host & cell - 1, 0)
    with r.when(low_bits[0] != 0):
        r.finish(low_bits[0])

    with r.loop(rows) as row, r.loop(lanes) as lane:
        index = row * lanes + lane
        with r.when(r.load(active + index, np.uint8) != 0), r.loop(size, cell) as part:
            host = r.load(addresses + 8 * index) + to_host + part
            page, used = pages + 4 * (host - start >> _PAGE_BITS), pages + 4 * (page_count - 1)
            with r.when(r.load(page, np.int32) == 0):
                r.store(used, r.load(used, np.int32) + 1)
                r.store(page, r.load(used, np.int32))
            byte = r.load(page, np.int32).astype(np.int64) << _PAGE_BITS | host & (1 << _PAGE_BITS) - 1
            records = pool + (byte >> cell.bit_length() - 1) * 8 * _RECORDS

            def report(record: Any, was_read: bool) -> None:
                for k, value in enumerate((index, host, record, was_read)):
                    r.store(found + 8 * k, r.number(value))
                r.finish(-1)

            changed = _write(r, host, data + index * size + part, cell) if use not in (Use.LOAD, Use.POLL) else None
            _Cell(r, records, waves + 24 * row, lane, time, report).record(use, changed)
    r.finish()
    return r.callable()


def _write(r: Routine, host: Any, data: Any, cell: int) -> Any:
    """Returns whether the cell changed."""
    changed = r.number(False, bool)
    for offset in range(0, cell, 8):
        new = r.load(data + offset, f"u{min(cell, 8)}")
        changed |= new != r.load(host + offset, new.dtype)
        r.store(host + offset, new)
    return changed


class _Cell:
    """Emits the rules for one lane's access to one cell."""

    def __init__(
        self, r: Routine, records: Any, wave: Any, lane: Any, time: Any, report: Callable[[Any, bool], None]
    ) -> None:
        self._r = r
        self._records = records
        self._time = time
        self._report = report
        identity, self._barrier, self._horizon = (r.load(wave + 8 * k) for k in range(3))
        self._own = time << _TIME | identity | lane
        self._writer, *self._readers = (r.load(records + 8 * k) for k in range(_RECORDS))

    def record(self, use: Use, changed: Any) -> None:
        r, writer = self._r, self._writer
        written_by = writer >> _USE & 7
        if use in (Use.POLL, Use.EXCHANGE):
            r.store(self._horizon, np.maximum(r.load(self._horizon), _time_of(writer)))
        if use in (Use.SIGNAL, Use.EXCHANGE):
            self._write(Use.SIGNAL)
        elif use == Use.LOAD:
            foreign = (written_by == Use.REPEAT.value) & ~self._same(writer, _GROUP)
            self._refuse(writer, (written_by == Use.STORE.value) | (written_by == Use.UPDATE.value) | foreign)
            self._read()
        elif use == Use.UPDATE:
            self._refuse(writer, written_by <= Use.SAME.value)
            with r.when(changed):
                self._refuse_readers()
                self._write(use)
        elif use == Use.STORE:
            plain = written_by != Use.SIGNAL.value
            with r.when(changed):
                with r.when(plain & (_time_of(writer) == self._time)):  # another lane of this instruction
                    self._report(writer, False)
                self._refuse(writer, plain)
                self._refuse_readers()
                self._write(use)
            with r.when(~changed & ((writer == 0) | self._unordered(writer))):
                repeats = (writer != 0) & (written_by <= Use.REPEAT.value) & self._same(writer, _GROUP)
                self._write(where(repeats, Use.REPEAT.value, Use.SAME.value))

    def _same(self, record: Any, field: int) -> Any:
        """Whether it was made by this workgroup, or this wave."""
        return (record ^ self._own) & (1 << _USE) - (1 << field) == 0

    def _unordered(self, record: Any) -> Any:
        time = _time_of(record)
        behind_barrier = self._same(record, _GROUP) & (time <= self._barrier)
        return (time > self._r.load(self._horizon)) & ~self._same(record, _WAVE) & ~behind_barrier

    def _refuse(self, record: Any, matters: Any = True, *, was_read: bool = False) -> None:
        with self._r.when(self._unordered(record) & matters):
            self._report(record, was_read)

    def _refuse_readers(self) -> None:
        for reader in self._readers:
            self._refuse(reader, was_read=True)

    def _write(self, use: Any) -> None:
        self._r.store(self._records, self._own | self._r.number(use) << _USE)

    def _read(self) -> None:
        """Keeps the last read, and an earlier one by another workgroup, or failing that by another wave."""
        last, other = self._readers
        useless = (other == 0) | self._same(other, _GROUP)
        replaces = ~self._same(last, _GROUP) | useless & ~self._same(last, _WAVE)
        self._r.store(self._records + 8, self._own)
        self._r.store(self._records + 16, where(replaces, last, other))


def _time_of(record: Any) -> Any:
    return record >> _TIME & (1 << 27) - 1
