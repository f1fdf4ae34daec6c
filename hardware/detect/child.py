"""Asks a question in another process, since a bad driver can crash or hang whoever loads it."""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

_T = TypeVar("_T")
_SECONDS_TO_DIE = 2


class NoAnswerError(OSError):
    """The child crashed or hung."""


class HungError(NoAnswerError):
    """The child gave no answer in time, and was killed."""


def ask_child(question: Callable[[], _T], timeout_s: float) -> _T:
    """`question()`, which must pickle, as must its answer."""
    # Files, because a pipe would be waited on for as long as any descendant holds it.
    with tempfile.TemporaryFile() as request, tempfile.TemporaryFile() as reply, tempfile.TemporaryFile() as log:
        pickle.dump(question, request)
        request.seek(0)
        child = subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {__name__} import _answer; _answer()"],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "PYTHONIOENCODING": "utf-8"},
            stdin=request,
            stdout=reply,
            stderr=log,
        )
        try:
            status = child.wait(timeout_s)
        except subprocess.TimeoutExpired:
            raise HungError(f"it gave no answer in {timeout_s:g} s") from None
        finally:
            child.kill()
            with suppress(subprocess.TimeoutExpired):  # a process that is stuck inside the driver does not die
                child.wait(_SECONDS_TO_DIE)
        reply.seek(0)
        if status == 0 and (data := reply.read()):
            answer: _T = pickle.loads(data)
            return answer
        log.seek(0)
        last_line = log.read().decode(errors="replace").strip().splitlines()[-1:]
    cause = signal.strsignal(-status) if status < 0 else f"exit status {status if status < 256 else hex(status)}"
    raise NoAnswerError(": ".join([f"it ended its process ({cause})", *last_line]))


def _answer() -> None:
    # Native libraries print to file descriptor 1, so the answer needs one of its own.
    with os.fdopen(os.dup(1), "wb") as reply:
        os.dup2(2, 1)
        pickle.dump(pickle.load(sys.stdin.buffer)(), reply)
    os._exit(0)  # torch's teardown is slow
