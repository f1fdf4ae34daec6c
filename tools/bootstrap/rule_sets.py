"""Finds rules_python, rules_pkg and what they need: in Debian's packages, or else in the Bazel Central Registry."""

from __future__ import annotations

import hashlib
import json
import os
import shlex
from collections.abc import Mapping
from pathlib import Path

from . import debian
from .host import THIRD_PARTY, SetupError, cache_path, filled_once, say

LOCK = THIRD_PARTY / "debian_rules.json"
SOURCE_VARIABLE = "GFXFORGE_BAZEL_RULES"

# Named by bazel_tools or rules_python, and never loaded by a build that is all Python.
_UNUSED_MODULES = ("apple_support", "buildozer", "protobuf", "zlib")

Lock = Mapping[str, Mapping[str, str]]


def bazelrc() -> Path | None:
    """The options that give Bazel Debian's rule sets, or None if it is to use its own registry."""
    source = os.environ.get(SOURCE_VARIABLE, "").lower()
    if source not in ("", "debian", "registry"):
        raise SetupError(f"{SOURCE_VARIABLE} is {source!r}; it may be `debian` or `registry`")
    if source == "registry":
        return None
    folder = cache_path(LOCK)
    if not folder.is_dir():
        mirror = debian.find_mirror()
        if mirror is None:
            if source == "debian":
                raise SetupError(f"{SOURCE_VARIABLE} asks for Debian's rule sets, and apt has no Debian mirror")
            return None
        filled_once(folder, lambda partial: _install(mirror, partial, folder))
    return folder / "bazelrc"


def tree_hash(folder: Path) -> str:
    """Unlike a package's own hash, this survives a rebuild of the package that changes none of its files."""
    digest = hashlib.sha256()
    for path in sorted(folder.rglob("*")):
        if path.is_symlink() or path.is_file():
            data = os.fsencode(path.readlink()) if path.is_symlink() else path.read_bytes()
            digest.update(f"{path.relative_to(folder)}\0{hashlib.sha256(data).hexdigest()}\0".encode())
    return digest.hexdigest()


def module_folder(root: Path, row: Mapping[str, str]) -> Path:
    return root / "usr/share/bazel" / row["dir"]


def check_unpacked(lock: Lock, root: Path) -> None:
    for row in lock.values():
        if tree_hash(module_folder(root, row)) != row["tree_sha256"]:
            raise SetupError(
                f"{row['deb']} in Debian {debian.SUITE} is no longer the one in {LOCK.name}. Review the change and run "
                f"`tools/relock rules`, or set {SOURCE_VARIABLE}=registry to use the Bazel Central Registry."
            )


def _install(mirror: str, partial: Path, final: Path) -> None:
    say(f"fetching Bazel's rule sets from Debian {debian.SUITE}")
    lock: Lock = json.loads(LOCK.read_text(encoding="utf-8"))
    debian.unpack(mirror, [row["deb"] for row in lock.values()], partial)
    check_unpacked(lock, partial)
    for name in _UNUSED_MODULES:
        (partial / name).mkdir()
        (partial / name / "BUILD").touch()
        (partial / name / "MODULE.bazel").write_text(f'module(name = "{name}")\n', encoding="utf-8")
    extension = "buildozer_binary = module_extension(lambda ctx: None)\n"
    (partial / "buildozer/buildozer_binary.bzl").write_text(extension, encoding="utf-8")

    # An override answers for every version that is asked for, so the registry can be empty.
    (partial / "registry").mkdir()
    modules = {name: module_folder(final, row) for name, row in lock.items()}
    modules.update({name: final / name for name in _UNUSED_MODULES})
    options = [f"--registry={(final / 'registry').as_uri()}", "--lockfile_mode=off"]
    options += [f"--override_module={name}={path}" for name, path in modules.items()]
    (partial / "bazelrc").write_text("".join(f"common {shlex.quote(option)}\n" for option in options), encoding="utf-8")
