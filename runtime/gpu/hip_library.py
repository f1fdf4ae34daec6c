"""Finds HIP's runtime library, and speaks to it in its version's dialect."""

import ctypes
import importlib.util
import os
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ...toolchain import host
from ..device import DeviceUnavailableError
from . import abi
from .driver import Dialect, Driver

LIBRARY_VARIABLE = "GFXFORGE_HIP_LIBRARY"

HIP = Dialect(
    name="hip",
    oldest="ROCm 5.2",  # the first that loads version 5 of code objects
    current_type=ctypes.c_int,
    get_current="get_device",
    set_current="set_device",
    memory_type_host=abi.MEMORY_TYPE_HOST,
    memory_type_array=10,
    # Any HIP array serves for gathers and as a surface, and some releases refuse the flags that CUDA needs.
    texture_array_flags=0,
    surface_array_flags=0,
)
HIP_5 = replace(
    HIP,
    memory_type_host=0,
    memory_type_array=2,
    older_names={
        "hipGetDevicePropertiesR0600": "hipGetDeviceProperties",
        # 5.2 exports these two with C++ linkage.
        "hipCreateSurfaceObject": "_Z22hipCreateSurfaceObjectPP13__hip_surfacePK15hipResourceDesc",
        "hipDestroySurfaceObject": "_Z23hipDestroySurfaceObjectP13__hip_surface",
    },
)


class Layout(NamedTuple):
    """The size of hipDeviceProp_t, and the offsets of these fields. It starts with the card's name."""

    size: int
    totalGlobalMem: int
    multiProcessorCount: int
    pciDomainID: int
    pciBusID: int
    pciDeviceID: int
    gcnArchName: int
    integrated: int
    clockRate: int
    memoryClockRate: int
    memoryBusWidth: int


LAYOUT = Layout(1472, 288, 388, 592, 584, 588, 1160, 396, 348, 608, 612)  # hipDeviceProp_tR0600
LAYOUT_5 = Layout(792, 256, 336, 364, 368, 372, 396, 652, 308, 312, 316)


class Properties(NamedTuple):
    name: str
    target: str  # with its features: `gfx900:xnack-`. Under HSA_OVERRIDE_GFX_VERSION, not the chip's own
    memory_bytes: int
    multiprocessors: int
    pci_address: tuple[int, int, int]  # domain, bus and device
    integrated: bool
    clock_khz: int
    memory_clock_khz: int
    memory_bus_bits: int


class HipNotFoundError(DeviceUnavailableError):
    """This machine has no copy of HIP."""


class HipDriver(Driver):
    def __init__(self, library: ctypes.CDLL) -> None:
        self.is_hip_5 = not abi.exports(library, "hipGetDevicePropertiesR0600")
        super().__init__(library, HIP_5 if self.is_hip_5 else HIP)

    def describe(self, status: int) -> str:
        if not self.is_hip_5:
            return super().describe(status)
        functions = [self.symbol(name) for name in abi.HIP_5_ERROR_DESCRIPTIONS]  # 5.2 has no hipDrvGetErrorName
        for function in functions:
            function.restype = ctypes.c_char_p
        name, text = ((function(status) or b"").decode(errors="replace") for function in functions)
        return f"{name} ({text})"

    def version(self) -> tuple[int, int]:
        number = self.get("version")
        return number // 10_000_000, number // 100_000 % 100

    def properties(self, index: int) -> Properties:
        at = LAYOUT_5 if self.is_hip_5 else LAYOUT
        memory = ctypes.create_string_buffer(LAYOUT.size)
        self.call("device_properties", memory, index)

        def text(offset: int) -> str:
            return memory.raw[offset:].partition(b"\0")[0].decode(errors="replace")

        def number(offset: int, size: int = 4) -> int:
            return int.from_bytes(memory.raw[offset : offset + size], "little")

        return Properties(
            name=text(0),
            target=text(at.gcnArchName),
            memory_bytes=number(at.totalGlobalMem, 8),
            multiprocessors=number(at.multiProcessorCount),
            pci_address=(number(at.pciDomainID), number(at.pciBusID), number(at.pciDeviceID)),
            integrated=bool(number(at.integrated)),
            clock_khz=number(at.clockRate),
            memory_clock_khz=number(at.memoryClockRate),
            memory_bus_bits=number(at.memoryBusWidth),
        )


def candidates() -> list[str]:
    """Prefers torch's copy, loaded or not, because two copies in one process share neither memory nor streams."""
    specs = filter(None, map(_installed, ("torch", "_rocm_sdk_core")))
    packages = [Path(folder) for folders in specs for folder in folders]
    if loaded := host.loaded_hip_libraries():
        ours = [package.resolve() for package in packages]
        return [str(min(loaded, key=lambda path: not any(map(path.resolve().is_relative_to, ours))))]
    if chosen := os.environ.get(LIBRARY_VARIABLE):
        return [str(Path(chosen).absolute()) if Path(chosen).is_file() else chosen]
    return list(host.hip_libraries(packages))


def load_library(names: list[str]) -> ctypes.CDLL:
    """The first of them that loads."""
    failures = []
    for name in names:
        try:
            return host.load_hip(name)
        except OSError as error:
            # A bare name is only a guess, unless the loader found it and then missed something else.
            if len(names) == 1 or Path(name).is_absolute() or not str(error).startswith(f"{name}:"):
                failures.append(f"{name} does not load: {str(error).removeprefix(f'{name}: ')}")
    advice = f"install {host.HIP_SOURCES}, or name the library in {LIBRARY_VARIABLE}"
    if failures:
        raise DeviceUnavailableError(f"{failures[0]}; {advice}")
    raise HipNotFoundError(f"{host.HIP_LIBRARY} was not found; {advice}")


def _installed(package: str) -> list[str]:
    try:
        spec = importlib.util.find_spec(package)
    except ValueError:  # it is imported, and has no spec
        return []
    return list(spec.submodule_search_locations or ()) if spec else []
