"""Global memory: pointers, and tiles of rows."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace

from .builder import Builder, Element, Value, current, llvm_type
from .control import branch
from .dtypes import DType, address, boolean, i64, u32
from .errors import KernelError
from .functions import minimum
from .lanes import column_index
from .layout import SCALAR, Axis, Layout
from .tiles import Operand, Tile, alike, elementwise, from_words, full, require_type, to_words, ungrouped, where

WIDEST_ACCESS = 16


@dataclass(frozen=True, eq=False)
class Pointer:
    """An address in global memory, or a tile of them. Adding integers moves it by elements.

    Offsets are 64-bit, except that `u32` offsets are summed in 32 bits, which is cheaper. Together those must stay
    below 4 GiB.
    """

    base: Tile
    element: DType | None = None
    near: Tile | None = None  # the sum of the u32 offsets

    def of(self, dtype: DType) -> "Pointer":
        """Says what it points at."""
        if dtype is boolean or self.near is not None:
            raise KernelError("a pointer takes its type before any u32 offset, and booleans are stored as u8")
        return Pointer(self.base, dtype)

    @property
    def dtype(self) -> DType:
        if self.element is None:
            raise KernelError("say what this pointer points at first, as in `pointer.of(f16)`")
        return self.element

    @property
    def given(self) -> Tile:
        """Whether the caller passed something other than None."""
        return Tile.scalar(current().pure(f"icmp ne {self.base.operand()}, null", boolean))

    def __add__(self, elements: Operand) -> "Pointer":
        (offset,) = alike(elements) if isinstance(elements, Tile) else (full(SCALAR, elements, i64),)
        if not offset.dtype.is_integer:
            raise KernelError(f"a pointer moves by integers, not by {offset.dtype}")
        if offset.dtype is u32:
            return replace(self, near=offset if self.near is None else self.near + offset)
        return replace(self, base=_advance(self.base, offset.to(i64), self.dtype.llvm))

    def addresses(self) -> Tile:
        return self.base if self.near is None else _advance(self.base, (self.near * self.dtype.size).to(i64), "i8")

    def load(self, *, constant: bool = False) -> Tile:
        """One element at each address. `constant` promises that the kernel never changes it."""
        dtype, note = self.dtype, ", !invariant.load !{}" if constant else ""

        def emit(builder: Builder, at: Value) -> Value:
            return builder.effect(f"load {dtype.llvm}, {at}, align {dtype.size}{note}", dtype)

        return elementwise(dtype, emit, self.addresses(), pack=1)

    def store(self, tile: Tile, live: Tile | None = None) -> None:
        """One element at each address, where `live`."""
        require_type(tile, self.dtype, "what is stored through this pointer")
        addresses = self.addresses()
        layout = addresses.layout.broadcast(tile.layout)
        _store(full(layout, addresses), full(layout, tile), live)


def _advance(base: Tile, offset: Tile, unit: str) -> Tile:
    return elementwise(
        address, lambda b, at, by: b.pure(f"getelementptr {unit}, {at}, {by}", address), base, offset, pack=1
    )


@dataclass(frozen=True, eq=False)
class Rows:
    """Rows in global memory, given by a column of pointers to their starts.

    Without a `step`, elements are neighbours and move up to 16 bytes at a time: the rows' starts and `width` must be
    aligned to that. With one, they lie `step` apart and move one by one. No column from `width` on is touched.
    """

    start: Pointer
    width: Operand | None = None
    step: Tile | None = None

    def run(self, layout: Layout) -> int:
        return 1 if self.step is not None else layout.columns.run(WIDEST_ACCESS // self.start.dtype.size)

    def run_starts(self, layout: Layout) -> Tile:
        """The first column of each of a thread's runs."""
        columns = layout.columns
        return column_index(Layout(columns=Axis(columns.size, columns.offsets[:: self.run(layout)], columns.strides)))

    def addresses(self, layout: Layout, clamped: bool = True) -> Tile:
        """Where each run starts. Runs past the width repeat the last, which spares a branch."""
        if self.start.base.layout.columns.size > 1:
            raise KernelError(f"rows need a column of pointers, not {self.start.base.shape}")
        first = self.run_starts(layout)
        if self.width is not None and clamped:
            first = minimum(first, self.width - self.run(layout))
        if self.step is not None:
            pointer = self.start + first.to(i64) * self.step
        else:
            pointer = self.start + (first if self.start.near is None else first.to(u32))
        return full(Layout(layout.rows, first.layout.columns), pointer.addresses())

    def load(self, layout: Layout, *, zeros_past_width: bool = True) -> Tile:
        builder, dtype, run = current(), self.start.dtype, self.run(layout)
        unit = u32 if dtype.bits < 32 <= run * dtype.bits else dtype
        count = run * dtype.bits // unit.bits
        loads = [
            f"load {llvm_type(unit, count)}, {builder.gather([at])}, align {run * dtype.size}"
            for row in self.addresses(layout).held
            for at in row
        ]
        tile = ungrouped([builder.bitcast(builder.effect(load, unit, count), dtype) for load in loads], layout)
        if self.width is None or not zeros_past_width:
            return tile
        inside = (self.run_starts(layout) < self.width).held[0]
        if unit is dtype:
            return where(Tile(Layout(columns=layout.columns), boolean, [_each(inside, run)]), tile, 0)
        words = to_words(tile)
        keep = Tile(words.layout, boolean, [_each(inside, count) * len(layout.rows.offsets)])
        return from_words(where(keep, words, 0), dtype, layout)

    def store(self, tile: Tile, live: Tile | None = None) -> None:
        """`live` is a column that says which rows to store."""
        require_type(tile, self.start.dtype, "what is stored in these rows")
        inside = None if self.width is None else self.run_starts(tile.layout) < self.width
        if live is not None and inside is not None:
            inside = inside & live
        _store(self.addresses(tile.layout, clamped=False), tile, live if inside is None else inside)


def _each(elements: list[Element], times: int) -> list[Element]:
    return [element for element in elements for _ in range(times)]


def _store(addresses: Tile, tile: Tile, live: Tile | None) -> None:
    builder, run = current(), len(tile.held[0]) // len(addresses.held[0])
    if live is not None:
        require_type(live, boolean, "`live`")
    conditions = None if live is None else full(addresses.layout, live).held
    # Stores under one condition share a branch.
    groups: dict[Element | None, list[tuple[Element, list[Element]]]] = {}
    for row, (places, elements) in enumerate(zip(addresses.held, tile.held, strict=True)):
        for index, at in enumerate(places):
            condition = None if conditions is None else conditions[row][index]
            groups.setdefault(condition, []).append((at, elements[index * run : (index + 1) * run]))
    for condition, stores in groups.items():
        guard: AbstractContextManager[None] = (
            nullcontext() if condition is None else branch(builder.gather([condition]))
        )
        with guard:
            for at, elements in stores:
                value = builder.as_words(builder.gather(elements))
                builder.lines.append(f"store {value}, {builder.gather([at])}, align {run * tile.dtype.size}")
