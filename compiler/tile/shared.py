"""Tiles in LDS, which the waves of a workgroup share, and the barriers that order their use."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import reduce
from itertools import pairwise
from operator import or_

from ...toolchain.integers import round_up
from ..ir.builder import Allocation, Value, current
from ..ir.dtypes import DType, boolean, lds_address
from ..ir.errors import KernelError, LdsBudgetError
from ..ir.layout import Axis, Layout, is_power_of_two, log2
from ..targets.banks import Access, row_strides
from ..targets.lookup import current_target
from ..targets.reads import Move, choose_read, lane_moves
from .lanes import require_threads, thread_index, wave_index, weigh_bits
from .memory import WIDEST_ACCESS, Rows
from .registers import ungrouped
from .tiles import Tile, require_type

LDS_SYMBOL = "@lds"


@dataclass(frozen=True, eq=False)
class Shared:
    """A tile in LDS, or a part of one. `shared` makes one."""

    shape: tuple[int, int]
    dtype: DType
    strides: tuple[int, ...]  # bytes for each bit of a stored row's number
    transposed: bool  # whether its columns are the rows in storage
    widest: int
    copy_bytes: int
    start: Tile | int
    copies: int
    allocation: Allocation
    twin: "Shared | None" = None  # the same tile stored the other way

    @property
    def T(self) -> "Shared":
        return replace(self, shape=self.shape[::-1], transposed=not self.transposed, twin=self.twin and self.twin.T)

    def view(self, dtype: DType) -> "Shared":
        """The same bits as another type of the same width."""
        if dtype.bits != self.dtype.bits:
            raise KernelError(f"cannot view {self.dtype} as {dtype}: their widths differ")
        return replace(self, dtype=dtype, twin=self.twin and self.twin.view(dtype))

    def copy(self, index: Tile | int) -> "Shared":
        """One of the `copies` that were asked for."""
        if isinstance(index, int) and not 0 <= index < self.copies:
            raise KernelError(f"this LDS tile has no copy {index}, as there are {self.copies} from here on")
        left = self.copies - index if isinstance(index, int) else self.copies
        return replace(
            self, start=index * self.copy_bytes + self.start, copies=left, twin=self.twin and self.twin.copy(index)
        )

    def row_block(self, index: Tile | int, size: int) -> "Shared":
        """Rows from `index * size`."""
        rows, columns = self.shape
        if size == rows and (isinstance(index, Tile) or index == 0):
            return self
        is_regular = size > 0 and rows % size == 0 and (is_power_of_two(size) or (self.transposed and size % 8 == 0))
        if not is_regular or (isinstance(index, int) and not 0 <= index < rows // size):
            raise KernelError(f"a side of {rows} has no block {index} of {size}; a block's size is a power of two")
        if self.transposed:
            moved = index * (size * self.dtype.size)
        elif isinstance(index, int):
            moved = self._bytes((index * size, 0))
        else:
            moved = weigh_bits(index, self.strides[log2(size) : (rows - 1).bit_length()])
        twin = self.twin and self.twin.row_block(index, size)
        return replace(self, shape=(size, columns), start=moved + self.start, twin=twin)

    def column_block(self, index: Tile | int, size: int) -> "Shared":
        return self.T.row_block(index, size).T

    def first_columns(self, count: int) -> "Shared":
        if not 0 < count <= self.shape[1]:
            raise KernelError(f"this LDS tile has {self.shape[1]} columns, not {count}")
        return replace(self, shape=(self.shape[0], count), twin=self.twin and self.twin.first_columns(count))

    def read(self, layout: Layout, *, rows_in_turn: int = 1) -> Tile:
        if self.twin and self.transposed:
            return self.twin.read(layout, rows_in_turn=rows_in_turn)
        self._require_fit(layout)
        if rows_in_turn not in (1, 2):
            raise KernelError(f"a read fills one row or two in turn, not {rows_in_turn}")
        builder = current()
        read = choose_read(builder, layout, self.dtype, self.transposed, self.widest, rows_in_turn)
        values = []
        for row in layout.rows.offsets[:: read.rows]:
            places = self._places(read.moves, [row], layout.columns.offsets[:: read.count])
            registers = [value for at in places for value in read.emit(at, self.dtype)]
            values += [value for turn in range(read.rows) for value in registers[turn :: read.rows]]
        return ungrouped(values, layout)

    def write(self, tile: Tile) -> None:
        require_type(tile, self.dtype, "what is written to this LDS tile")
        self._require_fit(tile.layout)
        if self.twin:
            self.twin.write(tile)
        if self.transposed:
            replace(self, twin=None).T.write(tile.T)
            return
        builder, run = current(), tile.layout.columns.run(WIDEST_ACCESS // self.dtype.size)
        runs = [row[start : start + run] for row in tile.held for start in range(0, len(row), run)]
        for at, elements in zip(self._run_places(tile.layout, run), runs, strict=True):
            builder.lines.append(f"store {current_target().pack(elements)}, {at}, align {run * self.dtype.size}")

    def fill_async(self, rows: Rows, layout: Layout) -> None:
        """Starts a copy that passes through no register. It has arrived after `wait_for_copies`.

        The instruction needs rows that are `aligned`, and on gfx950 a `consecutive_layout`. Others go through
        registers, at once.
        """
        builder = current()
        builder.require("async_lds", "an asynchronous copy")
        self._require_fit(layout)
        run = 1 if rows.step is not None else layout.columns.run(WIDEST_ACCESS // self.dtype.size)
        transposes = self.transposed or self.twin is not None
        if transposes or rows.start.dtype is not self.dtype or run * self.dtype.size != WIDEST_ACCESS:
            raise KernelError("an asynchronous copy moves runs of 16 bytes, and can neither convert nor transpose")
        target, lane_bits = current_target(), log2(builder.arch.wave_size)
        moves = lane_moves(layout, False, log2(builder.threads))
        is_consecutive = all(self._bytes(move) == WIDEST_ACCESS << bit for bit, move in enumerate(moves[:lane_bits]))
        if rows.alignment(layout) < WIDEST_ACCESS or (target.consecutive_copies and not is_consecutive):
            self.write(rows.load(layout, zeros_past_width=False))
            return
        sources = [builder.gather([at]) for row in rows.addresses(layout).held for at in row]
        index, moves = (wave_index(), moves[lane_bits:]) if target.consecutive_copies else (thread_index(), moves)
        places = self._places(moves, layout.rows.offsets, layout.columns.offsets[::run], index)
        for source, destination, parts in zip(sources, places, rows.scalar_based(layout), strict=True):
            target.copy_async(source, destination, parts)

    def finish_writes(self) -> None:
        """Comes between a thread's writes and the barrier. Only a tile for warpgroups needs it."""

    def _require_fit(self, layout: Layout) -> None:
        if self.allocation.freed:
            raise KernelError("this LDS tile was freed when its `lds_scope` ended")
        if layout.shape != self.shape:
            raise KernelError(f"the LDS tile has shape {self.shape}, not {layout.shape}")
        for axis in (layout.rows, layout.columns):
            require_threads(axis)
            if min(*axis.offsets, *axis.strides, 0) < 0 or max(axis.offsets) + sum(axis.strides) >= axis.size:
                raise KernelError(f"this layout has indices outside its side of {axis.size}")
        if not self._adds_up(layout.columns if self.transposed else layout.rows):
            raise KernelError("this LDS tile is padded, so a thread must hold its rows in runs of a power of two")

    def _adds_up(self, rows: Axis) -> bool:
        """Whether a row's address is the sum of its parts'. With padding, their numbers must share no bit."""
        parts = [*rows.strides, reduce(or_, rows.offsets)]
        return sum(parts) == reduce(or_, parts) or all(b == 2 * a for a, b in pairwise(self.strides))

    def _bytes(self, move: Move) -> int:
        row, column = move
        return sum(stride for bit, stride in enumerate(self.strides) if row >> bit & 1) + column * self.dtype.size

    def _run_places(self, layout: Layout, run: int) -> list[Value]:
        moves = lane_moves(layout, False, log2(current().threads))
        return self._places(moves, layout.rows.offsets, layout.columns.offsets[::run])

    def _places(
        self, moves: Sequence[Move], rows: Sequence[int], columns: Sequence[int], index: Tile | None = None
    ) -> list[Value]:
        """One address that depends on the thread, and constant offsets from it, which the instructions hold."""
        own = weigh_bits(thread_index() if index is None else index, [self._bytes(move) for move in moves]) + self.start
        down = [self._bytes((0, row) if self.transposed else (row, 0)) for row in rows]
        along = [self._bytes((column, 0) if self.transposed else (0, column)) for column in columns]
        return [self._at(own, row + column) for row in down for column in along]

    def _at(self, own: Tile, offset: int) -> Value:
        return current().pure(f"getelementptr inbounds i8, {lds_pointer(own)}, i32 {offset}", lds_address)


