"""AMD GPUs, through HIP."""

from functools import cache

from ...hardware.arch import bare_name, get_arch
from ...hardware.detect.gpus import chip_behind
from ...hardware.detect.overrides import OverrideError, arch_to_load
from ...hardware.detect.rocm_environment import setting
from ...toolchain.code_object import CodeObject
from ...toolchain.elf_flags import relabelled
from ..arrays import Array
from ..device import DeviceUnavailableError, Kernel, Module, UnsupportedError
from .device import GpuDevice
from .driver import Context
from .hip_library import HipDriver, candidates, load_library
from .kernel import GpuKernel, Signature

_FIRST_HIP_FOR_HIDDEN_ARGUMENTS = (5, 3)  # version 5's. ROCclr corrected the grid that they give after 5.2 branched


class HipDevice(GpuDevice):
    """`arch` is that of the objects that it takes. `target` is what HIP calls the GPU, and `chip` what it is."""

    def __init__(self, driver: HipDriver, index: int) -> None:
        driver.require_device(index)
        self.driver = driver
        properties = driver.properties(index)
        self.target = properties.target
        reported = bare_name(self.target)
        self.chip, self.override = chip_behind(reported, properties.name, properties.pci_address)
        try:
            arch = arch_to_load(self.chip, reported) if self.override else get_arch(reported)
        except OverrideError as error:
            raise DeviceUnavailableError(f"{self._renaming()}, and {error}; unset it for this program") from None
        super().__init__(Context(driver, index), index, arch)

    def _renaming(self) -> str:
        return f"{setting(str(self.override))} makes HIP call this GPU {bare_name(self.target)}"

    def _load(self, image: bytes) -> Module:
        code = CodeObject.parse(image)
        reported, *features = self.target.split(":")
        is_renamed = self.arch.name != reported
        if code.arch != self.arch.name or not set(code.target.split(":")[1:]) <= set(features):
            remark = f", although {self._renaming()}" if is_renamed else ""
            ours = ":".join([self.arch.name, *features])
            raise ValueError(f"the object is for {code.target}, and {self} is {ours}{remark}")
        if self.driver.is_hip_5:
            self._require_of_hip_5(code)
        return _HipModule(self, code, relabelled(code.data, self.target) if is_renamed else code.data)

    def _require_of_hip_5(self, code: CodeObject) -> None:
        if code.version > 5:
            raise UnsupportedError(
                f"HIP 5 cannot load code object version {code.version}; compile it with -mcode-object-version=5"
            )
        has_hidden = any(kernel.args != kernel.explicit_args for kernel in code.kernels.values())
        if code.version == 5 and has_hidden and self.driver.version() < _FIRST_HIP_FOR_HIDDEN_ARGUMENTS:
            raise UnsupportedError("the object has hidden arguments, for which ROCm 5.3 or later is needed")

    def _texels(self, array: object) -> Array:
        if self.arch.isa == "gfx10" and self.arch.family != get_arch(self.target).family:
            raise UnsupportedError(f"{self._renaming()}, so it would describe images in another layout than the chip's")
        return super()._texels(array)


class _HipModule(Module):
    def __init__(self, device: HipDevice, code: CodeObject, image: bytes) -> None:
        self._device = device
        self._code = code
        self._image = image  # HIP keeps reading it
        self._handle = device.context.driver.get("load_module", image)

    def kernel(self, name: str) -> Kernel:
        device, info = self._device, self._code.kernel(name)
        with device.context.setting_up():
            function = device.context.driver.get("get_function", self._handle, name.encode())
        signature = Signature(
            parameter_bytes=tuple(arg.size for arg in info.explicit_args),
            max_lanes=info.max_workgroup_size,
            max_shared_bytes=device.arch.lds_bytes - info.lds_bytes,
            required_block=info.required_workgroup_size,
        )
        return GpuKernel(device, name, function, signature)


def open_hip(index: int) -> HipDevice:
    return HipDevice(_driver(), index)


@cache
def _driver() -> HipDriver:
    driver = HipDriver(load_library(candidates()))
    driver.get("device_count")  # unlike hipInit, this fails clearly when there is no GPU
    return driver
