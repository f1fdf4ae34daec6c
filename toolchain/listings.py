"""Disassemblies that a wheel carries for its objects, so that the emulator runs them without the LLVM tools.

The archive has an index from each object's sha256 to a member, which chips with the same code share. A member is
xz-compressed text: the code's address and its offset in the file, then a line `size text` for each instruction.
"""

import hashlib
import json
import lzma
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

SHIPPED = Path(__file__).with_name("listings.zip")  # only a wheel has it
_INDEX = "index.json"


class Line(NamedTuple):
    """One instruction of a disassembly."""

    address: int
    text: str
    encoding: bytes


def stored_listing(hsaco: bytes, archive: Path = SHIPPED) -> list[Line] | None:
    if not archive.is_file() or (member := _index(archive).get(_digest(hsaco))) is None:
        return None
    with zipfile.ZipFile(archive) as opened:
        header, *rows = lzma.decompress(opened.read(member)).decode().splitlines()
    (address, offset), lines = map(int, header.split()), []
    for row in rows:
        size, text = row.split(" ", 1)
        lines.append(Line(address, text, hsaco[offset : offset + int(size)]))
        address, offset = address + int(size), offset + int(size)
    return lines


def write_listings(archive: Path, listings: Mapping[bytes, Sequence[Line]]) -> None:
    """`listings` are by their objects."""
    texts = {_digest(hsaco): _as_text(hsaco, lines) for hsaco, lines in listings.items()}
    index = {digest: _digest(text) for digest, text in texts.items()}
    _write(archive, index, {_digest(text): lzma.compress(text) for text in set(texts.values())})


def merge_listings(archive: Path, parts: Iterable[Path]) -> None:
    index: dict[str, str] = {}
    members: dict[str, bytes] = {}
    for part in parts:
        with zipfile.ZipFile(part) as opened:
            index |= json.loads(opened.read(_INDEX))
            members |= {name: opened.read(name) for name in opened.namelist()}
    _write(archive, index, members)


def _as_text(hsaco: bytes, lines: Sequence[Line]) -> bytes:
    if any(line.address + len(line.encoding) != following.address for line, following in pairwise(lines)):
        raise ValueError("the object's code is not in one piece")
    offset = hsaco.index(b"".join(line.encoding for line in lines))
    return "".join(
        [f"{lines[0].address} {offset}\n", *(f"{len(line.encoding)} {line.text}\n" for line in lines)]
    ).encode()


def _write(archive: Path, index: Mapping[str, str], members: Mapping[str, bytes]) -> None:
    with zipfile.ZipFile(archive, "w") as opened:
        for name, data in sorted({**members, _INDEX: json.dumps(index, sort_keys=True).encode()}.items()):
            opened.writestr(zipfile.ZipInfo(name), data)


@cache
def _index(archive: Path) -> Mapping[str, str]:
    with zipfile.ZipFile(archive) as opened:
        return dict(json.loads(opened.read(_INDEX)))


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
