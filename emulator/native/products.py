"""The compiled loops of a matrix instruction: unpack both factors to float64, multiply, then add and round."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..arrays import Array
from ..decode.instruction import Slot
from .forms import CHUNK, Form
from .symbols import where

_ROWS_AT_ONCE = 4  # of the product. Their sums stay in the host's registers

# Takes the words of a chunk of lanes, and gives the numbers in them or the words that replace them.
Convert = Callable[..., Sequence[Any]]


@dataclass(frozen=True)
class Factor:
    """Once unpacked, element e of lane l is at e · `lanes` + l. A lane's scale follows its last element."""

    slot: int
    registers: int
    width: int  # of an element, in bits
    unpack: Convert  # of the fewest words that hold whole elements
    lanes: int  # if the wave has more, they must repeat these
    places: Array  # [blocks, size, k]. Up to 16 neighbours along `size` must be neighbours here
    scale: tuple[int, Callable[[Any], Any], Array] | None = None  # its slot, its value from the word, and its places

    @property
    def elements(self) -> int:
        return self.registers * 32 // self.width


@dataclass(frozen=True)
class Result:
    slot: int
    addend: int  # its slot
    registers: int
    words: int  # that `finish` takes at once
    order: Array  # [elements, lanes]: the flat index of each in [blocks, size, size]
    finish: Convert  # of the products, the addend's words or its constant, and the result's old words


def product_form(slots: Sequence[Slot], lanes: int, *factors: Factor, result: Result) -> Form:
    a, b = factors
    form = Form(slots, lanes)
    unpacked = [form.local(8 * (factor.elements + 1) * factor.lanes) for factor in (a, b)]
    products, words = form.local(8 * result.order.size), form.local(4 * result.registers * lanes)
    with form.running(form.count) as wave:
        differ = _differ(form, a, wave, wave + form.rows - form.count) | _differ(
            form, b, wave, wave + form.rows - form.count
        )
        with form.loop(where(form.rows > form.count, 2, 1)) as copy:
            row = wave + copy * form.count
            with form.when((copy == 0) | differ):  # a twin's factors are nearly always its wave's
                for factor, place in zip((a, b), unpacked, strict=True):
                    _unpack(form, factor, row, place)
                _multiply(form, a, b, unpacked, result.order, products)
            _finish(form, result, row, products, words)
    return form.close()


def _differ(form: Form, factor: Factor, row: Any, other: Any) -> Any:
    found = _differences(form, factor, (row, other), form.lanes, lambda lane: lane)
    if factor.scale:
        with form.accumulating(form.lanes, [found], CHUNK) as (lane, seen):
            seen[0] |= form.read(factor.scale[0], row, lane) != form.read(factor.scale[0], other, lane)
        found = seen[0]
    return found.packed() != 0


def _differences(form: Form, factor: Factor, rows: tuple[Any, Any], lanes: int, partner: Callable[[Any], Any]) -> Any:
    """For each place in a chunk: whether any word there differs from that in the other row's `partner` lanes."""
    with form.accumulating(factor.registers, [form.number(False, bool).spread(CHUNK)]) as (register, found):
        for lane in range(0, lanes, CHUNK):
            own = form.load(form.vector_address(factor.slot, rows[0], lane, register), np.uint32, CHUNK)
            other = form.load(form.vector_address(factor.slot, rows[1], partner(lane), register), np.uint32, CHUNK)
            found[0] |= own != other
    return found[0]


def _unpack(form: Form, factor: Factor, row: Any, place: Any) -> None:
    words = int(np.lcm(factor.width, 32)) // 32
    # A row that the other lanes do not repeat is undefined on the hardware, and NaN here.
    undefined = _differences(form, factor, (row, row), form.lanes, lambda _: 0) if factor.lanes < form.lanes else None
    with form.loop(factor.lanes, CHUNK) as lane:
        with form.loop(factor.registers // words) as group:
            addresses = (form.vector_address(factor.slot, row, lane, group * words + k) for k in range(words))
            values = factor.unpack(*(form.load(address, np.uint32, CHUNK) for address in addresses))
            for k, value in enumerate(values):
                number = value if undefined is None else where(undefined, np.nan, value)
                form.store(place + 8 * ((group * len(values) + k) * factor.lanes + lane), number)
        if factor.scale:
            scale = factor.scale[1](form.read(factor.scale[0], row, lane)).spread(CHUNK)
            form.store(place + 8 * (factor.elements * factor.lanes + lane), scale)


def _multiply(form: Form, a: Factor, b: Factor, unpacked: Sequence[Any], order: Array, products: Any) -> None:
    """A *panel* is up to 16 columns of one block."""
    blocks, size, depth = a.places.shape
    columns = min(size, CHUNK)
    across = size // columns

    def by_panel(places: Array, side: int) -> int:
        return form.table(8 * (places[:, ::columns] if side else places[:, :1].repeat(across, axis=1)))

    tables = [
        [by_panel(places, side) for places in (factor.places, *(factor.scale or ())[2:])]
        for side, factor in enumerate((a, b))
    ]
    targets = form.table(8 * np.argsort(order, axis=None).reshape(blocks, size, size)[..., ::columns].swapaxes(1, 2))
    zeros = [form.number(0, np.float64).spread(columns)] * _ROWS_AT_ONCE
    with form.loop(blocks * across) as panel, form.loop(size, _ROWS_AT_ONCE) as first:
        with form.accumulating(depth, zeros) as (k, sums):
            left, right = (
                [unpacked[side] + form.load(table + 8 * (panel * depth + k)) for table in tables[side]]
                for side in range(2)
            )
            row_of_b = _scaled(form, right, 0, columns)
            for r in range(_ROWS_AT_ONCE):
                sums[r] = _scaled(form, left, 8 * (first + r), 1).fma(row_of_b, sums[r], "fmuladd")
        for r, total in enumerate(sums):
            form.store(products + form.load(targets + 8 * (panel * size + first + r)), total)


def _scaled(form: Form, addresses: Sequence[Any], offset: Any, width: int) -> Any:
    value, *scale = (form.load(address + offset, np.float64, width) for address in addresses)
    return value * scale[0] if scale else value


def _finish(form: Form, result: Result, row: Any, products: Any, finished: Any) -> None:
    """In every lane, regardless of EXEC. The result may overlap the addend, so it is written last."""
    groups = result.registers // result.words
    elements = len(result.order) // groups

    def words(slot: int, group: Any, lane: Any) -> list[Any]:
        addresses = (form.vector_address(slot, row, lane, group * result.words + k) for k in range(result.words))
        return [form.load(address, np.uint32, CHUNK) for address in addresses]

    with form.loop(groups) as group, form.loop(form.lanes, CHUNK) as lane:
        places = (products + 8 * ((group * elements + k) * form.lanes + lane) for k in range(elements))
        in_registers = form.slots[result.addend].file == "v"
        addend = words(result.addend, group, lane) if in_registers else form.read(result.addend, row)
        values = [form.load(place, np.float64, CHUNK) for place in places]
        for k, word in enumerate(result.finish(values, addend, words(result.slot, group, lane))):
            form.store(finished + 4 * ((group * result.words + k) * form.lanes + lane), word)
    with form.loop(result.registers) as register:
        word = form.load(finished + 4 * register * form.lanes, np.uint32, form.lanes)
        form.store(form.vector_address(result.slot, row, 0, register), word)
