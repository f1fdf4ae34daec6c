"""PTX's fundamental types."""

from dataclasses import dataclass
from math import prod

from .ir import FLOAT_OF
from .syntax import RefusalError, Variable


@dataclass(frozen=True)
class Type:
    name: str
    width: int
    lanes: int = 1

    def __str__(self) -> str:
        return f".{self.name}"

    @property
    def signed(self) -> bool:
        return self.name[0] == "s"

    @property
    def is_integer(self) -> bool:
        return self.name[0] in "su" or (self.name[1:].isdigit() and self.name[0] == "b")

    @property
    def element(self) -> "Type":
        return TYPES[self.name.removesuffix("x2")]

    @property
    def llvm(self) -> str:
        """bf16, fp8 and pairs are carried as their bits."""
        return FLOAT_OF[self.width] if self.name in ("f16", "f32", "f64") else f"i{self.width}"

    @property
    def limits(self) -> tuple[int, int]:
        return limits(self.width, self.signed)


def limits(width: int, signed: bool) -> tuple[int, int]:
    return (-(1 << width - 1), (1 << width - 1) - 1) if signed else (0, (1 << width) - 1)


_SINGLE = {f"{letter}{width}": width for letter in "bsu" for width in (8, 16, 32, 64)}
_SINGLE |= {"pred": 1, "b128": 128, "f16": 16, "bf16": 16, "f32": 32, "tf32": 32, "f64": 64, "e4m3": 8, "e5m2": 8}
TYPES = {name: Type(name, width) for name, width in _SINGLE.items()} | {
    f"{name}x2": Type(f"{name}x2", 2 * _SINGLE[name], 2)
    for name in ("s16", "u16", "f16", "bf16", "f32", "e4m3", "e5m2")
}
PRED, B32, U32, S32, U64, F32 = (TYPES[name] for name in ("pred", "b32", "u32", "s32", "u64", "f32"))

BITS = "b16 b32 b64"
INTEGERS = "s16 u16 s32 u32 s64 u64"
HALVES = "f16 f16x2 bf16 bf16x2"
FLOATS = f"f32 f64 f32x2 {HALVES}"


def type_of(variable: Variable) -> Type:
    if variable.type not in TYPES:
        raise RefusalError(f"variables of type .{variable.type} are not supported", variable.line)
    return TYPES[variable.type]


def size_of(variable: Variable) -> int:
    """In bytes. An array with no stated size takes that of its initializer."""
    listed = len(variable.initializer) if isinstance(variable.initializer, list) else 0
    extents = (listed if extent is None else extent for extent in variable.extents)
    return max(type_of(variable).width // 8, 1) * variable.lanes * prod(extents)


def alignment_of(variable: Variable) -> int:
    return variable.alignment or max(type_of(variable).width // 8, 1) * variable.lanes
