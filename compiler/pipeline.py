"""Streams tiles from global memory through LDS, fetching the next while the present one is used."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from .blocks import checked
from .builder import current
from .control import Variable, branch, unchecked_loop
from .dtypes import DType
from .errors import KernelError
from .lanes import row_index
from .layout import Layout, copy_layout
from .matrix import shared_right, transposes_on_write
from .memory import WIDEST_ACCESS, Rows
from .shared import Shared, barrier, wait_for_copies
from .tiles import Operand, Tile, alike


class Source(ABC):
    """Says where a matrix's rows are. It is asked for rows past the end too, and must answer with readable ones."""

    dtype: DType
    contiguous: bool  # whether its elements are neighbours, so that its `Rows` have no step

    def look_up(self, first: Tile, offsets: Tile) -> Sequence[Tile]:
        """Loads what `rows` will need, such as page numbers. It runs one tile earlier, so that nothing waits for it."""
        return ()

    @abstractmethod
    def rows(self, first: Tile, offsets: Tile, *looked_up: Tile) -> Rows:
        """Rows `first + offsets`, for a scalar and a column."""


@dataclass(frozen=True)
class Stream:
    """Tiles of a source that are to be right operands of `mma`. The last three fields are `shared_right`'s."""

    source: Source
    columns: int
    dtype: DType  # in LDS
    used_transposed: bool = False
    block: int | None = None
    wide: bool = True


class _Stage:
    """One stream's way into LDS."""

    def __init__(self, stream: Stream, rows: int, copies: int, start: Tile) -> None:
        self.source, self.rows = stream.source, rows
        self.layout = _copy_layout(stream, rows)
        self.lds = shared_right(
            (rows, stream.columns),
            stream.dtype,
            self.layout,
            used_transposed=stream.used_transposed,
            block=stream.block,
            copies=copies,
            wide=stream.wide,
        )
        self._looked_up = [Variable(found) for found in self.source.look_up(start, row_index(self.layout))]
        self.registers = Variable.unset(self.layout, self.source.dtype)

    def next_rows(self, first: Tile) -> Rows:
        offsets = row_index(self.layout)
        rows = self.source.rows(first, offsets, *(found.value for found in self._looked_up))
        for variable, found in zip(self._looked_up, self.source.look_up(first + self.rows, offsets), strict=True):
            variable.value = found
        return rows

    def fetch(self, first: Tile) -> None:
        self.registers.value = self.next_rows(first).load(self.layout, zeros_past_width=False)

    def publish(self) -> None:
        self.lds.write(self.registers.value.to(self.lds.dtype))


def _copy_layout(stream: Stream, rows: int) -> Layout:
    threads, run = current().threads, WIDEST_ACCESS // stream.source.dtype.size
    if not stream.source.contiguous:
        run = 4
    if stream.used_transposed or not transposes_on_write(stream.wide):
        return copy_layout(
            rows, stream.columns, run if rows * stream.columns >= run * threads else min(run, 8), threads
        )
    # A thread transposes a few rows in its registers, so as to write more than one element at a time.
    layout = copy_layout(rows, stream.columns, run, threads, stacked=4)
    return layout if layout.rows.run(2) == 2 else copy_layout(rows, stream.columns, min(run, 8), threads, stacked=4)


def prefetched(
    streams: Sequence[Stream], start: Operand, stop: Operand, rows: int, *, asynchronous: bool = False
) -> Iterator[tuple[Tile, list[Shared]]]:
    """Loops over tiles of `rows` rows, giving each one's first row and its place in LDS. All waves must take part.

    The next tile waits in registers, or with `asynchronous` goes straight into a second buffer. Columns past a
    source's width hold repeats of earlier ones.
    """
    first, end = alike(start, stop)
    if not streams:
        raise KernelError("there is nothing to prefetch")
    with checked(repeats=True, reading=[stream.source for stream in streams]), branch((first < end).operand()):
        stages = [_Stage(stream, rows, 1 + asynchronous, first) for stream in streams]
        if asynchronous:
            yield from _double_buffered(stages, first, end, rows)
        else:
            yield from _through_registers(stages, first, end, rows)


def _through_registers(
    stages: Sequence[_Stage], start: Tile, stop: Tile, rows: int
) -> Iterator[tuple[Tile, list[Shared]]]:
    # Elements that arrive one by one take a register each, too many to hold while computing.
    early = [stage for stage in stages if stage.source.contiguous]
    for stage in early:
        stage.fetch(start)
    for first in unchecked_loop(start, stop, rows):
        barrier()
        for stage in stages:
            if stage not in early:
                stage.fetch(first)
            stage.publish()
        barrier()
        with branch((first + rows < stop).operand()):
            for stage in early:
                stage.fetch(first + rows)
        yield first, [stage.lds for stage in stages]


def _double_buffered(
    stages: Sequence[_Stage], start: Tile, stop: Tile, rows: int
) -> Iterator[tuple[Tile, list[Shared]]]:
    def fill(buffer: Tile | int, first: Tile) -> None:
        for stage in stages:
            stage.lds.copy(buffer).fill_async(stage.next_rows(first), stage.layout)

    barrier()
    fill(0, start)
    buffer = Variable(0)
    for first in unchecked_loop(start, stop, rows):
        wait_for_copies()
        barrier()
        present = buffer.value
        buffer.value = other = present ^ 1
        with branch((first + rows < stop).operand()):
            fill(other, first + rows)
        yield first, [stage.lds.copy(present) for stage in stages]
