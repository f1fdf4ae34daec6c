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
    Tile,
    Variable,
    boolean,
    exp,
    exp2,
    f16,
    f32,
    fma,
    fold_rows,
    full,
    log,
    maximum,
    narrow_quickly,
    reciprocal,
    row_max,
    row_sum,
    wave_any,
    when,
    where,
)

# Weights are scaled by two to this power, which keeps small ones clear of f16's subnormal numbers.
_F16_HEADROOM = 5
# While weights stay below this, the row's maximum need not be brought up to date.
_LARGEST_WEIGHT = 2.0**15
# Past this, a float32 is too coarse to hold the maximum and the headroom together.
_LARGEST_FOLDED_TOP = 1024.0


def _finite(top: Tile) -> Tile:
    """A row that has seen no key has no maximum, and subtracting minus infinity from itself would give NaN."""
    return where(top == -math.inf, 0.0, top)


@dataclass(frozen=True, eq=False)
class Partial:
    """Attention over some of the keys: `total` is Σ exp(score - top), and `weighted` is Σ exp(score - top) · value."""

    top: Tile
    total: Tile
    weighted: Tile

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

    def normalised(self, factor: Operand = 1.0, sink: Tile | None = None) -> tuple[Tile, Tile]:
        """The output times `factor`, and the LSE. A sink is one more score, with no value."""
        empty, top, total = self.total == 0.0, self.top, self.total
        if sink is not None:
            top = maximum(top, sink)
            kept = exp(self.top - top)
            total, factor = fma(total, kept, exp(sink - top)), kept * factor
        out = where(empty, 0.0, self.weighted * (reciprocal(total) * factor))
        return out, where(empty, -math.inf, top + log(total))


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

    def __init__(self, scores: Layout, values: Layout, dtype: DType, scale: Tile) -> None:
        self._scores, self._dtype = scores, dtype
        self._headroom = float(_F16_HEADROOM if dtype is f16 else 0)
        self._slope = scale * LOG2_E
        self._top = Variable(full(Layout(rows=scores.rows), -math.inf))
        self._has_top = Variable(full(SCALAR, False, boolean))
        self._total = Variable(_lane_sums(full(scores, 0.0)))
        self.weighted = Variable(full(values, 0.0))

    def weights(self, products: Callable[[], Tile], plain: Tile, to_scores: Callable[[Tile], Tile]) -> Tile:
        """P for a tile of Q Kᵀ, to be multiplied by V and added to `weighted`.

        `plain` says that `to_scores` would do no more than scale the products. A tile that is redone computes them
        again, which spares the usual path the registers to keep them.
        """
        p, sums = Variable.unset(self._scores, self._dtype), Variable.unset(self._total.layout, f32)

        def keep(weights: Tile) -> None:
            p.value, sums.value = narrow_quickly(weights, self._dtype), _lane_sums(weights)

        done = Variable(plain & self._has_top.value)
        with when(done.value):
            keep(exp2(fma(products(), self._slope, fma(self._top.value, -LOG2_E, self._headroom))))
            done.value = ~wave_any(~(sums.value <= _LARGEST_WEIGHT))
        with when(~done.value, rarely=True):
            scores = to_scores(products())
            keep(exp2(fma(scores - self._raise_top(row_max(scores)), LOG2_E, self._headroom)))
        self._total.value = self._total.value + sums.value
        return p.value

    def _raise_top(self, maxima: Tile) -> Tile:
        old = self._top.value
        self._top.value = top = maximum(old, maxima)
        self._has_top.value = ~wave_any(~(abs(top) < _LARGEST_FOLDED_TOP))
        with when(wave_any((top > old) & (old != -math.inf))):
            shrink = exp(old - _finite(top))
            self._total.value, self.weighted.value = self._total.value * shrink, self.weighted.value * shrink
        return _finite(top)

    def partial(self) -> Partial:
        total, weighted, unit = row_sum(self._total.value), self.weighted.value, 2.0**-self._headroom
        return Partial(self._top.value, total * unit, weighted * unit if self._headroom else weighted)


def _lane_sums(weights: Tile) -> Tile:
    return fold_rows(weights, Tile.__add__)
