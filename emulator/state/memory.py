"""The device's address space: the caller's arrays, mapped without copying."""

import ctypes
import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import TracebackType

import numpy as np
from numpy.lib.array_utils import byte_bounds

from ..arrays import Array, windows
from ..native.copies import gather, scatter, span

_SLOT_BITS = 37
_FIRST_SLOT, _SLOTS = 16, 1 << 47 - _SLOT_BITS  # addresses stay below 2^47, as a GPU's do
MAX_BUFFER_BYTES = 1 << _SLOT_BITS - 1


class AccessError(Exception):
    """The access at the flat `index` is not allowed."""

    def __init__(self, reason: str, index: int) -> None:
        super().__init__(reason)
        self.index = index


class Mapping:
    """An array in the address space. `address` is that of its first element."""

    def __init__(self, memory: "Memory", slot: int, array: Array, name: str, boundary: int | None) -> None:
        low, high = byte_bounds(array) if array.size else (array.ctypes.data,) * 2
        self.size = high - low
        if self.size > MAX_BUFFER_BYTES:
            raise ValueError(f"{name} spans {self.size} bytes; the emulator maps at most {MAX_BUFFER_BYTES}")
        before = self.size // 2 if boundary is None else boundary
        # The host's alignment is kept, so the boundary falls at the last multiple of 16 up to `before`.
        self.start = (slot << _SLOT_BITS) + (9 << 32) - (before - (low + before) % 16)
        self.address = self.start + array.ctypes.data - low
        self.host = low  # the host's address for `start`
        self.name = name
        self.may_race = array.flags.writeable
        self.on_write: Callable[[], None] | None = None
        self.writable = array.flags.writeable
        self.bytes: Array = np.frombuffer(memoryview((ctypes.c_uint8 * self.size).from_address(low)), np.uint8)
        self._array = array
        self._steps = _gapped_steps(array)
        self.has_gaps = bool(self._steps)
        self._memory = memory
        self._slot = slot

    def __enter__(self) -> "Mapping":
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.close()

    def close(self) -> None:
        if self._memory.slots.get(self._slot) is self:
            del self._memory.slots[self._slot]

    def items(self, size: int) -> Array:
        return windows(self.bytes, size)

    def in_gaps(self, offsets: Array, size: int) -> Array | None:
        """Which accesses touch bytes between the elements of a strided view; None if it has no gaps."""
        if not self.has_gaps:
            return None
        rest = offsets[:, None] + np.arange(0, size, min(size, self._array.itemsize))
        outside = np.zeros(rest.shape, bool)
        for stride, length in self._steps:
            position, rest = np.divmod(rest, stride)
            outside |= position >= length
        return np.asarray((outside | (rest >= self._array.itemsize)).any(axis=1))


Parts = list[tuple[Mapping, Array]]


def _gapped_steps(array: Array) -> list[tuple[int, int]]:
    """The strides and lengths of an array that has gaps, longest stride first. Interleaved axes count as gapless."""
    steps = sorted((abs(stride), n) for stride, n in zip(array.strides, array.shape, strict=True) if n > 1 and stride)
    extent, gaps = array.itemsize, False
    for stride, length in steps:
        if stride < extent:
            return []
        gaps |= stride > extent
        extent += stride * (length - 1)
    return steps[::-1] if gaps else []


