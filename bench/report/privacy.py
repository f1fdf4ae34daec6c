"""Takes what could identify a person or a machine out of a message. It would rather remove too much."""

import getpass
import os
import platform
import re
from contextlib import suppress
from pathlib import Path

from .records import MAX_DETAIL

_NAMING_VARIABLES = ("USER", "LOGNAME", "SUDO_USER", "USERNAME", "USERDOMAIN", "COMPUTERNAME", "HOSTNAME")
_PATTERNS = {
    # A path may hold spaces and quotes, so nothing but the line's end surely ends it.
    "<path>": r"\S*[/\\]\S.*",
    "<address>": r"\S+@\S+|\b\d{1,3}(?:\.\d{1,3}){3}\b|\b(?:[0-9a-f]{0,4}:){2,}[0-9a-f]{2,4}\b",
    # UUIDs, serial numbers and pointers. The digits of a sized name, such as d576v512, follow an underscore.
    "<id>": r"(?<![\w.-])(?:(?=(?:[a-z-]*\d){5})[a-z0-9-]{8,}|(?:GPU-)?[0-9a-f][0-9a-f-]{15,})",
}


def scrubbed(text: str) -> str:
    """One line, short enough for a report."""
    lines = text[: 16 * MAX_DETAIL].encode(errors="replace").decode()
    names = _private_words()
    lines = _without({name for name in names if " " in name}, lines)  # a pattern would take only its last word
    for label, pattern in _PATTERNS.items():
        lines = re.sub(pattern, label, lines, flags=re.IGNORECASE)
    return " ".join(_without(names, lines).split())[:MAX_DETAIL]


def _without(names: set[str], text: str) -> str:
    for name in sorted(names, key=len, reverse=True):
        text = re.sub(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", "<private>", text, flags=re.IGNORECASE)
    return text


def _private_words() -> set[str]:
    host = platform.node()
    words = {host, host.partition(".")[0], *(os.environ.get(name, "") for name in _NAMING_VARIABLES)}
    for name in (getpass.getuser, lambda: Path.home().name):
        with suppress(KeyError, OSError, ImportError, RuntimeError):  # a container's user may have neither
            words.add(name())
    return {word for word in words if word.strip()}
