"""Captures the launches of a call instead of running them, so that each can be simulated or timed."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import NoReturn

from ..emulator import Counts
from ..hardware.arch import Arch
from ..hardware.cards import Card
from ..runtime.device import Device, Dimensions, Kernel, Module
from ..runtime.emulated import EmulatorDevice, EmulatorKernel
from ..timing import Estimate, simulate


@dataclass(frozen=True)
class Deferred:
    """A launch that has not run."""

    kernel: Kernel
    grid: Dimensions
    block: Dimensions
    args: Sequence[object] = field(repr=False)
    shared_bytes: int
    sha256: str = ""  # of the kernel's object


@dataclass(frozen=True)
class Captured(Deferred):
    kernel: EmulatorKernel

    def simulate(self, card: Card | None = None) -> Estimate:
        return simulate(self.kernel, self.grid, self.block, self.args, self.shared_bytes, card)

    def run(self) -> Counts:
        """Runs it after all, with no checks."""
        counts = self.kernel.launch(self.grid, self.block, self.args, self.shared_bytes, counts=True)
        assert counts is not None
        return counts


def capture(arch: Arch, call: Callable[[Device], object]) -> list[Captured]:
    """The launches that `call` makes on the device that it is given. Its results and workspaces stay zero."""
    return [Captured(**vars(launch)) for launch in defer(_unchecked_emulator(arch), call, poisons=False)]


def defer(real: Device, call: Callable[[Device], object], *, poisons: bool = True) -> list[Deferred]:
    """The same for any device, with host arrays. Results and workspaces hold NaN until the launches run."""
    device = _device(real, poisons)
    try:
        call(device)
        return device.captured
    finally:
        device.captured = []


def top_cycles(estimates: Iterable[Estimate]) -> float:
    """The time of some launches, in cycles of the card's highest clock. Those of a sustained one would not compare."""
    return sum(estimate.seconds * estimate.card.clock_mhz * 1e6 for estimate in estimates)


def copy_seconds(size: int, card: Card) -> float:
    """Of a kernel that reads and writes that many bytes in all, at the rate that DRAM sustains."""
    return card.launch_us / 1e6 + size / (card.bandwidth_gbs * 1e9 * card.dram_efficiency)


def unit_on(card: Card) -> str:
    """Of `top_cycles`."""
    return f"cycles of {card.clock_mhz:g} MHz, {card.label}"


class _CapturingDevice(Device):
    def __init__(self, real: Device, poisons: bool) -> None:
        super().__init__(real.name, real.arch)
        self._real, self.poisons = real, poisons
        self.captured: list[Deferred] = []

    def load(self, code: bytes | str) -> "_Module":
        digest = hashlib.sha256(code.encode() if isinstance(code, str) else code).hexdigest()
        return _Module(self, self._real.load(code), digest)

    def _place_buffer(self, array: object) -> NoReturn:
        raise ValueError("a captured launch takes arrays, not buffers")

    def _place_image(self, texels: object, owner: object, sampler: object) -> NoReturn:
        raise ValueError("a captured launch takes arrays, not images")


@cache
def _device(real: Device, poisons: bool) -> _CapturingDevice:
    """Kept, since plans and loaded kernels are kept by device."""
    return _CapturingDevice(real, poisons)


@cache
def _unchecked_emulator(arch: Arch) -> EmulatorDevice:
    device = EmulatorDevice(arch)
    device.machine.checks = False
    return device


@dataclass
class _Module(Module):
    device: _CapturingDevice
    real: Module
    sha256: str

    def kernel(self, name: str) -> "_Kernel":
        return _Kernel(self.device, self.real.kernel(name), self.sha256)


class _Kernel(Kernel):
    def __init__(self, device: _CapturingDevice, real: Kernel, sha256: str) -> None:
        self.name, self.block = real.name, real.block
        self._device, self._real, self._sha256 = device, real, sha256

    def launch(self, grid: Dimensions, block: Dimensions, args: Sequence[object], shared_bytes: int = 0) -> None:
        self._device.captured.append(Deferred(self._real, grid, block, args, shared_bytes, self._sha256))
