"""Instructions as compiled loops over the running waves.

All instructions of one *form* share their code, and differ in its parameters: register numbers and constants.
A run of such instructions is a table of addresses and parameters, which one call works through.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np

from ...toolchain.integers import cdiv
from ..arrays import Array
from ..decode.instruction import Instruction, Slot
from ..floats import DTYPES, WIDTHS
from ..state.registers import EXEC
from ..state.waves import Waves
from .routine import Routine
from .symbols import where

CHUNK = 16  # the lanes that are computed at once


class Form(Routine):
    """The code of a form. It takes `Registers.layout` and its place in a table, and returns the next place."""

    def __init__(self, slots: Sequence[Slot], lanes: int) -> None:
        super().__init__(2)
        layout, entry = self.arguments
        self.slots = slots
        self.lanes = lanes
        fields = (self.load(layout + 8 * k) for k in range(6))
        self._vectors, self._scalars, self._running, self._stride, self.rows, self.count = fields
        self._parameters = [self.load(entry + 8 * (k + 1)) for k in range(len(slots))]

    def close(self) -> "Form":
        self.finish(self.arguments[1] + 8 * (len(self.slots) + 1))
        return self

    @contextmanager
    def running(self, rows: Any) -> Iterator[Any]:
        """Loops over those of the first `rows` that are at this instruction."""
        with self.loop(rows) as row, self.when(self.load(self._running + row, np.uint8) != 0):
            yield row

    def vector_address(self, slot: int, row: Any, lane: Any, word: Any = 0) -> Any:
        return self._vectors + (self._parameters[slot] + word) * self._stride + (row * self.lanes + lane) * 4

    def _scalar_address(self, register: Any, row: Any) -> Any:
        return self._scalars + (register * self.rows + row) * 4

    def _read_scalar(self, register: Any, row: Any, width: int) -> Any:
        return joined([self.load(self._scalar_address(register + k, row), np.uint32) for k in range(cdiv(width, 32))])

    def exec_mask(self, row: Any) -> Any:
        return self._read_scalar(EXEC, row, self.lanes)

    def read(self, number: int, row: Any, lane: Any = 0, lanes: int = CHUNK) -> Any:
        """A source's value, in a chunk of lanes if it is a vector. A lane mask comes as a number."""
        slot, parameter = self.slots[number], self._parameters[number]
        width = WIDTHS[slot.kind]
        if slot.file == "v":
            words = (self.vector_address(number, row, lane, k) for k in range(max(1, width // 32)))
            bits = joined([self.load(address, np.uint32, lanes) for address in words])
        else:
            bits = self._read_scalar(parameter, row, width) if slot.file == "s" else parameter
        return (bits >> slot.part * width if slot.part else bits).astype(f"u{width // 8}").view(DTYPES[slot.kind])

    def write(self, number: int, value: Any, row: Any, lane: Any, active: Any) -> None:
        slot, parameter = self.slots[number], self._parameters[number]
        width = WIDTHS[slot.kind]
        if slot.is_mask:
            address = self._scalar_address(parameter + (lane >> 5), row) + (lane >> 3 & 3)
            self.store(address, (active & value).packed())
            return
        bits = self.number(value, DTYPES[slot.kind]).view(f"u{width // 8}")
        vector = slot.file == "v"
        for k in range(max(1, width // 32)):
            address = self.vector_address(number, row, lane, k) if vector else self._scalar_address(parameter + k, row)
            old, new = self.load(address, np.uint32, CHUNK if vector else 1), (bits >> 32 if k else bits).astype("u4")
            if width < 32:
                new = old & ~np.uint32((1 << width) - 1 << slot.part * width) | new << slot.part * width
            self.store(address, where(active, new, old) if vector else new)


def joined(words: Sequence[Any]) -> Any:
    return words[0] if len(words) == 1 else words[1].astype(np.uint64) << 32 | words[0]


class Compiled:
    """The step of one or more instructions."""

    def __init__(self, entries: list[tuple[Form, list[int]]], *, writes_exec: bool) -> None:
        self._entries = entries
        self._writes_exec = writes_exec
        self._table: Array | None = None

    @classmethod
    def of(cls, form: Form, i: Instruction) -> "Compiled":
        return cls([(form, i.parameters)], writes_exec=bool(i.writes >> EXEC & 3))

    @classmethod
    def run_of(cls, steps: Sequence["Compiled"]) -> "Compiled":
        entries = [entry for step in steps for entry in step._entries]
        return cls(entries, writes_exec=any(step._writes_exec for step in steps))

    def __call__(self, w: Waves) -> None:
        if self._table is None:
            self._table = np.array([x for form, values in self._entries for x in (form.address, *values)], np.uint64)
        table = self._table
        _dispatcher()(w.layout, id(table), len(self._entries))
        if self._writes_exec:
            w.refresh_exec()


@cache
def _dispatcher() -> Callable[..., int]:
    r = Routine(3)
    layout, table, count = r.arguments
    with r.accumulating(count, [r.data_of(table)]) as (_, entry):
        entry[0] = r.call(r.load(entry[0]), layout, entry[0])
    r.finish()
    return r.callable()


def form_key(i: Instruction) -> Hashable:
    return (i.target.arch.name, i.target.lanes, i.mode, *i.form, *i.slots)


_FORMS: dict[Hashable, Form] = {}


def compiled(i: Instruction, build: Callable[[], Form]) -> Compiled:
    """The step of a decoded instruction. The first of its form has `build` make the code."""
    key = form_key(i)
    return Compiled.of(_FORMS.get(key) or _FORMS.setdefault(key, build()), i)
