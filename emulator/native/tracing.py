"""Compiles an instruction whose lanes are independent, by running its step on symbols."""

from collections.abc import Callable
from typing import Any, NoReturn, cast

import numpy as np

from ..decode.instruction import Instruction, Reader, Slot, Step, Writer
from ..state.waves import Waves
from .forms import CHUNK, Form
from .symbols import Symbol, UntraceableError


class _Operands:
    """Stands for the waves. A step that needs more of them than its operands cannot be traced."""

    def __init__(self, sources: dict[int, Any]) -> None:
        self.sources = sources
        self.results: list[tuple[int, Any]] = []

    def spread(self, values: Any) -> Any:
        return values

    def __getattr__(self, name: str) -> NoReturn:
        raise UntraceableError(name)


class _Traced(Instruction):
    """An instruction whose operands are symbols. It names no register, so no two of them seem to overlap."""

    def _reader(self, slot: Slot, parameter: int, read: Reader, touched: int = 0) -> Reader:
        number = len(self.slots)
        self.slots.append(slot)
        return lambda w: cast(_Operands, w).sources[number]

    def _writer(self, slot: Slot, parameter: int, write: Writer, touched: int) -> Writer:
        number = len(self.slots)
        self.slots.append(slot)
        return lambda w, value: cast(_Operands, w).results.append((number, value))


def trace(original: Instruction, decode: Callable[[Instruction], Step | None]) -> Form | None:
    """The code for the instruction's form, if there can be any."""
    i = _Traced(original.text, original.address, original.encoding, original.target, original.mode)
    step = decode(i)
    assert step
    form = Form(i.slots, i.target.lanes)
    by_lane = any(slot.file == "v" or slot.is_mask for slot in i.slots)
    if by_lane and any(slot.written and slot.file == "s" and not slot.is_mask for slot in i.slots):
        return None
    try:
        with form.running(form.rows) as row:
            _trace_row(form, step, row, by_lane)
    except UntraceableError:
        return None
    return form.close()


def _trace_row(form: Form, step: Step, row: Symbol, by_lane: bool) -> None:
    """Every source is read before any result is written, since a result may replace it."""
    read = [number for number, slot in enumerate(form.slots) if not slot.written]
    scalars = {number: form.read(number, row) for number in read if form.slots[number].file != "v"}
    mask = form.exec_mask(row)
    with form.loop(form.lanes if by_lane else 1, CHUNK) as lane:

        def flags(bits: Any) -> Any:
            return (bits >> lane.astype(bits.dtype)).astype(np.uint16).unpacked()

        sources = {number: flags(value) if form.slots[number].is_mask else value for number, value in scalars.items()}
        operands = _Operands(sources | {number: form.read(number, row, lane) for number in read - scalars.keys()})
        step(cast(Waves, operands))
        for number, value in operands.results:
            form.write(number, value, row, lane, flags(mask))
