"""Has Triton compile kernels for AMD architectures, which needs no GPU."""

import importlib
import os
import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from subprocess import PIPE

from ..hardware.arch import Arch
from ..runtime.device import Device, Dimensions
from .published.measurement import Launch

OLDER_TRITON = "GFXFORGE_TRITON36"


@dataclass(frozen=True)
class Request:
    module: str
    function: str
    types: Mapping[str, str]  # of the run-time arguments, in order; a trailing `:16` promises a multiple of 16
    constants: Mapping[str, object] = field(default_factory=dict)
    options: Mapping[str, object] = field(default_factory=dict)  # num_warps, num_stages, ...
    far: tuple[str, ...] = ()  # pointers to 2 GiB or more, which buffer instructions cannot span


@dataclass(frozen=True)
class TritonObject:
    hsaco: bytes = field(repr=False)
    name: str
    threads: int
    shared_bytes: int
    seconds: float

    def launch(self, device: Device, grid: Dimensions, *args: object) -> None:
        self.bound(grid, *args).run(device)

    def bound(self, grid: Dimensions, *args: object) -> Launch:
        """Triton's kernels take two more pointers, to scratch memory that these do not use."""
        return Launch(self.hsaco, self.name, grid, self.threads, [*args, None, None], self.shared_bytes)


class Compiler:
    """Triton in a process of its own, with an empty cache and with `knobs` in its environment.

    `older` asks for Triton 3.6, from $GFXFORGE_TRITON36. RDNA1 and RDNA2 always need it.
    """

    def __init__(self, arch: Arch, *, older: bool = False, knobs: Mapping[str, str] | None = None) -> None:
        path = list(sys.path)
        if older or arch.isa == "gfx10":
            if not os.environ.get(OLDER_TRITON):
                why = "this kernel needs Triton 3.6" if older else f"Triton 3.9 refuses {arch}"
                raise ValueError(
                    f"{why}: run `pip install --no-deps --target DIR triton==3.6.0` and set {OLDER_TRITON}=DIR"
                )
            path.insert(0, os.environ[OLDER_TRITON])
        self._arch, self._cache = arch, tempfile.TemporaryDirectory()
        self._process: subprocess.Popen[bytes] | None = None
        places = dict.fromkeys(("TRITON_CACHE_DIR", "TRITON_HOME"), self._cache.name)
        self._environment = {**os.environ, **(knobs or {}), **places, "PYTHONPATH": os.pathsep.join(path)}

    def compile_all(self, requests: Sequence[Request]) -> list[TritonObject]:
        log = Path(self._cache.name, "log")
        if self._process is None:
            command = [sys.executable, "-c", f"from {__name__} import _serve; _serve()"]
            with log.open("wb") as errors:
                self._process = subprocess.Popen(command, stdin=PIPE, stdout=PIPE, stderr=errors, env=self._environment)
        assert self._process.stdin and self._process.stdout
        try:
            pickle.dump((requests, self._arch), self._process.stdin)
            self._process.stdin.flush()
            objects: list[TritonObject] = pickle.load(self._process.stdout)
        except (EOFError, BrokenPipeError):
            self._stop()
            raise ValueError(f"Triton failed for {self._arch}: {log.read_text(errors='replace')[-1500:]}") from None
        return objects

    def _stop(self) -> None:
        if self._process:
            self._process.kill()
            self._process.communicate()
        self._process = None

    def __enter__(self) -> "Compiler":
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()
        self._cache.cleanup()


def compile_all(
    requests: Sequence[Request], arch: Arch, *, older: bool = False, knobs: Mapping[str, str] | None = None
) -> list[TritonObject]:
    with Compiler(arch, older=older, knobs=knobs) as compiler:
        return compiler.compile_all(requests)


def _serve() -> None:
    with os.fdopen(os.dup(1), "wb") as results:
        os.dup2(2, 1)  # whatever Triton prints must not mix with them
        while sys.stdin.buffer.peek():  # type: ignore[union-attr]
            requests, arch = pickle.load(sys.stdin.buffer)
            pickle.dump([_compile(request, arch) for request in requests], results)
            results.flush()


def _compile(request: Request, arch: Arch) -> TritonObject:
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    function = getattr(importlib.import_module(request.module), request.function)
    signature = {name: request.types.get(name, "constexpr").removesuffix(":16") for name in function.arg_names}
    aligned, near = ["tt.divisibility", 16], ["tt.pointer_range", 32]
    hints = {
        (function.arg_names.index(name),): [aligned, near]
        if kind.startswith("*") and name not in request.far
        else [aligned]
        for name, kind in request.types.items()
        if kind.endswith(":16")
    }
    source = ASTSource(function, signature, dict(request.constants), hints)
    start = time.perf_counter()
    compiled = triton.compile(source, GPUTarget("hip", arch.name, arch.wave_size), dict(request.options))
    metadata = compiled.metadata
    threads = metadata.num_warps * arch.wave_size
    return TritonObject(compiled.asm["hsaco"], metadata.name, threads, metadata.shared, time.perf_counter() - start)
