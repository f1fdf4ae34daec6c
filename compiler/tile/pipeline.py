"""Streams tiles from global memory through LDS, fetching the next while the present one is used."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from operator import and_
from typing import NamedTuple

from ..ir.builder import current
from ..ir.dtypes import DType, boolean, i32
from ..ir.errors import KernelError
from ..ir.layout import SCALAR, Layout, copy_layout
from .blocks import checked
from .control import Variable, branch, do_while
from .lanes import row_index
from .matrix import shared_left, shared_right, transposes_on_write
from .memory import WIDEST_ACCESS, Rows, run_starts, zeros_outside
from .reductions import fold_rows
from .registers import flat
from .shared import Shared, barrier, wait_for_copies
from .sources import Source
from .tiles import Operand, Tile, alike, full
from .warpgroups import shared_for_warpgroups


@dataclass(frozen=True)
class Stream:
    """Tiles of a source that are to be operands of `mma`. Fields with no comment are `shared_right`'s."""

    source: Source
    columns: int  # the side of a tile that the blocks do not give
    dtype: DType  # in LDS
    used_transposed: bool = False
    block: int | None = None
    wide: bool = True
    _: KW_ONLY
    both_ways: bool = False
    for_warpgroups: bool = False  # whether they are `shared_for_warpgroups`
    left: bool = False  # whether they are left operands
    axis: int = 0  # with 1, the blocks are of the source's columns
    zeros: bool = False  # whether what lies outside the source is zero, and not a repeat of its edge

    def __post_init__(self) -> None:
        if self.axis not in (0, 1):
            raise KernelError(f"a stream runs along axis 0 or 1, not {self.axis!r}")
        if self.left and self.block is not None:
            raise KernelError("`block` is for right operands; a wave may take any `row_block` of a left one")


class Block(NamedTuple):
    start: Tile  # its first row
    is_partial: Tile  # a flag that its list may set, such as for a block that a mask hides in part


@dataclass(frozen=True, eq=False)
class Blocks:
    """The blocks of `rows` rows from `start` up to `stop`. A subclass leaves some out by overriding `find`."""

    start: Operand
    stop: Operand
    rows: int

    def find(self, row: Tile) -> Block:
        """The block at `row`, or a whole number of blocks later. With none left, one from `stop` on."""
        return Block(row, full(SCALAR, False, boolean))

    def after(self, block: Block) -> Block:
        return self.find(block.start + self.rows)


class _Stage:
    """One stream's way into LDS."""

    def __init__(self, stream: Stream, blocks: Blocks, copies: int, first: Block) -> None:
        self.stream, self.blocks = stream, blocks
        source, _ = self._position(first)
        self.contiguous = source.contiguous
        shape = (stream.columns, blocks.rows) if stream.axis else (blocks.rows, stream.columns)
        self.layout = _copy_layout(stream, shape, self.contiguous)
        self.lds = _buffers(stream, self.layout, copies)
        self._looked_up = [Variable(found) for found in self._look_up(first, row_index(self.layout))]
        self._run = 1  # of the latest rows
        self.registers = Variable.unset(self.layout, source.dtype)

    def _position(self, block: Block) -> tuple[Source, Tile]:
        """The matrix whose first columns the block's tile holds, and its first row there."""
        source = self.stream.source
        return (source.from_column(block.start), full(SCALAR, 0, i32)) if self.stream.axis else (source, block.start)

    def _look_up(self, block: Block, offsets: Tile) -> Sequence[Tile]:
        source, first = self._position(block)
        return source.look_up(first, offsets)

    def _next_rows(self, block: Block) -> Rows:
        (source, first), offsets = self._position(block), row_index(self.layout)
        rows = source.tile(first, self.layout, *(found.value for found in self._looked_up))
        if self._looked_up:
            for variable, found in zip(self._looked_up, self._look_up(self.blocks.after(block), offsets), strict=True):
                variable.value = found
        self._run = rows.run(self.layout)
        return rows

    def _inside(self, block: Block) -> Tile:
        """Which of a thread's runs lie within the source."""
        source, first = self._position(block)
        (start, stop, width), row = source.extent(), first + row_index(self.layout)
        return (row >= start) & (row < stop) & (run_starts(self.layout, self._run) < width)

    def _load(self, rows: Rows) -> None:
        self.registers.value = rows.load(self.layout, zeros_past_width=False)

    def _load_if_any(self, rows: Rows, block: Block) -> None:
        """An empty source has no edge to repeat."""
        start, stop, width = alike(*self._position(block)[0].extent())
        with branch(((start < stop) & (width > 0)).operand()):
            self._load(rows)

    def fetch(self, block: Block) -> None:
        rows = self._next_rows(block)
        if self.stream.zeros:
            self._load_if_any(rows, block)
        else:
            self._load(rows)

    def publish(self, block: Block, lds: Shared) -> None:
        """Zeros are put in only now, since that waits for the loads."""
        tile = self.registers.value
        lds.write((zeros_outside(tile, self._inside(block)) if self.stream.zeros else tile).to(lds.dtype))

    def fill_async(self, block: Block, lds: Shared) -> None:
        rows = self._next_rows(block)
        if not self.stream.zeros:
            lds.fill_async(rows, self.layout)
            return
        # A copy cannot write zeros, so a thread at the source's edge goes through its registers.
        inside = fold_rows(flat([each for row in self._inside(block).held for each in row]), and_)
        with branch(inside.operand()):
            lds.fill_async(rows, self.layout)
        with branch((~inside).operand()):
            self._load_if_any(rows, block)
            self.publish(block, lds)


