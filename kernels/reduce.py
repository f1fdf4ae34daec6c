"""Merges the segments of a split-KV decode."""

import math
from dataclasses import dataclass
from functools import reduce

from ..compiler.language import (
    I32,
    DType,
    Kernel,
    Layout,
    Pointer,
    Record,
    Rows,
    Tile,
    f32,
    i64,
    kernel,
    loop,
    minimum,
    wave_row,
    when,
    where,
    workgroup_index,
)
from .arguments import Divisor, Strides
from .batch import Extent, first_token
from .softmax import Partial, PartialVariable
from .spec import DTYPES, Spec, require_one_of

COLUMNS = 128  # of one workgroup
HEADER = 4  # floats before a segment's values: its maximum and its total, padded to 16 bytes
_AT_ONCE = 8  # segments whose loads are in flight together


def workspace_bytes(rows: int, segments: int, width: int) -> int:
    return rows * segments * (HEADER + width) * 4


@dataclass(frozen=True, eq=False)
class Workspace:
    """The partial results of an output row, or of a column of such rows."""

    memory: Pointer
    row: Tile
    segments: Tile
    width: Tile

    def _slot(self, segment: Tile) -> Pointer:
        return self.memory.of(f32) + (self.row.to(i64) * self.segments + segment) * (self.width + HEADER)

    def store(self, segment: Tile, part: Partial, column: Tile, live: Tile) -> None:
        slot, first = self._slot(segment), live & (column == 0)
        slot.store(part.top, first)
        (slot + 1).store(part.total, first)
        Rows(slot + (column + HEADER), self.width - column).store(part.weighted, live)

    def load(self, segment: Tile, column: Tile, layout: Layout) -> Partial:
        """A segment past the last is empty."""
        slot = self._slot(minimum(segment, self.segments - 1))
        top = where(segment < self.segments, slot.load(constant=True), -math.inf)
        values = Rows(slot + (column + HEADER), self.width - column).load(layout, zeros_past_width=False)
        return Partial(top, (slot + 1).load(constant=True), values)


@dataclass(frozen=True)
class Reduce(Spec):
    out: DType

    def __post_init__(self) -> None:
        require_one_of("out", self.out, tuple(DTYPES.values()))

    @property
    def name(self) -> str:
        return f"reduce_{self.out}"

    @property
    def kernel(self) -> Kernel:
        return reduce_segments


class ReduceArguments(Record):
    out: Strides
    extent: Extent
    heads: Divisor
    head_dim_v: I32
    segments: I32


@kernel
def reduce_segments(workspace: Pointer, out: Pointer, starts: Pointer, the: ReduceArguments, spec: Reduce) -> None:
    """The grid is (tokens × heads, blocks of columns). Tokens that belong to no sequence are left alone."""
    row, column, layout = workgroup_index(0), workgroup_index(1) * COLUMNS, wave_row(COLUMNS, 2)
    token, head = the.heads.divide(row)
    begin, end = (first_token(the.extent, starts, index) for index in (0, the.extent.sequences))
    with when((token >= begin) & (token < end)):
        slots, result = Workspace(workspace, row, the.segments, the.head_dim_v), PartialVariable.empty(layout)
        for first in loop(0, the.segments, _AT_ONCE):
            result.merge(reduce(Partial.merged, [slots.load(first + k, column, layout) for k in range(_AT_ONCE)]))
        start = out.of(spec.out) + (the.out.row * token + the.out.head * head + column)
        Rows(start, the.head_dim_v - column).store(result.value.normalised()[0].to(spec.out))
