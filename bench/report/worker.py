"""Runs steps in another process, which may crash or hang."""

import faulthandler
import os
import pickle
import pkgutil
import queue
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import IO, Any

from .privacy import scrubbed

Fields = dict[str, Any]  # of a `Step`
Note = Callable[[Fields], None]  # records what is known before something that may not return

_GREETING = b"gfxforge answers\n"
_DYING_SECONDS = 10  # a process that waits in the GPU's driver may never die
_ORPHAN_SECONDS = 30
_LAST_WORDS = re.compile(r"fault|error|exception|abort|assert|hang|HSA_STATUS", re.IGNORECASE)


class Worker:
    """A process that starts when it is needed, and serves steps until it is stopped."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._child: _Child | None = None

    def call(self, function: str, *args: object, note: Note = lambda _: None) -> Fields:
        """`function` is `module:name` in this package. It takes a `Note` and `args`, and its fields have a status."""
        child = self._child = self._child or _Child()
        deadline = time.monotonic() + self._timeout
        child.send((function, args, self._timeout))
        while time.monotonic() < deadline:
            try:
                fields = child.answers.get(timeout=0.1)  # on Windows, Ctrl-C does not end a wait
            except queue.Empty:
                if child.process.poll() is None or not child.has_said_all():
                    continue
                return {"status": "crashed", "detail": f"the process {child.ending()}{child.last_words()}"}
            if "status" in fields:
                return fields
            note(fields)
        return {"status": "hung", "detail": f"no answer in {self._timeout:g} s{child.last_words()}"}

    def stop(self) -> None:
        child, self._child = self._child, None
        if child:
            child.kill()


class _Child:
    def __init__(self) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._step_starts_at = 0
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
        )
        self.answers: queue.SimpleQueue[Fields] = queue.SimpleQueue()
        self._reader = threading.Thread(target=self._read, args=[self.process.stdout], daemon=True)
        self._reader.start()

    def send(self, request: object) -> None:
        assert self.process.stdin
        self._step_starts_at = os.fstat(self._log.fileno()).st_size
        with suppress(OSError):  # it has died, which the caller will find
            pickle.dump(request, self.process.stdin)
            self.process.stdin.flush()

    def _read(self, pipe: IO[bytes]) -> None:
        with pipe, suppress(EOFError, OSError, pickle.UnpicklingError):
            while pipe.readline() not in (_GREETING, b""):  # what start-up scripts printed
                pass
            while True:
                self.answers.put(pickle.load(pipe))

    def has_said_all(self) -> bool:
        self._reader.join(1)
        return self.answers.empty()

    def ending(self) -> str:
        code = self.process.returncode
        if code < 0:
            return f"was ended by signal {-code} ({signal.strsignal(-code)})"
        return f"ended with status {code if code < 256 else hex(code)}"

    def last_words(self) -> str:
        """A GPU's runtime prints the fault before it aborts."""
        self._log.seek(max(self._step_starts_at, os.fstat(self._log.fileno()).st_size - 8192))
        lines = [line for line in self._log.read().decode(errors="replace").splitlines() if _LAST_WORDS.search(line)]
        return "".join(f"; {scrubbed(line)[:300]}" for line in lines[-3:])

    def kill(self) -> None:
        assert self.process.stdin
        self.process.kill()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(_DYING_SECONDS)
        with suppress(OSError):
            self.process.stdin.close()
        self._log.close()


def serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what Ctrl-C does
    # Native libraries print to file descriptor 1, so the answers need one of their own.
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    answers.write(b"\n" + _GREETING)

    def answer(fields: Fields) -> None:
        pickle.dump(fields, answers)
        answers.flush()

    while sys.stdin.buffer.peek():  # type: ignore[union-attr]
        function, args, timeout = pickle.load(sys.stdin.buffer)
        faulthandler.dump_traceback_later(timeout + _ORPHAN_SECONDS, exit=True)  # in case the parent is killed
        try:
            fields = pkgutil.resolve_name(f"{__package__}.{function}")(answer, *args)
        except Exception as error:
            fields = {"status": "error", "detail": _described(error)}
        faulthandler.cancel_dump_traceback_later()
        answer(fields)


def _described(error: Exception) -> str:
    """With the last lines of gfxforge that it passed through, by module and not by path."""
    frames = [(frame.f_globals.get("__name__", ""), line) for frame, line in traceback.walk_tb(error.__traceback__)]
    ours = [f"{module}:{line}" for module, line in frames if module.startswith("gfxforge.")]
    return f"{type(error).__name__}: {scrubbed(str(error))[:700]} (at {', '.join(ours[-3:])})"
