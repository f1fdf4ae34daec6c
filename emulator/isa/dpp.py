"""Data-parallel primitives: modifiers that take an instruction's first source from another lane."""

from collections.abc import Callable

import numpy as np

from ..arrays import Array
from ..decode.instruction import Instruction, Step
from ..state.registers import EXEC, Active
from ..state.waves import Waves

_NOWHERE = -1


def _within_row(lane: Array, position: Array) -> Array:
    return np.where((position >= 0) & (position < 16), lane & ~15 | position, _NOWHERE)


# The lane that each lane reads, given the modifier's number.
_CONTROLS: dict[str, Callable[[Array, int], Array]] = {
    "row_shl": lambda lane, n: _within_row(lane, lane % 16 + n),
    "row_shr": lambda lane, n: _within_row(lane, lane % 16 - n),
    "row_ror": lambda lane, n: lane & ~15 | lane - n & 15,
    "row_mirror": lambda lane, n: lane ^ 15,
    "row_half_mirror": lambda lane, n: lane ^ 7,
    "row_share": lambda lane, n: lane & ~15 | n,
    "row_newbcast": lambda lane, n: lane & ~15 | n,
    "row_xmask": lambda lane, n: lane ^ n,
    "row_bcast": lambda lane, n: np.where(lane > n, (lane & ~n) - 1, _NOWHERE),
    "wave_shl": lambda lane, n: np.where(lane < 63, lane + 1, _NOWHERE),
    "wave_shr": lambda lane, n: lane - 1,
    "wave_rol": lambda lane, n: lane + 1 & 63,
    "wave_ror": lambda lane, n: lane - 1 & 63,
}


def _sources(i: Instruction, lane: Array) -> Array | None:
    for name, size in (("quad_perm", 4), ("dpp8", 8)):
        if name in i.modifiers:
            return lane & -size | np.array(i.numbers(name))[lane % size]  # type: ignore[no-any-return]
    for name in i.modifiers.keys() & _CONTROLS.keys():
        return _CONTROLS[name](lane, int(i.modifiers.pop(name) or "0", 0))
    return None


def take_dpp(i: Instruction) -> Callable[[Step], Step] | None:
    """Sets the instruction's lane map, and returns a wrapper that limits its step to the lanes that DPP enables."""
    if not i.modifiers or not i.name.startswith("v_"):
        return None
    lane = np.arange(i.target.lanes)
    zero_when_invalid = "dpp8" in i.modifiers
    if (sources := _sources(i, lane)) is None:
        return None
    i.lane_map = lane_map = np.maximum(sources, 0)
    in_range = sources != _NOWHERE
    enabled = (i.number("row_mask", 15) >> lane // 16 & i.number("bank_mask", 15) >> lane // 4 % 4 & 1).astype(bool)
    zero_when_invalid |= i.flag("bound_ctrl")
    reads_inactive = bool(i.number("fi"))
    unconfined = bool(enabled.all() and in_range.all())

    def confine(inner: Step) -> Step:
        def step(w: Waves) -> None:
            if unconfined and w.full:
                w.dpp_valid = w.exec
                inner(w)
                return
            active = w.active
            w.dpp_valid = in_range if reads_inactive else in_range & active.flags.take(lane_map, axis=1)
            w.active = Active(active.flags & enabled & (zero_when_invalid | w.dpp_valid), False, b"")
            inner(w)
            w.active = active
            if i.writes >> EXEC & 3:
                w.refresh_exec()

        return step

    return confine
