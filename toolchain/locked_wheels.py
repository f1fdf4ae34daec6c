"""Wheels that pip fetches into the cache when they are first needed, by their hashes. Each is kept to itself."""

import csv
import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

from .conda import InstallError
from .forking import delaying_fork
from .host import WHEEL_PLATFORM, file_lock
from .storage import cache_dir

_LOCKED_PYTHON = "3.11"  # these wheels hold no extension module, so every Python can use them


@dataclass(frozen=True)
class LockedWheel:
    name: str
    purpose: str  # a sentence, without its full stop
    kept: str = "*"  # a pattern for the files that are unpacked

    @property
    def lock(self) -> Path:
        return Path(__file__).with_name(f"{self.name}.lock")

    @cached_property
    def version(self) -> str:
        return self.lock.read_text(encoding="utf-8").split()[0].partition("==")[2]

    @delaying_fork()
    def site(self) -> Path:
        """The folder that holds its files. It is installed on first use, and again if damaged."""
        site = cache_dir().absolute() / f"{self.name}-{self.version}"
        if not self._is_intact(site):
            try:
                site.parent.mkdir(parents=True, exist_ok=True)
                with file_lock(site.with_name(f"{site.name}.lock")):
                    if not self._is_intact(site):
                        print(f"gfxforge: installing {self.name} {self.version} in {site} (once)", file=sys.stderr)
                        self._install(site)
            except OSError as error:
                raise InstallError(
                    f"could not install {self.name} {self.version}: {error}\n {self.purpose}, and pip fetches it "
                    "once. Run this again with a network and a writable GFXFORGE_CACHE, or set PIP_FIND_LINKS to a "
                    f"folder that holds its wheel for Python {_LOCKED_PYTHON}."
                ) from None
        return site

    @property
    def _record(self) -> str:
        return f"{self.name}-{self.version}.dist-info/RECORD"

    def _is_intact(self, site: Path) -> bool:
        try:
            rows = csv.reader((site / self._record).read_text(encoding="utf-8").splitlines())
            sizes = {name: int(size) for name, _, size in rows if size and fnmatchcase(name, self.kept)}
            return bool(sizes) and all((site / name).stat().st_size == size for name, size in sizes.items())
        except (OSError, ValueError):
            return False

    def _install(self, site: Path) -> None:
        """pip knows the user's mirrors, and checks the lock's hash."""
        for leftover in site.parent.glob(f".{site.name}.*"):  # of a process that was killed
            shutil.rmtree(leftover, ignore_errors=True)
        with tempfile.TemporaryDirectory(dir=site.parent, prefix=f".{site.name}.") as work:
            wheel = ["--only-binary=:all:", f"--python-version={_LOCKED_PYTHON}", f"--platform={WHEEL_PLATFORM}"]
            options = ["--quiet", "--no-input", "--no-deps", "--require-hashes", "--requirement", str(self.lock)]
            done = subprocess.run(
                [sys.executable, "-P", "-m", "pip", "download", *wheel, *options, "--dest", work],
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
                names = [name for name in archive.namelist() if fnmatchcase(name, self.kept) or name == self._record]
                archive.extractall(Path(work, "site"), names)
            shutil.rmtree(site, ignore_errors=True)
            Path(work, "site").rename(site)
