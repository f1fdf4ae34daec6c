"""All that depends on the operating system, which is Linux (WSL included) or 64-bit Windows.

conda.py runs this file before anything is installed, so it needs only the standard library of any Python 3.
"""

from __future__ import annotations

import ctypes
import os
import platform
import re
import shlex
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import NamedTuple

OLDEST_GLIBC = "2.28"
HIPRTC_LIBRARY = "libhiprtc.so.6"
STDIN_PATH = "/dev/stdin"  # for the LLVM tools


class Memory(NamedTuple):
    total: int
    available: int


if sys.platform == "win32":
    from ctypes import wintypes

    NAME = "Windows"
    HAS_KFD = False  # Linux's compute driver, which lists the GPUs in sysfs
    HAS_LLVM_TOOLS = False  # those of llvm.conda.lock, and hiprtc
    WHEEL_PLATFORM = "win_amd64"
    PROGRAM_SUFFIX = ".exe"
    CUDA_LIBRARY = "nvcuda.dll"
    HIP_LIBRARY = "amdhip64*.dll"
    HIP_SOURCES = "AMD's Adrenalin driver, the HIP SDK or a ROCm build of torch"
    COPY_COMMAND = "copy"
    _HIP_FILE = re.compile(r"amdhip64(?:_(\d+))?\.dll", re.IGNORECASE)
    _LIBRARY_FOLDERS = ("lib", "bin")
    _LONGEST_PATH = 32768

    class _MemoryStatus(ctypes.Structure):
        """MEMORYSTATUSEX."""

        _fields_ = (("length", wintypes.DWORD), ("load", wintypes.DWORD), ("sizes", ctypes.c_uint64 * 7))

    def _kernel32() -> ctypes.WinDLL:
        return ctypes.WinDLL("kernel32", use_last_error=True)

    def loaded_libraries() -> list[Path]:
        kernel32, this_process = _kernel32(), wintypes.HANDLE(-1)
        modules, needed = (wintypes.HMODULE * 0)(), wintypes.DWORD(4096)
        while needed.value > ctypes.sizeof(modules):
            modules = (wintypes.HMODULE * needed.value)()
            if not kernel32.K32EnumProcessModules(this_process, modules, ctypes.sizeof(modules), ctypes.byref(needed)):
                raise ctypes.WinError(ctypes.get_last_error())
        name = ctypes.create_unicode_buffer(_LONGEST_PATH)
        handles = map(wintypes.HMODULE, filter(None, modules))
        return [Path(name.value) for handle in handles if kernel32.GetModuleFileNameW(handle, name, len(name))]

    def _system_hip_libraries() -> Iterator[str]:
        """The driver's. A full path keeps the current folder and PATH out of the search."""
        yield from _hip_files(Path(os.environ.get("SYSTEMROOT", "C:/Windows"), "System32"))

    def load_hip(name: str) -> ctypes.CDLL:
        """HIP asks for comgr by its bare name, so the one beside it is loaded first, as ROCm's wheels do."""
        if (folder := Path(name).parent).name.lower() == "bin":
            for comgr in folder.glob("amd_comgr*.dll"):
                ctypes.CDLL(str(comgr))
        return ctypes.CDLL(name)

    def math_library() -> ctypes.CDLL:
        """C's math library, which Python has already loaded."""
        return ctypes.CDLL("ucrtbase")

    def memory() -> Memory | None:
        status = _MemoryStatus(ctypes.sizeof(_MemoryStatus))
        return Memory(*status.sizes[:2]) if _kernel32().GlobalMemoryStatusEx(ctypes.byref(status)) else None

    def peak_memory_bytes() -> int:
        counters = (ctypes.c_uint64 * 9)()  # PROCESS_MEMORY_COUNTERS
        if not _kernel32().K32GetProcessMemoryInfo(wintypes.HANDLE(-1), counters, ctypes.sizeof(counters)):
            raise ctypes.WinError(ctypes.get_last_error())
        return int(counters[1])

    def usable_cores() -> int:
        return os.cpu_count() or 1

    def on_fork(**hooks: Callable[[], object]) -> None:
        """Windows has no fork."""

    def command_line(*words: str) -> str:
        """What to type in cmd or PowerShell."""
        return " ".join(f'"{word}"' if re.search(r"[^\w.:\\/=-]", word) else word for word in words)

    def variable_command(assignment: str) -> str:
        name, _, value = assignment.partition("=")
        return f'set {assignment} (in PowerShell, $env:{name}="{value}")'

    @contextmanager
    def inherited_lock(path: Path) -> Iterator[int]:
        raise NotImplementedError(unsupported_by_tools())

