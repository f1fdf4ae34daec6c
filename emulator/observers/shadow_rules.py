"""The compiled code that keeps a shadow of global memory, and the rules by which it finds a race there."""

from collections.abc import Callable
from enum import IntEnum
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ..native.routine import Routine
from ..native.symbols import where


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
RECORDS = 3  # in a cell
PAGE_BITS = 8  # shadows are allocated on demand, for so many bytes at a time


class Record(NamedTuple):
    """One access to a cell. Packed, it is zero where there has been none."""

    time: int
    use: int
    group: int
    wave: int
    lane: int

    @classmethod
    def unpacked(cls, bits: int) -> "Record":
        return cls(bits >> _TIME, bits >> _USE & 7, (bits >> _GROUP) % _GROUPS, bits >> _WAVE & 31, bits & 63)


def identity(group: Any, wave: Any) -> Any:
    """A wave's part of its records."""
    return group % _GROUPS << _GROUP | wave << _WAVE


@cache
def recorder(use: Use, cell: int) -> Callable[..., int]:
    """Returns 0; or -1 if it has filled rows of `found`; or, having done nothing, the bits of misaligned addresses."""
    r = Routine(14)
    pages, pool, waves, addresses, active, data, found = map(r.data_of, r.arguments[:7])
    page_count, start, to_host, rows, lanes, size, time = r.arguments[7:]

    with r.accumulating(rows * lanes, [r.number(0)]) as (index, low_bits):
        is_active = r.load(active + index, np.uint8) != 0
        low_bits[0] |= where(is_active, r.load(addresses + 8 * index) + to_host & cell - 1, 0)
    with r.when(low_bits[0] != 0):
        r.finish(low_bits[0])

    result = r.local(8)
    r.store(result, r.number(0))
    with r.loop(rows) as row, r.loop(lanes) as lane:
        index = row * lanes + lane
        with r.when(r.load(active + index, np.uint8) != 0), r.loop(size, cell) as part:
            host = r.load(addresses + 8 * index) + to_host + part
            page, used = pages + 4 * (host - start >> PAGE_BITS), pages + 4 * (page_count - 1)
            with r.when(r.load(page, np.int32) == 0):
                r.store(used, r.load(used, np.int32) + 1)
                r.store(page, r.load(used, np.int32))
            byte = r.load(page, np.int32).astype(np.int64) << PAGE_BITS | host & (1 << PAGE_BITS) - 1
            records = pool + (byte >> cell.bit_length() - 1) * 8 * RECORDS

            def report(record: Any, was_read: bool, suspect: Any) -> None:
                loader = row + (record >> _WAVE & 31) - (r.load(waves + 24 * row) >> _WAVE & 31) if was_read else row
                place = found + 32 * where(suspect, loader, rows)
                with r.when(r.load(place + 16) == 0):
                    for k, value in enumerate((index, host, record, was_read)):
                        r.store(place + 8 * k, r.number(value))
                r.store(result, r.number(-1))

            changed = _write(r, host, data + index * size + part, cell) if use not in (Use.LOAD, Use.POLL) else None
            _Cell(r, records, waves + 24 * row, lane, time, report).record(use, changed)
    r.finish(r.load(result))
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
        self, r: Routine, records: Any, wave: Any, lane: Any, time: Any, report: Callable[[Any, bool, Any], None]
    ) -> None:
        self._r = r
        self._records = records
        self._time = time
        self._report = report
        own, self._barrier, self._horizon = (r.load(wave + 8 * k) for k in range(3))
        self._own = time << _TIME | own | lane
        self._writer, *self._readers = (r.load(records + 8 * k) for k in range(RECORDS))

    def record(self, use: Use, changed: Any) -> None:
        r, writer = self._r, self._writer
        written_by = writer >> _USE & 7
        if use in (Use.POLL, Use.EXCHANGE):
            r.store(self._horizon, np.maximum(r.load(self._horizon), _time_of(writer)))
        if use in (Use.SIGNAL, Use.EXCHANGE):
            self._write(Use.SIGNAL)
        elif use == Use.LOAD:
            foreign = (written_by == Use.REPEAT.value) & ~self._same(writer, _GROUP)
            stored = written_by == Use.STORE.value
            self._refuse(writer, stored | (written_by == Use.UPDATE.value) | foreign, load_and_store=stored)
            self._read()
        elif use == Use.UPDATE:
            self._refuse(writer, written_by <= Use.SAME.value)
            with r.when(changed):
                self._refuse_readers(load_and_store=False)
                self._write(use)
        elif use == Use.STORE:
            plain = written_by != Use.SIGNAL.value
            with r.when(changed):
                with r.when(plain & (_time_of(writer) == self._time)):  # another lane of this instruction
                    self._report(writer, False, r.number(False, bool))
                self._refuse(writer, plain)
                self._refuse_readers(load_and_store=True)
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

    def _refuse(self, record: Any, matters: Any = True, *, was_read: bool = False, load_and_store: Any = False) -> None:
        with self._r.when(self._unordered(record) & matters):
            self._report(record, was_read, self._same(record, _GROUP) & load_and_store)

    def _refuse_readers(self, *, load_and_store: bool) -> None:
        for reader in self._readers:
            self._refuse(reader, was_read=True, load_and_store=load_and_store)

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
