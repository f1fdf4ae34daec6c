"""Runs LLVM in a spawned process, since it ends the process on a fatal error. That process has the locked llvmlite."""

import atexit
import os
import pickle
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from ..toolchain import locked_llvmlite
from ..toolchain.forking import delaying_fork
from ..toolchain.host import on_fork

_T = TypeVar("_T")


class _Child:
    """Does one piece of work at a time. It is kept, since starting it costs more than most compilations."""

    def __init__(self) -> None:
        path = sys.path if locked_llvmlite.is_importable() else [str(locked_llvmlite.LLVMLITE.site()), *sys.path]
        self._log = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {__name__} import _serve; _serve()"],
            # It needs no BLAS, whose threads take long to start on a large machine.
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, path)), "OMP_NUM_THREADS": "1"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
        )

    def run(self, work: Callable[[], _T]) -> _T | Exception:
        assert self.process.stdin
        assert self.process.stdout
        start, request = self._log.tell(), pickle.dumps((work, dict(os.environ), Path.cwd()))
        try:
            self.process.stdin.write(request)
            self.process.stdin.flush()
            outcome: _T | Exception = pickle.load(self.process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            self._log.seek(start)
            words = self._log.read(500).decode(errors="replace").strip()
            raise ValueError(f"LLVM failed: {words or 'it crashed'}") from None
        return outcome

    def close(self) -> None:
        """In a forked process this only lets go of it, since `Popen` signals nothing that is not its own child."""
        self.process.kill()
        with self._log, suppress(OSError), self.process:
            pass


_idle: list[_Child] = []


@delaying_fork()
def isolated(work: Callable[[], _T]) -> _T:
    """`work()`, or a ValueError with LLVM's last output. `work` must pickle."""
    child = _take()
    try:
        outcome = child.run(work)
    except BaseException:
        child.close()  # after an interrupt, its answer would be taken for that of the next work
        raise
    _idle.append(child)
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def _take() -> _Child:
    with suppress(IndexError):
        while (child := _idle.pop()).process.poll() is not None:
            child.close()
        return child
    return _Child()


def _serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what an interrupt ends
    with os.fdopen(0, "rb") as requests, os.fdopen(os.dup(1), "wb") as outcomes:
        os.dup2(2, 1)
        while requests.peek():
            work, environment, folder = pickle.load(requests)
            os.environ.clear()
            os.environ.update(environment)
            os.chdir(folder)
            try:
                outcome = work()
            except Exception as error:
                outcome = error
            outcomes.write(pickle.dumps(outcome))
            outcomes.flush()


def _close_idle() -> None:
    while _idle:
        _idle.pop().close()


atexit.register(_close_idle)
on_fork(after_in_child=_close_idle)
