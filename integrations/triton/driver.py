"""The driver through which Triton loads and launches kernels on the emulator."""

import math
import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, NamedTuple, NoReturn

import torch
import triton
from triton.backends.amd.driver import HIPDriver
from triton.backends.compiler import GPUTarget
from triton.runtime import _allocation

from ...hardware.cards import Card
from ...toolchain.code_object import CodeObject, KernelInfo
from .arguments import flattened
from .autotuning import do_bench
from .emulation import Emulation, current
from .support import target_of


@contextmanager
def emulated_driver(emulation: Emulation) -> Iterator[None]:
    drivers = triton.runtime.driver
    # The public properties would look for a GPU. `reset_active` goes back to the default.
    active, default = drivers._active, drivers._default
    drivers._default = Driver(emulation)
    drivers.set_active(drivers._default)
    try:
        yield
    finally:
        drivers._default = default
        drivers.set_active(active)


class _Device(int):
    """Device 0. Triton keys its compiled kernels by device, so this differs wherever the machine code may."""

    key: tuple[str, bool]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Device) and other.key == self.key

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self.key)


class _Function(NamedTuple):
    name: str
    hsaco: bytes


class _Utils:
    def __init__(self, card: Card) -> None:
        self._card = card

    def get_device_properties(self, device: int) -> dict[str, object]:
        card, arch = self._card, self._card.arch
        return {
            "arch": arch.name,
            "warpSize": arch.wave_size,
            "max_shared_mem": arch.lds_bytes,
            "max_num_regs": arch.vgpr_file * arch.wave_size * arch.simds_per_cu,
            "multiprocessor_count": card.cus,
            "max_threads_per_sm": arch.max_waves_per_simd * arch.simds_per_cu * arch.wave_size,
            "sm_clock_rate": round(card.clock_mhz * 1000),
            "cooperativeLaunch": 0,
        }

    def load_binary(self, name: str, hsaco: bytes, shared: int, device: int) -> tuple[None, _Function, int, int, int]:
        """It gives no module: Triton would unload that through whichever driver is active when the kernel dies."""
        info = _info(name, hsaco)
        return None, _Function(name, hsaco), info.vgprs, info.scratch_bytes // 4, info.max_workgroup_size


@lru_cache(maxsize=256)
def _info(name: str, hsaco: bytes) -> KernelInfo:
    return CodeObject.parse(hsaco).kernel(name)


class _Launcher:
    def __init__(self, source: Any, metadata: Any) -> None:
        self._signature, self._metadata = source.signature, metadata

    def __call__(
        self,
        x: int,
        y: int,
        z: int,
        stream: int,
        function: _Function,
        packed_metadata: object,
        launch_metadata: object,
        enter_hook: Callable[[object], None] | None,
        exit_hook: Callable[[object], None] | None,
        *values: object,
    ) -> None:
        metadata, grid = self._metadata, (operator.index(x), operator.index(y), operator.index(z))
        if metadata.num_ctas > 1:
            raise ValueError(f"{function.name} has num_ctas={metadata.num_ctas}, but the emulator has no clusters")
        if getattr(metadata, "tensordesc_meta", None):
            raise ValueError(f"{function.name} takes a hardware tensor descriptor, which the emulator does not have")
        if len(values) != len(self._signature):
            raise ValueError(f"{function.name} takes {len(self._signature)} arguments, but {len(values)} were given")
        named = [
            (f"argument {name}", kind, value)
            for (name, kind), value in zip(self._signature.items(), values, strict=True)
        ]
        for space, allocator in (("global", _allocation._allocator), ("profile", _allocation._profile_allocator)):
            size, scratch = getattr(metadata, f"{space}_scratch_size", 0) * math.prod(grid), None
            if size > 0 and space == "profile" and isinstance(allocator.get(), _allocation.NullAllocator):
                scratch = torch.zeros(size, dtype=torch.int8, device="cpu")
            elif size > 0:
                scratch = allocator.get()(size, getattr(metadata, f"{space}_scratch_align"), stream)
            named.append((f"the {space} scratch memory", "*i8", scratch))
        arguments = [argument for each in named for argument in flattened(*each)]
        if enter_hook:
            enter_hook(launch_metadata)
        current().launch(*function, grid, metadata.num_warps * metadata.warp_size, metadata.shared, arguments)
        if exit_hook:
            exit_hook(launch_metadata)


class Driver(HIPDriver):
    """A `HIPDriver`, since Inductor and others replace a driver of any other class."""

    launcher_cls = _Launcher

    def __init__(self, emulation: Emulation) -> None:  # that of the base class would load HIP
        self.utils = _Utils(emulation.card)
        self._target = target_of(emulation.arch)
        self._device = _Device()
        self._device.key = (emulation.arch.name, emulation.asserts)

    @staticmethod
    def is_active() -> bool:
        return True

    def get_current_target(self) -> GPUTarget:
        return self._target

    def get_current_device(self) -> int:
        return self._device

    def set_current_device(self, device: int) -> None:
        if int(device):
            raise ValueError(f"the emulator has one device, so there is no device {device}")

    def get_current_stream(self, device: int | None = None) -> int:
        return 0

    def get_device_capability(self, device: int | None = None) -> tuple[int, int]:
        """HIP's: gfx942 is (9, 4)."""
        digits = self._target.arch.removeprefix("gfx")
        return int(digits[:-2]), int(digits[-2], 16)

    def get_active_torch_device(self) -> torch.device:
        return torch.device("cuda", 0) if hasattr(torch.cuda.is_available, "emulated") else torch.device("cpu")

    def get_benchmarker(self) -> Callable[..., object]:
        return do_bench

    def get_device_interface(self) -> NoReturn:
        raise ValueError(
            "a clock would time the emulator and not the card. Inside `emulate`, `triton.testing.do_bench` gives "
            "simulated times, unless it was imported by name before"
        )
