"""What torch and the packages around it say about this machine."""

import contextlib
import importlib
import importlib.metadata
import importlib.util
import sys
from dataclasses import dataclass, replace
from types import ModuleType

from ..arch import bare_name
from .capabilities import Backend, Helper
from .child import NoAnswerError, ask_child
from .gpus import Gpu, best_gpu, is_integrated

TORCH_TIMEOUT_S = 120

# These load native code that must match torch's build, so only importing them shows that they work.
IMPORTED_HELPERS = ("flash_attn", "bitsandbytes")
_LISTED_HELPERS = ("transformers", "peft", "accelerate", "triton", "xformers")


@dataclass(frozen=True)
class TorchReport:
    version: str | None = None
    backend: Backend | None = None  # what it was built for; None if it failed before reporting that
    runtime_version: str | None = None  # of HIP or CUDA
    built_for: tuple[str, ...] = ()  # architectures
    gpus: tuple[Gpu, ...] = ()
    mps_memory_bytes: int | None = None
    error: str | None = None


@dataclass(frozen=True)
class Software:
    torch: TorchReport | None  # None when it is not installed
    helpers: tuple[Helper, ...]


def inspect_software() -> Software:
    """Asks a torch that is already loaded; any other in a child process, since a bad driver can crash or hang it."""
    if "torch" in sys.modules or not is_installed("torch"):
        return _inspect_here()
    try:
        return ask_child(_inspect_here, TORCH_TIMEOUT_S)
    except OSError as failure:
        error = str(failure) if isinstance(failure, NoAnswerError) else _summary(failure)
    return Software(TorchReport(version=_version("torch"), error=error), _helpers(_LISTED_HELPERS))


def _inspect_here() -> Software:
    with contextlib.redirect_stdout(sys.stderr):
        return Software(_ask_torch() if is_installed("torch") else None, _helpers(_LISTED_HELPERS + IMPORTED_HELPERS))


def _ask_torch() -> TorchReport:
    report = TorchReport(version=_version("torch"))
    try:
        torch = importlib.import_module("torch")
        # A ROCm build also provides `torch.cuda`, so check for HIP first.
        hip, cuda = torch.version.hip, torch.version.cuda
        backend = Backend.ROCM if hip else Backend.CUDA if cuda or torch.cuda.is_available() else Backend.CPU
        report = TorchReport(str(torch.__version__), backend, hip or cuda)
        if torch.cuda.is_available():
            report = replace(report, built_for=tuple(bare_name(name) for name in torch.cuda.get_arch_list()))
            report = replace(report, gpus=tuple(_gpu(torch, index) for index in range(torch.cuda.device_count())))
            report = replace(report, gpus=_with_free_memory(torch, report.gpus))
        elif torch.backends.mps.is_available():
            report = replace(report, backend=Backend.MPS)
            report = replace(report, mps_memory_bytes=torch.mps.recommended_max_memory())
    except Exception as error:  # a broken install can raise anything, so keep what was found before it
        return replace(report, error=_summary(error))
    return report


def _gpu(torch: ModuleType, index: int) -> Gpu:
    properties = torch.cuda.get_device_properties(index)
    # On ROCm, `major` and `minor` cannot tell gfx906, gfx908 and gfx90a apart.
    hip_arch = (bare_name(getattr(properties, "gcnArchName", None) or "") or None) if torch.version.hip else None
    sm = None if torch.version.hip else (properties.major, properties.minor)
    return Gpu(
        name=properties.name,
        arch=f"sm_{sm[0]}{sm[1]}" if sm else hip_arch,
        hip_arch=hip_arch,
        sm=sm,
        integrated=is_integrated(hip_arch) or bool(getattr(properties, "is_integrated", False)),
        compute_units=getattr(properties, "multi_processor_count", None),
        memory_bytes=properties.total_memory,
        index=index,
    )


def _with_free_memory(torch: ModuleType, gpus: tuple[Gpu, ...]) -> tuple[Gpu, ...]:
    """Queries only the best GPU, because each query creates a context of several hundred megabytes."""
    best = best_gpu(gpus)
    return tuple(replace(gpu, free_bytes=torch.cuda.mem_get_info(gpu.index)[0]) if gpu is best else gpu for gpu in gpus)


def _helpers(names: tuple[str, ...]) -> tuple[Helper, ...]:
    return tuple(
        Helper(name, _version(name), _import_error(name) if name in IMPORTED_HELPERS else None)
        for name in names
        if is_installed(name)
    )


def _import_error(name: str) -> str | None:
    try:
        importlib.import_module(name)
    except Exception as error:
        return _summary(error)
    return None


def is_installed(name: str) -> bool:
    if name in sys.modules:
        return sys.modules[name] is not None
    try:
        spec = importlib.util.find_spec(name)
    except ImportError:
        return False
    return spec is not None and spec.origin is not None  # a bare folder of that name is not the package


def _version(name: str) -> str | None:
    try:
        return importlib.metadata.version(name)
    except (importlib.metadata.PackageNotFoundError, OSError, ValueError):
        return None


def _summary(error: Exception) -> str:
    return ": ".join([type(error).__name__, *str(error).strip().splitlines()[:1]])
