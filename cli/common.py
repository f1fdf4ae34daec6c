"""What the commands share: their options and their ways of printing.

Commands print only through `print_lines`, `print_table` and `print_json`. All three escape control characters, so
that a name from a user's file can neither forge a line nor drive the terminal.
"""

import json
import math
import sys
from collections.abc import Iterable, Sequence
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from ..compiler.backend import Compiled
    from ..compiler.hip import CompiledHip

SUCCESS, FAILED_CHECK, REFUSAL = 0, 1, 2  # exit statuses


class Emit(StrEnum):
    HSACO = "hsaco"
    LLVM = "llvm"
    ASM = "asm"

    def of(self, compiled: "Compiled | CompiledHip") -> bytes:
        if self is Emit.HSACO:
            return compiled.binary
        return (compiled.llvm if self is Emit.LLVM else compiled.asm).encode()


AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
EmitOption = Annotated[Emit, typer.Option(case_sensitive=False, help="The object, its IR or its assembly.")]


def new_app() -> typer.Typer:
    return typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


def require_apart(output: Path, *inputs: Path | None) -> None:
    if output.exists() and any(given and given.exists() and output.samefile(given) for given in inputs):
        raise ValueError(f"the output would overwrite the input {output}")


def json_number(value: object) -> object:
    """JSON has neither NaN nor infinity."""
    return None if isinstance(value, float) and not math.isfinite(value) else value


def printable(value: object) -> str:
    """`value` as one line, with what is not printable written as Python escapes it."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in str(value))


def print_lines(*lines: object, stderr: bool = False) -> None:
    """Prints each argument as exactly one line, and flushes. Pass "" for a blank line."""
    text = "".join(f"{printable(line)}\n" for line in lines)
    stream = sys.stderr if stderr else sys.stdout
    encoding = stream.encoding or "utf-8"  # a pipe on Windows has a code page, which lacks most letters
    print(text.encode(encoding, "backslashreplace").decode(encoding), end="", file=stream, flush=True)


def print_json(document: object) -> None:
    print_lines(*json.dumps(document, indent=2, allow_nan=False).splitlines())


def print_table(rows: Iterable[Sequence[object]], indent: str = "") -> None:
    """Plain columns that are never cut or wrapped, so that names can be copied and searched for."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print_lines(indent + "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())
