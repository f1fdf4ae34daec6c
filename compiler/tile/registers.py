"""Regroups the elements that one thread holds: in parts, in vectors, or as whole registers."""

from collections.abc import Callable, Sequence

from ..ir.builder import Element, Value, current
from ..ir.dtypes import DType, u32
from ..ir.layout import Axis, Layout
from .derivatives import Dual, full, split
from .tiles import Tile


def in_parts(function: Callable[[Tile], Tile], tile: Tile, most: int) -> Tile:
    """`function(tile)`, for up to `most` elements of each thread at a time, which bounds its registers."""
    rows, columns, pack = tile.layout.rows, tile.layout.columns, tile.layout.pack
    step = max(pack, most // len(rows.offsets) // pack * pack)
    parts = []
    for start in range(0, len(columns.offsets), step):
        layout = Layout(rows, Axis(columns.size, columns.offsets[start : start + step], columns.strides), pack)
        parts.append(full(layout, function(_part(tile, layout, slice(start, start + step)))))
    return _joined(parts, tile.layout)


def _part(tile: Tile, layout: Layout, columns: slice) -> Tile:
    if isinstance(tile, Dual):
        return Dual(*(_part(full(tile.layout, each), layout, columns) for each in split(tile)))
    return Tile(layout, tile.dtype, [row[columns] for row in tile.held])


def _joined(parts: Sequence[Tile], layout: Layout) -> Tile:
    if Dual in map(type, parts):
        pairs = [[full(part.layout, each) for each in split(part)] for part in parts]
        return Dual(*(_joined(each, layout) for each in zip(*pairs, strict=True)))
    rows = zip(*(part.held for part in parts), strict=True)
    return Tile(layout, parts[0].dtype, [[element for piece in pieces for element in piece] for pieces in rows])


def flat(elements: Sequence[Element]) -> Tile:
    """Loose elements as one row, for work that does not care where they belong."""
    return Tile(Layout(columns=Axis(len(elements), tuple(range(len(elements))))), elements[0][0].dtype, [[*elements]])


def grouped(tile: Tile, count: int) -> list[Value]:
    """A thread's elements in vectors of `count`. The last is filled up with repeats."""
    builder, elements = current(), [element for row in tile.held for element in row]
    elements += elements[-1:] * (-len(elements) % count)
    return [builder.gather(elements[start : start + count]) for start in range(0, len(elements), count)]


def ungrouped(values: Sequence[Value], layout: Layout) -> Tile:
    """Undoes `grouped`."""
    elements = [element for value in values for element in value.elements()]
    columns = len(layout.columns.offsets)
    held = [elements[row * columns : (row + 1) * columns] for row in range(len(layout.rows.offsets))]
    return Tile(layout, values[0].dtype, held)


def to_words(tile: Tile) -> Tile:
    """A thread's elements as a row of whole registers."""
    builder = current()
    words = [builder.bitcast(value, u32) for value in grouped(tile, max(1, 32 // tile.dtype.bits))]
    return flat([element for word in words for element in word.elements()])


def from_words(words: Tile, dtype: DType, layout: Layout) -> Tile:
    builder = current()
    return ungrouped([builder.bitcast(word, dtype) for word in grouped(words, max(1, dtype.bits // 32))], layout)
