"""Moves between the lanes of a wave."""

import numpy as np

from ..arrays import Array
from ..decode.instruction import Instruction, Reader, Step
from ..faults import unsupported
from ..state.waves import Waves
from .operands import combine
from .registry import decodes


def _gather(w: Waves, values: Array, lanes: Array) -> Array:
    if lanes.ndim == 1:
        return w.spread(values).take(lanes, axis=1)
    return w.spread(values).take(w.row_numbers * w.lanes + lanes)


def _active_only(w: Waves, values: Array) -> Array:
    return values if w.full else values * w.exec


@decodes(r"v_readfirstlane_b32")
def _read_first(i: Instruction) -> Step:
    write, read = i.dest(0), i.source(1)
    return lambda w: write(w, _gather(w, read(w), w.exec.argmax(axis=1, keepdims=True)))


@decodes(r"v_readlane_b32")
def _read_lane(i: Instruction) -> Step:
    write, read, lane = i.dest(0), i.source(1), i.source(2)
    return lambda w: write(w, _gather(w, read(w), lane(w) & w.lanes - 1))


@decodes(r"v_writelane_b32")
def _write_lane(i: Instruction) -> Step:
    register, read, lane = i.registers(0, written=True).first, i.source(1), i.source(2)
    numbers = np.arange(i.target.lanes)
    return lambda w: np.copyto(w.v[register], read(w), where=w.running & (numbers == lane(w) & w.lanes - 1))


@decodes(r"v_permlane(x?)16(_var|)_b32")
def _permute_rows(i: Instruction, crosses: str, per_lane: str) -> Step:
    reads_inactive, zero_when_inactive = i.numbers("op_sel")[:2]
    lane = np.arange(i.target.lanes)
    row = lane & ~15 ^ (16 if crosses else 0)
    write, read, old, low = i.dest(0), i.source(1), i.source(0), i.source(2)
    high = low if per_lane else i.source(3)

    def step(w: Waves) -> None:
        selector = low(w) if per_lane else np.where(lane & 8, high(w), low(w)) >> lane % 8 * 4
        origins = row | selector & 15
        values = _gather(w, read(w), origins)
        if not (reads_inactive or w.full):
            values = np.where(_gather(w, w.exec, origins), values, 0 if zero_when_inactive else old(w))
        write(w, values)

    return step


@decodes(r"v_permlane64_b32")
def _swap_halves(i: Instruction) -> Step | None:
    return combine(i.dest(0), lambda x: np.roll(x, 32, axis=1), [i.source(1)]) if i.target.lanes == 64 else None


@decodes(r"v_permlane(16|32)_swap_b32")
def _swap_between_registers(i: Instruction, distance: str) -> Step:
    """The upper lanes of the first register change places with the lower lanes of the second."""
    i.ignore("fi", "bound_ctrl")
    lane = np.arange(i.target.lanes)
    upper, partner = lane & int(distance) != 0, lane ^ int(distance)
    a, b, write_a, write_b = i.source(0), i.source(1), i.dest(0), i.dest(1)

    def step(w: Waves) -> None:
        second = np.where(upper, b(w), a(w)[:, partner])
        write_a(w, np.where(upper, b(w)[:, partner], a(w)))
        write_b(w, second)

    return step


def _exchange(i: Instruction, index: int, origins: Reader, *, reads_inactive: bool = False) -> Step:
    """An exchange through the LDS crossbar, which touches no memory. Inactive lanes give zero."""
    i.queues = ("lds",)
    write, read = i.dest(0), i.source(index)

    def step(w: Waves) -> None:
        write(w, _gather(w, read(w) if reads_inactive else _active_only(w, read(w)), origins(w)))
        if w.tally:
            w.lds.count_exchange(w)

    return step


def _lane_addressed(i: Instruction) -> Reader:
    address, offset = i.source(1), i.number("offset")
    # Before gfx12, the two halves of a wave of 64 on RDNA exchange among themselves.
    span = 32 if 10 <= i.target.generation < 12 else i.target.lanes
    base = np.arange(i.target.lanes) & -span
    return lambda w: base | address(w) + offset >> 2 & span - 1


@decodes(r"ds_bpermute(_fi|)_b32", "lds")
def _pull(i: Instruction, reads_inactive: str) -> Step:
    return _exchange(i, 2, _lane_addressed(i), reads_inactive=bool(reads_inactive))


@decodes(r"ds_permute_b32", "lds")
def _push(i: Instruction) -> Step:
    i.queues = ("lds",)
    write, targets, read = i.dest(0), _lane_addressed(i), i.source(2)

    def step(w: Waves) -> None:
        values = np.zeros(w.shape, np.uint32)
        values[np.nonzero(w.exec)[0], targets(w)[w.exec]] = read(w)[w.exec]
        write(w, values)

    return step


@decodes(r"ds_swizzle_b32", "lds")
def _swizzle(i: Instruction) -> Step:
    i.modifiers.clear()
    code, lane = i.simm16 & 0xFFFF, np.arange(i.target.lanes)
    if not code >> 15:
        origins = lane & ~31 | (lane & code & 31 | code >> 5 & 31) ^ code >> 10 & 31
    elif code >> 14 == 2:
        origins = lane & ~3 | code >> lane % 4 * 2 & 3
    elif code >> 13 == 6:
        kept, turn = code & 31, (code >> 5 & 31) * (-1 if code >> 10 & 1 else 1)
        origins = lane & ~31 | lane & kept | lane + turn & ~kept & 31
    else:
        raise unsupported("the FFT swizzle")
    return _exchange(i, 1, lambda _: origins)