def lds_pointer(offset: Tile) -> Value:
    return current().pure(f"getelementptr inbounds i8, ptr addrspace(3) {LDS_SYMBOL}, {offset.operand()}", lds_address)


def shared(
    shape: tuple[int, int],
    dtype: DType,
    *,
    read_as: Layout | None = None,
    read_transposed: bool = False,
    written_as: Layout | None = None,
    transposed: bool = False,
    copies: int = 1,
    widest: int = WIDEST_ACCESS,
) -> Shared:
    """Allocates a tile, padded so that the layouts named here meet no bank conflict.

    `read_transposed` says that `read_as` is for its `.T`, and `transposed` stores it column by column.
    """
    reads = [] if read_as is None else [(read_as, read_transposed)]
    return allocate(shape, dtype, reads, written_as, transposed, copies, widest)


def allocate(
    shape: tuple[int, int],
    dtype: DType,
    reads: Sequence[tuple[Layout, bool]],
    written_as: Layout | None,
    transposed: bool,
    copies: int,
    widest: int,
) -> Shared:
    """`shared` for any number of reads. Each is a layout, and whether that is for the tile's `.T`."""
    builder = current()
    if min(*shape, copies) < 1 or dtype is boolean:
        raise KernelError(f"cannot keep {copies} tile(s) of shape {shape} and type {dtype} in LDS")
    rows, columns = shape[::-1] if transposed else shape
    widest = min(widest, WIDEST_ACCESS)  # rows are aligned to no more
    accesses = []
    for read_as, read_transposed in reads:
        read = choose_read(builder, read_as, dtype, transposed != read_transposed, widest)
        accesses.append(_access(read.moves, read.count, dtype))
    if written_as is not None:
        run = (written_as.rows if transposed else written_as.columns).run(WIDEST_ACCESS // dtype.size)
        accesses.append(_access(lane_moves(written_as, transposed, log2(builder.threads)), run, dtype, store=True))
    dense: tuple[int, ...] = ()
    copied = [] if transposed else [consecutive_layout(shape, dtype, waves) for waves in (1, builder.waves)]
    if written_as and written_as in copied:
        dense = tuple(log2(stride) for stride in written_as.rows.strides[: log2(builder.arch.wave_size)] if stride)
    strides = row_strides(rows, columns * dtype.size, tuple(accesses) if builder.pads_lds else (), builder.arch, dense)
    last_row = sum(stride for bit, stride in enumerate(strides) if (rows - 1) >> bit & 1)
    size = round_up(last_row + columns * dtype.size, WIDEST_ACCESS)
    allocation = reserve(size * copies)
    return Shared(shape, dtype, strides, transposed, widest, size, allocation.start, copies, allocation)


def consecutive_layout(shape: tuple[int, int], dtype: DType, waves: int) -> Layout | None:
    """For a chip whose asynchronous copies put a wave's runs end to end in LDS, if whole rows can be copied so.

    Those rows can have no padding between them, so they are taken from far apart: one read seldom meets two of them.
    """
    builder, (rows, columns), run = current(), shape, WIDEST_ACCESS // dtype.size
    lanes, across = builder.arch.wave_size, columns // run
    is_regular = is_power_of_two(rows) and is_power_of_two(columns) and 0 < across <= lanes <= rows * across
    if not (builder.arch.has("async_lds") and current_target().consecutive_copies and is_regular):
        return None
    near = rows * across // lanes  # the rows from one that a wave copies to the next
    waves = min(waves, near)
    strides = (*[0] * log2(across), *(near << bit for bit in range(log2(lanes // across))))
    down = Axis(rows, tuple(range(0, near, waves)), (*strides, *(1 << bit for bit in range(log2(waves)))))
    return Layout(down, Axis.dealt(columns, run, range(log2(across))), run)


def reserve(size: int, alignment: int = 1) -> Allocation:
    builder = current()
    start = round_up(builder.lds_top, alignment)
    allocation = Allocation(start, start + size)
    if allocation.end > builder.arch.lds_bytes:
        raise LdsBudgetError(
            f"this tile of {size} bytes brings the kernel's LDS to {allocation.end} bytes, "
            f"and {builder.arch} has {builder.arch.lds_bytes}"
        )
    builder.allocations.append(allocation)
    builder.lds_bytes = max(builder.lds_bytes, allocation.end)
    return allocation


def _access(moves: Sequence[Move], count: int, dtype: DType, store: bool = False) -> Access:
    return Access(tuple((down, along * dtype.size) for down, along in moves), count * dtype.size, store)


@contextmanager
def lds_scope() -> Iterator[None]:
    """Frees the LDS tiles allocated inside. Put a `barrier` before their space is written again."""
    builder = current()
    kept = len(builder.allocations)
    try:
        yield
    finally:
        while len(builder.allocations) > kept:
            builder.allocations.pop().freed = True


def barrier() -> None:
    """Waits for every wave of the workgroup, and shows each the others' LDS writes."""
    if current().waves == 1:
        wave_barrier()
    else:
        current_target().barrier()


def wave_barrier() -> None:
    """The same among the lanes of one wave."""
    current_target().wave_barrier()


def wait_for_copies() -> None:
    """Waits for this wave's asynchronous copies. A `barrier` then shows them to the others."""
    current().require("async_lds", "an asynchronous copy")
    current_target().wait_for_copies()
