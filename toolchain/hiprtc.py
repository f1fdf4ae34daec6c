"""Compiles HIP to LLVM IR with the locked hiprtc. It gets a process of its own, so that its LLVM meets no other."""

import json
import re
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from . import host, llvm
from .locked_tools import LockedTools

LOCK = Path(__file__).with_name("hip.conda.lock")

_CHILD = Path(__file__).with_name("hiprtc_child.py")
# hiprtc gives bitcode if it sees the first flag, and clang obeys the second and compiles a whole program.
_BITCODE = ("-fgpu-rdc", "-fno-gpu-rdc")


class Output(NamedTuple):
    ir: str | None  # None after an error
    log: str
    symbols: list[str]  # for each name expression


def compile_source(text: str, options: Sequence[str], headers: Mapping[str, str], names: Sequence[str]) -> Output:
    """`headers` are searched after the options' folders, in place of this machine's own. `names` are C++ expressions.

    The IR has the device library linked in. Where it and the log name hiprtc's files, they say `hiprtc/`.
    """
    tools = LockedTools("hiprtc", "hiprtc", LOCK, f"lib/ holds {host.HIPRTC_LIBRARY}")
    with tempfile.TemporaryDirectory(prefix="gfxforge-") as name:
        scratch = Path(name).absolute()
        for path, header in headers.items():
            (scratch / "include" / path).parent.mkdir(parents=True, exist_ok=True)
            (scratch / "include" / path).write_text(header, encoding="utf-8")
        options = [*_BITCODE, "-nostdinc", f"-isystem{scratch / 'include'}", *options]
        request = {"text": text, "options": options, "names": list(names), "bitcode": str(scratch / "bitcode")}
        reply = tools.run(
            "HIP compiler",
            lambda prefix: host.library_path(prefix, host.HIPRTC_LIBRARY),
            [],
            json.dumps(request).encode(),
            loader=[sys.executable, "-ISB", str(_CHILD)],
            # Variables such as CPATH and HIPRTC_COMPILE_OPTIONS_APPEND would change the object.
            env=host.bare_environment(scratch) | {"ROCM_PATH": str(scratch)},
        )
        compiled, log, symbols = json.loads(reply)
        ir = llvm.optimise((scratch / "bitcode").read_bytes()) if compiled else None
    below = r"/(?:comgr-\w+/)?(?:include/|input/)?"
    log = re.sub(re.escape(str(scratch)) + below, "hiprtc/", log)
    return Output(ir and re.sub(rf'(filename(?::| =) ")[^"]*{scratch.name}{below}', r"\1hiprtc/", ir), log, symbols)
