"""Downloads and unpacks Debian packages with private lists. Needs no root and installs nothing."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path

from .host import run

SUITE = "forky"
_KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")


def find_mirror() -> str | None:
    """The Debian mirror that this machine's apt uses, if it has one."""
    if not (shutil.which("apt-get") and _KEYRING.exists()):
        return None
    uris = run("apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)").split()
    return next((uri for uri in uris if uri.rstrip("/").endswith("/debian")), None)


def unpack(mirror: str, packages: Iterable[str], root: Path, *, with_dependencies: bool = False) -> None:
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        for folder in ("lists/partial", "archives/partial", "empty"):
            (work / folder).mkdir(parents=True)
        (work / "status").touch()
        (work / "sources.list").write_text(f"deb [signed-by={_KEYRING}] {mirror} {SUITE} main\n", encoding="utf-8")
        settings = {
            "Dir::Etc::sourcelist": work / "sources.list",
            "Dir::Etc::sourceparts": work / "empty",
            "Dir::State::lists": work / "lists",
            "Dir::State::status": work / "status",
            "Dir::Cache": work,
            "Acquire::Languages": "none",
            "APT::Update::Error-Mode": "any",
            "Debug::NoLocking": "true",
        }
        apt = ["apt-get", "-qq", *(f"-o{key}={value}" for key, value in settings.items())]
        run(*apt, "update")
        fetch = ["install", "--download-only", "--no-install-recommends"] if with_dependencies else ["download"]
        run(*apt, *fetch, *packages, cwd=work / "archives")
        for package in sorted((work / "archives").glob("*.deb")):
            run("dpkg-deb", "--extract", package, root)
