"""From Q Kᵀ to scores: scaled, soft-capped, then biased. Each step is a branch that a launch may leave out."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from ..compiler.language import (
    F32,
    I32,
    DType,
    Pointer,
    Record,
    Tile,
    Variable,
    boolean,
    column_index,
    f32,
    fma,
    in_parts,
    maximum,
    minimum,
    soft_cap,
    sqrt,
    u8,
    u32,
    when,
    where,
)
from .arguments import PerHead, Strides, load_encoded


class ScoreArguments(Record):
    scale: F32
    softcap: F32  # 0 for none
    q_descale: PerHead
    k_descale: PerHead
    slopes: PerHead
    alibi_sqrt: I32
    bias: Strides  # in bytes
    bias_encoding: I32
    bias_rows: I32
    bias_columns: I32


@dataclass(frozen=True, eq=False)
class Scoring:
    """One sequence's scoring. Token `t` has its diagonal at key `t + offset`."""

    arguments: ScoreArguments
    scale: Tile
    slopes: Pointer
    bias: Pointer
    half: DType
    sequence: Tile
    offset: Tile
    # Paged attention follows vLLM: its ALiBi is signed, and its bias is for the keys inside the query span.
    paged: bool

    @property
    def only_scales(self) -> Tile:
        return (self.arguments.softcap == 0.0) & ~self.slopes.given & ~self.bias.given

    def scores(self, products: Tile, start: Tile, place: Callable[[], tuple[Tile, Tile]]) -> Tile:
        """`products` are those of the keys from `start` on. `place` gives each row's token and head."""
        scores, cap = Variable(products * self.scale), self.arguments.softcap
        with when(cap != 0.0):
            scores.value = soft_cap(scores.value, cap)
        with when(self.slopes.given):
            scores.value = self._with_alibi(scores.value, start, *place())
        with when(self.bias.given):
            scores.value = self._with_bias(scores.value, start, *place())
        return scores.value

    def shifted_sink(self, sink: Tile, token: Tile, head: Tile) -> Tile:
        """vLLM counts distances from the first query, and we from the diagonal, which keeps scores small.

        That shifts a row's scores all alike, so only a sink can tell.
        """
        if not self.paged:
            return sink
        return where(self.arguments.alibi_sqrt != 0, sink, sink - self._slope(head) * token.to(f32))

    def _slope(self, head: Tile) -> Tile:
        return self.arguments.slopes.load(self.slopes, 0 if self.paged else self.sequence, head, self.half)

    def _with_alibi(self, scores: Tile, start: Tile, token: Tile, head: Tile) -> Tile:
        behind = (token + (self.offset - start) - column_index(scores.layout)).to(f32)
        if self.paged:
            distance = where(self.arguments.alibi_sqrt != 0, sqrt(maximum(behind, 0.0)), behind)
        else:
            distance = abs(behind)
        return fma(distance, -self._slope(head), scores)

    def _with_bias(self, scores: Tile, start: Tile, token: Tile, head: Tile) -> Tile:
        table, strides = self.arguments, self.arguments.bias
        row = minimum(token, table.bias_rows - 1)
        place = {} if self.paged else {"outer": self.sequence, "head": head}
        rows = self.bias.of(u8) + strides.offset(**place, row=row)
        first, columns = start - self.offset if self.paged else start, table.bias_columns.to(u32)

        def biased(part: Tile) -> Tile:
            column = (column_index(part.layout) + first).to(u32)
            at, result = rows + strides.column * minimum(column, columns - 1), Variable(part)
            for loaded in load_encoded(at, table.bias_encoding, self.half, booleans=not self.paged):
                result.value = _biased(part, where(column < columns, loaded, 0.0) if self.paged else loaded)
            return result.value

        # A load in flight takes up to three registers, and each part waits for its own.
        held = len(scores.layout.rows.offsets) * len(scores.layout.columns.offsets)
        return in_parts(biased, scores, 16 if held > 16 else 8)


def _biased(scores: Tile, bias: Tile) -> Tile:
    """False or minus infinity hides a NaN too."""
    if bias.dtype is boolean:
        return where(bias, scores, -math.inf)
    return where(bias == -math.inf, bias, scores + bias)
