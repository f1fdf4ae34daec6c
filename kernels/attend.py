"""Flash attention for one workgroup's rows. The dense, paged and split-KV kernels differ only in what they feed it."""

from collections.abc import Callable, Iterator
from functools import partial

from ..compiler.language import (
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
    row_index,
    shared,
    target,
    wave_barrier,
    wave_index,
    when,
)
from .mask import Band, Keys
from .packing import Packing
from .scoring import Scoring
from .softmax import OnlineSoftmax, Partial, PartialVariable
from .tiling import Tiling
from .wave import Wave, WaveMask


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
    tiling, times = wave.tiling, mma if wave.tiling.p_in_registers else partial(_through_lds, wave.tiling.waves)
    softmax = OnlineSoftmax(wave.scores_layout, wave.output_layout, wave.shape.half, scoring.scale, times)
    first_token, last_token = packing.tokens(0, tiling.block_rows)
    needed = band.seen_by_any(first_token, last_token).nothing_unless(first_token <= last_token)
    mask = WaveMask(wave, packing, band)
    # Written as the loop's own test, LLVM keeps only one and leaves no dead code. Then ptxas is 5% slower at d64.
    any_needed = needed.first < needed.last + 1 if target().is_amd else needed.first <= needed.last

    with lds_scope(), when(any_needed):
        q = _resident_queries(wave, lambda rows: queries(*packing.readable(rows)))  # [rows, d]
        for first, k, v in _tiles(wave, keys(needed.last), values(needed.last), needed):  # [keys, d], [keys, columns]
            plain = mask.by_all.holds(first, tiling.keys) & scoring.only_scales
            added = softmax.try_to_add(partial(mma, q, k.T), v, plain)
            with when(~added, rarely=True):
                for start, few_k, few_v in _few_at_a_time(tiling.few_keys, first, k, v):
                    with when(mask.by_any.meets(start, tiling.few_keys)):
                        scores = scoring.scores(mma(q, few_k.T), start, mask.place)  # [rows, few keys]
                        softmax.add(mask.apply(scores, start), few_v)
    return _merged_across_waves(softmax.partial(), tiling)


def _tiles(wave: Wave, keys: Source, values: Source, needed: Keys) -> Iterator[tuple[Tile, Shared, Shared]]:
    """The wave's first key, its K and its V, in each step."""
    shape, tiling = wave.shape, wave.tiling
    streams = (
        Stream(keys, shape.head_dim, shape.half, True, tiling.keys, tiling.wide_lds),
        Stream(values, shape.head_dim_v // tiling.parts, shape.half, False, wave.columns, tiling.wide_lds),
    )
    steps = prefetched(streams, needed.first, needed.last + 1, tiling.block_keys, asynchronous=tiling.prefetch)
    for first, tiles in steps:
        k, v = (tile.row_block(wave.key_block, tiling.keys) for tile in tiles)
        yield first + wave.key_block * tiling.keys, k, v.column_block(wave.column_block, wave.columns)


def _few_at_a_time(few: int, first: Tile, k: Shared, v: Shared) -> Iterator[tuple[Tile, Shared, Shared]]:
    for part in loop(0, k.shape[0] // few):
        yield first + part * few, k.row_block(part, few), v.row_block(part, few)


def _resident_queries(wave: Wave, rows_at: Callable[[Tile], Rows]) -> Tile | Shared:
    shape, tiling = wave.shape, wave.tiling
    operand = left_layout(tiling.rows, shape.head_dim)
    if not tiling.queries_in_lds:
        return rows_at(wave.rows(operand)).load(operand).to(shape.half)
    layout = copy_layout(tiling.block_rows, shape.head_dim, 8, tiling.waves * target().wave_size)
    tile = shared(layout.shape, shape.half, read_as=operand, written_as=layout)
    tile.write(rows_at(row_index(layout)).load(layout).to(shape.half))  # `prefetched` begins with a barrier
    return tile.row_block(wave.row_block, tiling.rows)


def _through_lds(waves: int, p: Tile, v: Shared, addend: Tile) -> Tile:
    own = shared(p.shape, p.dtype, read_as=left_layout(*p.shape), written_as=p.layout, copies=waves).copy(wave_index())
    own.write(p)
    wave_barrier()
    return mma(own, v, addend)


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
