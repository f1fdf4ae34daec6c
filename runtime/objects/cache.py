"""Compiled objects on disk, shared by any number of processes. Past a limit, the least recently used go."""

import hashlib
import json
import os
import re
import warnings
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from ...toolchain.forking import delaying_fork
from ...toolchain.host import file_lock
from ...toolchain.storage import cache_dir, discard_partials, write_atomically

_FOLDER = "objects-v1"  # another layout gets another folder
_CHECKSUM_BYTES = 32
_KEY = re.compile("[0-9a-f]{64}")
LIMIT_VARIABLE, _DEFAULT_MIB = "GFXFORGE_CACHE_MIB", "512"


class CacheWarning(RuntimeWarning):
    """An object could not be kept, and will be compiled again by the next process."""


class Stored(NamedTuple):
    used: int  # the file's time, which every read sets
    path: Path
    size: int


def folder() -> Path:
    return cache_dir() / _FOLDER


def size_limit() -> int:
    """In bytes."""
    text = os.environ.get(LIMIT_VARIABLE, "").strip() or _DEFAULT_MIB
    if not re.fullmatch(r"[0-9]{1,12}(\.[0-9]+)?", text):
        raise ValueError(f"{LIMIT_VARIABLE} is {text!r}, and must be a number of MiB, such as {_DEFAULT_MIB}")
    return int(float(text) * 2**20)


def stored_objects() -> list[Stored]:
    """The most recently used first."""
    found = []
    for path in folder().glob("*"):
        with suppress(FileNotFoundError):  # another process has removed it
            if _KEY.fullmatch(path.name):
                status = path.stat()
                found.append(Stored(status.st_mtime_ns, path, status.st_size))
    return sorted(found, reverse=True)


def shrink(limit: int) -> list[Stored]:
    """Removes the least recently used objects until the rest take at most `limit` bytes. Gives the removed ones."""
    removed, total = [], 0
    for each in stored_objects():
        if (total := total + each.size) > limit or not limit:
            each.path.unlink(missing_ok=True)
            each.path.with_suffix(".lock").unlink(missing_ok=True)
            removed.append(each)
    return removed


def cached(key: Mapping[str, object], build: Callable[[], bytes]) -> bytes:
    """The bytes stored under `key`. If they are missing or corrupt, one process builds them while the others wait."""
    path = folder() / hashlib.sha256(json.dumps(key, sort_keys=True).encode()).hexdigest()
    if (stored := _read(path)) is not None:
        return stored
    limit = size_limit()
    with delaying_fork():  # `file_lock` imports a module, which holds a lock
        lock = file_lock(path.with_suffix(".lock"))

    with ExitStack() as stack:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(lock)
        except OSError as error:
            _warn(error)
            return build()
        if (stored := _read(path)) is not None:
            return stored
        built = build()
        try:
            discard_partials(path)
            write_atomically(path, _checksum(path, built) + built)
            shrink(limit)
        except OSError as error:
            _warn(error)
        return built


def _read(path: Path) -> bytes | None:
    try:
        data = path.read_bytes()
    except OSError:
        return None
    checksum, payload = data[:_CHECKSUM_BYTES], data[_CHECKSUM_BYTES:]
    if checksum != _checksum(path, payload):
        return None
    with suppress(OSError):  # a read-only cache still serves
        os.utime(path)
    return payload


def _checksum(path: Path, payload: bytes) -> bytes:
    """Covers the key too, so that an intact entry under the wrong name counts as corrupt."""
    return hashlib.sha256(path.name.encode() + payload).digest()


def _warn(error: OSError) -> None:
    message = f"cannot write to the cache in {cache_dir()} ({error.strerror}); set GFXFORGE_CACHE to another folder"
    warnings.warn(message, CacheWarning, stacklevel=1)
