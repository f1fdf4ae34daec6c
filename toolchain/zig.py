"""LLVM's linker and assembler as Zig's compiler carries them, for a system that lacks the locked LLVM tools."""

import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from .forking import delaying_fork
from .host import PROGRAM_SUFFIX
from .locked_tools import ToolError
from .locked_wheels import LockedWheel

_PROGRAM = f"ziglang/zig{PROGRAM_SUFFIX}"
ZIG = LockedWheel("ziglang", "Its LLVM links kernels", kept=_PROGRAM)


def link(obj: bytes, options: Sequence[str]) -> bytes:
    return _run("linker", ["ld.lld", *options], obj)


def assemble(asm: str, triple: str, processor: str, feature: str, *options: str) -> bytes:
    target = ["-triple", triple, "-target-cpu", processor, "-target-feature", feature]
    return _run("assembler", ["clang", "-cc1as", *target, *options], asm.encode())


@delaying_fork()
def _run(tool: str, arguments: Sequence[str], data: bytes) -> bytes:
    program = ZIG.site() / _PROGRAM
    with tempfile.TemporaryDirectory(prefix="gfxforge-") as folder:
        Path(folder, "input").write_bytes(data)
        command = [str(program), *arguments, "input", "-o", "output"]
        done = subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, check=False)
        if done.returncode:
            cause = "\n".join(done.stderr.decode(errors="replace").splitlines()[:6])
            raise ToolError(f"the {tool} failed: {cause or f'status {done.returncode:#x}'}")
        return Path(folder, "output").read_bytes()
