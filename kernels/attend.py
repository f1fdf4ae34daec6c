"""Flash attention for one workgroup's rows. The dense, paged and split-KV kernels differ only in what they feed it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from ..compiler.language import (
    DType,
    Layout,
    Rows,
    Shared,
    Source,
    Stream,
    Tile,
    barrier,
    copy_layout,
    f32,
    lds_scope,
    left_layout,
    loop,
    mma,
    prefetched,
    result_layout,
    row_index,
    shared,
    target,
    wave_barrier,
    wave_index,
    when,
)
from .mask import Band
from .packing import Packing
from .scoring import Scoring
from .softmax import OnlineSoftmax, Partial, PartialVariable
from .tiling import Shape, Tiling


@dataclass(frozen=True, eq=False)
class Wave:
    """A wave's share of its workgroup's work: which block of the rows, of each tile's keys, and of V's columns."""

    shape: Shape
    tiling: Tiling

    @property
    def row_block(self) -> Tile | int:
        return self._block(self.tiling.row_waves, 1)

    @property
    def column_block(self) -> Tile | int:
        return self._block(self.tiling.column_waves, self.tiling.row_waves)

    @property
    def key_block(self) -> Tile | int:
        return self._block(self.tiling.key_waves, self.tiling.row_waves * self.tiling.column_waves)

    @property
    def columns(self) -> int:
        return self.shape.head_dim_v // (self.tiling.parts * self.tiling.column_waves)

    def rows(self, layout: Layout) -> Tile:
        """The numbers of its rows within the workgroup."""
        return row_index(layout) + self.row_block * self.tiling.rows

    def _block(self, count: int, below: int) -> Tile | int:
        return 0 if count == 1 else wave_index() // below % count


def attend(
    wave: Wave,
    packing: Packing,
    queries: Callable[[Tile, Tile], Rows],
    keys: Callable[[Tile], Source],
    values: Callable[[Tile], Source],
    band: Band,
    scoring: Scoring,
) -> Partial:
    """`queries` takes tokens and heads. `keys` and `values` take the last key that may be read."""
    shape, tiling = wave.shape, wave.tiling
    scores_layout = result_layout(tiling.rows, tiling.keys, chained=True)
    softmax = OnlineSoftmax(scores_layout, result_layout(tiling.rows, wave.columns), shape.half, scoring.scale)

    needed = band.seen_by_any(*packing.tokens(0, tiling.block_rows))
    first_token, last_token = packing.tokens(wave.row_block * tiling.rows, tiling.rows)
    # A wave whose rows are all padding only helps to load.
    by_any = band.seen_by_any(first_token, last_token).nothing_unless(first_token <= last_token)
    by_all = band.seen_by_all(first_token, last_token).nothing_unless(scoring.only_scales)

    def place() -> tuple[Tile, Tile]:
        return packing.readable(wave.rows(scores_layout))

    def to_scores(start: Tile, products: Tile) -> Tile:
        return band.seen_by(place()[0]).hide_others(scoring.scores(products, start, place), start)

    streams = (
        Stream(keys(needed.last), shape.head_dim, shape.half, True, tiling.keys, tiling.wide_lds),
        Stream(values(needed.last), shape.head_dim_v // tiling.parts, shape.half, False, wave.columns, tiling.wide_lds),
    )
    with lds_scope(), when(needed.first <= needed.last):
        q = _resident_queries(wave, lambda rows: queries(*packing.readable(rows)))  # [rows, d]
        hand_over = _hand_over(tiling, scores_layout, shape.half)
        tiles = prefetched(streams, needed.first, needed.last + 1, tiling.block_keys, asynchronous=tiling.prefetch)
        for first, (k_tile, v_tile) in tiles:
            start = first + wave.key_block * tiling.keys
            with when(by_any.meets(start, tiling.keys)):
                k = k_tile.row_block(wave.key_block, tiling.keys)  # [keys, d]
                v = v_tile.row_block(wave.key_block, tiling.keys).column_block(wave.column_block, wave.columns)
                p = softmax.weights(partial(mma, q, k.T), by_all.holds(start, tiling.keys), partial(to_scores, start))
                softmax.weighted.value = mma(hand_over(p), v, softmax.weighted.value)  # [rows, columns]
    return _merged_across_waves(softmax.partial(), tiling)


def _resident_queries(wave: Wave, rows_at: Callable[[Tile], Rows]) -> Tile | Shared:
    shape, tiling = wave.shape, wave.tiling
    operand = left_layout(tiling.rows, shape.head_dim)
    if not tiling.queries_in_lds:
        return rows_at(wave.rows(operand)).load(operand).to(shape.half)
    layout = copy_layout(tiling.block_rows, shape.head_dim, 8, tiling.waves * target().wave_size)
    tile = shared(layout.shape, shape.half, read_as=operand, written_as=layout)
    tile.write(rows_at(row_index(layout)).load(layout).to(shape.half))  # `prefetched` begins with a barrier
    return tile.row_block(wave.row_block, tiling.rows)


def _hand_over(tiling: Tiling, layout: Layout, dtype: DType) -> Callable[[Tile], Tile | Shared]:
    """How P gets from the first product to the second."""
    if tiling.p_in_registers:
        return lambda p: p
    operand = left_layout(*layout.shape)
    tile = shared(layout.shape, dtype, read_as=operand, written_as=layout, copies=tiling.waves).copy(wave_index())

    def through_lds(p: Tile) -> Shared:
        tile.write(p)
        wave_barrier()
        return tile

    return through_lds


def _merged_across_waves(own: Partial, tiling: Tiling) -> Partial:
    """Halves the number of key blocks until the waves of the first hold the whole."""
    if tiling.key_waves == 1:
        return own
    merged, wave = PartialVariable(own), wave_index()
    boxes = [
        (shared(tile.shape, f32, read_as=tile.layout, copies=tiling.waves // 2), tile.layout)
        for tile in (own.top, own.total, own.weighted)
    ]
    for step in loop(1, tiling.key_waves.bit_length()):
        receivers = tiling.waves >> step
        barrier()
        with when((wave >= receivers) & (wave < 2 * receivers)):
            sent = merged.value
            for (box, _), tile in zip(boxes, (sent.top, sent.total, sent.weighted), strict=True):
                box.copy(wave - receivers).write(tile)
        barrier()
        with when(wave < receivers):
            merged.merge(Partial(*(box.copy(wave).read(layout) for box, layout in boxes)))
    return merged.value
