"""`gfxforge install`."""

from pathlib import Path
from typing import Annotated

import typer

from .common import AsJson, new_app, print_json, print_lines

app = new_app()


@app.command()
def install_release(release: Annotated[Path, typer.Argument(help="A release zip.")], as_json: AsJson = False) -> None:
    """Install a release zip, so that its kernels need no compiler and no network."""
    from ..runtime.installed import install

    installed = install(release)
    arch, files = installed.manifest.arch, [entry.file for entry in installed.manifest.entries]
    if as_json:
        print_json({"arch": arch, "path": str(installed.path), "objects": files})
    else:
        print_lines(f"Installed {len(files)} object(s) for {arch} as {installed.path}")