def _buffers(stream: Stream, written_as: Layout, copies: int) -> Shared:
    if stream.for_warpgroups:
        return shared_for_warpgroups(written_as.shape, stream.dtype, copies)
    operand = shared_left if stream.left else partial(shared_right, block=stream.block)
    uses = {"used_transposed": stream.used_transposed, "wide": stream.wide, "both_ways": stream.both_ways}
    return operand(written_as.shape, stream.dtype, written_as, copies=copies, **uses)


def _copy_layout(stream: Stream, shape: tuple[int, int], contiguous: bool) -> Layout:
    (rows, columns), threads = shape, current().threads
    run = WIDEST_ACCESS // stream.source.dtype.size if contiguous else 4
    read_down_columns = stream.both_ways or stream.used_transposed == stream.left
    if not (read_down_columns and transposes_on_write(stream.dtype, stream.wide)):
        # Shorter runs give more threads a share, but an asynchronous copy needs whole ones.
        shortest = max(8, WIDEST_ACCESS // stream.dtype.size)
        return copy_layout(rows, columns, run if rows * columns >= run * threads else min(run, shortest), threads)
    # A thread transposes a few rows in its registers, so as to write more than one element at a time.
    layout = copy_layout(rows, columns, run, threads, stacked=4)
    return layout if layout.rows.run(2) == 2 else copy_layout(rows, columns, min(run, 8), threads, stacked=4)


def stream(
    streams: Sequence[Stream], blocks: Blocks, *, asynchronous: bool = False
) -> Iterator[tuple[Block, list[Shared]]]:
    """Loops over blocks of rows, giving each one and its tiles in LDS. All waves must take part.

    It owns the buffers, the barriers and the waits. The next tile waits in registers, or with `asynchronous` goes
    straight into a second buffer. Unless a stream asks for `zeros`, its source must not be empty, and what lies
    outside it holds repeats of what lies inside.
    """
    if not streams:
        raise KernelError("there is nothing to stream")
    start, stop = alike(blocks.start, blocks.stop)
    if not start.dtype.is_integer or start.layout != SCALAR or stop.layout != SCALAR:
        raise KernelError("a loop's bounds must be scalar integers")
    first, reading = _on_grid(blocks, blocks.find(start)), [*(each.source for each in streams), blocks]
    with checked(repeats=True, reading=reading), branch((first.start < stop).operand()):
        stages = [_Stage(each, blocks, 1 + asynchronous, first) for each in streams]
        yield from (_double_buffered if asynchronous else _through_registers)(stages, blocks, first)


def prefetched(
    streams: Sequence[Stream], start: Operand, stop: Operand, rows: int, *, asynchronous: bool = False
) -> Iterator[tuple[Tile, list[Shared]]]:
    """`stream` over every block from `start` to `stop`, giving each one's first row."""
    for block, tiles in stream(streams, Blocks(start, stop, rows), asynchronous=asynchronous):
        yield block.start, tiles


def _on_grid(blocks: Blocks, block: Block) -> Block:
    """Tells a view that is sliced at the block's start whether it stays aligned."""
    return block._replace(start=block.start.known_multiple(math.gcd(alike(blocks.start)[0].multiple, blocks.rows)))


def _each_block(blocks: Blocks, first: Block) -> Iterator[tuple[Block, Block, Tile]]:
    """A loop that gives each block, the next, and whether there is a next."""
    start, is_partial = Variable(first.start), Variable(first.is_partial)
    for _ in do_while(lambda: start.value < blocks.stop):
        block = _on_grid(blocks, Block(start.value, is_partial.value))
        following = _on_grid(blocks, blocks.after(block))
        yield block, following, following.start < blocks.stop
        start.value, is_partial.value = following


def _show(stages: Sequence[_Stage]) -> None:
    for lds in {type(stage.lds): stage.lds for stage in stages}.values():  # once for each kind
        lds.finish_writes()
    barrier()


def _through_registers(stages: Sequence[_Stage], blocks: Blocks, first: Block) -> Iterator[tuple[Block, list[Shared]]]:
    # Elements that arrive one by one take a register each, too many to hold while computing.
    early = [stage for stage in stages if stage.contiguous]
    for stage in early:
        stage.fetch(first)
    for block, following, more in _each_block(blocks, first):
        barrier()
        for stage in stages:
            if stage not in early:
                stage.fetch(block)
            stage.publish(block, stage.lds)
        _show(stages)
        with branch(more.operand()):
            for stage in early:
                stage.fetch(following)
        yield block, [stage.lds for stage in stages]


def _double_buffered(stages: Sequence[_Stage], blocks: Blocks, first: Block) -> Iterator[tuple[Block, list[Shared]]]:
    def fill(buffer: Tile | int, block: Block) -> None:
        for stage in stages:
            stage.fill_async(block, stage.lds.copy(buffer))

    barrier()
    fill(0, first)
    buffer = Variable(0)
    for block, following, more in _each_block(blocks, first):
        wait_for_copies()
        _show(stages)
        present = buffer.value
        buffer.value = other = present ^ 1
        with branch(more.operand()):
            fill(other, following)
        yield block, [stage.lds.copy(present) for stage in stages]
