"""The address patterns of LDS accesses, cached because loops repeat them."""

import numpy as np

from ..arrays import Array, flags_to_bits
from .registers import Registers

# Hardware drops an access that is out of range, and Triton masks lanes by giving them this address.
MASKED_ADDRESS = 0x7FFFFFFF
_CACHED_LANES = 1 << 21
_ALIKE = 16  # patterns under one key


class Pattern:
    """The addresses of one LDS access before its offset. What is derived from them is computed once."""

    def __init__(self, w: Registers, addresses: Array, active: Array, bases: Array) -> None:
        w.agreed(active, "which lanes access LDS")
        w.agreed(addresses, "an LDS address", active)
        self.active = active = np.ascontiguousarray(active & (addresses != MASKED_ADDRESS))
        self.waves = flags_to_bits(np.logical_or.reduce(active[: w.count], axis=1))
        # A negative base may be brought into range by the offset.
        self.addresses = np.where(active, addresses.astype(np.int32), 0).astype(np.int64)
        used = self.addresses[active]
        self.empty = not used.size
        self.low, self.high = (0, 0) if self.empty else (int(used.min()), int(used.max()))
        self.alignment = int(np.bitwise_or.reduce(used))
        self.index = (np.where(active, self.addresses - self.low, 0) + bases)[: w.count]
        self.cycles: dict[tuple[int, int, bool], tuple[Array, Array, Array]] = {}


class Patterns:
    """Patterns by their content, in bounded memory. Launches of one kernel share them."""

    def __init__(self) -> None:
        self.known: dict[tuple[object, ...], list[tuple[bytes, Pattern]]] = {}
        self.race_free: set[object] = set()
        self._lanes = 0

    def add(self, key: tuple[object, ...], content: bytes, pattern: Pattern) -> None:
        self._lanes += pattern.active.size
        if self._lanes > _CACHED_LANES or len(self.race_free) > 1024:
            self.known.clear()
            self.race_free.clear()
            self._lanes = 0
        self.known[key] = [(content, pattern), *self.known.get(key, ())][:_ALIKE]
