"""One wave's share of its workgroup's attention."""

from dataclasses import dataclass

from ..compiler.language import Layout, Tile, Variable, result_layout, row_index, wave_index, when
from .mask import Band
from .packing import Packing
from .tiling import Shape, Tiling


@dataclass(frozen=True, eq=False)
class Wave:
    """Which block it takes of the rows, of each tile's keys, and of V's columns."""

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

    @property
    def scores_layout(self) -> Layout:
        return result_layout(self.tiling.rows, self.tiling.few_keys, chained=True)

    @property
    def output_layout(self) -> Layout:
        return result_layout(self.tiling.rows, self.columns)

    def rows(self, layout: Layout) -> Tile:
        """The numbers of its rows within the workgroup."""
        return row_index(layout) + self.row_block * self.tiling.rows

    def _block(self, count: int, below: int) -> Tile | int:
        return 0 if count == 1 else wave_index() // below % count


class WaveMask:
    """The keys that some of a wave's rows see, and those that all do. Rows that are only padding see none."""

    def __init__(self, wave: Wave, packing: Packing, band: Band) -> None:
        self._wave, self._packing, self._band = wave, packing, band
        first, last = packing.tokens(wave.row_block * wave.tiling.rows, wave.tiling.rows)
        self.by_any = band.seen_by_any(first, last).nothing_unless(first <= last)
        self.by_all = band.seen_by_all(first, last).nothing_unless(first <= last)

    def place(self) -> tuple[Tile, Tile]:
        """Each row's token and head. They are worked out where they are needed, which spares registers elsewhere."""
        return self._packing.readable(self._wave.rows(self._wave.scores_layout))

    def apply(self, scores: Tile, start: Tile) -> Tile:
        """`scores` are those of the keys from `start` on."""
        masked = Variable(scores)
        with when(~self.by_all.holds(start, scores.shape[1])):
            masked.value = self._band.seen_by(self.place()[0]).hide_others(masked.value, start)
        return masked.value
