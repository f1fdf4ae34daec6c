"""The tree that PTX is parsed into."""

from collections.abc import Mapping
from dataclasses import dataclass, field


class PtxError(ValueError):
    """PTX that is malformed, or that cannot be translated faithfully."""


class RefusalError(Exception):
    """Why a construct cannot be translated. Whoever knows the file and the line makes a `PtxError` of it."""

    def __init__(self, reason: str, line: int | None = None) -> None:
        super().__init__(reason)
        self.line = line


@dataclass(frozen=True, slots=True)
class Name:
    """A register, variable, function or label."""

    text: str
    offset: int = 0
    negated: bool = False  # !p, or -a in a video instruction
    generic: bool = False  # generic(x), in an initializer
    byte: int | None = None  # 0xFF00(x) is byte 1 of an address, in an initializer


@dataclass(frozen=True, slots=True)
class Real:
    """A floating-point literal. It is kept as bits, so that a NaN keeps its payload."""

    bits: int
    width: int


@dataclass(frozen=True, slots=True)
class Vector:
    items: tuple["Operand", ...]


@dataclass(frozen=True, slots=True)
class Pair:
    """Two destinations: `d|p`."""

    first: "Operand"
    second: Name


@dataclass(frozen=True, slots=True)
class Address:
    base: "Operand"
    rest: tuple["Operand", ...]  # an image's coordinates


@dataclass(frozen=True, slots=True)
class Group:
    """A call's arguments or results."""

    items: tuple["Operand", ...]


Operand = Name | int | Real | Vector | Pair | Address | Group
Initializer = Operand | list["Initializer"]


@dataclass(frozen=True, slots=True)
class Instruction:
    word: str  # the opcode with its modifiers
    operands: tuple[Operand, ...]
    guard: Name | None
    line: int
    position: int  # of `word` in the text


@dataclass(frozen=True, slots=True)
class Label:
    name: str
    line: int


@dataclass(frozen=True, slots=True)
class Targets:
    """`.branchtargets` or `.calltargets`."""

    name: str
    targets: tuple[str, ...]
    line: int


@dataclass(frozen=True, slots=True, eq=False)
class Variable:
    name: str
    space: str
    type: str
    lanes: int  # of .v2 or .v4
    alignment: int | None
    extents: tuple[int | None, ...]
    line: int
    count: int | None = None  # %r<count>
    initializer: Initializer | None = None
    external: bool = False
    managed: bool = False


@dataclass(frozen=True, slots=True)
class Prototype:
    name: str
    results: tuple[Variable, ...]
    parameters: tuple[Variable, ...]
    line: int


@dataclass(frozen=True, slots=True)
class Block:
    statements: tuple["Statement", ...]


Statement = Instruction | Label | Targets | Prototype | Variable | Block


@dataclass(frozen=True, slots=True, eq=False)
class Function:
    name: str
    is_entry: bool
    results: tuple[Variable, ...]
    parameters: tuple[Variable, ...]
    tunings: Mapping[str, tuple[int, ...]]
    body: Block | None
    line: int


@dataclass
class Module:
    variables: dict[str, Variable] = field(default_factory=dict)
    functions: dict[str, Function] = field(default_factory=dict)


def flattened(block: Block) -> list[Statement]:
    """The statements of a block and of the blocks in it, in order."""
    statements: list[Statement] = []
    for statement in block.statements:
        statements += flattened(statement) if isinstance(statement, Block) else [statement]
    return statements