class Memory:
    """Buffers lie far apart, so that no overrun lands in another, and each lies across a 4 GiB boundary."""

    def __init__(self) -> None:
        self.slots: dict[int, Mapping] = {}
        # Slots are used in turn, so that a stale pointer finds nothing.
        self._turns = itertools.cycle(range(_FIRST_SLOT, _SLOTS))
        self._overwritten: list[tuple[Array, Array | tuple[Array, ...], Array]] | None = None

    @contextmanager
    def restored(self) -> Iterator[None]:
        """Undoes every store that is made inside."""
        overwritten = self._overwritten = []
        try:
            yield
        finally:
            self._overwritten = None
            for items, offsets, old in reversed(overwritten):
                items[offsets] = old

    def map(self, array: Array, name: str = "a buffer", boundary: int | None = None) -> Mapping:
        if array.dtype.hasobject:
            raise ValueError(f"{name} holds Python objects, which a kernel cannot use")
        for slot in itertools.islice(self._turns, _SLOTS):
            if slot not in self.slots:
                self.slots[slot] = Mapping(self, slot, array, name, boundary)
                return self.slots[slot]
        raise ValueError(f"the emulator maps at most {_SLOTS - _FIRST_SLOT} buffers at a time")

    def containing(self, address: int) -> Mapping | None:
        """The buffer whose slot contains the address."""
        return self.slots.get(address >> _SLOT_BITS)

    def read(self, parts: Parts, addresses: Array, size: int) -> Array:
        """[waves, lanes, size] bytes. Lanes that are in no part read zero."""
        data = np.zeros((*addresses.shape, size), np.uint8)
        for mapping, lanes in parts:
            gather(mapping.host - mapping.start, addresses, lanes, data)
        return data

    def write(self, parts: Parts, addresses: Array, data: Array) -> None:
        for mapping, lanes in parts:
            if self._overwritten is not None:
                offsets = (addresses[lanes, None] - mapping.start + np.arange(data.shape[2])).clip(0, mapping.size - 1)
                self._overwritten.append((mapping.bytes, offsets, mapping.bytes[offsets]))
            scatter(mapping.host - mapping.start, addresses, lanes, np.ascontiguousarray(data))
            if mapping.on_write:
                mapping.on_write()

    def store(self, array: Array, index: Array | tuple[Array, ...], values: Array) -> None:
        if self._overwritten is not None:
            self._overwritten.append((array, index, array[index]))
        array[index] = values

    def locate(self, addresses: Array, active: Array, size: int, verb: str, *, widened: bool = False) -> Parts:
        """Each buffer that the active lanes access, and which of them do, if every access is allowed.

        A `widened` access may stand for a narrower one, so of an aligned word one byte in the buffer is enough.
        """
        low, high = span(addresses, active)
        mapping = self.containing(low)
        if mapping and mapping.start <= low <= high <= mapping.start + mapping.size - size:
            parts = [(mapping, active)]
        else:
            parts = list(self._split(addresses, active, size, verb, widened)) if low <= high else []
        for mapping, lanes in parts if verb != "load" else ():
            if not mapping.writable:
                raise AccessError(f"a store to {mapping.name}, which is read-only", int(lanes.argmax()))
            if not mapping.has_gaps:
                continue
            offsets = addresses[lanes] - mapping.start
            if (gaps := mapping.in_gaps(offsets, size)) is not None and gaps.any():
                reason = f"a store is out of bounds: byte {offsets[gaps][0]} of {mapping.name} is between its elements"
                raise AccessError(reason, np.flatnonzero(lanes)[gaps][0])
        return parts

    def _split(
        self, addresses: Array, active: Array, size: int, verb: str, widened: bool
    ) -> Iterator[tuple[Mapping, Array]]:
        slots = addresses >> _SLOT_BITS
        for slot in np.unique(slots[active]):
            lanes = active & (slots == slot)
            if (mapping := self.slots.get(int(slot))) is None:
                address = int(addresses[lanes][0]) % (1 << 64)
                reason = f"a global {verb} is out of bounds: no buffer is at {address:#x}"
                raise AccessError(reason, int(lanes.argmax()))
            offsets = addresses - mapping.start
            spare = 3 * (addresses & 3 == 0) if widened and size == 4 and mapping.size else 0
            if (outside := lanes & ((offsets < -spare) | (offsets > mapping.size - size + spare))).any():
                raise AccessError(
                    f"a global {verb} is out of bounds: {size} bytes at offset {offsets[outside][0]} of "
                    f"{mapping.name}, which has {mapping.size}",
                    int(outside.argmax()),
                )
            yield mapping, lanes
