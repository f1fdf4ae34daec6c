"""Whether f16 has the range for a workgroup's bf16 values.

With no matrix unit, most chips multiply f16 as it is but must widen bf16, which takes up to 2.5 times as long. So a
workgroup there first looks through its Q, K and V, and multiplies them as f16 if that cannot harm its results.
"""

import math
from functools import partial

from ...compiler import language as gl
from .arguments import ForwardArgs
from .config import Config
from .halves import Halves
from .kv import key_rows
from .lengths import Work
from .mask import Mask
from .rows import QueryRows
from .wave import Wave

_LARGEST = 65504.0
_UNDERFLOW = 2.0**-25  # the most that a bf16 loses as an f16, whose three further bits keep all from 2⁻¹⁷ on exact
_WEIGHT_UNDERFLOW = 2.0**-35  # the same for a weight, as a share of the heaviest
_HARMLESS = 2.0**-11  # in a score, or as a share of an output. Rounding a weight to bf16 costs eight times that.


def choose_halves(args: ForwardArgs, cfg: Config, work: Work, wave: Wave, mask: Mask, scale: gl.Tile) -> Halves:
    """All waves must take part. A NaN is passed over, since it is one in either type."""
    if not cfg.tries_f16:
        return Halves(cfg.half)
    tiling, shape, blocks = cfg.tiling, cfg.shape, mask.key_blocks()
    layout = partial(gl.copy_layout, run=8, threads=tiling.waves * gl.target().wave_size)
    of_k, of_v = (layout(tiling.block_keys, columns) for columns in (shape.head_dim, wave.workgroup_columns))
    k = key_rows(args, cfg, work, args.k, mask.needed)
    v = key_rows(args, cfg, work, args.v, mask.needed, work.v_part * wave.workgroup_columns)
    most_qk, most_v, least_v = (gl.Variable(gl.full(gl.SCALAR, start)) for start in (0.0, 0.0, math.inf))
    with gl.when(mask.needed.any):
        q = QueryRows(work, layout(tiling.block_rows, shape.head_dim)).load(args.q.of(cfg.dtype, aligned=True))
        most_qk.value = gl.fold(_sizes(q), gl.maximum, most_qk.value)
        start = gl.Variable(blocks.find(gl.full(gl.SCALAR, blocks.start, gl.i32)).start)
        for _ in gl.repeat_while(lambda: start.value < blocks.stop):
            keys, values = (_sizes(_load(*each, start.value)) for each in ((k, of_k), (v, of_v)))
            most_qk.value = gl.fold(keys, gl.maximum, most_qk.value)
            most_v.value = gl.fold(values, gl.maximum, most_v.value)
            least_v.value = gl.fold(values, gl.minimum, least_v.value)
            start.value = blocks.find(start.value + blocks.rows).start

    with gl.lds_scope():
        qk, most, least = (_largest(each) for each in (most_qk.value, most_v.value, -least_v.value))
    gl.barrier()
    count = (mask.needed.last - mask.needed.first + 1).to(gl.f32)
    scores_hold = qk * abs(scale) * (2 * shape.head_dim * _UNDERFLOW) <= _HARMLESS
    outputs_hold = most * count * _WEIGHT_UNDERFLOW + _UNDERFLOW <= least * -_HARMLESS
    return Halves(cfg.half, gl.wave_any((gl.maximum(qk, most) <= _LARGEST) & scores_hold & outputs_hold))


def _load(source: gl.Source, layout: gl.Layout, first: gl.Tile) -> gl.Tile:
    rows = source.tile(first, layout, *source.look_up(first, gl.row_index(layout)))
    return rows.load(layout, zeros_past_width=False)


def _sizes(tile: gl.Tile) -> gl.Tile:
    """The largest magnitude in each thread's part of each row."""
    return gl.fold_rows(abs(tile.to(gl.f32)), gl.maximum)


def _largest(each_threads: gl.Tile) -> gl.Tile:
    size = gl.target().wave_size
    return gl.reduce_waves(gl.row_max(gl.full(gl.wave_row(size), each_threads)), gl.maximum)
