"""What a wave of a backward kernel needs of the rows that stream past it."""

from typing import NamedTuple

from ...compiler import language as gl
from .arguments import BackwardArgs
from .band import Band, Keys
from .dropout import Dropout
from .lengths import Work
from .rows import QueryRows, query_rows, token_range
from .score_mod import ScoreMod
from .softmax import LARGEST_FOLDED_MAX
from .wave import Wave


class Reach(NamedTuple):
    needed: Keys
    plain: Keys | None  # those whose scores are only scaled


def keys_of_rows(args: BackwardArgs, wave: Wave, rows: QueryRows, lse: gl.Tile) -> Reach:
    band, tokens = _band(args, rows.work), token_range(rows.work, *wave.rows_in_step)
    unmasked = band.seen_by_all(*tokens)
    if wave.cfg.tiling.warpgroups:  # no wave may find on its own that a plain step has not held
        is_large = gl.reduce_waves(is_too_large(lse).to(gl.i32), gl.maximum)
        unmasked = unmasked.nothing_unless(is_large == 0)
    return Reach(band.seen_by_any(*tokens), _plain(args, wave, rows, unmasked))


def rows_of_keys(args: BackwardArgs, wave: Wave, work: Work, first_key: gl.Tile) -> Reach:
    first, count = wave.rows_in_step
    needed, unmasked = (rows_that_see(args, work, first_key + first, count, every) for every in (False, True))
    return Reach(needed, _plain(args, wave, query_rows(work, wave), unmasked))


def rows_that_see(args: BackwardArgs, work: Work, first_key: gl.Tile, count: int, every: bool = False) -> Keys:
    tokens = _band(args, work).seeing(first_key, count, work.q_len, every=every)
    return Keys(tokens.first * work.ratio.value, (tokens.last + 1) * work.ratio.value - 1)


def is_too_large(lse: gl.Tile) -> gl.Tile:
    """For a plain step."""
    return gl.wave_any(~(abs(lse) < LARGEST_FOLDED_MAX))


def _band(args: BackwardArgs, work: Work) -> Band:
    return Band(work.offset, args.mask.window, work.kv_len)


def _plain(args: BackwardArgs, wave: Wave, rows: QueryRows, unmasked: Keys) -> Keys | None:
    if not wave.cfg.aligned or wave.cfg.tiling.sliced:  # their time goes into loads and products
        return None
    return Dropout(args, rows).spared(ScoreMod(args, wave.cfg, rows.work, rows).only_scaled(unmasked))
