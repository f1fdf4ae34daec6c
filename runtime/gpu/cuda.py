"""NVIDIA GPUs, through CUDA's driver API. They let the kernel sources be tested on real hardware."""

import ctypes
import re
from collections.abc import Iterator
from functools import cache

from ...hardware.arch import nvidia_arch
from ...toolchain.host import CUDA_LIBRARY
from ..device import Kernel, Module
from . import abi
from .device import GpuDevice
from .driver import Context, Dialect, Driver, DriverError
from .kernel import GpuKernel, Signature

# Named as in cuda.h, less the prefix CU_ or CUDA_.
ERROR_NOT_FOUND = 500
DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT = 16
DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75
DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76
DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN = 97
FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK = 0
FUNC_ATTRIBUTE_SHARED_SIZE_BYTES = 1
FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8
JIT_ERROR_LOG_BUFFER = 5
JIT_ERROR_LOG_BUFFER_SIZE_BYTES = 6
ARRAY3D_SURFACE_LDST = 2
ARRAY3D_TEXTURE_GATHER = 8
MEMORYTYPE_ARRAY = 3

CUDA = Dialect(
    name="cuda",
    oldest="a driver for CUDA 12.4",
    current_type=ctypes.c_void_p,
    get_current="get_context",
    set_current="set_context",
    memory_type_host=abi.MEMORY_TYPE_HOST,
    memory_type_array=MEMORYTYPE_ARRAY,
    texture_array_flags=ARRAY3D_TEXTURE_GATHER,
    surface_array_flags=ARRAY3D_SURFACE_LDST,
)

_COMMENT = re.compile(rb"//[^\n]*|/\*.*?\*/", re.DOTALL)


class CudaDevice(GpuDevice):
    def __init__(self, driver: Driver, index: int) -> None:
        driver.require_device(index)
        handle = driver.get("device_at", index)
        card = ctypes.create_string_buffer(256)
        driver.call("device_name", card, len(card), handle)
        major, minor, cus, self.max_shared_bytes = (
            driver.get("device_attribute", attribute, handle)
            for attribute in (
                DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
                DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT,
                DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN,
            )
        )
        primary = Context(driver, driver.get("retain_context", handle))  # the one that torch uses
        super().__init__(primary, index, nvidia_arch(major, minor, card=card.value.decode(), cus=cus))

    def _load(self, image: bytes) -> Module:
        if b"\0" in image:
            raise ValueError(f"{self} loads PTX text, not a binary")
        log = ctypes.create_string_buffer(4096)
        options = (ctypes.c_int * 2)(JIT_ERROR_LOG_BUFFER, JIT_ERROR_LOG_BUFFER_SIZE_BYTES)
        values = (ctypes.c_void_p * 2)(ctypes.addressof(log), len(log))
        text = image.removeprefix(b"\xef\xbb\xbf")
        try:
            handle = self.context.driver.get("compile_module", text, len(options), options, values)
            return _CudaModule(self, handle, text)
        except DriverError as error:
            if not log.value:
                raise
            raise ValueError(f"{error}: {log.value.decode(errors='replace').strip()}") from None


class _CudaModule(Module):
    def __init__(self, device: CudaDevice, handle: int, ptx: bytes) -> None:
        self._device = device
        self._code = _COMMENT.sub(b" ", ptx)
        self._driver = device.context.driver
        self._handle = handle

    def kernel(self, name: str) -> Kernel:
        driver = self._driver
        with self._device.context.setting_up():
            function = self._function(name)
            static_bytes = driver.get("get_attribute", FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function)
            signature = Signature(
                parameter_bytes=tuple(self._parameter_bytes(function, name)),
                max_lanes=driver.get("get_attribute", FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, function),
                max_shared_bytes=self._device.max_shared_bytes - static_bytes,
            )
            # A launch gets more than 48 KiB only if the function has opted in.
            driver.call(
                "set_attribute", function, FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, signature.max_shared_bytes
            )
        return GpuKernel(self._device, name, function, signature)

    def _function(self, name: str) -> int:
        try:
            return int(self._driver.get("get_function", self._handle, name.encode()))
        except DriverError as error:
            if error.status != ERROR_NOT_FOUND:
                raise
            raise ValueError(f"the module has no kernel {name!r}") from None

    def _parameter_bytes(self, function: int, name: str) -> Iterator[int]:
        """Counts parameters in the PTX text: the driver signals the last only by an error, which sanitizers report."""
        head = re.search(rb"\.entry\s+" + re.escape(name.encode()) + rb"\s*\(([^)]*)\)", self._code)
        offset, size = ctypes.c_size_t(), ctypes.c_size_t()
        for position in range(head[1].count(b".param") if head else 0):
            self._driver.call("parameter_info", function, position, offset, size)
            yield size.value


def open_cuda(index: int) -> CudaDevice:
    return CudaDevice(_driver(), index)


@cache
def _driver() -> Driver:
    driver = Driver(ctypes.CDLL(CUDA_LIBRARY), CUDA)
    driver.call("init", 0)
    return driver
