"""The one llvmlite that makes machine code. numba decides which version is installed, so ours may be a private copy."""

import csv
import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from functools import cache
from pathlib import Path

from .conda import InstallError
from .forking import delaying_fork
from .host import WHEEL_PLATFORM, file_lock
from .storage import cache_dir

LOCK = Path(__file__).with_name("llvmlite.lock")
LLVM_VERSION = (22, 1, 0)  # that of the locked wheel. Other builds of the same llvmlite link another
_LOCKED_PYTHON = "3.11"  # the wheel is pure ctypes, so every Python can import it


@cache
def locked_version() -> str:
    """Known without llvmlite being installed."""
    return LOCK.read_text(encoding="utf-8").split()[0].partition("==")[2]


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


@delaying_fork()
def private_site() -> Path:
    """A folder in the cache from which the locked one imports. It is installed on first use, and again if damaged."""
    site = cache_dir().absolute() / f"llvmlite-{locked_version()}"
    if not _is_intact(site):
        try:
            site.parent.mkdir(parents=True, exist_ok=True)
            with file_lock(site.with_name(f"{site.name}.lock")):
                if not _is_intact(site):
                    print(f"gfxforge: installing llvmlite {locked_version()} in {site} (once)", file=sys.stderr)
                    _install(site)
        except OSError as error:
            raise InstallError(
                f"could not install llvmlite {locked_version()}: {error}\n Kernels are compiled by that version alone, "
                "and pip fetches it once. Run this again with a network and a writable GFXFORGE_CACHE, or set "
                "PIP_FIND_LINKS to a folder that holds its wheel for Python 3.11."
            ) from None
    return site


def _is_intact(site: Path) -> bool:
    record = site / f"llvmlite-{locked_version()}.dist-info/RECORD"
    try:
        rows = list(csv.reader(record.read_text(encoding="utf-8").splitlines()))
        return bool(rows) and all(not size or (site / name).stat().st_size == int(size) for name, _, size in rows)
    except (OSError, ValueError):
        return False


def _install(site: Path) -> None:
    """pip knows the user's mirrors, and checks the lock's hash."""
    for leftover in site.parent.glob(f".{site.name}.*"):  # of a process that was killed
        shutil.rmtree(leftover, ignore_errors=True)
    with tempfile.TemporaryDirectory(dir=site.parent, prefix=f".{site.name}.") as work:
        wheel = ["--only-binary=:all:", f"--python-version={_LOCKED_PYTHON}", f"--platform={WHEEL_PLATFORM}"]
        options = ["--quiet", "--no-input", "--no-deps", "--require-hashes", "--requirement", str(LOCK), "--dest", work]
        done = subprocess.run(
            [sys.executable, "-P", "-m", "pip", "download", *wheel, *options],
            # These settings are about the environment's own packages.
            env=os.environ | {"PIP_CONSTRAINT": os.devnull, "PIP_REQUIRE_VIRTUALENV": "0"},
            capture_output=True,
            text=True,
            errors="replace",
            check=False,
        )
        if done.returncode:
            raise InstallError(" ".join(done.stderr.strip().splitlines()[-3:]))
        with zipfile.ZipFile(next(Path(work).glob("*.whl"))) as archive:
            archive.extractall(Path(work, "site"))
        shutil.rmtree(site, ignore_errors=True)
        Path(work, "site").rename(site)
