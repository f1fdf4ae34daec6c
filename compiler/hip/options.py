"""Checks a user's options, and turns them into clang's."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

Defines = Mapping[str, object] | Sequence[str]

# Only flags whose whole effect is in the IR, since the back end is another program. It is told the `-O` level too.
_FLAGS = {
    "-O1, -O2, -O3": r"-O[123]",
    "-std=": r"-std=(c|gnu)\+\+\w\w",
    "-W..., -w": r"-W(?![alp],)[\w=+#-]+|-w",
    "-U": r"-U\w+",
    "-ffp-contract=": r"-ffp-contract=(on|off|fast)",
    "-f[no-]fast-math": r"-f(no-)?fast-math",
    "-f[no-]finite-math-only": r"-f(no-)?finite-math-only",
    "-f[no-]gpu-flush-denormals-to-zero": r"-f(no-)?gpu-flush-denormals-to-zero",
    "-f[no-]hip-fp32-correctly-rounded-divide-sqrt": r"-f(no-)?hip-fp32-correctly-rounded-divide-sqrt",
    "-f[no-]strict-aliasing": r"-f(no-)?strict-aliasing",
    "-m[no-]unsafe-fp-atomics": r"-m(no-)?unsafe-fp-atomics",
    "--gpu-max-threads-per-block=": r"--gpu-max-threads-per-block=[1-9]\d*",
}
_DEFINE = re.compile(r"[A-Za-z_]\w*(\([\w\s,.]*\))?(=[^\0\r\n]*)?")


def clang_options(includes: Iterable[str | os.PathLike[str]], defines: Defines, flags: Sequence[str]) -> Iterator[str]:
    for folder in includes:
        if not Path(folder).is_dir():
            raise ValueError(f"the include folder {os.fspath(folder)} does not exist")
        yield f"-I{Path(folder)}"
    for define in map(_define, defines.items()) if isinstance(defines, Mapping) else defines:
        if not _DEFINE.fullmatch(define):
            raise ValueError(f"a define is NAME or NAME=VALUE, on one line, not {define!r}")
        yield f"-D{define}"
    for flag in flags:
        if not any(re.fullmatch(pattern, flag) for pattern in _FLAGS.values()):
            raise ValueError(f"the flag {flag!r} is not supported; these are: {', '.join(_FLAGS)}")
        yield flag


def optimisation_level(flags: Sequence[str]) -> str:
    return next((flag for flag in reversed(flags) if flag.startswith("-O")), "-O3")


def _define(item: tuple[str, object]) -> str:
    name, value = item
    # `#if True` would be false.
    return name if value is None else f"{name}={int(value) if isinstance(value, bool) else value}"