else:
    NAME = platform.system()
    HAS_KFD = True
    HAS_LLVM_TOOLS = True
    WHEEL_PLATFORM = "manylinux_2_28_x86_64"
    PROGRAM_SUFFIX = ""
    CUDA_LIBRARY = "libcuda.so.1"
    HIP_LIBRARY = "libamdhip64.so"
    HIP_SOURCES = "a ROCm build of torch or your distribution's HIP runtime"
    COPY_COMMAND = "cp"
    _HIP_FILE = re.compile(r"libamdhip64(?:-\w+)?\.so(?:\.(\d+)[\w.-]*)?")
    _LIBRARY_FOLDERS = ("lib", "lib64")

    def loaded_libraries() -> list[Path]:
        maps = os.fsdecode(Path("/proc/self/maps").read_bytes())
        return [Path(name) for name in dict.fromkeys(re.findall(r" (/.*)$", maps, re.MULTILINE))]

    def _system_hip_libraries() -> Iterator[str]:
        """AMD's and Arch's packages use /opt. The loader finds Debian's, Ubuntu's and Fedora's by name."""
        for root in (Path("/opt/rocm"), *sorted(Path("/opt").glob("rocm-[0-9]*"), key=_numbers, reverse=True)):
            yield from _hip_files_below(root)
        yield from (HIP_LIBRARY + version for version in (".7", ".6", "", ".5"))

    def load_hip(name: str) -> ctypes.CDLL:
        return ctypes.CDLL(name)

    def math_library() -> ctypes.CDLL:
        """C's math library, which Python has already loaded."""
        return ctypes.CDLL(None)

    def memory() -> Memory | None:
        try:
            text = Path("/proc/meminfo").read_text(encoding="ascii")
        except OSError:
            return None
        found = re.findall(r"^Mem(?:Total|Available):\s+(\d+) kB", text, re.MULTILINE)
        return Memory(*(int(kibibytes) * 1024 for kibibytes in found)) if len(found) == 2 else None

    def peak_memory_bytes() -> int:
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024

    def usable_cores() -> int:
        return len(os.sched_getaffinity(0))

    def on_fork(**hooks: Callable[[], object]) -> None:
        """Takes the keywords of `os.register_at_fork`."""
        os.register_at_fork(**hooks)

    def command_line(*words: str) -> str:
        """What to type in a shell."""
        return shlex.join(words)

    def variable_command(assignment: str) -> str:
        return f"export {assignment}"

    @contextmanager
    def inherited_lock(path: Path) -> Iterator[int]:
        """A lock between processes that lasts while this one, or a child that was given the descriptor, lives."""
        import fcntl

        with path.open("ab") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield file.fileno()


def memory_bytes() -> int:
    if (found := memory()) is None:
        raise OSError("the size of this machine's memory cannot be read")
    return found.total


def release() -> str:
    """The system's version, without the builder's name that may follow it."""
    return re.split(r"[^\d.]", platform.version() if sys.platform == "win32" else platform.release())[0]


def linux_version() -> tuple[int, ...]:
    """The major and minor number. Nothing on another system."""
    return tuple(_numbers(release())[:2]) if NAME == "Linux" else ()


def unsupported_by_tools() -> str | None:
    """Why the packages of our conda locks cannot run here."""
    system, machine = platform.system(), platform.machine()
    if (system, machine) != ("Linux", "x86_64"):
        return f"gfxforge's tools are locked for Linux on x86-64, and this is {system} on {machine}"
    libc, version = platform.libc_ver()
    if libc != "glibc" or _numbers(version) < _numbers(OLDEST_GLIBC):
        found = f"{libc} {version}" if libc else "another C library"
        return f"gfxforge's tools need glibc {OLDEST_GLIBC} or later, and this Linux has {found}"
    return None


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


def loaded_hip_libraries() -> list[Path]:
    """The copies of HIP that this process has already loaded, in any version."""
    return [path for path in loaded_libraries() if _HIP_FILE.fullmatch(path.name)]


def hip_libraries(packages: list[Path]) -> Iterator[str]:
    """What to try to load: the copies in those packages' folders, in ROCm's or the HIP SDK's, and the system's."""
    named = (os.environ.get(variable, "").strip('"') for variable in ("ROCM_PATH", "HIP_PATH"))
    for root in (*packages, *map(Path, filter(None, named))):
        yield from _hip_files_below(root)
    yield from _system_hip_libraries()


def _hip_files_below(root: Path) -> Iterator[str]:
    for folder in _LIBRARY_FOLDERS:
        yield from _hip_files(root / folder)


def _hip_files(folder: Path) -> list[str]:
    """The newest version first."""
    found = [(match, path) for path in folder.glob("*amdhip64*") if (match := _HIP_FILE.fullmatch(path.name))]
    return [str(path.absolute()) for _, path in sorted(found, key=lambda each: (-int(each[0][1] or 0), each[1]))]


def _numbers(text: object) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", str(text))]
