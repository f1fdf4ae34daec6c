"""Opens devices by name, and chooses one when the caller names none."""

import os
import re
import sys
import threading
import warnings
from functools import cache

from ..hardware.arch import get_arch
from ..toolchain.forking import delaying_fork
from .device import Device, DeviceUnavailableError

_FALLBACK = "emulator:gfx1100"
_GPU_NAME = re.compile(r"(hip|cuda)(?::([0-9]{1,4}))?")

_by_name: dict[object, Device] = {}
_by_torch_index: dict[int, Device] = {}
_opening = threading.RLock()


class EmulatorFallbackWarning(RuntimeWarning):
    """No device was named and no AMD GPU could be used."""


def open_device(name: str) -> Device:
    """`hip:N`, `emulator:<arch>` or `cuda:N`, which means `hip:N` under a ROCm torch. One object for each device."""
    if device := _by_name.get(name):
        return device
    with delaying_fork(), _opening:
        kind, which = _parse(str(name))
        canonical = f"{kind}:{which}"
        if canonical not in _by_name:
            _by_name[canonical] = _create(kind, which)
        return _by_name.setdefault(name, _by_name[canonical])


def opened_devices() -> list[Device]:
    return list(dict.fromkeys(_by_name.copy().values()))


def select_device(device: str | Device | None, *tensors: object) -> Device:
    """`device`, else the tensors' GPU, else `$GFXFORGE_DEVICE`, else the best AMD GPU, else the emulator."""
    if device is not None:
        return device if isinstance(device, Device) else open_device(device)
    for tensor in tensors:
        if getattr(tensor, "is_cuda", False):
            index = tensor.get_device()  # type: ignore[attr-defined]
            return _by_torch_index.get(index) or _by_torch_index.setdefault(index, open_device(f"cuda:{index}"))
    if name := os.environ.get("GFXFORGE_DEVICE"):
        try:
            return open_device(name)
        except ValueError as error:
            raise type(error)(f"GFXFORGE_DEVICE: {error}") from None
    with delaying_fork(), _opening:
        return _default_device()


@cache
def _default_device() -> Device:
    try:
        return open_device(f"hip:{_best_index()}")
    except ValueError as error:
        warnings.warn(
            f"{error}; running on {_FALLBACK}, which is slow. Pass `device` or set GFXFORGE_DEVICE to choose.",
            EmulatorFallbackWarning,
            stacklevel=4,
        )
        return open_device(_FALLBACK)


def _best_index() -> int:
    from ..hardware.detect import gpus, kfd
    from .gpu.hip_query import ask_hip, only_hip_knows

    hip = ask_hip() if only_hip_knows(kfd.DEV) else None
    if (index := gpus.best_served_index(hip.gpus) if hip else gpus.best_hip_index()) is None:
        raise DeviceUnavailableError("no AMD GPU was found" + (f" (HIP: {hip.error})" if hip and hip.error else ""))
    return index


def _parse(name: str) -> tuple[str, str]:
    text = name.strip().lower()
    kind, _, arch = text.partition(":")
    if kind == "emulator" and arch:
        return kind, get_arch(arch).name
    if match := _GPU_NAME.fullmatch(text):
        torch = sys.modules.get("torch")
        return "hip" if torch is not None and torch.version.hip else kind, str(int(match[2] or 0))
    raise ValueError(f"unknown device {name!r}; write hip:N, cuda:N or emulator:<arch>, as in {_FALLBACK}")


def _create(kind: str, which: str) -> Device:
    if kind == "emulator":
        from .emulated import EmulatorDevice

        return EmulatorDevice(get_arch(which))
    from .gpu.cuda import open_cuda
    from .gpu.hip import open_hip

    try:
        return open_hip(int(which)) if kind == "hip" else open_cuda(int(which))
    except (OSError, DeviceUnavailableError) as error:
        raise DeviceUnavailableError(f"cannot open {kind}:{which}: {error}") from None
