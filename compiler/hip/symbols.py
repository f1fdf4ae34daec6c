"""Finds, drops and renames the kernels in clang's IR."""

import re
from collections.abc import Collection, Mapping

_NAME = r'[\w$.-]+|"[^"]*"'
_KERNEL = re.compile(rf"^define [\w ]*?(amdgpu_kernel void @({_NAME})\(.*?(?:!dbg (!\d+).*)?)$", re.MULTILINE)
_SUBPROGRAM = re.compile(r'^(!\d+) = distinct !DISubprogram\(name: "([^"]*)"', re.MULTILINE)
_TOKEN = re.compile(rf'([@$])({_NAME})|"[^"\n]*"')


def kernels_in(ir: str) -> dict[str, str]:
    """For each kernel's symbol, its name in the source: with template arguments, and with no namespace."""
    names = dict(_SUBPROGRAM.findall(ir))
    return {_unquoted(symbol): _unquoted(names.get(node, symbol)) for _, symbol, node in _KERNEL.findall(ir)}


def keeping_only(ir: str, symbols: Collection[str]) -> str:
    """The other kernels become internal, so that the optimiser drops them."""
    return _KERNEL.sub(lambda line: line[0] if _unquoted(line[2]) in symbols else f"define internal {line[1]}", ir)


def renamed(ir: str, new_names: Mapping[str, str]) -> str:
    """Whatever else had one of the new names moves out of the way."""
    changes = {new: f"{new}.other" for new in new_names.values()} | dict(new_names)

    def token(found: re.Match[str]) -> str:
        new = changes.get(_unquoted(found[2] or ""))
        return f'{found[1]}"{new}"' if new else found[0]

    return _TOKEN.sub(token, ir)


def _unquoted(name: str) -> str:
    data = re.sub(rb"\\([0-9A-F]{2})", lambda code: bytes.fromhex(code[1].decode()), name.strip('"').encode())
    return data.decode(errors="replace")
