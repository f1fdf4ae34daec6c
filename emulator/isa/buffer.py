"""Accesses through a buffer descriptor. Past its range, loads read zero and stores are dropped."""

import numpy as np

from ..arrays import Array
from ..decode.instruction import Access, Instruction, Step
from ..faults import unsupported
from ..state.dispatch import SCRATCH_BUFFER
from ..state.waves import Waves
from . import spaces
from .atomics import Atomic
from .registry import decodes
from .transfer import SIZED, collect, deliver, size_of
from .vmem import copy_to_consecutive_lds, returns_old_value, take_cache_policy


class _Access:
    """An instruction's addressing, whose operands start at `first`."""

    def __init__(self, i: Instruction, kind: str, first: int, size: int) -> None:
        take_cache_policy(i)
        self._i = i
        self.size = size
        self.offset = i.number("offset")
        indexed, displaced = i.flag("idxen"), i.flag("offen")
        with i.addressing():
            self._index = i.source(first) if indexed else None
            self._displacement = i.source(first, "u32", int(indexed)) if displaced else None
            self._descriptor = [i.source(first + 1, "u64", k) for k in range(2)]
            self._scalar_offset = i.source(first + 2)
        self._wide = i.target.generation == 12.5
        i.access = Access("buffer", kind, size, self._in_range)

    def _in_range(self, w: Waves) -> tuple[Array | None, Array]:
        addresses, room = self.locate(w)
        return (None, w.exec) if room is None else (addresses, w.exec & (room > 0))

    def locate(self, w: Waves) -> tuple[Array, Array | None]:
        """The addresses, and how many bytes from there on are in range; None for scratch, which has no such range."""
        low, high = (read(w) for read in self._descriptor)
        if self._wide:
            fields = (low & (1 << 57) - 1, low >> 57 | (high & (1 << 38) - 1) << 7, high >> 44 & 0x3FFF)
        else:
            fields = (low & (1 << 48) - 1, high & 0xFFFFFFFF, low >> 48 & 0x3FFF)
        base, records, stride = (field.astype(np.int64) for field in fields)
        within = (self._displacement(w) if self._displacement else np.uint32(0)) + np.uint32(self.offset)
        within = w.spread(np.asarray(within, np.int64))
        if (base[w.running] == SCRATCH_BUFFER).all():
            return within + self._scalar_offset(w) // w.lanes, None  # the stack pointer counts a whole wave's bytes
        if not self._wide and (low[w.running] >> 63).any():
            raise unsupported("swizzled buffers")
        addresses = base + self._scalar_offset(w) + within
        if not self._index:
            return addresses, records * np.maximum(stride, 1) - within
        return addresses + self._index(w) * stride, np.where(self._index(w) < records, self.size, 0)

    def _pieces(self, w: Waves, room: Array) -> list[tuple[int, int]]:
        """Each word is checked by itself, which matters only where an access straddles the end."""
        if self.size > 4 and (w.exec & (room > 0) & (room < self.size)).any():
            return [(start, 4) for start in range(0, self.size, 4)]
        return [(0, self.size)]

    def load(self, w: Waves) -> Array:
        addresses, room = self.locate(w)
        if room is None:
            return spaces.load_scratch(w, self._i, addresses, w.exec, self.size)
        pieces = self._pieces(w, room)
        parts = [spaces.load_global(w, self._i, addresses + at, w.exec & (room >= at + n), n) for at, n in pieces]
        return np.concatenate(parts, axis=2) if len(parts) > 1 else parts[0]

    def store(self, w: Waves, data: Array) -> None:
        addresses, room = self.locate(w)
        if room is None:
            spaces.store_scratch(w, self._i, addresses, w.exec, data)
            return
        for at, n in self._pieces(w, room):
            spaces.store_global(w, self._i, addresses + at, w.exec & (room >= at + n), data[..., at : at + n])


@decodes(rf"buffer_load_{SIZED}", "vmem")
def _load(i: Instruction, before: str, name: str, after: str) -> Step:
    if i.flag("lds"):
        access = _Access(i, "load", len(i.operands) - 3, size_of(name))
        return copy_to_consecutive_lds(i, access.load, name, access.offset)
    i.queues = ("load",)
    access, deliver_to = _Access(i, "load", 1, size_of(name)), deliver(i, name, before + after)
    return lambda w: deliver_to(w, access.load(w))


@decodes(rf"buffer_store_{SIZED}", "vmem")
def _store(i: Instruction, before: str, name: str, after: str) -> Step:
    i.queues = ("store",)
    access, data = _Access(i, "store", 1, size_of(name)), collect(i, 0, name, before + after)
    return lambda w: access.store(w, data(w))


@decodes(r"buffer_atomic_(\w+)", "vmem")
def _atomic(i: Instruction, mnemonic: str) -> Step:
    atomic, returns = Atomic(mnemonic), returns_old_value(i)
    i.queues = ("load" if returns else "store",)
    access, data = _Access(i, "atomic", 1, atomic.size), collect(i, 0, f"b{32 * i.operand(0).size}")
    deliver_to = deliver(i, f"b{8 * atomic.size}", "") if returns else lambda w, found: None

    def step(w: Waves) -> None:
        addresses, room = access.locate(w)
        if room is None:
            raise unsupported("atomics on scratch")
        deliver_to(w, spaces.atomic_global(w, i, atomic, addresses, w.exec & (room >= atomic.size), data(w)))

    return step
