"""Compiles, assembles, links, disassembles and finds source lines with the locked LLVM tools.

A system without them links and assembles with Zig's LLVM, and has each object carry its own listing.
"""

import json
import re
import struct
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from ..hardware.arch import Arch
from . import code_dump, conda, host, zig
from .listings import Line as Line
from .listings import stored_listing
from .locked_tools import LockedTools, require_tools
from .locked_tools import ToolError as ToolError

TRIPLE = "amdgcn-amd-amdhsa"
LOCK = Path(__file__).with_name("llvm.conda.lock")
OBJECT_FEATURES = "" if host.HAS_LLVM_TOOLS else code_dump.FEATURE  # for the code generator

_PROGRAMS = {
    "linker": "ld.lld",
    "assembler": "llvm-mc-22",
    "disassembler": "llvm-objdump-22",
    "symbolizer": "llvm-symbolizer-22",
    "optimiser": "opt-22",
    "code generator": "llc-22",
}
_SET_VGPR_MSB, _NOP = 0xBF860000, 0xBF800000
# objdump prints `text // ADDRESS: WORD WORD`, with single bytes for what is left at the end of a section.
_LINE = re.compile(r"^\t(.*?) *// ([0-9A-F]{8,}):((?: [0-9A-F]{8}\b| [0-9A-F]{2}\b)+)", re.MULTILINE)


def link(obj: bytes) -> bytes:
    """Links a relocatable object into an hsaco."""
    options = ("-shared", "--no-undefined", "--threads=1")
    if not host.HAS_LLVM_TOOLS:
        return zig.link(obj, [*options, f"--compress-sections={code_dump.SECTION}=zlib"])
    return _run("linker", *options, host.STDIN_PATH, "-o", "-", stdin=obj)


def assemble(asm: str, arch: Arch, wave_size: int) -> bytes:
    """Assembles text into a relocatable object."""
    feature, version = f"+wavefrontsize{wave_size}", "--amdhsa-code-object-version=5"
    if host.HAS_LLVM_TOOLS:
        target = (f"-triple={TRIPLE}", f"-mcpu={arch.name}", f"-mattr={feature}")
        return _run("assembler", *target, version, "-filetype=obj", stdin=asm.encode())
    if arch.isa == "gfx12.5":
        require_tools("disassembler")  # nothing else says which registers above v255 an instruction names
    shown = zig.assemble(asm, TRIPLE, arch.name, feature, "-mllvm", version, "-filetype", "asm", "-show-encoding")
    listed = asm + code_dump.as_directives(shown.decode())
    return zig.assemble(listed, TRIPLE, arch.name, feature, "-mllvm", version, "-filetype", "obj")


def optimise(ir: bytes, *options: str) -> str:
    """What `opt` makes of IR or bitcode, which may be an older LLVM's. With no options, it only becomes text."""
    return _run("optimiser", "-S", *options, stdin=ir).decode(errors="replace")


def generate_code(ir: str, *options: str) -> bytes:
    """What `llc` makes of IR. Unlike llvmlite, it can read inline assembly."""
    return _run("code generator", "-relocation-model=pic", *options, stdin=ir.encode())


def disassemble(hsaco: bytes) -> list[Line]:
    """Every instruction of a code object, in address order."""
    if lines := stored_listing(hsaco):
        return lines
    if not host.HAS_LLVM_TOOLS and (lines := code_dump.dumped_listing(hsaco)):
        return lines
    lines = _objdump(hsaco)
    # On gfx1250, an immediate write to MODE also selects the high registers, from bits 12 to 19 of its constant.
    # LLVM relies on that, and its disassembler follows only `s_set_vgpr_msb`, so it is shown one in that place.
    writes = {line.address: line for line in lines if line.text.startswith("s_setreg_imm32_b32 hwreg(HW_REG_WAVE_MODE")}
    if not writes or not any(line.text.startswith("s_set_vgpr_msb") for line in lines):
        return lines
    for line in writes.values():
        banks = int.from_bytes(line.encoding[4:], "little") >> 12 & 0xFF  # the destination's first, here and last there
        hsaco = hsaco.replace(line.encoding, struct.pack("<II", _SET_VGPR_MSB | banks >> 2 | (banks & 3) << 6, _NOP))
    return [writes.get(line.address, line) for line in _objdump(hsaco) if line.address - 4 not in writes]


class Frame(NamedTuple):
    file: str
    line: int  # 0 for code that the compiler made up


def source_frames(hsaco: bytes, addresses: Sequence[int]) -> list[list[Frame]]:
    """For each address, its line and then the calls that were inlined there. None without debug information."""
    if b".debug_line\0" not in hsaco or not addresses:
        return []
    options = (f"--obj={host.STDIN_PATH}", "--output-style=JSON", "--inlines", "--no-debuginfod")
    found = json.loads(_run("symbolizer", *options, *map(hex, addresses), stdin=hsaco))
    return [[Frame(frame["FileName"], frame["Line"]) for frame in each.get("Symbol", [])] for each in found]


def _objdump(hsaco: bytes) -> list[Line]:
    # Without the feature, gfx12 code that names register halves, as newer compilers emit, does not decode.
    options = ("--disassemble", "--disassemble-zeroes", "--mattr=+real-true16")
    listing = _run("disassembler", *options, "-", stdin=hsaco).decode(errors="replace")
    return [
        Line(int(address, 16), text, b"".join(bytes.fromhex(word)[::-1] for word in words.split()))
        for text, address, words in _LINE.findall(listing)
    ]


@cache
def tools_version() -> str:
    """The locked version, known without the tools being installed."""
    return next(package.version for package in conda.read_lock(LOCK) if package.name == "lld")


def tools_prefix(*, repair: bool = False) -> Path:
    """The conda prefix that holds the tools: `$GFXFORGE_LLVM`, else the cache."""
    return _tools().prefix(repair=repair)


def _tools() -> LockedTools:
    contents = f"bin/ holds {', '.join(_PROGRAMS.values())}. The wheel's objects can do without them"
    return LockedTools("llvm", f"the LLVM {tools_version()} tools", LOCK, contents)


def _run(tool: str, *arguments: str, stdin: bytes) -> bytes:
    """Everything goes through pipes, so a tool needs no room on any disk."""
    return _tools().run(tool, lambda prefix: host.program_path(prefix, _PROGRAMS[tool]), arguments, stdin)
