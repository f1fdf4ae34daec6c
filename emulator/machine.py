"""An emulated GPU: maps arrays, loads code objects and launches their kernels."""

import math
import operator
import os
import weakref
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property

import numpy as np

from ..hardware.arch import Arch, get_arch
from ..toolchain.code_object import KernelInfo
from ..toolchain.host import usable_cores
from ..toolchain.integers import cdiv
from .arrays import Array
from .decode.target import GENERATIONS, Mode, Target
from .faults import MismatchError
from .launch import MOST_WAVES, Launch
from .observers.counts import Counts, Tally
from .observers.coverage import Coverage
from .observers.guesses import Guesses, UnlearnedError
from .observers.traces import Trace, Tracer
from .program import Listing, read_listing
from .slicing import Slice, control_slice
from .state.dispatch import Descriptor, Geometry, Triple, dispatch_packet, pack_arguments, user_registers
from .state.hostcalls import Hostcalls
from .state.memory import Mapping, Memory

DEFAULT_STEP_LIMIT = 5_000_000
_MOST_THREADS = 4  # unless more are asked for. Beyond that they mostly wait for Python


class Machine:
    """`step_limit` is the most instructions that one wave may execute in a launch.

    `global_races=False` drops that one check, for kernels that race on purpose.
    """

    def __init__(
        self,
        arch: Arch | str,
        checks: bool = True,
        step_limit: int | None = None,
        *,
        global_races: bool = True,
        threads: int | None = None,
    ) -> None:
        self.arch = get_arch(arch)
        if self.arch.isa not in GENERATIONS:
            raise ValueError(f"the emulator runs AMD code objects, not {self.arch}")
        self.generation = GENERATIONS[self.arch.isa]
        self.checks = checks
        self.global_races = global_races
        self.step_limit = _setting("step_limit", step_limit, DEFAULT_STEP_LIMIT)
        self.threads = _setting("threads", threads, min(usable_cores(), _MOST_THREADS))
        self.memory = Memory()
        self.instructions = 0  # wave-instructions executed so far
        self._coverages: list[Coverage] = []

    def map(self, array: Array, *, boundary: int | None = None, name: str = "a buffer") -> Mapping:
        """Gives an array an address until the mapping is closed, without copying it.

        A 4 GiB boundary falls `boundary` bytes into it (rounded down to a 16-byte line), by default in the middle.
        Faults call it `name`.
        """
        if boundary is not None and not 0 <= boundary < 1 << 35:
            raise ValueError(f"a boundary lies between 0 and 32 GiB into a buffer, not at {boundary}")
        return self.memory.map(array, name, boundary)

    def load(self, code: bytes) -> "Module":
        listing = read_listing(bytes(code))
        if listing.object.arch != self.arch.name:
            raise MismatchError(f"the object is for {listing.object.arch}, but the device is a {self.arch}")
        return Module(self, listing)

    @contextmanager
    def coverage(self, code: bytes) -> Iterator[Coverage]:
        """Records which of the object's instructions run inside the `with` block, in every module loaded from it."""
        coverage = Coverage(read_listing(bytes(code)))
        self._coverages.append(coverage)
        try:
            yield coverage
        finally:
            self._coverages.remove(coverage)


class Module:
    """A loaded object. Its variables keep their values from one launch to the next."""

    def __init__(self, machine: Machine, listing: Listing) -> None:
        self.machine = machine
        self.listing = listing
        segments = listing.object.segments
        self._image = np.zeros(max(segment.address + len(segment.data) for segment in segments) + 64, np.uint8)
        for segment in segments:
            self._image[segment.address : segment.address + len(segment.data)] = np.frombuffer(segment.data, np.uint8)
        self._mapping: Mapping | None = None

    @property
    def base(self) -> int:
        if self._mapping is None:
            self._mapping = self.machine.memory.map(self._image, "the code object", boundary=0)
            weakref.finalize(self, self._mapping.close)
            for place, target in self.listing.object.relocations:
                self._image[place : place + 8].view(np.int64)[0] = self._mapping.address + target
        return self._mapping.address

    def kernel(self, name: str) -> "Kernel":
        return Kernel(self, self.listing.object.kernel(name))


