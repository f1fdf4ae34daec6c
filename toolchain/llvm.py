"""Assembles, links, disassembles and finds source lines with the locked LLVM tools."""

import json
import os
import re
import struct
import subprocess
import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from ..hardware.arch import Arch
from . import conda, host
from .forking import delaying_fork
from .listings import Line as Line
from .listings import stored_listing
from .storage import cache_dir

TRIPLE = "amdgcn-amd-amdhsa"
LOCK = Path(__file__).with_name("llvm.conda.lock")

_PROGRAMS = {
    "linker": "ld.lld",
    "assembler": "llvm-mc-22",
    "disassembler": "llvm-objdump-22",
    "symbolizer": "llvm-symbolizer-22",
}
_REFUSED, _NOT_STARTED = 1, 127  # a tool's exit status for bad input, and the dynamic loader's
_SET_VGPR_MSB, _NOP = 0xBF860000, 0xBF800000
# objdump prints `text // ADDRESS: WORD WORD`, with single bytes for what is left at the end of a section.
_LINE = re.compile(r"^\t(.*?) *// ([0-9A-F]{8,}):((?: [0-9A-F]{8}\b| [0-9A-F]{2}\b)+)", re.MULTILINE)


class ToolError(ValueError):
    """An LLVM tool refused its input."""


def link(obj: bytes) -> bytes:
    """Links a relocatable object into an hsaco."""
    return _run("linker", "-shared", "--no-undefined", "--threads=1", host.STDIN_PATH, "-o", "-", stdin=obj)


def assemble(asm: str, arch: Arch, wave_size: int) -> bytes:
    """Assembles text into a relocatable object."""
    target = (f"-triple={TRIPLE}", f"-mcpu={arch.name}", f"-mattr=+wavefrontsize{wave_size}")
    return _run("assembler", *target, "--amdhsa-code-object-version=5", "-filetype=obj", stdin=asm.encode())


def disassemble(hsaco: bytes) -> list[Line]:
    """Every instruction of a code object, in address order."""
    if lines := stored_listing(hsaco):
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


@delaying_fork()
def tools_prefix(*, repair: bool = False) -> Path:
    """The conda prefix that holds the tools: `$GFXFORGE_LLVM`, else the cache, where they are installed on first use.

    With `repair`, they are installed again if a file of the cache's is missing or cut short.
    """
    if chosen := os.environ.get("GFXFORGE_LLVM"):
        return Path(chosen).absolute()
    prefix = cache_dir().absolute() / f"llvm-{conda.lock_digest(LOCK)[:12]}"
    if not (conda.is_intact if repair else conda.is_installed)(LOCK, prefix):
        conda.require_supported_platform()
        print(
            f"gfxforge: installing the LLVM {tools_version()} tools in {prefix} ({'repair' if repair else 'once'})",
            file=sys.stderr,
        )
        try:
            conda.install(LOCK, prefix)
        except OSError as error:
            raise conda.InstallError(
                f"{error}\n The LLVM tools are fetched once. Run this again with a network and a writable "
                "GFXFORGE_CACHE, or set CONDA_CHANNEL_ALIAS to a mirror, or set GFXFORGE_LLVM to a prefix whose bin/ "
                f"holds {', '.join(_PROGRAMS.values())}. The wheel's objects can do without them."
            ) from None
    return prefix


@delaying_fork()  # a forked child would hold the pipes open
def _run(tool: str, *arguments: str, stdin: bytes) -> bytes:
    """Everything goes through pipes, so a tool needs no room on any disk."""
    for repair in (False, True):
        prefix = tools_prefix(repair=repair)
        program = host.program_path(prefix, _PROGRAMS[tool])
        try:
            done = subprocess.run([program, *arguments], input=stdin, capture_output=True, check=False)
        except OSError as error:
            status, cause = _NOT_STARTED, error.strerror
        else:
            if not done.returncode:
                return done.stdout
            status, cause = done.returncode, "\n".join(done.stderr.decode(errors="replace").splitlines()[:6])
        if status == _REFUSED:  # any other status may come from a damaged installation
            break
    if status != _NOT_STARTED:
        raise ToolError(f"the {tool} failed: {cause or f'status {status}'}")
    fault = f"cannot start ({cause})" if program.exists() else "is missing"
    if os.environ.get("GFXFORGE_LLVM"):
        remedy = "correct or unset GFXFORGE_LLVM, or under Bazel run `tools/bazel clean --expunge`"
    else:
        remedy = f"delete {prefix}"
    raise conda.InstallError(f"the {tool} {program} {fault}; {remedy}")
