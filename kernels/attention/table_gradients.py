"""The gradients of an additive mask and of sinks. A workgroup owns its entries, and sums over all that they serve."""

from collections.abc import Iterator
from dataclasses import replace

from ...compiler import language as gl
from ..arguments import Encoding
from .arguments import TableGradientArgs
from .backward import operands
from .config import Config
from .gradient import ScoreGradient
from .lengths import Work, sequence_work
from .mask import Mask, Step
from .rows import query_rows
from .statistics import StoredStatistics, weight_gain
from .sweep import Streamed, Sweep, from_row
from .wave import Wave

SINK_WAVES = 4


@gl.kernel
def mask_gradient(args: TableGradientArgs, cfg: Config) -> None:
    """Recomputes dS for one tile of the mask. Its rows are the tokens of one head."""
    wave, tiling, (_, _, mask_rows, mask_keys) = Wave(cfg), cfg.tiling, args.d_table.shape
    rest, key_block = args.table_key_blocks.divide(gl.workgroup_index())
    entry, row_block = args.table_row_blocks.divide(rest)
    own_row, own_key = row_block * tiling.block_rows, key_block * tiling.keys
    total = gl.Variable(gl.full(wave.scores_layout, 0.0))

    for work, head, member in _served_heads(args, entry):
        for first_row in _served(own_row, mask_rows, work.q_len, tiling.block_rows):
            alone = replace(work, ratio=args.one, kv_head=head, first_row=first_row)
            rows, sweep = query_rows(alone, wave), Sweep(wave, alone, first_row)
            needed = Mask(args, cfg, alone, rows).needed
            for start in _served(own_key, mask_keys, work.kv_len, tiling.keys):
                with gl.when(needed.meets(start, tiling.keys)):
                    (q, d_out, _, _), (_, _, k, v) = (operands(args, cfg, each, work.kv_len) for each in (alone, work))
                    s = sweep.multiply(sweep.hold(q), Streamed(from_row(k, start)))
                    dp = sweep.multiply(sweep.hold(d_out), Streamed(from_row(v, start)))
                    statistics = StoredStatistics.of_tokens(args, work, rows.clamped()[0], member)
                    step = Step(start, gl.full(gl.SCALAR, True, gl.boolean))
                    total.value += ScoreGradient(args, cfg, rows, statistics).general_step(s, dp, step, of_mask=True)[1]

    total.value *= 1 / weight_gain(cfg.half)
    with gl.when(mask_rows == 1):
        total.value = gl.reduce_waves(gl.column_sum(total.value), gl.Tile.__add__)
    with gl.when(mask_keys == 1):
        total.value = gl.row_sum(total.value)
    row = gl.row_index(wave.scores_layout) + (own_row + wave.first_row)
    for encoding, dtype in ((Encoding.F32, gl.f32), (Encoding.HALF, cfg.half)):
        with gl.when(args.mask.encoding == encoding):
            args.d_table.of(dtype)[*args.table_heads.divide(entry), row, own_key:].store(total.value.to(dtype))


@gl.kernel(waves=SINK_WAVES)
def sinks_gradient(args: TableGradientArgs) -> None:
    """A sink is a score with no value, so its gradient is -P D, summed over the rows. The table is float32."""
    entry, layout = gl.workgroup_index(), gl.wave_row(gl.target().wave_size)
    total, threads = gl.Variable(gl.full(layout, 0.0)), SINK_WAVES * gl.target().wave_size
    for work, head, member in _served_heads(args, entry):
        sink = args.output.sinks.load(work.sequence, head)
        for first in gl.loop(0, work.q_len, threads):
            token = gl.thread_index() + first
            statistics = StoredStatistics.of_tokens(args, work, gl.minimum(token, work.q_len - 1), member)
            weight = gl.exp2(gl.fma(sink - statistics.lse, gl.LOG2_E, -statistics.log2_sum()))
            total.value -= gl.where(token < work.q_len, weight * statistics.delta, 0.0)
    whole = gl.reduce_waves(gl.row_sum(total.value), gl.Tile.__add__)
    (args.d_table.start.of(gl.f32) + entry).store(whole, mask=gl.thread_index() == 0)


def _served(own: gl.Tile, size: gl.Tile, count: gl.Tile, step: int = 1) -> Iterator[gl.Tile]:
    """Of `count` indices: all, if the table's axis has the size 1, and otherwise its own."""
    return gl.loop(own, gl.where(size == 1, count, gl.minimum(own + 1, count)), step)


def _served_heads(args: TableGradientArgs, entry: gl.Tile) -> Iterator[tuple[Work, gl.Tile, gl.Tile]]:
    """Each sequence and query head that an entry serves, and the head's place in its group."""
    own_sequence, own_head = args.table_heads.divide(entry)
    for sequence in _served(own_sequence, args.d_table.shape[0], args.lengths.sequences):
        for head in _served(own_head, args.d_table.shape[1], args.q.shape[1]):
            kv_head, member = args.ratio.divide(head)
            yield sequence_work(args, sequence, kv_head), head, member
