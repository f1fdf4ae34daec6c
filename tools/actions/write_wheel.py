"""Builds the wheel that `pip install .` would, with releases and their listings added to the sources."""

import contextlib
import io
import os
import shutil
import sys
import tempfile
from argparse import ArgumentParser, Namespace
from pathlib import Path

from setuptools.build_meta import build_wheel

from gfxforge.runtime.objects import installed
from gfxforge.runtime.objects.release import Release
from gfxforge.toolchain import listings

_PYPI_LIMIT = 100_000_000  # bytes in one file
_ZIP_EPOCH = "315532800"  # 1980, for the same bytes on every day


def _stage(options: Namespace, tree: Path) -> None:
    package = Path(listings.__file__).parents[1]
    copies = {path: path for path in options.sources}
    for path in options.releases:
        copies[installed.SHIPPED.relative_to(package) / f"{Release(path).manifest.arch}.zip"] = path
    for target, source in copies.items():
        (tree / target).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, tree / target)
    listings.merge_listings(tree / listings.SHIPPED.relative_to(package), options.listings)


def main() -> None:
    parser = ArgumentParser()
    parser.add_argument("output", type=Path)
    for name in ("sources", "releases", "listings"):
        parser.add_argument(f"--{name}", type=Path, nargs="+", required=True)
    options = parser.parse_args()
    os.environ["SOURCE_DATE_EPOCH"] = _ZIP_EPOCH
    os.umask(0o022)
    with tempfile.TemporaryDirectory() as tree:
        _stage(options, Path(tree))
        with contextlib.chdir(tree), contextlib.redirect_stdout(io.StringIO()):
            built = Path(tree, "dist", build_wheel("dist", {"--global-option": ["--quiet"]}))
        if built.name != options.output.name:
            sys.exit(f"pyproject.toml gives {built.name}, and MODULE.bazel {options.output.name}")
        if (size := built.stat().st_size) > _PYPI_LIMIT:
            sys.exit(f"the wheel has {size} bytes, and PyPI takes at most {_PYPI_LIMIT}")
        shutil.copyfile(built, options.output)


if __name__ == "__main__":
    main()
