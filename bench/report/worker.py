"""Runs a step in a process of its own, so that nothing of one kernel's fault reaches the next."""

import faulthandler
import os
import pickle
import pkgutil
import re
import tempfile
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from ...hardware.detect.child import HungError, NoAnswerError, ask_child
from ...toolchain.storage import write_atomically
from .privacy import scrubbed

Fields = dict[str, Any]  # of a `Step`
Note = Callable[[Fields], None]  # keeps what is known before something that may not return

_ORPHAN_SECONDS = 30
_LAST_WORDS = re.compile(r"fault|error|exception|abort|assert|hang|HSA_STATUS", re.IGNORECASE)


def take(timeout: float, function: str, *args: object) -> Fields:
    """`function` is `module:name` in this package, since only the child may import torch. It takes a `Note` first."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        notes, log = Path(folder, "notes"), Path(folder, "log")
        log.touch()
        try:
            fields = ask_child(partial(_serve, notes, log, timeout, function, args), timeout)
        except NoAnswerError as error:
            # A GPU's runtime prints the fault before it aborts.
            said = filter(_LAST_WORDS.search, log.read_text(encoding="utf-8", errors="replace").splitlines())
            detail = "; ".join(scrubbed(line)[:240] for line in [str(error), *list(said)[-3:]])
            fields = {"status": "hung" if isinstance(error, HungError) else "crashed", "detail": detail}
        return (pickle.loads(notes.read_bytes()) if notes.exists() else {}) | fields


def _serve(notes: Path, log: Path, timeout: float, function: str, args: tuple[object, ...]) -> Fields:
    faulthandler.dump_traceback_later(timeout + _ORPHAN_SECONDS, exit=True)  # in case the parent is killed
    with log.open("ab") as file:
        for descriptor in (1, 2):
            os.dup2(file.fileno(), descriptor)
    known: Fields = {}

    def note(fields: Fields) -> None:
        known.update(fields)
        write_atomically(notes, pickle.dumps(known))

    try:
        return dict(pkgutil.resolve_name(f"{__package__}.{function}")(note, *args))
    except Exception as error:
        return {"status": "error", "detail": _described(error)}


def _described(error: Exception) -> str:
    """With the last lines of gfxforge that it passed through, by module and not by path."""
    frames = [(frame.f_globals.get("__name__", ""), line) for frame, line in traceback.walk_tb(error.__traceback__)]
    ours = [f"{module}:{line}" for module, line in frames if module.startswith("gfxforge.")]
    return f"{type(error).__name__}: {scrubbed(str(error))[:700]} (at {', '.join(ours[-3:])})"
