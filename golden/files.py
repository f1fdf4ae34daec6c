"""Reading the small text files that describe golden data, however an editor saved them."""

import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

MAX_TEXT_BYTES = 1 << 20


class GoldenError(ValueError):
    """Golden data that cannot be used. The message names the file."""


def read_text(path: Path, limit: int = MAX_TEXT_BYTES) -> str:
    """UTF-8 or UTF-16, with or without a byte-order mark."""
    if not path.is_file():
        raise GoldenError(f"{path} is {'not a file' if path.exists() else 'missing'}")
    if (size := path.stat().st_size) > limit:
        raise GoldenError(f"{path} has {size:,} bytes, and the limit is {limit:,}")
    data = path.read_bytes()
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise GoldenError(f"{path} is not UTF-8 or UTF-16 text: {error}") from None


def read_json(path: Path, limit: int = MAX_TEXT_BYTES) -> dict[str, Any]:
    text = read_text(path, limit)
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise GoldenError(f"{path} is not valid JSON: {error}") from None
    if not isinstance(document, dict):
        raise GoldenError(f"{path} must hold a JSON object")
    return document


def require_version(path: Path, document: Mapping[str, Any], known: int) -> None:
    """A file with no `format_version` is from before there was one, and reads as version 1."""
    found = document.get("format_version", 1)
    if found not in range(1, known + 1):
        raise GoldenError(f"{path} has format_version {found!r}, and this gfxforge reads up to {known}")


def files_under(folder: Path) -> Iterator[Path]:
    """Every file, outside hidden folders. A folder that cannot be listed is an error, and a linked one is entered."""

    def fail(error: OSError) -> None:
        raise error

    entered = {folder.resolve()}
    for parent, folders, names in os.walk(folder, onerror=fail, followlinks=True):
        places = {Path(parent, name).resolve(): name for name in folders if not name.startswith(".")}
        folders[:] = sorted(name for place, name in places.items() if place not in entered)
        entered.update(places)
        yield from (Path(parent, name) for name in sorted(names) if not name.startswith("."))


def nearest(start: Path, name: str) -> Path | None:
    """The file or folder of that name in `start`, or in the closest folder above it."""
    folder = start.resolve()
    return next((found for above in (folder, *folder.parents) if (found := above / name).exists()), None)
