"""Accesses to global memory and scratch, and to whichever of them or LDS a flat address names.

Addresses and flags are [rows, lanes], and data is [rows, lanes, size] bytes.
"""

import numpy as np

from ...toolchain.integers import cdiv
from ..arrays import Array, flags_to_bits
from ..decode.instruction import Instruction
from ..decode.syntax import PRIVATE_APERTURE, SHARED_APERTURE
from ..faults import Trap
from ..observers.shadow_rules import Use
from ..state.memory import AccessError, Mapping, Parts
from ..state.registers import poison
from ..state.waves import Waves
from .atomics import Atomic
from .ds import lds_atomic


def _locate(
    w: Waves, i: Instruction, addresses: Array, active: Array, size: int, verb: str
) -> tuple[Array, Array, Parts]:
    """The waves' addresses and active lanes, and their buffers. Twins never touch global memory."""
    lanes = w.agreed(active, "which lanes access global memory")
    addresses = np.ascontiguousarray(w.agreed(addresses, "a global address", active), np.int64)
    try:
        parts = w.memory.locate(addresses, lanes, size, verb, widened=i.widened)
    except AccessError as error:
        row, lane = divmod(int(error.index), lanes.shape[1])
        raise Trap("bounds", str(error), row, lane if lanes.shape[1] > 1 else None) from None
    if w.tally:
        w.tally.traffic(addresses[lanes], lanes, size, verb != "load")
    return addresses, lanes, parts


def _observe(w: Waves, i: Instruction, use: Use, parts: Parts, at: Array, size: int, data: Array | None) -> None:
    if not w.races:
        return
    for mapping, lanes in parts:
        if data is not None:
            w.writers[i.address] |= flags_to_bits(np.logical_or.reduce(lanes, axis=1))
        if mapping.may_race:
            w.races.access(i, use, mapping, at, lanes, size, data)


def load_global(w: Waves, i: Instruction, addresses: Array, active: Array, size: int) -> Array:
    """Returns only the waves' rows, not their twins'. Inactive lanes read zero."""
    addresses, lanes, parts = _locate(w, i, addresses, active, size, "load")
    _observe(w, i, Use.POLL if i.coherent else Use.LOAD, parts, addresses, size, None)
    if i.coherent:
        w.polling.poll(i, addresses[lanes])
    return w.memory.read(parts, addresses, size)


def store_global(w: Waves, i: Instruction, addresses: Array, active: Array, data: Array) -> None:
    addresses, _, parts = _locate(w, i, addresses, active, data.shape[2], "store")
    data = w.agreed(data, "a global store", active)
    _observe(w, i, Use.SIGNAL if i.coherent else Use.STORE, parts, addresses, data.shape[2], data)
    w.memory.write(parts, addresses, data)
    w.polling.progress()


def atomic_global(w: Waves, i: Instruction, atomic: Atomic, addresses: Array, active: Array, data: Array) -> Array:
    addresses, lanes, parts = _locate(w, i, addresses, active, atomic.size, "atomic")
    old = w.memory.read(parts, addresses, atomic.size)
    found, final = old.copy(), old.copy()
    if parts:
        operands = w.agreed(data, "a global store", active)[lanes]
        found[lanes], final[lanes] = atomic.apply(addresses[lanes], old[lanes], operands)
        for mapping, _ in parts:
            _require_inside(w, mapping, addresses, old != final)
        use = Use.EXCHANGE if i.writes else Use.SIGNAL if atomic.replaces else Use.UPDATE
        _observe(w, i, use, parts, addresses, atomic.size, final)
        w.memory.write(parts, addresses, final)
        if not np.array_equal(old, final):
            w.polling.progress()
        elif i.writes:
            w.polling.poll(i, addresses[lanes])
    return w.twinned(found)


def _require_inside(w: Waves, mapping: Mapping, addresses: Array, changed: Array) -> None:
    """An atomic that was widened to a word must leave the bytes outside its buffer as they were."""
    if (mapping.start | mapping.size) & 3:
        offsets = addresses[..., None] - mapping.start + np.arange(changed.shape[2])
        beside = (offsets > -4) & (offsets < 0) | (offsets >= mapping.size) & (offsets < mapping.size + 4)
        if (outside := changed & beside).any():
            reason = (
                f"an atomic is out of bounds: byte {offsets[outside][0]} of {mapping.name}, which has {mapping.size}"
            )
            raise w.trap("bounds", reason, np.logical_or.reduce(outside, axis=2))


def _scratch(w: Waves, offsets: Array, active: Array, size: int) -> tuple[Array, tuple[Array, ...]]:
    """Every lane's own bytes, and the index of those accessed."""
    if w.scratch is None:
        words = np.empty((w.copies, w.count * w.lanes, cdiv(w.scratch_bytes, 4)), np.uint32)
        words[...] = poison(words.shape[2])[: w.copies, None]
        w.scratch = words.view(np.uint8).reshape(*w.shape, -1)
    w.agreed(offsets, "a scratch address", active)
    if (outside := active & ((offsets < 0) | (offsets + size > w.scratch_bytes))).any():
        reason = f"a scratch access is out of bounds: {size} bytes at {offsets[outside][0]}, of {w.scratch_bytes}"
        raise w.trap("bounds", reason, outside)
    rows, lanes = np.nonzero(active)
    return w.scratch, (rows[:, None], lanes[:, None], offsets[active][:, None] + np.arange(size))


def load_scratch(w: Waves, i: Instruction, offsets: Array, active: Array, size: int) -> Array:
    scratch, index = _scratch(w, offsets, active, size)
    data = np.zeros((*w.shape, size), np.uint8)
    data[active] = scratch[index]
    return data


def store_scratch(w: Waves, i: Instruction, offsets: Array, active: Array, data: Array) -> None:
    scratch, index = _scratch(w, offsets, active, data.shape[2])
    scratch[index] = data[active]


def _apertures(w: Waves, addresses: Array) -> tuple[Array, Array, Array]:
    """The lanes that access global memory, LDS and scratch."""
    shared, private = addresses >> 32 == SHARED_APERTURE >> 32, addresses >> 58 == PRIVATE_APERTURE >> 58
    return w.exec & ~(shared | private), w.exec & shared, w.exec & private


def load_flat(w: Waves, i: Instruction, addresses: Array, size: int) -> Array:
    ordinary, shared, private = _apertures(w, addresses)
    data = w.twinned(load_global(w, i, addresses, ordinary, size))
    if shared.any():
        data[shared] = w.lds.load(w, i, w.lds.pattern(w, addresses.astype(np.uint32), shared), 0, size)[shared]
    if private.any():
        data[private] = load_scratch(w, i, addresses & 0xFFFFFFFF, private, size)[private]
    return data


def store_flat(w: Waves, i: Instruction, addresses: Array, data: Array) -> None:
    ordinary, shared, private = _apertures(w, addresses)
    store_global(w, i, addresses, ordinary, data)
    w.lds.store(w, i, w.lds.pattern(w, addresses.astype(np.uint32), shared), 0, data)
    if private.any():
        store_scratch(w, i, addresses & 0xFFFFFFFF, private, data)


def atomic_flat(w: Waves, i: Instruction, atomic: Atomic, addresses: Array, data: Array) -> Array:
    _, shared, _ = _apertures(w, addresses)
    found = atomic_global(w, i, atomic, addresses, w.exec & ~shared, data)
    found[shared] = lds_atomic(w, i, atomic, addresses.astype(np.uint32), shared, data)[shared]
    return found
