"""The emulator as a device."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial

import numpy as np

from .. import emulator
from ..emulator.launch import runs_batches_of
from ..hardware.arch import Arch
from ..toolchain.forking import delaying_fork
from .arrays import Array, borrowed, host_array
from .device import Buffer, Device, Dimensions, Image, Kernel, Module, Placement
from .images import Sampler


class EmulatorDevice(Device):
    """Executes objects on the CPU, on the caller's own memory. Launches from several threads are serialised."""

    def __init__(self, arch: Arch) -> None:
        super().__init__(f"emulator:{arch}", arch)
        self.machine = emulator.Machine(arch)
        self.lock = threading.RLock()

    @property
    def instructions(self) -> int:
        """The wave-instructions executed so far."""
        return self.machine.instructions

    def load(self, code: bytes | str) -> "EmulatorModule":
        if isinstance(code, str):
            raise ValueError(f"{self} loads the bytes of an hsaco, not text; `gfxforge ptx` translates PTX")
        with delaying_fork(), self.lock:
            return EmulatorModule(self, self.machine.load(code))

    def _place_buffer(self, array: object) -> Placement:
        with delaying_fork(), self.lock:
            mapping = self.machine.map(borrowed(host_array(array)))
        return mapping.address, partial(self._between_launches, mapping.close)

    def _place_image(self, texels: Array, owner: object, sampler: Sampler | None) -> Placement:
        from ..emulator.state.images import create_surface, create_texture

        memory, generation = self.machine.memory, self.machine.generation
        with delaying_fork(), self.lock:
            if sampler is None:
                image = create_surface(memory, generation, borrowed(texels))
            else:
                image = create_texture(memory, generation, borrowed(texels), **asdict(sampler))
        return image.handle, partial(self._between_launches, image.close)

    def _between_launches(self, close: Callable[[], object]) -> None:
        """An array's memory is freed right after its mapping is closed, so another thread's launch must end first."""
        if runs_batches_of(self.machine.memory):  # the garbage collector may run there, inside the launch
            close()
            return
        with delaying_fork(), self.lock:
            close()


class EmulatorModule(Module):
    def __init__(self, device: EmulatorDevice, module: emulator.Module) -> None:
        self._device = device
        self._module = module

    def kernel(self, name: str) -> "EmulatorKernel":
        with delaying_fork(), self._device.lock:
            return EmulatorKernel(self._device, self._module.kernel(name))


class EmulatorKernel(Kernel):
    def __init__(self, device: EmulatorDevice, kernel: emulator.Kernel) -> None:
        self.name = kernel.info.name
        self.info = kernel.info
        self.block = kernel.info.required_workgroup_size or ()
        self._device = device
        self._kernel = kernel

    def launch(
        self,
        grid: Dimensions,
        block: Dimensions,
        args: Sequence[object],
        shared_bytes: int = 0,
        *,
        counts: bool = False,
        workgroups: Sequence[int] | None = None,
    ) -> emulator.Counts | None:
        """With `counts`, returns what was executed. `workgroups` runs only those flat ids of the grid."""
        with self.emulated(args) as (kernel, values):
            executed = kernel.launch(grid, block, values, shared_bytes, counts=counts, workgroups=workgroups)
            self._device.launches += 1
        return executed

    @contextmanager
    def emulated(self, args: Sequence[object]) -> Iterator[tuple[emulator.Kernel, Sequence[object]]]:
        """The emulator's own kernel and its form of the arguments. No other launch runs meanwhile."""
        values = [self._value(arg) for arg in args]
        with delaying_fork(), self._device.lock:
            yield self._kernel, values

    def _value(self, arg: object) -> bytes | np.generic | Array | None:
        if arg is None or isinstance(arg, bytes | np.generic):
            return arg
        if isinstance(arg, bytearray | memoryview):
            return bytes(arg)
        if isinstance(arg, Buffer | Image):
            return np.uint64(arg.value_on(self._device))
        return host_array(arg)
