"""LLVM's linker as Zig's compiler carries it, for a system that lacks the locked LLVM tools."""

import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from .forking import delaying_fork
from .host import PROGRAM_SUFFIX
from .locked_tools import ToolError
from .locked_wheels import LockedWheel

_PROGRAM = f"ziglang/zig{PROGRAM_SUFFIX}"
ZIG = LockedWheel("ziglang", "Kernels are linked by its lld", kept=_PROGRAM)


@delaying_fork()
def link(obj: bytes, options: Sequence[str]) -> bytes:
    program = ZIG.site() / _PROGRAM
    with tempfile.TemporaryDirectory(prefix="gfxforge-") as folder:
        Path(folder, "in.o").write_bytes(obj)
        command = [str(program), "ld.lld", *options, "in.o", "-o", "out.hsaco"]
        done = subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, check=False)
        if done.returncode:
            cause = "\n".join(done.stderr.decode(errors="replace").splitlines()[:6])
            raise ToolError(f"the linker failed: {cause or f'status {done.returncode:#x}'}")
        return Path(folder, "out.hsaco").read_bytes()
