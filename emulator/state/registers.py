"""The registers of a batch of waves, as arrays shaped [rows, lanes].

With the checks on, every wave has a twin in the second half of the rows. The two differ only in the poison that
registers, LDS and scratch start with. If the twins disagree on a value, it depends on something that was never written.
"""

from collections import defaultdict
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from ..arrays import Array, bits_to_flags
from ..decode.target import Target
from ..faults import Kind, Trap
from ..native.copies import gather, scatter

VCC, TTMP, M0, NULL, EXEC, FLAT_SCRATCH, XNACK_MASK, SCC, SCALARS = 106, 108, 124, 125, 126, 128, 130, 132, 133

_GAP = 80  # words

# A wave's poison is NaN in every float format. Its twin's is zero, huge or very negative, so that comparisons differ.
_POISON = np.array(
    [[0x7FFF7FFF, 0xFFFFFFFF, 0x7FFF7FFF, 0xFFFFFFFF, 0x7FFFFFFF], [0, 0x7A7A7A7A, 0xF9F9F9F9, 0, 0x01010101]],
    np.uint32,
)


@lru_cache(maxsize=32)
def poison(words: int) -> Array:
    """The initial contents of `words` words: one row for the waves and one for their twins."""
    return np.tile(_POISON, words // 5 + 1)[:, :words]


@lru_cache(maxsize=64)
def _consecutive(waves: int, lanes: int, words: int) -> Array:
    return np.arange(waves * lanes).reshape(waves, lanes) * 4 * words


class View(NamedTuple):
    """One register, or an aligned part of it, seen as a type."""

    vector: bool
    register: int
    dtype: type
    part: int


class Active(NamedTuple):
    flags: Array  # the active lanes of the running waves
    full: bool  # every lane of every live wave is active, so vector writes need no mask
    key: bytes


_VIEWS: list[View] = []


@cache
def view_key(vector: bool, register: int, dtype: type, part: int = 0) -> int:
    """The key under which `Registers` holds that view. Small integers are the quickest to look up."""
    view = View(vector, register, dtype, part)
    _VIEWS.append(view)
    return next(key for key in range(len(_VIEWS) - 1, -1, -1) if _VIEWS[key] is view)


class Registers(dict[int, Array]):
    """Maps `view_key`s to arrays. Sets of waves are integers with one bit for each."""

    def __init__(self, target: Target, count: int, twins: bool) -> None:
        self.count = count
        self.twins = twins
        self.copies = 2 if twins else 1
        self.rows = count * self.copies
        self.lanes = target.lanes
        self.shape = (self.rows, self.lanes)
        self.row_numbers = np.arange(self.rows)[:, None]

        # A gap follows each register, or the same lane of all of them would share one set in the host's cache.
        self.v = np.empty((target.registers, self.rows * self.lanes + _GAP), np.uint32)[:, :-_GAP]
        self.v = self.v.reshape(-1, *self.shape)
        start = poison(target.registers * self.lanes)[: self.copies].reshape(self.copies, -1, 1, self.lanes)
        self.v.reshape(-1, self.copies, count, self.lanes)[...] = start.swapaxes(0, 1)
        self.s = np.empty((SCALARS, self.rows, 1), np.uint32)
        self.s.reshape(SCALARS, self.copies, count)[...] = poison(SCALARS)[: self.copies].T[..., None]
        self.s[SCC] &= 1
        self.s[EXEC : EXEC + 2] = 0

        self.live = (1 << count) - 1
        self.selected = 0  # the waves that are at the current instruction
        self.running = np.zeros((self.rows, 1), bool)  # the same, by row
        self.alone = False  # no other wave is live, so scalar writes need no mask
        self.dpp_valid: Array = self.running  # the lanes whose DPP source exists
        self.callee: Array = self.s[0]  # where the latest indirect call goes
        self._active: Active | None = None
        self.writers: defaultdict[int, int] = defaultdict(int)  # the waves that have written memory, by instruction

        addresses = (array.ctypes.data for array in (self.v, self.s, self.running))
        self._layout = np.array([*addresses, self.v.strides[0], self.rows, count], np.int64)
        self.layout = self._layout.ctypes.data  # what compiled code knows of this object

    def __missing__(self, key: int) -> Array:
        vector, register, dtype, part = _VIEWS[key]
        words = (self.v if vector else self.s)[register]
        view: Array = words.view(dtype)[:, part :: 4 // np.dtype(dtype).itemsize]
        self[key] = view
        return view

    def select(self, waves: int) -> None:
        self.selected = waves
        self.alone = waves == self.live
        self.running[:, 0] = bits_to_flags(waves | waves << self.count if self.twins else waves, self.rows)
        self._active = None

    def refresh_exec(self) -> None:
        self._active = None

    @property
    def active(self) -> Active:
        """Found when it is needed, which compiled code never does."""
        if self._active is None:
            flags = self.lane_flags(EXEC) & self.running
            key = flags.tobytes()
            full = self.alone and np.count_nonzero(flags) == self.selected.bit_count() * self.copies * self.lanes
            self._active = Active(flags, full, key)
        return self._active

    @active.setter
    def active(self, active: Active) -> None:
        self._active = active

    @property
    def exec(self) -> Array:
        return (self._active or self.active).flags

    @property
    def full(self) -> bool:
        return (self._active or self.active).full

    def lane_flags(self, register: int) -> Array:
        """The lane mask in a scalar register or pair, as booleans."""
        words = self.s[register] if self.lanes == 32 else self.s[register : register + 2, :, 0].T.copy()
        return np.unpackbits(words.view(np.uint8), bitorder="little").view(bool).reshape(self.shape)

    def set_lane_flags(self, register: int, flags: Array) -> None:
        """Writes a lane mask, in which inactive lanes are zero."""
        words = np.packbits(flags & self.exec, axis=None, bitorder="little").view(np.uint32)
        self.set_scalars(register, words.reshape(self.rows, -1))

    def set_scalars(self, first: int, words: Array) -> None:
        """Writes [rows, n] words to consecutive scalar registers."""
        registers = self.s[first : first + words.shape[1], :, 0]
        if self.alone:
            registers[...] = words.T
        else:
            np.copyto(registers, words.T, where=self.running.T)
        if first & ~1 == EXEC:
            self.refresh_exec()

    def vectors(self, first: int, count: int) -> Array:
        """Consecutive vector registers as [rows, lanes, count] words."""
        return self.v[first : first + count].transpose(1, 2, 0)

    def set_vectors(self, first: int, words: Array) -> None:
        """Writes [rows or waves, lanes, n] words to consecutive vector registers, in the active lanes."""
        words, count = np.ascontiguousarray(words), words.shape[2]
        twin_distance = words.nbytes // 2 if len(words) > self.count else 0
        places = _consecutive(self.count, self.lanes, count)
        gather(words.ctypes.data, places, self.exec, self.vectors(first, count), twin_distance)

    def get_vectors(self, first: int, count: int) -> Array:
        """A copy of `vectors`, in the active lanes."""
        words = np.zeros((*self.shape, count), np.uint32)
        places = _consecutive(self.count, self.lanes, count)
        scatter(words.ctypes.data, places, self.exec, self.vectors(first, count), words.nbytes // 2)
        return words

    def spread(self, values: Array) -> Array:
        return values if values.shape == self.shape else np.broadcast_to(values, self.shape)

    def twinned(self, values: Array) -> Array:
        """Values for the waves, repeated for their twins."""
        return np.concatenate((values, values)) if self.twins else values

    def agreed(self, values: Array, what: str, where: Array | None = None) -> Array:
        """The waves' half of [rows, ...] values, on which their twins must agree wherever `where` is set."""
        if not self.twins:
            return values
        own, twin = values[: self.count], values[self.count :]
        if own.tobytes() != twin.tobytes():
            differ = (own != twin).reshape(self.count, values.shape[1], -1).any(axis=2)
            if where is not None:
                differ = differ & where[: self.count]
            if differ.any():
                raise self.trap("unwritten", f"{what} depends on LDS or a register that was never written", differ)
        return own

    def trap(self, kind: Kind, reason: str, where: Array) -> Trap:
        """A trap at the first lane that is set in [rows or waves, lanes or 1] flags."""
        row, lane = np.argwhere(where)[0]
        return Trap(kind, reason, int(row) % self.count, int(lane) if where.shape[1] > 1 else None)
