"""Downloads and unpacks Debian packages with private lists or from a lock. Needs no root and installs nothing."""

from __future__ import annotations

import re
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path

from .host import SetupError, run

SUITE = "forky"
_TIMEOUT_SECONDS = 30
_APT_HELPER = "/usr/lib/apt/apt-helper"
_KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")


def find_mirror() -> str | None:
    """The Debian mirror that this machine's apt uses, if it has one."""
    if not (shutil.which("apt-get") and _KEYRING.exists()):
        return None
    uris = run("apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)").split()
    return next((uri for uri in uris if uri.rstrip("/").endswith("/debian")), None)


def unpack(mirror: str, packages: Iterable[str], root: Path) -> None:
    """With their dependencies."""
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
            "Acquire::Retries": 1,
            "Acquire::http::Timeout": _TIMEOUT_SECONDS,
            "APT::Update::Error-Mode": "any",
            "Debug::NoLocking": "true",
        }
        apt = ["apt-get", "-qq", *(f"-o{key}={value}" for key, value in settings.items())]
        try:
            for command in (["update"], ["install", "--download-only", "--no-install-recommends", *packages]):
                run(*apt, *command, cwd=work / "archives", env={"LC_ALL": "C"})
        except SetupError as error:
            if "Connection failed" not in str(error):  # apt's only message for a server that does not answer
                raise
            cause = f"the mirror took the connection, and then closed it or timed out after {_TIMEOUT_SECONDS} s"
            raise SetupError(f"{error}\n{cause}") from None
        for package in sorted((work / "archives").glob("*.deb")):
            run("dpkg-deb", "--extract", package, root)


def write_lock(lock: Path, packages: Iterable[str]) -> None:
    """A line `pool/file sha256` for each, at the version that this machine's apt would install."""
    records = run("apt-cache", "show", "--no-all-versions", *packages)
    files, hashes = (re.findall(rf"^{field}: (.*)", records, re.MULTILINE) for field in ("Filename", "SHA256"))
    lock.write_text("".join(sorted(f"{file} {sha256}\n" for file, sha256 in zip(files, hashes))), encoding="utf-8")  # noqa: B905


def unpack_locked(lock: Path, root: Path) -> None:
    """Exactly the packages of the lock. apt checks their hashes."""
    if (mirror := find_mirror()) is None:
        raise SetupError(f"the packages of {lock.name} need a machine whose apt has a Debian mirror")
    # As root, apt would change to the user `_apt`, whom Bazel's sandbox does not have.
    apt = [_APT_HELPER, f"-oAcquire::http::Timeout={_TIMEOUT_SECONDS}", "-oAPT::Sandbox::User=root"]
    with tempfile.TemporaryDirectory() as work:
        for file, sha256 in (line.split() for line in lock.read_text(encoding="utf-8").splitlines()):
            package = Path(work, Path(file).name)
            run(*apt, "download-file", f"{mirror.rstrip('/')}/{file}", package, f"SHA256:{sha256}")
            run("dpkg-deb", "--extract", package, root)
