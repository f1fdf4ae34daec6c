"""`gfxforge cache`."""

from pathlib import Path
from typing import Annotated

import typer

from .common import AsJson, new_app, print_json, print_lines, print_table

app = new_app()


@app.command()
def show_cache(
    clear: Annotated[bool, typer.Option("--clear", help="Remove the compiled objects.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show the cache of compiled objects, or clear it."""
    from ..runtime.objects import cache

    limit, folder = cache.size_limit(), cache.folder()
    removed = len(cache.shrink(0)) if clear else 0
    objects, others = cache.stored_objects(), _bytes_outside(folder)
    size = sum(each.size for each in objects)
    if as_json:
        counts = {"objects": len(objects), "bytes": size, "limit_bytes": limit, "removed": removed}
        print_json({"folder": str(folder.parent), **counts, "other_bytes": others})
        return
    print_lines(*([f"Removed {removed} object(s)."] if clear else []), f"The cache is {folder.parent}")
    rows = [
        (f"{len(objects)} compiled object(s)", _mib(size), f"of {_mib(limit)}, which {cache.LIMIT_VARIABLE} sets"),
        ("Tools and downloads", _mib(others), "delete the folder to remove them"),
    ]
    print_table(rows, indent="  ")


def _bytes_outside(objects: Path) -> int:
    """The tools are hard links into their downloads, so each file counts once."""
    files = (path.lstat() for path in objects.parent.rglob("*") if path.parent != objects and path.is_file())
    return sum({file.st_ino: file.st_size for file in files}.values())


def _mib(size: int) -> str:
    return f"{size / 2**20:.1f} MiB"
