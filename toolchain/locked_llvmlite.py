"""The one llvmlite that makes machine code. numba decides which version is installed, so ours may be a private copy."""

from functools import cache

from .locked_wheels import LockedWheel

LLVMLITE = LockedWheel("llvmlite", "Kernels are compiled by that version alone")
LLVM_VERSION = (22, 1, 0)  # that of the locked wheel. Other builds of the same llvmlite link another


def locked_version() -> str:
    """Known without llvmlite being installed."""
    return LLVMLITE.version


@cache
def is_importable() -> bool:
    """Whether `import llvmlite` gives the locked one."""
    try:
        import llvmlite

        if llvmlite.__version__ != locked_version():
            return False
        import llvmlite.binding
    except ImportError:
        return False
    return tuple(llvmlite.binding.llvm_version_info) == LLVM_VERSION
