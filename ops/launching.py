"""A launch with everything but its tensors worked out, so that a repeated call only has to look it up."""

from typing import Any

from ..kernels.spec import Launch, shared_bytes
from ..runtime.device import Device
from ..runtime.objects import kernel_finder

PLANS_KEPT = 512


class Prepared:
    def __init__(self, device: Device, launch: Launch, *scalars: Any) -> None:
        self._find = kernel_finder(device, launch.spec)
        self._grid, self._block, self._scalars = launch.grid, launch.block, scalars
        self._shared_bytes = shared_bytes(launch.spec, device.arch)

    def __call__(self, *pointers: Any) -> None:
        if 0 not in self._grid:
            self._find().launch(self._grid, self._block, pointers + self._scalars, self._shared_bytes)
