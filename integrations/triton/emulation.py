"""One emulated card, and the launches that Triton makes on it."""

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from ...emulator import Kernel, Machine
from ...hardware.cards import Card
from ...timing import Estimate, simulate
from ...toolchain.forking import delaying_fork
from .arguments import Argument
from .memory import TensorMemory

AUTOTUNE_MODES = ("first", "simulate", "all")


@dataclass(frozen=True)
class Launch:
    kernel: str
    grid: tuple[int, int, int]
    threads: int
    shared_bytes: int
    hsaco: bytes = field(repr=False)
    estimate: Estimate | None  # with `profile=True`


@dataclass
class _Mode:
    execute: bool
    simulate: bool
    launches: list[Launch]


class Emulation:
    """What `emulate` yields. `launches` leaves out empty grids and an autotuner's trials."""

    def __init__(
        self, machine: Machine, card: Card, autotune: str, asserts: bool, profile: bool, execute: bool
    ) -> None:
        self.arch = machine.arch
        self.card = card
        self.machine = machine
        self.autotune = autotune
        self.asserts = asserts
        self.launches: list[Launch] = []
        self._memory = machine.memory = TensorMemory()
        self._mode = _Mode(execute, profile, self.launches)
        self._kernels: dict[tuple[str, bytes], Kernel] = {}
        self._lock = threading.RLock()

    def launch(
        self,
        name: str,
        hsaco: bytes,
        grid: tuple[int, int, int],
        threads: int,
        shared_bytes: int,
        arguments: Sequence[Argument],
    ) -> None:
        if min(grid) < 0:
            raise ValueError(f"the grid of {name} is {grid}; no size can be negative")
        if not math.prod(grid):
            return
        with delaying_fork(), self._lock:
            mode, estimate = self._mode, None
            if not (mode.execute or mode.simulate):
                return
            if (name, hsaco) not in self._kernels:
                self._kernels[name, hsaco] = self.machine.load(hsaco).kernel(name)
            kernel = self._kernels[name, hsaco]
            with self._memory.mapped(arguments) as values:
                if mode.simulate:  # first, since the launch may overwrite what steers it
                    estimate = simulate(kernel, grid, threads, values, shared_bytes, self.card)
                if mode.execute:
                    kernel.launch(grid, threads, values, shared_bytes)
            mode.launches.append(Launch(name, grid, threads, shared_bytes, hsaco, estimate))

    def trial(self, call: Callable[[], object], *, execute: bool, simulate: bool) -> list[Estimate]:
        """Calls a function with its launches run, simulated or only compiled, and keeps them out of `launches`."""
        with delaying_fork(), self._lock:
            outer, self._mode = self._mode, _Mode(execute, simulate, [])
            try:
                call()
                return [launch.estimate for launch in self._mode.launches if launch.estimate]
            finally:
                self._mode = outer


_active: list[Emulation] = []


def is_active() -> bool:
    return bool(_active)


def current() -> Emulation:
    if not _active:
        raise ValueError("this kernel was compiled for the emulator, so it runs only inside `emulate`")
    return _active[-1]


@contextmanager
def activated(emulation: Emulation) -> Iterator[int]:
    """Yields how deeply it is nested."""
    _active.append(emulation)
    try:
        yield len(_active)
    finally:
        _active.remove(emulation)
