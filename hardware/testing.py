"""Context managers under which the real torch, and so `probe`, reports a machine that is not there.

They change what torch says, not what it can do: no tensor can be put on the pretended device.
"""

import importlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from unittest.mock import patch

from .arch import ARCHITECTURES, bare_name
from .detect import kfd
from .detect.capabilities import GIB

__all__ = ["force_cpu", "force_cuda", "force_mps", "force_rocm"]


@contextmanager
def force_cuda(
    sm: tuple[int, int] = (8, 9), vram_gb: float = 24.0, device_name: str = "NVIDIA GeForce RTX 4090"
) -> Iterator[None]:
    """One idle NVIDIA GPU under a CUDA build."""
    gpu = _properties(device_name, sm, vram_gb, gcn_arch_name=device_name)  # as CUDA builds fill that field
    with _pretend(gpu, cuda="12.8", built_for=[f"sm_{sm[0]}{sm[1]}"], bf16=sm[0] >= 8):
        yield


@contextmanager
def force_rocm(
    vram_gb: float = 24.0,
    device_name: str = "AMD Radeon RX 7900 XTX",
    hip_version: str = "6.4",
    sm: tuple[int, int] | None = None,
    gcn_arch_name: str = "gfx1100",
) -> Iterator[None]:
    """One idle AMD GPU under a ROCm build. `sm` defaults to the CUDA-style version that HIP derives from the name."""
    arch = bare_name(gcn_arch_name or "")
    if sm is None:
        sm = (int(arch[3:-2]), int(arch[-2])) if arch in ARCHITECTURES else (0, 0)
    gpu = _properties(device_name, sm, vram_gb, gcn_arch_name)
    # ROCm builds claim bf16 on every chip.
    with _pretend(gpu, hip=hip_version, built_for=[arch] if arch else [], bf16=True):
        yield


@contextmanager
def force_mps() -> Iterator[None]:
    """An Apple GPU that may use 24 GiB."""
    with _pretend(None, mps_bytes=24 * GIB):
        yield


@contextmanager
def force_cpu() -> Iterator[None]:
    """A CPU-only build on a machine with no GPU."""
    with _pretend(None):
        yield


def _properties(name: str, sm: tuple[int, int], vram_gb: float, gcn_arch_name: str) -> SimpleNamespace:
    arch = ARCHITECTURES.get(bare_name(gcn_arch_name or ""))
    return SimpleNamespace(
        name=name,
        major=sm[0],
        minor=sm[1],
        gcnArchName=gcn_arch_name,
        total_memory=int(vram_gb * GIB),
        multi_processor_count=arch.cus if arch else 128,
        warp_size=arch.wave_size if arch else 32,
        is_integrated=int(arch is not None and arch.integrated),
    )


@contextmanager
def _pretend(
    gpu: SimpleNamespace | None,
    *,
    cuda: str | None = None,
    hip: str | None = None,
    built_for: list[str] | None = None,
    bf16: bool = False,
    mps_bytes: int = 0,
) -> Iterator[None]:
    importlib.import_module("torch")

    def about_gpu(answer: Callable[[SimpleNamespace], object]) -> Callable[..., object]:
        def ask(device: object = None) -> object:
            if gpu is None:
                raise AssertionError("Torch not compiled with CUDA enabled")  # as the real one does
            return answer(gpu)

        return ask

    attributes: dict[str, object] = {
        "torch.version.cuda": cuda,
        "torch.version.hip": hip,
        "torch.version.rocm": hip,
        "torch.backends.cuda.is_built": lambda: gpu is not None,
        "torch.cuda.is_available": lambda: gpu is not None,
        "torch.cuda.device_count": lambda: int(gpu is not None),
        "torch.cuda.get_arch_list": lambda: list(built_for or ()),
        "torch.cuda.is_bf16_supported": lambda including_emulation=True: bf16,
        "torch.cuda.current_device": about_gpu(lambda gpu: 0),
        "torch.cuda.get_device_properties": about_gpu(lambda gpu: gpu),
        "torch.cuda.get_device_name": about_gpu(lambda gpu: gpu.name),
        "torch.cuda.get_device_capability": about_gpu(lambda gpu: (gpu.major, gpu.minor)),
        "torch.cuda.mem_get_info": about_gpu(lambda gpu: (gpu.total_memory, gpu.total_memory)),
        "torch.backends.mps.is_built": lambda: mps_bytes > 0,
        "torch.backends.mps.is_available": lambda: mps_bytes > 0,
        "torch.mps.is_available": lambda: mps_bytes > 0,
        "torch.mps.recommended_max_memory": lambda: mps_bytes,
    }
    with ExitStack() as patches:
        for target, value in attributes.items():
            patches.enter_context(patch(target, value, create=True))  # older versions lack some of them
        patches.enter_context(patch.object(kfd, "SYSFS", kfd.HIDDEN))
        yield
