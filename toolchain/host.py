"""What depends on the operating system: file locks, shared libraries, programs and fork. Only Linux is supported.

conda.py also checks the platform and takes a lock, because it must run alone before anything is installed.
"""

import ctypes
import os
import re
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path

STDIN_PATH = "/dev/stdin"
CUDA_LIBRARY = "libcuda.so.1"
HIP_LIBRARY = "libamdhip64.so"
VERSIONED_HIP_LIBRARIES = (f"{HIP_LIBRARY}.7", f"{HIP_LIBRARY}.6")
HIPRTC_LIBRARY = "libhiprtc.so.6"
DEFAULT_ROCM_PATH = "/opt/rocm"
WHEEL_PLATFORM = "manylinux_2_28_x86_64"


def file_lock(path: Path) -> AbstractContextManager[object]:
    """An exclusive lock between processes, which is released if its holder dies."""
    from filelock import FileLock  # slow to import

    return FileLock(path)


def program_path(prefix: Path, name: str) -> Path:
    """Where a conda prefix keeps a program."""
    return prefix / "bin" / name


def library_path(prefix: Path, name: str) -> Path:
    """Where a conda prefix keeps a shared library."""
    return prefix / "lib" / name


def bare_environment(scratch: Path) -> dict[str, str]:
    """The variables that a child Python needs in order to start, and a folder for its temporary files."""
    return {name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ} | {"TMPDIR": str(scratch)}


def find_library(prefix: str, name: str) -> Path | None:
    """Any version of a shared library in an installation."""
    return min(Path(prefix, "lib").glob(f"{name}*"), default=None)


def loaded_library(name: str) -> str | None:
    """The path of a shared library that this process has already loaded, in any version."""
    maps = os.fsdecode(Path("/proc/self/maps").read_bytes())
    match = re.search(rf" (/.*/{re.escape(name.removesuffix('.so'))}[^/\s]*)$", maps, re.MULTILINE)
    return match[1] if match else None


def math_library() -> ctypes.CDLL:
    """C's math library, which Python has already loaded."""
    return ctypes.CDLL(None)


def memory_bytes() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def usable_cores() -> int:
    return len(os.sched_getaffinity(0))


def on_fork(**hooks: Callable[[], object]) -> None:
    """Takes the keywords of `os.register_at_fork`."""
    os.register_at_fork(**hooks)
