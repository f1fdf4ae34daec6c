"""What a report says of the software and the GPU: models and versions, and nothing that tells two owners apart."""

import ctypes
import platform
import warnings

import numpy as np

from ...golden.verify.release import default_names
from ...hardware.arch import bare_name
from ...hardware.detect import kfd
from ...hardware.detect.gpus import amd_gpus
from ...runtime import Device, EmulatorFallbackWarning, select_device
from ...runtime.arrays import address_of
from ...runtime.gpu import cuda, hip
from ...runtime.gpu.device import GpuDevice
from ...runtime.gpu.mirrors import mirror_arrays
from ...runtime.objects.sources import compiler_digest
from ...toolchain import host
from ..cases import reported_cases
from .records import MAX_CUS, Gpu, Software
from .worker import Fields, Note

CU_DEVICE_ATTRIBUTE_CLOCK_RATE = 13


def software(version: str) -> Software:
    return Software(
        gfxforge=version,
        sources=compiler_digest(),
        python=platform.python_version(),
        os="WSL" if kfd.is_wsl(kfd.DEV) else host.NAME,
        os_release=host.release(),
    )


def open_gpu(note: Note, name: str | None) -> Fields:
    """The first step, which later shows whether a GPU still answers."""
    try:
        with warnings.catch_warnings(action="error", category=EmulatorFallbackWarning):
            device = select_device(name)
    except EmulatorFallbackWarning as warning:
        cause = str(warning).partition("; running on")[0]
        return {"status": "error", "refusal": f"{cause}. See `gfxforge doctor`, or name a --device such as hip:0"}
    except ValueError as error:
        return {"status": "error", "refusal": str(error)}
    if isinstance(device, GpuDevice) and not _keeps_bytes(device):
        return {"status": "failed", "detail": "bytes that were copied to the GPU came back changed"}
    names = {"kernels": default_names(device.arch), "cases": list(reported_cases(device.arch))}
    return {"status": "passed", "device": device.name, "gpu": _described(device), **names}


def _keeps_bytes(device: GpuDevice) -> bool:
    sent, back = np.arange(256, dtype=np.int32), np.zeros(256, np.int32)
    with device.context.current():
        (mirror,) = mirror_arrays(device.context, [sent], ())
        mirror.copy_in(address_of(sent), 0)
        mirror.copy_out(address_of(back), 0)
        device.context.driver.call("synchronize", 0)
    return bool((sent == back).all())


def _described(device: Device) -> Gpu:
    if isinstance(device, hip.HipDevice):
        return _amd(device)
    if isinstance(device, cuda.CudaDevice):
        return _nvidia(device)
    return Gpu(kind="emulator", arch=device.arch.name)


def _amd(device: hip.HipDevice) -> Gpu:
    driver, properties = device.driver, device.driver.properties(device.index)
    listed = (gpu for gpu in amd_gpus(kfd.SYSFS, kfd.DEV) if (gpu.index, gpu.arch) == (device.index, device.chip))
    known = next(listed, None)
    # HIP counts pairs of CUs where a workgroup may span them (rocdevice.cpp).
    cus = properties.multiprocessors * (2 if device.arch.has_wgp_mode else 1)
    return Gpu(
        kind="hip",
        arch=device.arch.name,
        chip=device.chip,
        override=bare_name(device.target) if device.override else None,
        target=device.target,
        card=properties.name[:200] or None,
        cus=(known and known.compute_units) or (cus if 1 <= cus <= MAX_CUS else None),
        clock_mhz=_megahertz(properties.clock_khz),
        memory_bytes=properties.memory_bytes or None,
        memory_clock_mhz=_megahertz(properties.memory_clock_khz),
        memory_bus_bits=properties.memory_bus_bits or None,
        runtime_version=driver.get("version"),
        driver_version=driver.get("driver_version"),
    )


def _nvidia(device: cuda.CudaDevice) -> Gpu:
    driver, library = device.context.driver, ctypes.CDLL(host.CUDA_LIBRARY)
    handle = driver.get("device_at", device.index)
    return Gpu(
        kind="cuda",
        arch=device.arch.name,
        card=device.arch.card,
        cus=device.arch.cus,
        clock_mhz=_megahertz(driver.get("device_attribute", CU_DEVICE_ATTRIBUTE_CLOCK_RATE, handle)),
        memory_bytes=_asked(library, "cuDeviceTotalMem_v2", handle),
        driver_version=_asked(library, "cuDriverGetVersion"),
    )


def _megahertz(kilohertz: int) -> float | None:
    """A driver that does not know gives zero or -1."""
    return kilohertz / 1000 if 50_000 <= kilohertz <= 10_000_000 else None


def _asked(library: ctypes.CDLL, function: str, *args: int) -> int | None:
    """The integer that a function writes through its first argument."""
    answer = ctypes.c_uint64()
    return None if library[function](ctypes.byref(answer), *args) else answer.value
