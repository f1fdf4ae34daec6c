"""Tools from a conda lock, which are installed in the cache when they are first run."""

import os
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from . import conda, host
from .forking import delaying_fork
from .storage import cache_dir

_REFUSED, _NOT_STARTED = 1, 127  # a tool's exit status for bad input, and the dynamic loader's


class ToolError(ValueError):
    """A tool refused its input."""


def require_tools(tool: str) -> None:
    if not host.HAS_LLVM_TOOLS:
        raise conda.InstallError(f"this needs the {tool}, which gfxforge has only on Linux; run it under WSL")


@dataclass(frozen=True)
class LockedTools:
    name: str  # of the folder in the cache, and of the variable
    title: str
    lock: Path
    contents: str  # ends the sentence "... a prefix whose"

    @property
    def variable(self) -> str:
        return f"GFXFORGE_{self.name.upper()}"

    @delaying_fork()
    def prefix(self, *, repair: bool = False) -> Path:
        """The conda prefix that the variable names, else the cache's, which is installed on first use.

        With `repair`, it is installed again if a file of the cache's is missing or cut short.
        """
        if chosen := os.environ.get(self.variable):
            return Path(chosen).absolute()
        prefix = cache_dir().absolute() / f"{self.name}-{conda.lock_digest(self.lock)[:12]}"
        if not (conda.is_intact if repair else conda.is_installed)(self.lock, prefix):
            conda.require_supported_platform()
            print(f"gfxforge: installing {self.title} in {prefix} ({'repair' if repair else 'once'})", file=sys.stderr)
            try:
                conda.install(self.lock, prefix)
            except OSError as error:
                raise conda.InstallError(
                    f"{error}\n gfxforge fetches {self.title} once. Run this again with a network and a writable "
                    f"GFXFORGE_CACHE, or set CONDA_CHANNEL_ALIAS to a mirror, or set {self.variable} to a prefix "
                    f"whose {self.contents}."
                ) from None
        return prefix

    @delaying_fork()  # a forked child would hold the pipes open
    def run(
        self,
        tool: str,
        locate: Callable[[Path], Path],
        arguments: Sequence[str],
        stdin: bytes,
        *,
        loader: Sequence[str] = (),
        env: Mapping[str, str] | None = None,
    ) -> bytes:
        """The output of the file that `locate` finds in the prefix: a program, or a library that `loader` runs."""
        require_tools(tool)
        for repair in (False, True):
            prefix = self.prefix(repair=repair)
            file = locate(prefix)
            try:
                command = [*loader, str(file), *arguments]
                done = subprocess.run(command, input=stdin, env=env, capture_output=True, check=False)
            except OSError as error:
                status, cause = _NOT_STARTED, error.strerror
            else:
                if not done.returncode:
                    return done.stdout
                words = done.stderr.decode(errors="replace").partition("PLEASE submit")[0]  # LLVM's stack follows
                status, cause = done.returncode, "\n".join(words.splitlines()[:6])
            if status == _REFUSED:  # any other status may come from a damaged installation
                break
        if status != _NOT_STARTED:
            raise ToolError(f"the {tool} failed: {cause or f'status {status}'}")
        fault = f"cannot start ({cause})" if file.exists() else "is missing"
        if os.environ.get(self.variable):
            remedy = f"correct or unset {self.variable}, or under Bazel run `tools/bazel clean --expunge`"
        else:
            remedy = f"delete {prefix}"
        raise conda.InstallError(f"the {tool} {file} {fault}; {remedy}")
