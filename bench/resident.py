"""Launches whose host arrays are copied to a GPU once, so that they can be timed with no torch."""

from collections.abc import Sequence
from functools import partial
from itertools import takewhile

import numpy as np

from ..runtime.arrays import Array, address_of
from ..runtime.gpu.device import GpuDevice
from ..runtime.gpu.kernel import GpuKernel
from ..runtime.gpu.mirrors import mirror_arrays
from .capture import Deferred

_STREAM = 0


class Resident:
    """Calling it submits the launches. It must be made and used inside `device.context.current()`."""

    def __init__(self, device: GpuDevice, launches: Sequence[Deferred]) -> None:
        self._device = device
        self._arrays = [arg for launch in launches for arg in launch.args if isinstance(arg, np.ndarray)]
        self._mirrors = mirror_arrays(device.context, self._arrays, ())
        for mirror in dict.fromkeys(self._mirrors):
            mirror.copy_in(address_of(mirror.host), _STREAM)
        self.wait()
        addresses = {
            id(each): mirror.address_of(each) for each, mirror in zip(self._arrays, self._mirrors, strict=True)
        }
        addresses[id(None)] = 0
        self._launches = []
        for launch in launches:
            assert isinstance(launch.kernel, GpuKernel)
            pointers = tuple(addresses[id(arg)] for arg in takewhile(lambda arg: id(arg) in addresses, launch.args))
            scalars = launch.args[len(pointers) :]
            bound = launch.kernel.bind_addresses(launch.grid, launch.block, scalars, launch.shared_bytes)
            self._launches.append(partial(bound, _STREAM, pointers))

    def __call__(self) -> None:
        for launch in self._launches:
            launch()

    def wait(self) -> None:
        self._device.context.driver.call("synchronize", _STREAM)

    def fetch(self, *results: Array) -> None:
        """Copies those arrays back to the host."""
        for array, mirror in zip(self._arrays, self._mirrors, strict=True):
            if any(np.may_share_memory(array, result) for result in results):
                mirror.copy_out(address_of(mirror.host), _STREAM)
        self.wait()
