"""The interface that the HIP, emulator and CUDA devices share."""

import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from ..hardware.arch import Arch
from ..toolchain.forking import delaying_fork
from .arrays import Array, host_array, layout_of, memory_owner
from .images import AddressMode, Filter, Sampler, as_texels

if TYPE_CHECKING:
    from torch import Tensor

Dimensions = int | Sequence[int]
Bound = Callable[..., None]
# An array's device address or handle, and the function that releases it.
Placement = tuple[int, Callable[[], object]]


class DeviceUnavailableError(ValueError):
    """The named device is not on this machine, or cannot be opened."""


class UnsupportedError(ValueError):
    """A sound object or image that this device's driver cannot take as it is set up."""


@dataclass
class _Placed:
    """Shared by all buffers or images of one array, so that repeated requests allocate nothing."""

    value: int
    remove: "weakref.finalize[[], object]"
    users: int = 0


class _Resource:
    """An array that is mapped on a device until `close`, or until the array's memory is freed.

    It outlives this object, so `device.buffer(array).address` stays valid for as long as `array` lives.
    """

    def __init__(self, device: "Device", array: object, use: Hashable, place: Callable[[], Placement]) -> None:
        self.device = device
        self.array = array
        owner, known = memory_owner(array), device._placed
        key = use, id(owner), layout_of(array)
        with delaying_fork(), device._placing:
            if key not in known:
                value, remove = place()
                known[key] = _Placed(value, weakref.finalize(owner, lambda: (known.pop(key), remove())))
                known[key].remove.atexit = False
            known[key].users += 1
            self._placed: _Placed | None = known[key]

    def _value_while_open(self) -> int:
        if self._placed is None:
            raise ValueError(f"the {type(self).__name__.lower()} is closed")
        return self._placed.value

    def value_on(self, device: "Device") -> int:
        """Its 64-bit value as a kernel argument on `device`."""
        if device is not self.device:
            raise ValueError(f"the {type(self).__name__.lower()} belongs to {self.device}, not to {device}")
        return self._value_while_open()

    def close(self) -> None:
        with delaying_fork(), self.device._placing:
            placed, self._placed = self._placed, None
            if placed is not None:
                placed.users -= 1
                if not placed.users:
                    placed.remove()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class Buffer(_Resource):
    @property
    def address(self) -> int:
        """The device address of element [0, ..., 0]."""
        return self._value_while_open()


class Image(_Resource):
    @property
    def handle(self) -> int:
        """The texture or surface object."""
        return self._value_while_open()


class Kernel(ABC):
    name: str
    block: tuple[int, ...]  # the block size that an AMD object requires; empty if it requires none

    @abstractmethod
    def launch(self, grid: Dimensions, block: Dimensions, args: Sequence[object], shared_bytes: int = 0) -> object:
        """Runs `grid` workgroups of `block` lanes, with `shared_bytes` of dynamic LDS.

        Arrays, tensors and buffers pass as the address of their element [0, ..., 0] and change in place. NumPy
        scalars and bytes pass by value, images as their handles and None as null.
        """

    def bind(self, grid: Dimensions, block: Dimensions, scalars: Sequence[object], shared_bytes: int = 0) -> Bound:
        """A launch that is checked once, for a hot path. It takes the leading arguments, which `scalars` follow.

        On a GPU those must be None or tensors on that GPU, and nothing checks that they are.
        """

        def launch(*tensors: object) -> None:
            self.launch(grid, block, (*tensors, *scalars), shared_bytes)

        return launch


class Module(ABC):
    @abstractmethod
    def kernel(self, name: str) -> Kernel: ...


class Device(ABC):
    """A GPU or an emulator. `open_device` returns one object for each name, which threads may share."""

    poisons = True  # the host arrays that launches are to fill. Otherwise they are zeros, which take no memory

    def __init__(self, name: str, arch: Arch) -> None:
        self.name = name
        self.arch = arch
        self.launches = 0
        self._placed: dict[Hashable, _Placed] = {}
        self._placing = threading.RLock()

    def __repr__(self) -> str:
        return self.name

    @abstractmethod
    def load(self, code: bytes | str) -> Module:
        """Loads an hsaco, or PTX on an NVIDIA GPU."""

    def buffer(self, array: object) -> Buffer:
        """Gives an array an address to put in a packed parameter block."""
        return Buffer(self, array, "buffer", lambda: self._place_buffer(array))

    def texture(
        self,
        array: object,
        *,
        filter: Filter = "point",
        address: AddressMode = "clamp",
        normalized_coords: bool = False,
        normalized_read: bool = False,
    ) -> Image:
        """A 2D texture over a host array. With `normalized_read`, integers are read as [0, 1] or [-1, 1]."""
        texels = self._texels(array)
        sampler = Sampler(filter, address, normalized_coords, normalized_read)
        sampler.check(texels)
        return Image(self, array, sampler, lambda: self._place_image(texels, memory_owner(array), sampler))

    def surface(self, array: object) -> Image:
        """A 2D surface over a host array, which kernels change in place."""
        texels = self._texels(array)
        if not texels.flags.writeable:
            raise ValueError("a surface needs a writable array")
        return Image(self, array, "surface", lambda: self._place_image(texels, memory_owner(array), None))

    def owns(self, gpus: set[int]) -> bool:
        """Whether tensors with these torch device indices (-1 is the host) are all in this device's memory."""
        return False

    def workspace(self, nbytes: int) -> "Array | Tensor":
        """Scratch memory to pass to the launches of one operation. It is uninitialised."""
        if not self.poisons:
            return np.zeros(nbytes, np.uint8)
        return np.full(nbytes, 0xFF, np.uint8)  # NaN in every floating-point type

    def _texels(self, array: object) -> Array:
        if self.arch.object_format == "hsaco":  # PTX always has textures
            self.arch.require("images", "a texture or surface")
        return as_texels(host_array(array))

    @abstractmethod
    def _place_buffer(self, array: object) -> Placement:
        """Makes the array reachable by kernels, without keeping it alive."""

    @abstractmethod
    def _place_image(self, texels: Array, owner: object, sampler: Sampler | None) -> Placement:
        """The same for a texture, or for a surface if there is no sampler. `owner` holds the texels' memory."""
