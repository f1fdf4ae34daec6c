"""HIP source, from a file or as text."""

import os
import re
from pathlib import Path
from typing import NamedTuple

MAX_CHARACTERS = 32 << 20


class Source(NamedTuple):
    name: str  # as errors and line tables give it
    text: str
    folder: Path | None  # where `#include "..."` looks first

    @property
    def numbered(self) -> str:
        """The text under its own name, since hiprtc compiles a copy."""
        name = "".join(f"\\{byte:03o}" for byte in os.fsencode(self.name))
        return f'#line 1 "{name}"\n{self.text}\n\n'  # a blank line, should the text end in a backslash


def read_source(given: str | os.PathLike[str]) -> Source:
    """A string is a path unless it has a brace or a line break, or starts with a directive."""
    if isinstance(given, str) and re.search(r"^\s*#|[{\n]", given):
        source = Source("<hip>", given.removeprefix("\ufeff"), None)
    else:
        # Bytes that are not UTF-8 reach the compiler as they are.
        with Path(given).open(encoding="utf-8-sig", errors="surrogateescape") as file:
            source = Source(os.fspath(given), file.read(MAX_CHARACTERS + 1), Path(given).parent)
    if len(source.text) > MAX_CHARACTERS:
        raise ValueError(f"{source.name} is over the limit of {MAX_CHARACTERS >> 20} MiB")
    if "\0" in source.text:  # hiprtc would stop reading there
        raise ValueError(f"{source.name} has a NUL byte, so it is binary or UTF-16; HIP source must be UTF-8")
    return source
