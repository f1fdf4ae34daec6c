"""The releases that `gfxforge install` has put on this machine, and those that came in the wheel."""

import hashlib
import warnings
from collections.abc import Callable, Iterator
from functools import lru_cache
from pathlib import Path

from ...hardware.arch import Arch, get_arch
from ...toolchain.storage import data_dir, write_atomically
from .manifest import Entry
from .release import DamagedObjectError, Release, ReleaseError

SHIPPED = Path(__file__).with_name("releases")  # only a wheel has it


class UnusableReleaseWarning(RuntimeWarning):
    """An installed release, or a part of it, was ignored."""


def install(path: Path) -> Release:
    """Checks every object of a release zip, then installs it in one step. Returns the installed copy."""
    release = Release(path)
    for entry in release.manifest.entries:
        release.read_object(entry)
    # A rebuilt release replaces its earlier copy. One with other files or conventions stays beside it.
    contents = sorted(map(_identity, release.manifest.entries))
    target = _folder(release.manifest.arch) / f"{hashlib.sha256(repr(contents).encode()).hexdigest()[:16]}.zip"
    target.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(target, release.data)
    return Release(target)


def installed_releases(arch: Arch) -> Iterator[Release]:
    """The latest installed first, and the wheel's last."""
    stamps = [(path.stat().st_mtime_ns, path) for path in _folder(arch.name).glob("*.zip") if path.is_file()]
    shipped = [(0, path)] if (path := SHIPPED / f"{arch.name}.zip").is_file() else []
    for stamp, path in sorted(stamps, reverse=True) + shipped:
        try:
            yield _open(path, stamp)
        except (ReleaseError, OSError) as error:
            warn_unusable(error)


def find_installed(arch: Arch, wanted: Callable[[Entry], bool]) -> bytes | None:
    """The first intact object whose entry matches."""
    for release in installed_releases(arch):
        for entry in filter(wanted, release.manifest.entries):
            try:
                return release.read(entry)
            except DamagedObjectError as error:
                warn_unusable(error)
    return None


def installed_object(arch: str | Arch, file: str) -> bytes:
    """An object by its path in a release, such as a texture pass, translated PTX or another repository's kernel."""
    found = find_installed(get_arch(arch), lambda entry: entry.file == file)
    if found is None:
        raise ValueError(f"no release installed for {arch} holds {file}")
    return found


def warn_unusable(cause: object) -> None:
    warnings.warn(f"{cause}. Run `gfxforge install` again, or delete that file.", UnusableReleaseWarning, stacklevel=1)


def _identity(entry: Entry) -> str:
    """Gives a version 1 release the name that it has always been installed under."""
    return f"{entry.file} {entry.sources or entry.convention if entry.kind == 'catalogue' else None}"


def _folder(arch: str) -> Path:
    return data_dir() / "releases" / arch


@lru_cache(maxsize=16)
def _open(path: Path, stamp: int) -> Release:
    """`stamp` is part of the key, so that a replaced file is read again."""
    return Release(path)
