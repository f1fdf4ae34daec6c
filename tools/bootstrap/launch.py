"""What `tools/bazel` does."""

from __future__ import annotations

import os
import platform
import runpy
import sys
from collections.abc import Sequence
from pathlib import Path

from . import rule_sets, versions
from .host import ROOT, SetupError, cache_dir, cache_path, filled_once, plain_errors
from .install import locked_environment

_OLDEST_PYTHON = (3, 10)  # py-rattler's


def main(arguments: Sequence[str]) -> None:
    with plain_errors():
        _require_supported_host()
        program, *startup = _bazel()
        if list(arguments) == ["--version"]:  # takes no other option
            os.execv(program, [program, *arguments])
        startup += [f"--bazelrc={path}" for path in (_architecture_configs(), rule_sets.bazelrc(Path(program))) if path]
        if os.environ.get("GFXFORGE_CACHE"):
            startup.append(f"--output_user_root={cache_dir() / 'bazel-output'}")
        os.execv(program, [program, *startup, *arguments])


def _require_supported_host() -> None:
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        raise SetupError(
            f"the build is locked for Linux on x86-64; this is {platform.system()} on {platform.machine()}"
        )
    if sys.version_info < _OLDEST_PYTHON:
        oldest = ".".join(map(str, _OLDEST_PYTHON))
        raise SetupError(f"tools/bazel needs Python {oldest} or later; this is {platform.python_version()}")


def _architecture_configs() -> Path:
    """A bazelrc with `--config=<arch>` for each row of the table, so that a new architecture is only that row."""
    table = ROOT / "hardware/architectures.bzl"

    def write(folder: Path) -> None:
        names = runpy.run_path(str(table))["ARCHITECTURES"]
        lines = [f"build:{name} --test_tag_filters=nogpu,{name}\n" for name in names]
        (folder / "bazelrc").write_text("".join(lines), encoding="utf-8")

    return filled_once(cache_path(table), write) / "bazelrc"


def _bazel() -> list[str]:
    """The program and the startup options that it needs."""
    if from_bazelisk := os.environ.get("BAZEL_REAL"):
        return [from_bazelisk]
    prefix = locked_environment(versions.lock_for(Path.cwd()))
    # `bin/bazel` is a shim that splits its arguments at spaces, and only the helper programs of the
    # install base that came in the package can find their libraries.
    [install_base] = (path for path in (prefix / "share/bazel/install").iterdir() if path.is_dir())
    return [str(prefix / "bin/bazel-real"), f"--install_base={install_base}", f"--server_javabase={prefix}/lib/jvm"]
