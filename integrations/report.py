"""Counts the attention calls that we serve and those that we hand back. `GFXFORGE_REPORT=1` prints them at exit."""

import logging
import os
import sys
import threading
from collections import Counter
from collections.abc import Callable
from functools import wraps
from multiprocessing.util import Finalize
from typing import NamedTuple, ParamSpec, TypeVar

from ..runtime.selection import opened_devices
from ..toolchain.host import on_fork

SWITCH = "GFXFORGE_REPORT"
_SETTINGS = {"": False, "0": False, "false": False, "1": True, "true": True}
_MOST_ROWS = 100  # a reason may quote a shape

_P = ParamSpec("_P")
_T = TypeVar("_T")


class Row(NamedTuple):
    caller: str
    reason: str | None  # why torch got the call; None if we served it


_lock = threading.Lock()
_counts: Counter[Row] = Counter()
_inherited: Counter[str] = Counter()  # each device's launches before a fork
_printer: Finalize | None = None


def start() -> None:
    """An integration calls this when it is switched on, so that a run which never reaches us says so too."""
    global _printer
    setting = os.environ.get(SWITCH, "")
    if (wanted := _SETTINGS.get(setting.strip().lower())) is None:
        raise ValueError(f"{SWITCH} is {setting!r}, and must be 0 or 1")
    if wanted and not (_printer and _printer.still_active()):
        # Unlike `atexit`, this also runs in the workers of `multiprocessing`.
        _printer = Finalize(None, lambda: print(text(), file=sys.stderr, flush=True), exitpriority=0)


def served(caller: str) -> None:
    _count(Row(caller, None))


def counting(caller: str) -> Callable[[Callable[_P, _T]], Callable[_P, _T]]:
    """For a function that serves its call or raises."""

    def decorate(function: Callable[_P, _T]) -> Callable[_P, _T]:
        @wraps(function)
        def counted(*arguments: _P.args, **options: _P.kwargs) -> _T:
            result = function(*arguments, **options)
            served(caller)
            return result

        return counted

    return decorate


def handed_back(caller: str, reason: str, *, log: bool = False) -> None:
    """With `log`, each reason is also logged once."""
    if (row := Row(caller, reason)) not in _counts:
        if len(_counts) >= _MOST_ROWS:
            row = Row(caller, "other reasons")
        elif log:
            logging.getLogger("gfxforge").warning("gfxforge leaves %s to torch where %s", caller, reason)
    _count(row)


def counts() -> Counter[Row]:
    """This process's, so far."""
    with _lock:
        return _counts.copy()


def text() -> str:
    rows = sorted(counts().items(), key=lambda item: (item[0].reason is not None, -item[1], item[0].caller))
    ours = sum(count for row, count in rows if row.reason is None)
    theirs = sum(count for _, count in rows) - ours
    lines = [f"gfxforge: served {ours} attention calls and handed {theirs} back to torch, in process {os.getpid()}"]
    for (caller, reason), count in rows:
        lines.append(
            f"{count:>9}  served       {caller}" if reason is None else f"{count:>9}  handed back  {caller}: {reason}"
        )
    lines += [f"{count:>9}  launches on  {device}" for device, count in (_launches() - _inherited).items()]
    return "\n".join(lines)


def _launches() -> Counter[str]:
    return Counter({device.name: device.launches for device in opened_devices()})


def _count(row: Row) -> None:
    if not _counts:  # a forked worker has inherited the switch, but not the printer
        start()
    with _lock:
        _counts[row] += 1


def _forget() -> None:
    global _lock, _printer, _inherited
    _lock, _printer, _inherited = threading.Lock(), None, _launches()
    _counts.clear()


on_fork(after_in_child=_forget)
