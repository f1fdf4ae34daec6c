"""Locks and installs conda-forge environments.

A lock has one `subdir/file sha256` line for each package. This file needs only host.py and py-rattler,
so that it also runs on its own, before anything else is installed:

    conda.py lock LOCK [--subdir=win-64] SPEC...
    conda.py install LOCK PREFIX [PACKAGE_CACHE]
"""

from __future__ import annotations

import hashlib
import json
import math
import os
import re
import runpy
import shutil
import subprocess
import sys
from collections.abc import Awaitable, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import urlsplit

if TYPE_CHECKING or __package__:
    from . import host
else:
    host = SimpleNamespace(**runpy.run_path(str(Path(__file__).with_name("host.py"))))

_CHANNEL = "conda-forge"
_OLDEST_HOSTS = {
    "linux-64": {"__glibc": host.OLDEST_GLIBC, "__linux": "4.18", "__unix": "0"},
    "win-64": {"__win": "10"},
}
_LOCK_LINE = re.compile(r"(([\w-]+)/([\w.+-]+)-([\w.+!]+)-([\w.+]+)\.(?:conda|tar\.bz2))\s+([0-9a-fA-F]{64})")
# Marker files. The first means that we may replace the folder, and the second that the installation is complete.
_STARTED, _FINISHED = ".install-started", ".install-finished"
_TIMEOUT_VARIABLE = "CONDA_REMOTE_READ_TIMEOUT_SECS"  # conda's own setting
_POLL_SECONDS = 0.1


class InstallError(OSError):
    """An environment could not be installed."""


class Package(NamedTuple):
    path: str
    subdir: str
    name: str
    version: str
    build: str
    sha256: str


def read_lock(lock: Path) -> list[Package]:
    packages = []
    for number, line in enumerate(lock.read_text(encoding="utf-8-sig").splitlines(), start=1):
        if match := _LOCK_LINE.fullmatch(line.strip()):
            packages.append(Package(*match.groups()))
        elif line.strip():
            raise ValueError(f"{lock}:{number}: expected `subdir/name-version-build.conda sha256`")
    if not packages:
        raise ValueError(f"{lock} lists no package")
    return packages


def lock_digest(lock: Path) -> str:
    """Names what a lock installs, however its lines are ordered or ended."""
    return hashlib.sha256("".join(sorted(package.sha256.lower() for package in read_lock(lock))).encode()).hexdigest()


def is_installed(lock: Path, prefix: Path) -> bool:
    marker = prefix / _FINISHED
    return marker.is_file() and marker.read_text(encoding="utf-8") == lock_digest(lock)


def is_intact(lock: Path, prefix: Path) -> bool:
    """Whether it is installed and every file is still there, at the size that its package's record gives."""
    try:
        records = [json.loads(path.read_bytes()) for path in (prefix / "conda-meta").glob("*.json")]
        for file in (file for record in records for file in record["paths_data"]["paths"]):
            if file["_path"].endswith(".pyc"):  # Python writes these again
                continue
            size = os.lstat(f"{prefix}/{file['_path']}").st_size
            if file["path_type"] == "hardlink" and size != file.get("size_in_bytes", size):
                return False
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return False
    return len(records) == len(read_lock(lock)) and is_installed(lock, prefix)


def require_supported_platform() -> None:
    if cause := host.unsupported_by_tools():
        raise InstallError(cause)


def install(lock: Path, prefix: Path, package_cache: Path | None = None) -> None:
    """Makes `prefix` hold exactly the locked packages, or repairs it. Safe to interrupt, and to run twice at once.

    Downloads are kept in `package_cache`, by default `pkgs` beside the prefix.
    """
    require_supported_platform()
    prefix = prefix.absolute()
    if is_intact(lock, prefix):
        return
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with host.inherited_lock(prefix.with_name(prefix.name + ".lock")) as held:
        if is_intact(lock, prefix):
            return
        # Packages embed their prefix, so they cannot be unpacked elsewhere and renamed into place.
        _start_afresh(prefix)
        try:
            _unpack_in_child(lock, prefix, package_cache or prefix.with_name("pkgs"), held)
            (prefix / _FINISHED).write_text(lock_digest(lock), encoding="utf-8")
        except BaseException:
            shutil.rmtree(prefix, ignore_errors=True)
            raise


def _start_afresh(prefix: Path) -> None:
    if prefix.exists() and any(prefix.iterdir()):
        if not (prefix / _STARTED).exists():
            raise InstallError(f"{prefix} holds files that gfxforge did not install; name an empty folder")
        # Keep the marker, so that the next run can still replace the folder if this one is killed.
        (prefix / _FINISHED).unlink(missing_ok=True)
        for entry in prefix.iterdir():
            if entry.is_dir() and not entry.is_symlink():
                shutil.rmtree(entry)
            elif entry.name != _STARTED:
                entry.unlink()
    prefix.mkdir(exist_ok=True)
    (prefix / _STARTED).touch()


def _unpack_in_child(lock: Path, prefix: Path, package_cache: Path, held: int) -> None:
    """py-rattler's threads can abort the interpreter at exit, so it gets a process of its own.

    The child inherits the file lock: if this process is killed, no other starts on the prefix until the child ends.
    """
    child = subprocess.run(
        [sys.executable, __file__, "unpack", str(lock), str(prefix), str(package_cache)],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
        pass_fds=[held],
        stdout=subprocess.PIPE,
        text=True,
        check=False,
    )
    if child.returncode:
        cause = child.stdout.strip() or f"the installer ended with status {child.returncode}"
        raise InstallError(f"could not install {lock.name} from {_CHANNEL}: {cause}")


