"""Where gfxforge keeps files between runs, and how it writes them."""

import glob
import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO


def cache_dir() -> Path:
    """What can be made again: the LLVM tools and compiled objects."""
    if chosen := os.environ.get("GFXFORGE_CACHE"):
        return Path(chosen).expanduser()
    import platformdirs

    return platformdirs.user_cache_path("gfxforge")


def data_dir() -> Path:
    """What the user installed, which must outlive a cleared cache."""
    if chosen := os.environ.get("GFXFORGE_HOME"):
        return Path(chosen).expanduser()
    import platformdirs

    return platformdirs.user_data_path("gfxforge")


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is whole. Readers see the old contents or the new, never a part."""
    if path.exists() and not path.is_file():  # such as /dev/stdout, which must be written to and not replaced
        with _blaming(path, path), path.open("wb") as file:
            yield file
        return
    target = path.resolve()
    partial = target.with_name(f"{_partial_stem(target)}{os.urandom(8).hex()}.partial")
    with _blaming(path, partial):
        file = partial.open("xb")
        try:
            with file:
                yield file
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)


@contextmanager
def _blaming(path: Path, written: Path) -> Iterator[None]:
    """A failed write names no file, and a failed opening names one that the user never chose."""
    try:
        yield
    except OSError as error:
        if error.errno is None or error.filename not in (None, str(written)):
            raise
        raise OSError(error.errno, error.strerror, str(path)) from None


def write_atomically(path: Path, data: bytes) -> None:
    write_together({path: data})


def write_together(files: Mapping[Path, bytes]) -> None:
    """Replaces the files in their order, but none until all are written, so that a full disk changes nothing."""
    with ExitStack() as replacements:
        for path, data in reversed(list(files.items())):
            with replacements.enter_context(replacing(path)) as file:  # closed now, since that can fail too
                file.write(data)


def discard_partials(path: Path) -> None:
    """Removes what killed writers of `path` left behind. The caller must know that none is still at work."""
    for partial in path.parent.glob(f"{glob.escape(_partial_stem(path))}*.partial"):
        partial.unlink(missing_ok=True)


def _partial_stem(path: Path) -> str:
    return f".{path.name[:48]}."  # short enough for any file system, however long the name is
