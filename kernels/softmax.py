"""The online softmax that every attention kernel shares."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

from ..compiler.language import (
    LOG2_E,
    SCALAR,
    DType,
    Layout,
    Operand,
    Shared,
    Tile,
    Variable,
    bf16,
    boolean,
    exp,
    exp2,
    f16,
    fma,
    fold_rows,
    full,
    log,
    maximum,
    narrow_quickly,
    narrowing_gain,
    reciprocal,
    row_max,
    row_sum,
    wave_any,
    when,
    where,
)

# The weight, in a `Partial`, of a score at its `top`. It is small, so that a sum of bf16's largest values fits float32.
UNIT_WEIGHT = 2.0**-16
# For each type of P: that same weight, and how large weights may grow before the maximum is brought up to date.
# In f16, a key 16 nats below the maximum must still get a normal number: some matrix units flush the others.
_WEIGHTS = {f16: (2.0**10, 65504.0), bf16: (UNIT_WEIGHT, 2.0**10 * UNIT_WEIGHT)}
# Past this, a float32 is too coarse to hold the maximum and the headroom together.
_LARGEST_FOLDED_TOP = 1024.0

_Product = Callable[[Tile, Shared, Tile], Tile]  # P V + addend


def _finite(top: Tile) -> Tile:
    """A row that has seen no key has no maximum, and subtracting minus infinity from itself would give NaN."""
    return where(top == -math.inf, 0.0, top)


@dataclass(frozen=True, eq=False)
class Partial:
    """Attention over some keys: `total` is Σ w and `weighted` Σ w · value, for w = UNIT_WEIGHT · exp(score - top)."""

    top: Tile
    total: Tile
    weighted: Tile

    @classmethod
    def of_key(cls, score: Tile, value: Tile) -> "Partial":
        return cls(score, full(score.layout, UNIT_WEIGHT), value * UNIT_WEIGHT)

    def under(self, top: Tile) -> "Partial":
        """The same with a higher `top`."""
        shrink = exp(self.top - _finite(top))
        return Partial(top, self.total * shrink, self.weighted * shrink)

    def merged(self, *others: "Partial") -> "Partial":
        merged = self.under(reduce(maximum, (other.top for other in others), self.top))
        for other in others:
            shrink = exp(other.top - _finite(merged.top))
            total, weighted = fma(other.total, shrink, merged.total), fma(other.weighted, shrink, merged.weighted)
            merged = Partial(merged.top, total, weighted)
        return merged

    def with_sink(self, sink: Tile, factor: Tile) -> "Partial":
        """The same with a sink, and with the values times `factor`."""
        top = maximum(self.top, sink)
        total, kept = self._sunk(sink, _finite(top))
        return Partial(top, total, self.weighted * (kept * factor))

    def _sunk(self, sink: Tile, top: Tile) -> tuple[Tile, Tile]:
        """A sink is one more score, with no value. Gives the total under `top`, and what is kept of each weight."""
        kept = exp(self.top - top)
        return fma(self.total, kept, exp(sink - top) * UNIT_WEIGHT), kept

    def normalised(self, factor: Operand = 1.0, sink: Tile | None = None) -> tuple[Tile, Tile]:
        """The output times `factor`, and the LSE."""
        empty, top, total = self.total == 0.0, self.top, self.total
        if sink is not None:
            top = maximum(top, sink)
            total, kept = self._sunk(sink, top)
            factor = kept * factor
        out = where(empty, 0.0, self.weighted * (reciprocal(total) * factor))
        return out, where(empty, -math.inf, top + log(total * (1 / UNIT_WEIGHT)))


class PartialVariable:
    """A `Partial` that changes in a loop."""

    def __init__(self, initial: Partial) -> None:
        self._parts = Variable(initial.top), Variable(initial.total), Variable(initial.weighted)

    @classmethod
    def empty(cls, values: Layout) -> "PartialVariable":
        column = Layout(rows=values.rows)
        return cls(Partial(full(column, -math.inf), full(column, 0.0), full(values, 0.0)))

    @property
    def value(self) -> Partial:
        return Partial(*(part.value for part in self._parts))

    def merge(self, *others: Partial) -> None:
        merged = self.value.merged(*others)
        for part, tile in zip(self._parts, (merged.top, merged.total, merged.weighted), strict=True):
            part.value = tile


class OnlineSoftmax:
    """Softmax times V, a tile of keys at a time.

    Any `top` near the row's maximum gives the same result. So a tile is first tried with the `top` at hand, which
    needs no maximum, no exchange between lanes and no rescaling. Only if a weight comes out too large is it redone.
    """

    def __init__(self, scores: Layout, values: Layout, dtype: DType, scale: Tile, times: _Product) -> None:
        self._dtype, self._times = dtype, times
        self._gain, self._largest_weight = _WEIGHTS[dtype]
        self._headroom = math.log2(self._gain * narrowing_gain(dtype))  # of the weights before they are narrowed
        self._slope = scale * LOG2_E
        self._top = Variable(full(Layout(rows=scores.rows), -math.inf))
        self._has_top = Variable(full(SCALAR, False, boolean))
        self._total = Variable(_lane_sums(full(scores, 0.0)))
        self._weighted = Variable(full(values, 0.0))

    def add(self, scores: Tile, values: Shared) -> None:
        top = maximum(self._top.value, row_max(scores))
        shrink = exp(self._top.value - _finite(top))
        self._top.value, self._has_top.value = top, ~wave_any(~(abs(top) < _LARGEST_FOLDED_TOP))
        self._total.value, self._weighted.value = self._total.value * shrink, self._weighted.value * shrink
        weights = exp2(fma(scores - _finite(top), LOG2_E, self._headroom))
        self._accumulate(narrow_quickly(weights, self._dtype), _lane_sums(weights), values)

    def try_to_add(self, products: Callable[[], Tile], values: Shared, plain: Tile) -> Tile:
        """Says whether it did. `plain` tells that the scores are just the products times the scale."""
        added = Variable(plain & self._has_top.value)
        with when(added.value):
            weights = exp2(fma(products(), self._slope, fma(self._top.value, -LOG2_E, self._headroom)))
            p, sums = Variable(narrow_quickly(weights, self._dtype)), Variable(_lane_sums(weights))
            added.value = ~wave_any(~(sums.value <= self._largest_weight))
            with when(~added.value, rarely=True):  # adding zeros keeps the usual path in one piece
                p.value, sums.value = 0, 0.0
            self._accumulate(p.value, sums.value, values)
        return added.value

    def _accumulate(self, p: Tile, sums: Tile, values: Shared) -> None:
        self._total.value = self._total.value + sums
        self._weighted.value = self._times(p, values, self._weighted.value)

    def partial(self) -> Partial:
        total = row_sum(self._total.value) * (UNIT_WEIGHT * 2.0**-self._headroom)
        weighted, factor = self._weighted.value, UNIT_WEIGHT / self._gain
        return Partial(self._top.value, total, weighted if factor == 1 else weighted * factor)


def _lane_sums(weights: Tile) -> Tile:
    return fold_rows(weights, Tile.__add__)
