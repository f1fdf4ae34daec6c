"""Serves a build action once, or as a persistent worker that by default forks for each request.

Modules are imported once. A fork keeps an abort in LLVM from ending the worker, and keeps what one request loaded or
cached from reaching the next.
"""

import gc
import importlib
import io
import json
import os
import signal
import sys
import tempfile
import traceback
from collections.abc import Callable, Sequence
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

OBJECT_READERS = ("elftools.elf.elffile", "msgpack")

Action = Callable[[list[str]], None]


def serve(
    action: Action, expected: tuple[type[Exception], ...] = (), modules: Sequence[str] = (), *, forks: bool = True
) -> None:
    """Runs `action`. A ValueError, or an error in `expected`, is reported as one message with no traceback.

    `modules` are those that it imports late, which a worker imports beforehand. Without `forks`, what one
    request has cached serves the next.
    """
    gc.set_threshold(50_000)  # compiling and decoding make many objects, and little garbage
    if "--persistent_worker" not in sys.argv:
        sys.exit(_attempt(action, _expanded(sys.argv[1:]), expected))
    for module in modules:
        importlib.import_module(module)
    gc.freeze()  # or each child's first collection would touch, and so copy, every page
    for line in sys.stdin:
        request = json.loads(line)
        status, output = (_in_child if forks else _captured)(action, request.get("arguments", []), expected)
        print(json.dumps({"exitCode": status, "output": output, "requestId": request.get("requestId", 0)}), flush=True)


def _expanded(arguments: list[str]) -> list[str]:
    """`@FILE` stands for the file's lines."""
    if len(arguments) == 1 and arguments[0].startswith("@"):
        return Path(arguments[0][1:]).read_text(encoding="utf-8").removesuffix("\n").split("\n")
    return arguments


def _attempt(action: Action, arguments: list[str], expected: tuple[type[Exception], ...]) -> int:
    plain: tuple[type[Exception], ...] = (ValueError, *expected)
    try:
        action(arguments)
    except plain as error:
        print(error, file=sys.stderr)
        return 1
    except SystemExit as error:  # an action that exits has not made its outputs
        if isinstance(error.code, str):
            print(error.code, file=sys.stderr)
        return 2
    except Exception:
        traceback.print_exc()
        return 1
    return 0


def _captured(action: Action, arguments: list[str], expected: tuple[type[Exception], ...]) -> tuple[int, str]:
    with io.StringIO() as log, redirect_stdout(log), redirect_stderr(log):
        return _attempt(action, arguments, expected), log.getvalue()


def _in_child(action: Action, arguments: list[str], expected: tuple[type[Exception], ...]) -> tuple[int, str]:
    with tempfile.TemporaryFile() as log:
        child = os.fork()
        if child == 0:
            status = 1
            try:
                # Standard input and output carry the protocol.
                os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
                os.dup2(log.fileno(), 1)
                os.dup2(log.fileno(), 2)
                status = _attempt(action, arguments, expected)
                sys.stdout.flush()
                sys.stderr.flush()
            finally:
                os._exit(status)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        log.seek(0)
        output = log.read().decode(errors="replace")
    if status < 0:
        return 128 - status, f"{output}the action was ended by {signal.Signals(-status).name}\n"
    return status, output
