"""The listing that LLVM's code generator can leave in an object. It stands in where there is no disassembler.

Each row has an instruction's text and its encoding before linking. Every encoding is compared with the object's code.
"""

import io
import re
import struct
import zlib
from collections.abc import Iterator

from .listings import Line

FEATURE = "+DumpCode"
SECTION = ".AMDGPU.disasm"

_ROW = re.compile(r"^\t(.*?) *; ([0-9A-F]{8}(?: [0-9A-F]{8})*)$", re.MULTILINE)
_SHOWN = re.compile(r"^\t(.*?) *; encoding: \[(.*)\]", re.MULTILINE)
_SYMBOLIC = re.compile(r'(?<= )[^ ,]*(?:["@]|\.L)[^ ,]*')  # an operand with a label or a relocation
# What the assembler adds: to align code, to end it, and after a branch whose offset gfx1010 would get wrong.
_PADDING = {b"\x00\x00\x80\xbf": "s_nop 0", b"\x00\x00\x9f\xbf": "s_code_end"}


def as_directives(shown: str) -> str:
    """For code that goes through the assembler: the same section, from what that prints with `-show-encoding`."""
    directives = [f".section {SECTION}"]
    for text, encoding in _SHOWN.findall(shown):
        listed = bytes(0 if byte.isalpha() else int(byte, 16) for byte in encoding.split(","))  # a letter is a fixup
        words = " ".join(f"{word:08X}" for (word,) in struct.iter_unpack("<I", listed))
        directives.append(f'.ascii "\\t{text} ; {words}\\n"')
    return "\n".join(["", *directives, ""])


def dumped_listing(hsaco: bytes) -> list[Line] | None:
    if SECTION.encode() + b"\0" not in hsaco:
        return None
    from elftools.common.exceptions import ELFError
    from elftools.elf.elffile import ELFFile

    try:
        dump, code = map(ELFFile(io.BytesIO(hsaco)).get_section_by_name, (SECTION, ".text"))
        if dump is None or code is None:
            return None
        rows = _ROW.findall(dump.data().decode())
        return list(_lines(rows, code.data(), code["sh_addr"]))
    except (ELFError, zlib.error, UnicodeDecodeError) as error:
        raise ValueError(f"the object's listing is damaged: {error}") from None


def _lines(rows: list[tuple[str, str]], code: bytes, start: int) -> Iterator[Line]:
    at, pending = 0, rows[::-1]
    while pending or at < len(code):
        if pending and (line := _linked(*pending[-1], code, at)):
            pending.pop()
        elif (word := code[at : at + 4]) in _PADDING:
            line = Line(at, _PADDING[word], word)
        else:
            raise ValueError(f"the object's code at {start + at:#x} is not what its listing says")
        yield line._replace(address=start + at)
        at += len(line.encoding)


def _linked(text: str, words: str, code: bytes, at: int) -> Line | None:
    """None if the code there is another instruction. A symbolic operand takes its value from the code."""
    listed = b"".join(bytes.fromhex(word)[::-1] for word in words.split())
    found = code[at : at + len(listed)]
    if not _SYMBOLIC.search(text):
        return Line(at, text, found) if found == listed else None
    if len(listed) == 4:  # a branch
        value, unlinked = str(int.from_bytes(found[:2], "little")), bytes(2) + found[2:]
    else:  # a literal
        value, unlinked = hex(int.from_bytes(found[-4:], "little")), found[:-4] + bytes(4)
    return Line(at, _SYMBOLIC.sub(value, text), found) if unlinked == listed else None
