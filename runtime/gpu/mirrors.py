"""Copies of host memory on a GPU, which make host arrays change in place there as they do on the emulator."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from numpy.lib.array_utils import byte_bounds

from ..arrays import Array, address_of, borrowed_bytes
from ..images import Sampler
from . import abi
from .driver import Context

_ALIGNMENT = 256  # of an allocation; a copy keeps its host address's offset from that, as kernels were chosen by it


class Mirror(ABC):
    """A range of host memory with a copy on the GPU. It does not keep the host memory alive."""

    def __init__(self, context: Context, start: int, end: int, writable: bool) -> None:
        self.driver = context.driver
        self.host = borrowed_bytes(start, end)
        self.writable = writable

    @abstractmethod
    def copy_in(self, source: int, stream: int) -> None: ...

    @abstractmethod
    def copy_out(self, target: int, stream: int) -> None: ...


class MemoryMirror(Mirror):
    def __init__(self, context: Context, start: int, end: int, writable: bool) -> None:
        super().__init__(context, start, end, writable)
        skew = start % _ALIGNMENT
        self._start = start
        self._address = context.create(self, "allocate", "free", skew + max(end - start, 1)) + skew

    def covers(self, start: int, end: int, writable: bool) -> bool:
        return self._start <= start and end <= self._start + self.host.size and self.writable >= writable

    def address_of(self, array: Array) -> int:
        return self._address + address_of(array) - self._start

    def copy_in(self, source: int, stream: int) -> None:
        self.driver.call("copy_in", self._address, source, self.host.size, stream)

    def copy_out(self, target: int, stream: int) -> None:
        self.driver.call("copy_out", target, self._address, self.host.size, stream)


class ImageMirror(Mirror):
    """A texture, or with no sampler a surface."""

    def __init__(self, context: Context, texels: Array, sampler: Sampler | None) -> None:
        super().__init__(context, *byte_bounds(texels), writable=sampler is None)
        dialect = self.driver.dialect
        height, width, channels = texels.shape
        flags = dialect.surface_array_flags if sampler is None else dialect.texture_array_flags
        layout = abi.ArrayDescriptor(width, height, 0, abi.ARRAY_FORMATS[texels.dtype.name], channels, flags)
        self._array = context.create(self, "create_array", "destroy_array", layout)
        self._row_bytes, self._rows = texels.nbytes // height, height
        resource = abi.ResourceDescriptor(abi.RESOURCE_TYPE_ARRAY, (self._array,))
        if sampler is None:
            self.handle = context.create(self, "create_surface", "destroy_surface", resource)
        else:
            self.handle = context.create(self, "create_texture", "destroy_texture", resource, _describe(sampler), None)

    def copy_in(self, source: int, stream: int) -> None:
        self._copy("src", source, "dst", stream)

    def copy_out(self, target: int, stream: int) -> None:
        self._copy("dst", target, "src", stream)

    def _copy(self, host_side: str, address: int, array_side: str, stream: int) -> None:
        sides = {
            f"{host_side}MemoryType": self.driver.dialect.memory_type_host,
            f"{host_side}Host": address,
            f"{host_side}Pitch": self._row_bytes,
            f"{array_side}MemoryType": self.driver.dialect.memory_type_array,
            f"{array_side}Array": self._array,
        }
        self.driver.call("copy_2d", abi.Copy2D(WidthInBytes=self._row_bytes, Height=self._rows, **sides), stream)


def _describe(sampler: Sampler) -> abi.TextureDescriptor:
    flags = 0 if sampler.normalized_read else abi.READ_AS_INTEGER
    flags |= abi.NORMALIZED_COORDINATES if sampler.normalized_coords else 0
    return abi.TextureDescriptor((abi.ADDRESS_MODES[sampler.address],) * 3, abi.FILTER_MODES[sampler.filter], flags)


def mirror_arrays(context: Context, arrays: Sequence[Array], existing: Iterable[Mirror]) -> list[MemoryMirror]:
    """A mirror for each array. Arrays that overlap share one, an existing one if possible, so that they alias."""
    reusable = [mirror for mirror in existing if isinstance(mirror, MemoryMirror)]
    groups: list[list[int]] = []
    bounds = [byte_bounds(array) if array.size else (address_of(array),) * 2 for array in arrays]
    reached = 0
    for index in sorted(range(len(arrays)), key=bounds.__getitem__):
        if not groups or bounds[index][0] >= reached:
            groups.append([])
        groups[-1].append(index)
        reached = max(reached, bounds[index][1])
    mirrors: dict[int, MemoryMirror] = {}
    for group in groups:
        start, end = bounds[group[0]][0], max(bounds[index][1] for index in group)
        writable = any(arrays[index].flags.writeable for index in group)
        mirror = next((each for each in reusable if each.covers(start, end, writable)), None)
        mirrors |= dict.fromkeys(group, mirror or MemoryMirror(context, start, end, writable))
    return [mirrors[index] for index in range(len(arrays))]


@contextmanager
def mirrored(context: Context, mirrors: Sequence[Mirror], stream: int) -> Iterator[None]:
    """Copies host memory in, lets the caller launch, waits, and copies back.

    Only the bytes that the kernel changed go back, so a stale copy never overwrites anything: neither a second mirror
    of the same memory, nor what another thread keeps between an array's elements.
    """
    sent = [(mirror, mirror.host.copy()) for mirror in dict.fromkeys(mirrors) if mirror.host.size]
    returned = [(mirror, before, np.empty_like(before)) for mirror, before in sent if mirror.writable]
    try:
        for mirror, before in sent:
            mirror.copy_in(address_of(before), stream)
        yield
        for mirror, _, after in returned:
            mirror.copy_out(address_of(after), stream)
    finally:
        context.driver.call("synchronize", stream)
    for mirror, before, after in returned:
        np.copyto(mirror.host, after, where=after != before)
