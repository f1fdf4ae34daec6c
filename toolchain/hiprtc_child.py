"""The process in which hiprtc runs: `hiprtc_child.py LIBRARY`, with JSON in and out. It imports nothing of ours."""

import ctypes
import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path

_NOT_STARTED = 127  # as the dynamic loader ends


class _Program:
    def __init__(self, library: ctypes.CDLL, text: str) -> None:
        self._library, self._handle = library, ctypes.c_void_p()
        self._check(library.hiprtcCreateProgram(ctypes.byref(self._handle), _encoded(text), b"source", 0, None, None))

    def compile(self, options: Sequence[str], names: Sequence[str]) -> bool:
        for name in names:
            self._check(self._library.hiprtcAddNameExpression(self._handle, _encoded(name)))
        array = (ctypes.c_char_p * len(options))(*map(os.fsencode, options))
        return not self._library.hiprtcCompileProgram(self._handle, len(options), array)

    def read(self, what: str) -> bytes:
        size = ctypes.c_size_t()
        self._check(self._library[f"hiprtcGet{what}Size"](self._handle, ctypes.byref(size)))
        buffer = ctypes.create_string_buffer(size.value + 1)
        self._check(self._library[f"hiprtcGet{what}"](self._handle, buffer))
        return buffer.raw[:-1]

    def symbol(self, name: str) -> str:
        """Empty if the expression is not the name of a function or variable."""
        symbol = ctypes.c_char_p()
        self._library.hiprtcGetLoweredName(self._handle, _encoded(name), ctypes.byref(symbol))
        return (symbol.value or b"").decode(errors="replace")

    def _check(self, status: int) -> None:
        if status:
            self._library.hiprtcGetErrorString.restype = ctypes.c_char_p
            # A damaged installation ends here too, so this is not the status of a refusal.
            print(self._library.hiprtcGetErrorString(status).decode(), file=sys.stderr)
            sys.exit(_NOT_STARTED)


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _main(path: str) -> int:
    request = json.load(sys.stdin)
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # whatever the compiler prints is not the reply
    try:
        library = ctypes.CDLL(path)
    except OSError as error:
        print(error, file=sys.stderr)
        return _NOT_STARTED
    program = _Program(library, request["text"])
    if compiled := program.compile(request["options"], request["names"]):
        Path(request["bitcode"]).write_bytes(program.read("Bitcode"))
    log = program.read("ProgramLog").decode(errors="replace").strip("\0\n")
    with replies:
        json.dump([compiled, log, [program.symbol(name) for name in request["names"] if compiled]], replies)
    return 0


if __name__ == "__main__":
    sys.exit(_main(sys.argv[1]))
