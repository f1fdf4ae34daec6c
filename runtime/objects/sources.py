"""Names the sources and the toolchain that make an object, without importing either."""

import hashlib
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

from ...toolchain.llvm import tools_version
from ...toolchain.locked_llvmlite import locked_version

_ROOT = Path(__file__).parents[2]
_SUFFIXES = (".py", ".json", ".ptx")
_OTHER_FILES = ("hardware/arch.py", "hardware/architectures.bzl", "hardware/lds.py", "toolchain/integers.py")


@cache
def compiler_digest() -> str:
    """Changes with anything that could change the code of one of gfxforge's kernels."""
    return _digest(_files())


def toolchain_versions() -> dict[str, str]:
    return {"llvmlite": locked_version(), "lld": tools_version()}


def _files() -> Iterator[tuple[str, Path]]:
    for name in _OTHER_FILES:
        yield name, _ROOT / name
    for folder in ("compiler", "kernels"):
        for path in (_ROOT / folder).rglob("*"):
            if path.suffix in _SUFFIXES and not path.name.startswith("."):
                yield path.relative_to(_ROOT).as_posix(), path


def _digest(files: Iterable[tuple[str, Path]]) -> str:
    digest = hashlib.sha256()
    for name, path in sorted(files):
        text = path.read_bytes().replace(b"\r\n", b"\n")  # whichever way git checked it out
        digest.update(f"{name}\0{len(text)}\0".encode() + text)
    return digest.hexdigest()