def _channel() -> str:
    mirror = os.environ.get("CONDA_CHANNEL_ALIAS")  # conda's own setting; the lock's hashes hold there too
    return f"{mirror.rstrip('/')}/{_CHANNEL}" if mirror else _CHANNEL


def _timeout() -> float:
    text = os.environ.get(_TIMEOUT_VARIABLE) or "60"
    if not re.fullmatch(r"\d*\.?\d+", text) or not float(text):
        raise ValueError(f"{_TIMEOUT_VARIABLE} is {text!r}, and must be a number of seconds above 0")
    return float(text)


class _Downloads:
    """Follows py-rattler's downloads. Its own time-out is for a whole request, so it would cut off a slow link."""

    def __init__(self, url: str) -> None:
        self._host = urlsplit(url).netloc.rpartition("@")[2]
        self._limit = _timeout()
        self._received: dict[int, int] = {}
        self._open: set[int] = set()
        self._silence = 0.0  # counted in polls, so that time spent suspended is not blamed on the server

    def on_populate_cache_start(self, operation: int, package: str) -> int:
        return operation

    def on_download_start(self, download: int) -> int:
        self._open.add(download)
        self.on_download_progress(download, 0, None)
        return download

    def on_download_progress(self, download: int, received: int, total: int | None) -> None:
        self._received[download], self._silence = received, 0.0

    def on_download_completed(self, download: int) -> None:
        self._open.discard(download)

    async def watch(self, installation: Awaitable[None]) -> None:
        import asyncio

        task, finished = asyncio.ensure_future(installation), False
        while not finished:
            await asyncio.wait([task], timeout=_POLL_SECONDS)
            finished = task.done()
            self._silence += _POLL_SECONDS
            if sys.stderr.isatty() and self._received:
                mebibytes = sum(self._received.copy().values()) / 2**20
                print(f"\rgfxforge: downloaded {mebibytes:.1f} MiB", end="\n" if finished else "", file=sys.stderr)
            if self._open and self._silence > self._limit and not finished:
                raise InstallError(
                    f"timed out: {self._host} sent nothing for {self._limit:g} s ({_TIMEOUT_VARIABLE} sets the limit)"
                )
        task.result()


async def _unpack(lock: Path, prefix: Path, package_cache: Path) -> None:
    import rattler

    base = rattler.Channel(_channel()).base_url
    downloads = _Downloads(base)
    records = []
    for package in read_lock(lock):
        record = rattler.PackageRecord(
            package.name,
            package.version,
            rattler.BuildString(package.build),
            0,
            package.subdir,
            noarch=None if package.subdir != "noarch" else "python" if package.build.startswith("py") else "generic",
            sha256=bytes.fromhex(package.sha256),
        )
        records.append(rattler.RepoDataRecord(record, package.path.partition("/")[2], base + package.path, base))
    installation = rattler.install(
        records,
        prefix,
        # A prefix's files are hard links into this cache, so damage to one is damage to both.
        package_cache=rattler.PackageCache.new_layered([package_cache], validation_mode=rattler.ValidationMode.full()),
        execute_link_scripts=False,
        reporter=downloads,  # type: ignore[arg-type]  # every method is optional
        # Bazel names a fixed one, so that the files hash alike on every machine that shares its cache.
        alternative_target_prefix=os.environ.get("GFXFORGE_EMBEDDED_PREFIX"),
    )
    await downloads.watch(installation)


async def _solve(lock: Path, specs: Sequence[str]) -> None:
    import rattler

    subdir = "linux-64"
    if specs[0].startswith("--subdir="):
        subdir, specs = specs[0].partition("=")[2], specs[1:]
    oldest = [
        rattler.GenericVirtualPackage(rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0"))
        for name, version in _OLDEST_HOSTS[subdir].items()
    ]
    # Nothing reports an index's progress, so its limit is for the whole request.
    gateway = rattler.Gateway(client=rattler.Client(timeout=math.ceil(5 * _timeout())))
    records = await rattler.solve(
        [_channel()], specs, gateway, [rattler.Subdir(subdir), "noarch"], virtual_packages=oldest
    )
    lines = sorted(f"{record.subdir}/{record.file_name} {(record.sha256 or b'').hex()}\n" for record in records)
    lock.write_text("".join(lines), encoding="utf-8")


def _main(arguments: Sequence[str]) -> int:
    import asyncio

    verb, *rest = arguments or [""]
    try:
        if verb == "install" and len(rest) in (2, 3):
            install(*map(Path, rest))
        elif verb == "lock" and len(rest) >= 2:
            asyncio.run(_solve(Path(rest[0]), rest[1:]))
        elif verb == "unpack":
            asyncio.run(_unpack(*map(Path, rest)))
        else:
            raise ValueError(__doc__)
    except KeyboardInterrupt:
        return 130
    except Exception as error:  # py-rattler's errors share no narrower base
        print(error, file=sys.stdout if verb == "unpack" else sys.stderr, flush=True)
        return 2
    return 0


if __name__ == "__main__":
    os._exit(_main(sys.argv[1:]))  # skips the shutdown in which py-rattler can abort
