"""Makes small faults in machine code. Each changes one instruction and keeps its length, so nothing else moves."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from random import Random

from ...hardware.arch import get_arch
from ...toolchain.code_object import CodeObject
from ...toolchain.llvm import Line, ToolError, assemble, disassemble

# These change when an instruction runs, never what it computes.
_HINTS = re.compile(
    r"[sv]_nop|s_(delay_alu|clause|wait_alu|waitcnt_depctr|wait_xcnt|setprio|sleep|\w*prefetch\w*|sendmsg)\b"
    r"|global_prefetch"
)
# Parts of an opcode, and the near misses that each may become.
_OPCODE_PARTS = {
    "add": ("sub",),
    "addc": ("subb",),
    "sub": ("add", "subrev"),
    "subrev": ("sub",),
    "mul": ("add",),
    "fmac": ("mul",),
    "min": ("max",),
    "max": ("min",),
    "min3": ("max3",),
    "max3": ("min3",),
    "and": ("or",),
    "or": ("and",),
    "xor": ("or",),
    "lshl": ("lshr",),
    "lshr": ("lshl",),
    "ashr": ("lshl",),
    "lshlrev": ("lshrrev",),
    "lshrrev": ("lshlrev",),
    "ashrrev": ("lshlrev",),
    "eq": ("ne", "lg", "neq"),
    "ne": ("eq",),
    "neq": ("eq",),
    "lg": ("eq",),
    "lt": ("le", "gt"),
    "le": ("lt", "ge"),
    "gt": ("ge", "lt"),
    "ge": ("gt", "le"),
    "exp": ("log",),
    "log": ("exp",),
    "rcp": ("rsq",),
    "sqrt": ("rsq",),
    "lo": ("hi",),
    "hi": ("lo",),
    "f16": ("bf16",),
    "bf16": ("f16",),
}
_OPPOSITES = {"scc0": "scc1", "vccz": "vccnz", "execz": "execnz"}
_OPPOSITES |= {after: before for before, after in _OPPOSITES.items()}
_OPCODE = re.compile(r"\b(?:[sv]|ds|global|buffer|flat|scratch|image)_\w+")
_REGISTER = re.compile(r"\b([sva])(?:(\d+)\b|\[(\d+):(\d+)\])")
_NUMBER = re.compile(r"(?:(?<=[ (])|(?<=offset:)|(?<=offset\d:))-?(?:0x[0-9a-f]+|\d+(\.\d+)?)\b")
# Of a register with itself, each of these four is the same as the others.
_COPY = re.compile(r"[sv]_(?:dual_)?(min|max|and|or)_\w+ \S+, (\S+), \2(?: ::|$)")
_COMMENT = re.compile(r" ?/\*.*?\*/")
_MOST_DRAWS = 200


@dataclass(frozen=True)
class Mutant:
    kind: str
    address: int
    before: str
    after: str
    hsaco: bytes = field(repr=False)


def draw_mutant(hsaco: bytes, code: Sequence[Line], kind: str, random: Random) -> Mutant | None:
    """Changes one of those lines of the object, each as likely as another. None if it has nothing of the kind."""
    edits = ((line, KINDS[kind](_COMMENT.sub("", line.text))) for line in code if not _HINTS.match(line.text))
    choices = [(line, texts) for line, texts in edits if texts]
    target = CodeObject.parse(hsaco)
    for line, texts in random.choices(choices, k=_MOST_DRAWS) if choices else ():
        text = random.choice(texts)
        if encoding := _encode(target, line, text):
            segment = next(each for each in target.segments if 0 <= line.address - each.address < len(each.data))
            at = hsaco.index(segment.data) + line.address - segment.address
            return Mutant(kind, line.address, line.text, text, hsaco[:at] + encoding + hsaco[at + len(encoding) :])
    return None


def _encode(target: CodeObject, line: Line, text: str) -> bytes | None:
    """None unless the text is another valid instruction of the same length."""
    wave_size = next(iter(target.kernels.values())).wave_size
    try:
        (new,) = disassemble(assemble(text, get_arch(target.arch), wave_size))
    except ToolError:
        return None
    return new.encoding if len(new.encoding) == len(line.encoding) and new.encoding != line.encoding else None


def _with_each(pattern: re.Pattern[str], text: str, others: Callable[[re.Match[str]], list[str]]) -> list[str]:
    return [
        text[: each.start()] + other + text[each.end() :] for each in pattern.finditer(text) for other in others(each)
    ]


def _opcodes(text: str) -> list[str]:
    def others(match: re.Match[str]) -> list[str]:
        if _COPY.match(text, match.start()):
            return []
        parts = match[0].split("_")
        swaps = [(at, other) for at, part in enumerate(parts) for other in _OPCODE_PARTS.get(part, ())]
        return ["_".join([*parts[:at], other, *parts[at + 1 :]]) for at, other in swaps]

    return _with_each(_OPCODE, text, others)


def _operands(text: str) -> list[str]:
    def neighbours(match: re.Match[str]) -> list[str]:
        file, first, last = match[1], int(match[2] or match[3]), int(match[2] or match[4])
        size = last - first + 1
        starts = [start for start in (first - size, first + size) if start >= 0]
        return [f"{file}{start}" if match[2] else f"{file}[{start}:{start + size - 1}]" for start in starts]

    return _with_each(_REGISTER, text, neighbours)


def _constants(text: str) -> list[str]:
    """Leaves out what could not matter: a float's last bit, an address's ignored bits, a stricter wait."""

    def others(match: re.Match[str]) -> list[str]:
        if match[1]:
            return [str(-float(match[0])), str(2 * float(match[0]))]
        number = int(match[0], 0)
        if text.startswith("s_wait"):
            return [str(number + 1)]
        if number >= 1 << 23:  # likely a float: change its sign, or halve it
            return [hex(number ^ 1 << 31), hex(number - (1 << 23))]
        lowest_bit = number & -number
        return [str(number + lowest_bit), str(number - lowest_bit)] if number else ["-1"]

    return [] if text.startswith(("s_branch", "s_cbranch")) else _with_each(_NUMBER, text, others)


def _branches(text: str) -> list[str]:
    opcode, _, distance = text.partition(" ")
    if opposite := _OPPOSITES.get(opcode.removeprefix("s_cbranch_")):
        return [f"s_cbranch_{opposite} {distance}"]
    return ["s_nop 0"] if opcode == "s_branch" else []


KINDS: dict[str, Callable[[str], list[str]]] = {
    "opcode": _opcodes,
    "operand": _operands,
    "constant": _constants,
    "branch": _branches,
}
