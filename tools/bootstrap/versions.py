"""Chooses among the locked Bazels, from the settings that bazelisk reads."""

from __future__ import annotations

import os
import re
from pathlib import Path

from .host import ROOT, THIRD_PARTY, SetupError

_VARIABLE = "USE_BAZEL_VERSION"
_WORKSPACE_FILES = ("MODULE.bazel", "REPO.bazel", "WORKSPACE.bazel", "WORKSPACE")


def locks() -> dict[str, Path]:
    """The lock of each version."""
    return {
        version: lock
        for lock in sorted(THIRD_PARTY.glob("conda/bazel*.lock"))
        for version in re.findall(r"/bazel-([\d.]+)-", lock.read_text(encoding="utf-8"))
    }


def lock_for(folder: Path) -> Path:
    """The lock of the Bazel that a command in `folder` asks for."""
    source, version = _VARIABLE, os.environ.get(_VARIABLE)
    if not version:
        pin = _pin(folder)
        source, version = str(pin), pin.read_text(encoding="utf-8-sig", errors="replace").partition("\n")[0].strip()
    locked = locks()
    if version not in locked:
        raise SetupError(
            f"{source} asks for Bazel {version!r}, and tools/bazel has {', '.join(locked)}; "
            "name one of those, or run your own Bazel"
        )
    return locked[version]


def _pin(folder: Path) -> Path:
    """The `.bazelversion` of the workspace around `folder`, or ours if that has none."""
    roots = (each for each in (folder, *folder.parents) if any((each / name).is_file() for name in _WORKSPACE_FILES))
    pin = next(roots, ROOT) / ".bazelversion"
    return pin if pin.exists() else ROOT / ".bazelversion"