class Kernel:
    def __init__(self, module: Module, info: KernelInfo) -> None:
        self.info = info
        self.arch = module.machine.arch
        self._module = module
        self._machine = module.machine
        self._descriptor = descriptor = Descriptor.parse(info.descriptor)
        self._target = Target.of(self._machine.arch, info.wave_size, descriptor.rsrc1, descriptor.rsrc3)
        self._program = module.listing.program(self._target)
        self._entry = (info.entry, Mode.initial(descriptor.rsrc1, self._target.generation))

    def launch(
        self,
        grid: int | Sequence[int],
        block: int | Sequence[int],
        args: Sequence[object],
        shared_bytes: int = 0,
        *,
        counts: bool = False,
        workgroups: Sequence[int] | None = None,
    ) -> Counts | None:
        """Runs `grid` workgroups, or only those whose flat ids (x fastest) are in `workgroups`.

        Arrays pass as pointers and change in place, NumPy scalars and bytes pass by value, and None is null.
        """
        geometry = self.geometry(grid, block, shared_bytes)
        machine, tally = self._machine, Tally() if counts else None
        with self._launch(geometry, args, _chosen(geometry, workgroups), silent=False) as launch:
            try:
                launch.run(machine.checks, machine.global_races, machine.threads, tally)
            finally:
                machine.instructions += launch.executed
                for coverage in tuple(machine._coverages):
                    if coverage.listing.object.data == self._module.listing.object.data:
                        coverage.add(launch.visited, launch.most_steps)
        return tally.result() if tally else None

    def trace(
        self,
        geometry: Geometry,
        args: Sequence[object],
        workgroups: Sequence[int],
        line_bytes: int,
        *,
        whole: bool = False,
    ) -> Trace:
        """The paths and addresses of a few workgroups. It checks nothing, and leaves memory as it was.

        Only the instructions of the kernel's `control_slice` run, unless `whole` is set or `Guesses` are learning.
        """
        chosen = _chosen(geometry, workgroups)
        guesses = Guesses(0)
        while True:
            trace = Trace(self._target, chosen, cdiv(geometry.threads, self._target.lanes), line_bytes)
            with self._launch(geometry, args, chosen, silent=True) as launch, self._machine.memory.restored():
                try:
                    launch.trace(Tracer(trace, None if whole else self.control_slice, guesses))
                    return trace
                except UnlearnedError:
                    guesses = Guesses(guesses.learned + 1)
                finally:
                    self._machine.instructions += launch.executed

    @cached_property
    def control_slice(self) -> Slice | None:
        return control_slice(self._program, self._entry)

    @contextmanager
    def _launch(
        self, geometry: Geometry, args: Sequence[object], workgroups: Sequence[int], *, silent: bool
    ) -> Iterator[Launch]:
        """With the arguments mapped."""
        memory, descriptor = self._machine.memory, self._descriptor
        with ExitStack() as mappings:

            def address_of(array: Array, name: str) -> int:
                return mappings.enter_context(memory.map(array, name)).address

            hostcalls = None
            if any(arg.value_kind == "hidden_hostcall_buffer" for arg in self.info.args):
                waves = min(len(workgroups) * cdiv(geometry.threads, self._target.lanes), MOST_WAVES)
                hostcalls = Hostcalls(memory, mappings, waves, silent=silent)
            kernarg = pack_arguments(self.info, geometry, args, address_of, hostcalls.address if hostcalls else 0)
            kernarg_address = address_of(kernarg, "the argument segment")
            packet = dispatch_packet(descriptor, geometry, kernarg_address)
            yield Launch(
                name=self.info.name,
                program=self._program,
                entry=self._entry,
                code_base=self._module.base,
                descriptor=descriptor,
                geometry=geometry,
                workgroups=workgroups,
                user=user_registers(descriptor, kernarg, kernarg_address, address_of(packet, "the dispatch packet")),
                memory=memory,
                hostcalls=hostcalls,
                step_limit=self._machine.step_limit,
            )

    def geometry(self, grid: int | Sequence[int], block: int | Sequence[int], shared_bytes: int) -> Geometry:
        """The sizes of a launch, once they are known to fit."""
        info, arch = self.info, self._machine.arch
        if shared_bytes < 0:
            raise MismatchError(f"shared_bytes is {shared_bytes}; it cannot be negative")
        lds_bytes = self._descriptor.lds_bytes + shared_bytes
        geometry = Geometry(_triple(grid, "grid", 0), _triple(block, "block", 1), lds_bytes, shared_bytes)
        if geometry.threads > min(info.max_workgroup_size, 1024):
            raise MismatchError(f"{info.name} takes at most {info.max_workgroup_size} threads, not {geometry.threads}")
        if info.required_workgroup_size not in (None, geometry.block):
            raise MismatchError(f"{info.name} needs a block of {info.required_workgroup_size}, not {geometry.block}")
        if lds_bytes > arch.lds_bytes_per_cu:
            raise MismatchError(f"{info.name} would take {lds_bytes} bytes of LDS; {arch} has {arch.lds_bytes_per_cu}")
        if any(groups * threads >> 32 for groups, threads in zip(geometry.grid, geometry.block, strict=True)):
            raise MismatchError(f"a grid of {geometry.grid} has 2^32 threads or more along one axis")
        largest = (2**31 - 1, 65536, 65536)  # hipModuleLaunchKernel's, on every chip
        if any(groups > most for groups, most in zip(geometry.grid, largest, strict=True)):
            raise MismatchError(f"the grid {geometry.grid} is too large: HIP launches at most {largest} workgroups")
        return geometry


def _chosen(geometry: Geometry, workgroups: Sequence[int] | None) -> Sequence[int]:
    total = math.prod(geometry.grid)
    if workgroups is None:
        return range(total)
    chosen = list(dict.fromkeys(map(operator.index, workgroups)))
    if not all(0 <= flat < total for flat in chosen):
        raise MismatchError(f"the grid has {total} workgroups, so their ids lie between 0 and {total - 1}")
    return chosen


def _triple(sizes: int | Sequence[int], what: str, least: int) -> Triple:
    try:
        values = [operator.index(size) for size in np.atleast_1d(sizes)]
    except TypeError:
        values = []
    if not 1 <= len(values) <= 3 or min(values) < least:
        raise MismatchError(f"a {what} is one to three integers of at least {least}, not {sizes!r}")
    x, y, z = [*values, 1, 1][:3]
    return x, y, z


def _setting(name: str, given: int | None, default: int) -> int:
    """An argument, or else its variable in the environment."""
    variable = f"GFXFORGE_{name.upper()}"
    text = str(given) if given is not None else os.environ.get(variable) or str(default)
    if not text.strip().isdecimal() or not int(text):
        raise ValueError(f"{variable if given is None else name} must be a positive whole number, not {text!r}")
    return int(text)
