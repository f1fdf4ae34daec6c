"""The tuning tables: the shipped one, and the one that `gfxforge tune` writes on a user's machine."""

import json
import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from ..toolchain.storage import cache_dir, data_dir, write_atomically
from .tiling import Tiling

FORMAT_VERSION = 1
SHIPPED = Path(__file__).with_name("tuning.json")
TILING_PATTERN = r"(?:[1-9]\d{0,2}x){5}[1-9]q?a?s?l?"
_LARGEST_FILE = 1 << 20

# By architecture or family, and kernel name.
Table = Mapping[tuple[str, str], Tiling]


def parse_tiling(text: str) -> Tiling:
    """Reads what `str(tiling)` gives."""
    if not re.fullmatch(TILING_PATTERN, text):
        raise ValueError(f"{text!r} is no tiling; one looks like {Tiling(32, 64, 4)}")
    rows, keys, row_waves, key_waves, column_waves, parts = map(int, re.findall(r"\d+", text))
    flags = "q" in text, "a" in text, "s" not in text, "l" not in text
    return Tiling(rows, keys, row_waves, key_waves, column_waves, parts, *flags)


def read_table(path: Path) -> Table:
    if path.stat().st_size > _LARGEST_FILE:
        raise ValueError(f"{path} is no tuning table: it is larger than {_LARGEST_FILE} bytes")
    try:
        stored = json.loads(path.read_bytes())
        if stored["format_version"] != FORMAT_VERSION:
            raise ValueError(f"its format_version is {stored['format_version']!r}, and we read {FORMAT_VERSION}")
        return {
            (target.strip().lower(), name.strip().lower()): parse_tiling(tiling.strip().lower())
            for target, tilings in stored["tilings"].items()
            for name, tiling in tilings.items()
        }
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"cannot read the tuning table {path}: {cause}. Mend it or delete it.") from None


def update_table(path: Path, changes: Table) -> None:
    """Keeps the other entries, also those that another process adds meanwhile."""
    from filelock import FileLock

    for folder in (cache_dir(), path.parent):
        folder.mkdir(parents=True, exist_ok=True)
    with FileLock(cache_dir() / "tuning.lock"):
        _write_table(path, {**(read_table(path) if path.exists() else {}), **changes})
    users_table.cache_clear()


def _write_table(path: Path, table: Table) -> None:
    tilings: dict[str, dict[str, str]] = {}
    for target, name in sorted(table):
        tilings.setdefault(target, {})[name] = str(table[target, name])
    text = json.dumps({"format_version": FORMAT_VERSION, "tilings": tilings}, indent=1)
    write_atomically(path, f"{text}\n".encode())


def users_path() -> Path:
    return data_dir() / "tuning.json"


@cache
def shipped_table() -> Table:
    return read_table(SHIPPED)


@cache
def users_table() -> Table:
    return read_table(users_path()) if users_path().exists() else {}
