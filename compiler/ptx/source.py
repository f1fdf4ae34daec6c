"""A PTX file, read and parsed."""

import codecs
import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

from .contraction import may_contract
from .parser import code_of, parse
from .syntax import Instruction, Module, PtxError, RefusalError, flattened

MAX_BYTES = 32 << 20

_BINARIES = {b"\x7fELF": "an ELF file, such as a cubin", b"\x50\xed\x55\xba": "a fat binary"}


@dataclass(frozen=True)
class Source:
    name: str
    text: str = field(repr=False)
    module: Module = field(repr=False)

    @property
    def sha256(self) -> str:
        """Of the text with Unix line ends, which for nvcc's output on Linux is the file's own hash."""
        return hashlib.sha256(self.text.encode(errors="replace")).hexdigest()

    @property
    def code_sha256(self) -> str:
        """Of the code alone, so that other comments, indentation or blank lines give the same."""
        return hashlib.sha256(" ".join(code_of(self.text).split()).encode(errors="replace")).hexdigest()

    @property
    def entries(self) -> tuple[str, ...]:
        functions = self.module.functions.items()
        return tuple(
            name for name, function in functions if function.is_entry and function.body and function.name == name
        )

    def require(self, entries: Iterable[str]) -> None:
        known = self.entries
        if missing := [name for name in dict.fromkeys(entries) if name not in known]:
            raise PtxError(f"{self.name} has no entry {', '.join(missing)}; it has {', '.join(known) or 'none'}")

    def uncontracted(self) -> str:
        """The text with `.rn` wherever NVIDIA's compiler could fuse, which is what `ptxas --fmad=false` makes of it."""
        ends = {
            statement.position + statement.word.index(".")
            for function in self.module.functions.values()
            for statement in (flattened(function.body) if function.body else ())
            if isinstance(statement, Instruction) and may_contract(statement.word)
        }
        cuts = [0, *sorted(ends), len(self.text)]
        return ".rn".join(self.text[start:end] for start, end in pairwise(cuts))

    def error(self, reason: object, line: int, instruction: Instruction | None = None) -> PtxError:
        if instruction is None:
            return PtxError(f"{self.name}:{line}: {reason}")
        text = " ".join(self.text[instruction.position : instruction.position + 400].partition(";")[0].split())
        return PtxError(f"{self.name}:{line}: `{text if len(text) <= 100 else text[:97] + '...'}`: {reason}")


def parse_ptx(text: str, name: str = "<ptx>") -> Source:
    if len(text) > MAX_BYTES:
        raise PtxError(f"{name} is over the limit of {MAX_BYTES >> 20} MiB")
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    # PTX that was cut out of a program ends with C's terminator, after which an editor may have added a line end.
    end = len(text.rstrip("\0\n"))
    text = text[:end] + text[end:].replace("\0", "")
    try:
        return Source(name, text, parse(text))
    except RefusalError as error:
        raise PtxError(f"{name}:{error.line}: {error}") from None


def read_ptx(path: str | Path) -> Source:
    with Path(path).open("rb") as file:
        data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise PtxError(f"{path} is over the limit of {MAX_BYTES >> 20} MiB")
    if kind := _BINARIES.get(data[:4]):
        raise PtxError(f"{path} is {kind}, not PTX text; `cuobjdump --dump-ptx` shows any PTX in it")
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))  # as PowerShell redirects
    # Only comments and file names can hold anything but ASCII.
    return parse_ptx(data.decode("utf-16" if wide else "utf-8", errors="replace"), str(path))
