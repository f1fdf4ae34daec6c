"""Runs LLVM in a child process, since it answers a fault of its own by ending the process."""

import os
import pickle
import tempfile
import threading
import warnings
from collections.abc import Callable


def isolated(work: Callable[[], bytes]) -> bytes:
    """`work()`, or a ValueError with LLVM's last words. Beside other threads it cannot fork, for fear of deadlock."""
    if threading.active_count() > 1:
        return work()
    with tempfile.TemporaryFile() as result, tempfile.TemporaryFile() as log:
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # of BLAS's idle threads
            child = os.fork()
        if child == 0:
            try:
                os.dup2(log.fileno(), 2)
                try:
                    pickle.dump(work(), result)
                except Exception as error:
                    pickle.dump(error, result)
                result.flush()
                os._exit(0)
            finally:
                os._exit(1)
        failed = os.waitpid(child, 0)[1]
        for file in (result, log):
            file.seek(0)
        if failed:
            raise ValueError(f"LLVM failed: {log.read(500).decode(errors='replace').strip() or 'it crashed'}")
        outcome: bytes | Exception = pickle.load(result)
    if isinstance(outcome, Exception):
        raise outcome
    return outcome
