"""Gives the storages of torch's tensors their addresses on the emulator."""

import ctypes
import gc
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

import numpy as np
import torch

from ...emulator import Mapping
from ...emulator.arrays import Array
from ...emulator.state.memory import AccessError, Memory, Parts
from .arguments import Argument


class TensorMemory(Memory):
    """Besides the arguments, a kernel may reach any live tensor at its `data_ptr()`, as a table of pointers does."""

    def __init__(self) -> None:
        super().__init__()
        self._mappings = ExitStack()
        self._live: list[torch.UntypedStorage] | None = None
        self._at_host_address: list[Mapping] = []

    @contextmanager
    def mapped(self, arguments: Sequence[Argument]) -> Iterator[list[bytes | np.uint64]]:
        """The values to launch with. A whole storage is mapped, since a view's pointer may legally reach all of it."""
        with self._mappings:
            self._mappings.callback(self._forget)
            mappings: dict[tuple[int, int], Mapping] = {}
            values: list[bytes | np.uint64] = []
            for name, value in arguments:
                if isinstance(value, bytes):
                    values.append(value)
                    continue
                storage = value.untyped_storage()
                if mapping := mappings.get(key := (storage.data_ptr(), storage.nbytes())):
                    mapping.name += f" and {name}"
                else:
                    mapping = mappings[key] = self._map_storage(storage, name)
                values.append(np.uint64(mapping.address + int(value.storage_offset()) * value.element_size()))
            yield values

    def locate(self, addresses: Array, active: Array, size: int, verb: str, *, widened: bool = False) -> Parts:
        parts: Parts = []
        while True:
            for mapping in self._at_host_address:
                lanes = active & (addresses >= mapping.host) & (addresses <= mapping.host + mapping.size - size)
                if lanes.any():
                    parts.append((mapping, lanes))
                    active = active & ~lanes
            try:
                return parts + super().locate(addresses, active, size, verb, widened=widened)
            except AccessError as error:
                if not self._map_live_tensor(int(addresses.flat[error.index]), size):
                    raise

    def _map_live_tensor(self, address: int, size: int) -> bool:
        if self._live is None:
            self._live = list(_live_storages())
        holding = [each for each in self._live if 0 <= address - each.data_ptr() <= each.nbytes() - size]
        if holding:
            storage = max(holding, key=lambda each: each.nbytes())
            mapping = self._map_storage(storage, f"the tensor at {storage.data_ptr():#x}")
            mapping.start = mapping.address = mapping.host
            self._at_host_address.append(mapping)
        return bool(holding)

    def _map_storage(self, storage: torch.UntypedStorage, name: str) -> Mapping:
        # Not by `Tensor.numpy`, which forbids resizing the storage ever after.
        data = np.ctypeslib.as_array((ctypes.c_uint8 * storage.nbytes()).from_address(storage.data_ptr()))
        return self._mappings.enter_context(self.map(data if data.size else np.empty(0, np.uint8), name))

    def _forget(self) -> None:
        self._live, self._at_host_address = None, []


def _live_storages() -> Iterator[torch.UntypedStorage]:
    with torch._C.DisableTorchFunction():
        for each in gc.get_objects():
            # Other subclasses, such as the compiler's fake tensors, may have no memory.
            if type(each) in (torch.Tensor, torch.nn.Parameter) and each.is_cpu and torch._C._has_storage(each):
                try:
                    each.untyped_storage().data_ptr()
                except RuntimeError:  # one of functorch's wrappers
                    continue
                yield each.untyped_storage()
