"""An operation's launches, prepared once so that a repeated call only supplies its tensors."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from operator import itemgetter
from typing import NamedTuple

from ..kernels.spec import Launch, shared_bytes
from ..runtime.device import Device
from ..runtime.gpu.device import GpuDevice
from ..runtime.gpu.kernel import GpuKernel
from ..runtime.objects.lookup import find_kernel, has_stand_ins
from .tensors import View

PLANS_KEPT = 512

Launcher = Callable[[list[int]], None]
_Bound = Callable[[int, tuple[object, ...]], None]  # takes a stream and addresses


class Call(NamedTuple):
    """One launch, with its values by their names in the kernel. `renamed` gives the operation's name for a pointer."""

    launch: Launch
    values: Mapping[str, object]
    renamed: Mapping[str, str] | None = None


class Prepared:
    """Called with the tensors by name, it makes its launches. A pointer that is not named is null.

    `operands` describe those tensors, and `workspaces` gives the bytes of each pointer that it provides itself.
    """

    def __init__(
        self,
        device: Device,
        calls: Sequence[Call],
        operands: Iterable[object] = (),
        workspaces: Mapping[str, int] | None = None,
    ) -> None:
        self._device, self.workspaces = device, dict(workspaces or {})
        self._names: set[str] = set()
        self._launches: list[tuple[Launch, list[str], tuple[object, ...]]] = []
        for launch, values, renamed in calls:
            pointers, names = launch.spec.parameters(device.arch)
            if set(names) != set(values):
                raise ValueError(f"{launch.spec.name} takes {', '.join(names)}; got {', '.join(values)}")
            pointers = [(renamed or {}).get(name, name) for name in pointers]
            self._names.update(pointers)
            if 0 not in launch.grid:
                self._launches.append((launch, pointers, tuple(values[name] for name in names)))
        self._resident = device.owns({each.gpu for each in operands if isinstance(each, View)})
        self._bound: list[tuple[list[str], _Bound]] = []
        self._launchers: dict[tuple[str, ...], Launcher] = {}
        self.is_repeated = False  # whether it has been launched from addresses

    def __call__(self, tensors: Mapping[str, object]) -> None:
        if not self._bound or has_stand_ins():
            self._check_and_launch(tensors)
            return
        given = {name: tensor for name, tensor in tensors.items() if tensor is not None}
        self.launcher(given)([tensor.data_ptr() for tensor in given.values()])  # type: ignore[attr-defined]
        self.is_repeated = True

    def launcher(self, names: Iterable[str]) -> Launcher:
        """Once it is bound to a GPU: makes the launches from the addresses of those tensors, with no check."""
        if (order := tuple(names)) not in self._launchers:
            assert isinstance(self._device, GpuDevice)
            places = {name: index for index, name in enumerate((*order, *self.workspaces))}
            # The last address is null. Every kernel has several pointers, so each getter gives a tuple.
            launches = [(itemgetter(*(places.get(name, -1) for name in pointers)), go) for pointers, go in self._bound]
            self._launchers[order] = partial(_launch_at, self._device, [*self.workspaces.values()], launches)
        return self._launchers[order]

    def _check_and_launch(self, tensors: Mapping[str, object]) -> None:
        """If every tensor is in the GPU's memory, later calls need only their addresses."""
        if self._names and (unknown := [name for name in tensors if name not in self._names]):
            raise ValueError(f"no kernel of this operation takes {unknown[0]}")
        device, bound = self._device, []
        workspaces = {name: device.workspace(size) for name, size in self.workspaces.items() if self._launches}
        given = {**tensors, **workspaces}
        for launch, pointers, values in self._launches:
            kernel, shared = find_kernel(device, launch.spec), shared_bytes(launch.spec, device.arch)
            kernel.launch(launch.grid, launch.block, (*map(given.get, pointers), *values), shared)
            if self._resident and isinstance(kernel, GpuKernel) and not has_stand_ins():
                bound.append((pointers, kernel.bind_addresses(launch.grid, launch.block, values, shared)))
        self._bound = bound or self._bound


def _launch_at(
    device: GpuDevice,
    workspaces: list[int],
    launches: Sequence[tuple[Callable[[list[int]], tuple[object, ...]], _Bound]],
    addresses: list[int],
) -> None:
    stream, given = device.stream(), len(addresses)
    try:
        for size in workspaces:
            addresses.append(device.borrow(size, stream))
        with_null = [*addresses, 0]
        for pick, launch in launches:
            launch(stream, pick(with_null))
    finally:
        for address in addresses[given:]:
            device.give_back(address)
