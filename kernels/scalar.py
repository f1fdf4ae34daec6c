"""Paged attention one key at a time, with no tiles: the fallback that takes any head size, alignment and strides."""

import math
from dataclasses import dataclass

from ..compiler.language import (
    SCALAR,
    DType,
    Kernel,
    Pointer,
    Rows,
    Tile,
    f32,
    full,
    i32,
    kernel,
    loop,
    narrow_to_nearest,
    row_sum,
    wave_row,
    when,
    workgroup_index,
)
from .arguments import Strides
from .batch import BatchArguments, CachedRows, Sequence, find_sequence
from .softmax import Partial, PartialVariable
from .spec import DTYPES, HALVES, Spec, require_one_of, storage_suffix

HEAD_DIMS = tuple(range(128, 1025, 128))


@dataclass(frozen=True)
class Scalar(Spec):
    dtype: DType
    head_dim: int
    cache: DType
    out: DType

    def __post_init__(self) -> None:
        require_one_of("dtype", self.dtype, HALVES)
        require_one_of("head_dim", self.head_dim, HEAD_DIMS)
        for field in ("cache", "out"):
            require_one_of(field, getattr(self, field), tuple(DTYPES.values()))

    @property
    def name(self) -> str:
        return f"scalar_{self.dtype}_d{self.head_dim}{storage_suffix(self.dtype, self.cache, self.out)}"

    @property
    def kernel(self) -> Kernel:
        return scalar_attention


@kernel
def scalar_attention(
    q: Pointer,
    k: Pointer,
    v: Pointer,
    out: Pointer,
    starts: Pointer,
    lengths: Pointer,
    table: Pointer,
    sinks: Pointer,
    slopes: Pointer,
    bias: Pointer,
    k_descale: Pointer,
    v_descale: Pointer,
    output_scale: Pointer,
    _workspace: Pointer,
    the: BatchArguments,
    spec: Scalar,
) -> None:
    """The grid is (heads, tokens), and a wave's lanes share out the head's columns."""
    head, position, layout = workgroup_index(0), workgroup_index(1) + the.first_block, wave_row(spec.head_dim)
    index = find_sequence(the.extent, starts, lambda _, start: start <= position)
    sequence = Sequence.load(the, starts, lengths, table, index, spec.cache)
    token, (kv_head, _) = position - sequence.start, the.ratio.divide(head)

    with when((token >= 0) & (token < sequence.q_len)):
        start = sequence.rows(q.of(spec.dtype), the.q, token, head)
        query = Rows(start, the.head_dim, the.q.column, aligned=True).load(layout)
        scoring = sequence.scoring(k_descale, slopes, bias, kv_head, spec.dtype)
        visible, result = sequence.band.seen_by(token), PartialVariable.empty(layout)

        def cached(tensor: Pointer, strides: Strides, width: Tile, key: Tile) -> Tile:
            start = tensor.of(spec.cache) + strides.offset(head=kv_head)
            source = CachedRows(sequence, start, strides, width, False, key)
            here = full(SCALAR, 0, i32)
            return source.rows(key, here, *source.look_up(key, here)).load(layout).to(f32)

        for key in loop(visible.first, visible.last + 1):
            product = row_sum(query.to(f32) * cached(k, the.k, the.head_dim, key))
            score = scoring.scores(product, key, lambda: (token, head))
            with when(score != -math.inf):
                result.merge(Partial.of_key(score, cached(v, the.v, the.head_dim_v, key)))

        sink = scoring.shifted_sink(the.sinks.load(sinks, 0, head, spec.dtype), token, head)
        output, _ = result.value.normalised(sequence.output_factor(v_descale, output_scale, kv_head), sink)
        start = sequence.rows(out.of(spec.out), the.out, token, head)
        Rows(start, the.head_dim_v, the.out.column).store(narrow_to_nearest(output, spec.out))
