"""Finds accesses to global memory that nothing orders, within a workgroup and between workgroups.

A shadow of each buffer holds, for each cell, its last write and two of its reads. An access is ordered after an earlier
one if the same wave made both, if their workgroup has passed a barrier since, or if the later one's workgroup has
*acquired*: read, atomically, something that was written no earlier. That may miss a race, but takes no correct use of
atomics for one. As in LDS, two accesses do not race if the values are the same in either order.

Triton spreads a small tensor over several waves, which all load it while one stores it. So a load that races with its
own workgroup's store is only a *suspect*, until its value turns out to be used.
"""

import threading
from collections.abc import Callable

import numpy as np

from ...toolchain.integers import cdiv
from ..arrays import Array
from ..faults import Located, Other, Trap
from ..state.memory import Mapping, Memory
from .shadow_rules import PAGE_BITS, RECORDS, Record, Use, identity, recorder

_WIDEST_CELL = 16
_NAMES = {Use.LOAD: "load", Use.UPDATE: "atomic"}


class _Shadow:
    """Of host memory, so that arguments which overlap share one. Cells are as wide as the accesses so far allow."""

    def __init__(self, low: int, high: int) -> None:
        self.start = low >> PAGE_BITS << PAGE_BITS
        self.cell = _WIDEST_CELL
        self.pages = np.zeros(cdiv(high - self.start, 1 << PAGE_BITS) + 1, np.int32)  # last, the number in use
        self.pool = np.zeros((1, (1 << PAGE_BITS) // self.cell, RECORDS), np.uint64)

    def prepare(self, accesses: int, alignment: int) -> None:
        used, cell = int(self.pages[-1]) + 1, min(self.cell, alignment & -alignment)
        wanted = min(used + 2 * accesses, len(self.pages))
        if cell < self.cell or wanted > len(self.pool):
            pool = np.zeros((min(2 * wanted, len(self.pages)), (1 << PAGE_BITS) // cell, RECORDS), np.uint64)
            pool[:used] = self.pool[:used].repeat(self.cell // cell, axis=1)
            self.pool, self.cell = pool, cell


class GlobalRaces:
    """What the batches of one launch share."""

    def __init__(self, memory: Memory, position: Callable[[int], tuple[int, int, int]]) -> None:
        self.lock = threading.Lock()
        self.history: list[Located | None] = [None]  # the instruction at each time
        self._memory = memory
        self._position = position  # of the launch's nth workgroup
        self._shadows: dict[Mapping, _Shadow] = {}

    def shadow(self, mapping: Mapping) -> _Shadow:
        if mapping not in self._shadows:
            overlapping: list[Mapping] = []
            end = 0
            for each in sorted(self._memory.slots.values(), key=lambda each: each.host):
                if each.host >= end and mapping in overlapping:
                    break
                overlapping = [*overlapping, each] if each.host < end else [each]
                end = max(end, each.host + each.size)
            self._shadows |= dict.fromkeys(overlapping, _Shadow(overlapping[0].host, end))
        return self._shadows[mapping]

    def described(self, record: Record, was_read: bool) -> Other:
        instruction = self.history[record.time]
        assert instruction
        name = "load" if was_read else _NAMES.get(Use(record.use), "store")
        workgroup = self._position(record.group)
        return Other(f"the other access is the {name}", instruction, workgroup, record.wave, record.lane)


class BatchRaces:
    """`first` is the place of the batch's first workgroup among the launch's."""

    def __init__(self, launch: GlobalRaces, first: int, groups: int, waves_per_group: int) -> None:
        self._launch = launch
        group, wave = np.divmod(np.arange(groups * waves_per_group), waves_per_group)
        # For each wave: its record, when its workgroup's last barrier opened, and where the workgroup's horizon is.
        self._horizons = np.zeros(groups, np.int64)  # the time of the latest write that each has acquired
        horizons = self._horizons.ctypes.data + 8 * group
        self._waves = np.stack([identity(first + group, wave), 0 * group, horizons], axis=1)
        self._found = np.zeros((len(group) + 1, 4), np.uint64)  # a suspect for each wave that loaded, then a race
        self.suspects: dict[Located, dict[int, Trap]] = {}  # by the load, then by the wave that made it

    def order(self, waves: Array) -> None:
        """What their workgroups have done so far comes before all that these waves do next."""
        self._waves[waves, 1] = len(self._launch.history) - 1

    def access(
        self, i: Located, use: Use, mapping: Mapping, addresses: Array, active: Array, size: int, data: Array | None
    ) -> None:
        """Records an access that is in bounds. A write is also made, since each lane must see the one before."""
        addresses, active = np.ascontiguousarray(addresses, np.int64), np.ascontiguousarray(active)
        data = None if data is None else np.ascontiguousarray(data)
        to_host, launch = mapping.host - mapping.start, self._launch
        with launch.lock:
            shadow = launch.shadow(mapping)
            launch.history.append(i)
            alignment = size
            while True:
                shadow.prepare(addresses.size, alignment)
                arrays = map(id, (shadow.pages, shadow.pool, self._waves, addresses, active, data, self._found))
                numbers = len(shadow.pages), shadow.start, to_host, *addresses.shape, size, len(launch.history) - 1
                if (alignment := recorder(use, shadow.cell)(*arrays, *numbers)) <= 0:
                    break
        if not alignment:
            return
        for row in np.flatnonzero(self._found[:, 2]).tolist():
            index, host, record, was_read = self._found[row].tolist()
            other = launch.described(Record.unpacked(record), bool(was_read))
            reason = (
                f"a race in global memory at byte {host - mapping.host} of {mapping.name}: no barrier or atomic "
                f"orders this {_NAMES.get(use, 'store')} and another lane's access"
            )
            wave, lane = divmod(index, addresses.shape[1])
            trap = Trap("race", reason, wave, lane, i, other)
            if row == len(self._waves):
                raise trap
            self.suspects.setdefault(other.instruction if was_read else i, {}).setdefault(row, trap)
        self._found[...] = 0
