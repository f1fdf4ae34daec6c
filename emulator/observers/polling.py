"""Notices waves that wait in a loop for global memory to change."""

from ..arrays import Array
from ..faults import Located


class Polling:
    """A poll is *idle* if its instruction has polled the same addresses since memory last changed."""

    def __init__(self) -> None:
        self.idle = 0  # since then
        self._seen: set[tuple[int, int]] = set()

    def poll(self, i: Located, addresses: Array) -> None:
        key = i.address, hash(addresses.tobytes())
        self.idle += key in self._seen
        self._seen.add(key)

    def progress(self) -> None:
        self.idle = 0
        self._seen.clear()
