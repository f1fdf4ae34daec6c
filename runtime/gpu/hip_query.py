"""Asks HIP about itself and its GPUs. On Windows and under WSL nothing else knows them."""

import ctypes
import os
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from ...hardware.arch import bare_name
from ...hardware.detect import kfd
from ...hardware.detect.child import ask_child
from ...hardware.detect.gpus import Gpu, best_gpu, chip_behind, is_integrated, selector_of
from ...toolchain import host
from .driver import DriverError
from .hip_library import HipDriver, HipNotFoundError, candidates, load_library

HIP_TIMEOUT_S = 60
_NO_DEVICE = 100  # hipErrorNoDevice


@dataclass(frozen=True)
class HipReport:
    found: bool = True
    library: str | None = None
    version: str | None = None  # some releases give it only if they have a GPU
    gpus: tuple[Gpu, ...] = ()
    error: str | None = None


def only_hip_knows(dev: Path) -> str | None:
    """The system's name, if it is one whose GPUs are not in sysfs."""
    if kfd.is_wsl(dev):
        return "WSL"
    return None if host.HAS_KFD or os.path.lexists(dev / "kfd") else host.NAME  # `dev` may be a saved copy of Linux's


def ask_hip() -> HipReport:
    """Asks the library that this process would use, but in a child."""
    if not (names := candidates()):
        return _ask_here(names)
    try:
        return ask_child(partial(_ask_here, names), HIP_TIMEOUT_S)
    except OSError as error:
        return HipReport(error=str(error))


def _ask_here(names: list[str]) -> HipReport:
    report = HipReport()
    try:
        library = load_library(names)
        report = replace(report, library=str(next(iter(host.loaded_hip_libraries()), library._name)))
        driver = HipDriver(library)
        try:
            report = replace(report, version="{}.{}".format(*driver.version()))
            count = driver.get("device_count")
        except DriverError as error:
            if error.status != _NO_DEVICE:
                raise
            return report
        report = replace(report, gpus=tuple(_gpu(driver, index) for index in range(count)))
        # Only for the best GPU, because each query creates a context.
        best = best_gpu(report.gpus)
        return replace(
            report, gpus=tuple(_with_free_memory(driver, gpu) if gpu is best else gpu for gpu in report.gpus)
        )
    except (OSError, ValueError) as error:
        return replace(report, found=not isinstance(error, HipNotFoundError), error=str(error))


def _gpu(driver: HipDriver, index: int) -> Gpu:
    properties = driver.properties(index)
    reported = bare_name(properties.target)
    chip, override = chip_behind(reported, properties.name, properties.pci_address)
    gpu = Gpu(
        name=properties.name or f"AMD {chip or 'GPU'}",
        arch=chip,
        hip_arch=reported,
        integrated=properties.integrated or is_integrated(chip),
        compute_units=properties.multiprocessors,
        memory_bytes=properties.memory_bytes,
        index=index,
        override=override,
    )
    return replace(gpu, selector=selector_of(gpu))


def _with_free_memory(driver: HipDriver, gpu: Gpu) -> Gpu:
    driver.call("set_device", gpu.index)
    return replace(gpu, free_bytes=driver.get("memory_info", ctypes.c_size_t()))
