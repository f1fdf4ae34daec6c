"""`mma.sync`: its forms and operands, and the tensor-core operations that Hopper makes of each."""

import re
from collections.abc import Callable, Sequence

from .. import rounding, tensor_core
from ..ir import V, joined, split
from ..syntax import Operand, RefusalError
from ..types import B32, TYPES, Type
from .op import Op, lowers

_Registers = Sequence[V]

# The types that A and B may mix, with their width, their accumulators and their shapes.
_FORMS = {
    "f16": (16, "f16 f32", "m16n8k8 m16n8k16"),
    "bf16": (16, "f32", "m16n8k8 m16n8k16"),
    "tf32": (32, "f32", "m16n8k4 m16n8k8"),
    "f64": (64, "f64", "m8n8k4 m16n8k4 m16n8k8 m16n8k16"),
    "e4m3 e5m2": (8, "f16 f32", "m16n8k16 m16n8k32"),
    "s8 u8": (8, "s32", "m8n8k16 m16n8k16 m16n8k32"),
    "s4 u4": (4, "s32", "m8n8k32 m16n8k32 m16n8k64"),
    "b1": (1, "s32", "m8n8k128 m16n8k128 m16n8k256"),
}
_TYPE = re.compile(r"(?:[bfsu]|bf|tf)\d+|u?e\dm\d")


def _types(op: Op) -> tuple[str, str, str, str]:
    """Those of A, B and the accumulator, and their key in the table."""
    names = [op.take(modifier) for modifier in list(op.modifiers) if _TYPE.fullmatch(modifier)]
    if len(names) != 4:
        raise RefusalError("mma needs four types: those of D, A, B and C")
    d, a, b, c = names
    family = next((key for key in _FORMS if {a, b} <= set(key.split())), None)
    if family is None:
        raise RefusalError(f"mma is not supported for .{a} times .{b}")
    if d != c or d not in _FORMS[family][1].split():
        raise RefusalError(f"mma of .{a} is not supported with a .{c} C and a .{d} D")
    return a, b, d, family


def _fragment(op: Op, operand: Operand, name: str, count: int) -> Sequence[Operand]:
    if len(elements := op.frame.elements(operand)) != count:
        raise RefusalError(f"{name} takes {count} register(s), not {len(elements)}")
    return elements


@lowers("mma")
def _mma(op: Op) -> None:
    if variant := op.take("sp sp::ordered_metadata block_scale"):
        raise RefusalError(f"mma.{variant} is not supported")
    op.need("sync")
    op.need("aligned")
    a_type, b_type, target, family = _types(op)
    width, _, shapes = _FORMS[family]
    if not (shape := op.take(shapes)):
        raise RefusalError(f"mma of .{a_type} is supported only in the shapes .{', .'.join(shapes.split())}")
    if (op.take("row col"), op.take("row col")) != ("row", "col"):
        raise RefusalError("mma is supported only with .row.col")
    m, n, k = map(int, re.findall(r"\d+", shape))
    factor = TYPES["f64"] if target == "f64" else B32
    accumulator = TYPES["f16x2" if target == "f16" else target]

    def read(index: int, name: str, bits: int, kind: Type) -> list[V]:
        elements = _fragment(op, op.expect(4)[index], name, bits // (32 * kind.width))
        return [op.frame.read(element, kind).bits() for element in elements]

    a, b = read(1, "A", m * k * width, factor), read(2, "B", k * n * width, factor)
    c = read(3, "C", m * n * TYPES[target].width, accumulator)
    d = _multiply(op, a, b, [z for register in c for z in split(register, accumulator.lanes)], a_type, b_type, target)
    for index, element in enumerate(_fragment(op, op.operands[0], "D", len(c))):
        op.frame.write(element, joined(d[index * accumulator.lanes :][: accumulator.lanes]), accumulator)


def _multiply(op: Op, a: _Registers, b: _Registers, c: list[V], a_type: str, b_type: str, target: str) -> list[V]:
    if a_type == "f64":
        mode, rows = op.take(" ".join(rounding.MODES), "rn"), len(a) // len(b)
        for index, register in enumerate(b):  # each holds four values of k
            c = _call(op, tensor_core.chained, a[index * rows :][:rows], [register], c, mode)
        return c
    if a_type == "b1":
        op.need("popc")
        return _call(op, tensor_core.population, a, b, c, op.need("and xor"))
    if target == "s32":
        return _call(op, tensor_core.integer, a, b, c, a_type, b_type, bool(op.take("satfinite")))
    if a_type not in ("e4m3", "e5m2"):
        return _call(op, tensor_core.fused, a, b, c, a_type, target)
    # For Hopper, ptxas widens fp8 to f16, multiplies the registers' low and then high halves, and adds C last.
    total = [z.like(0) for z in c]
    for half in range(2):
        wide_a, wide_b = ([_as_f16x2(split(x, 2)[half], name) for x in xs] for xs, name in ((a, a_type), (b, b_type)))
        total = _call(op, tensor_core.fused, wide_a, wide_b, total, "f16", target)
    return [tensor_core.canonical(z.as_float() + x.as_float()) for z, x in zip(c, total, strict=True)]


def _as_f16x2(pair: V, name: str) -> V:
    return joined([rounding.widened(x, name).cast("fptrunc", "half") for x in split(pair, 2)])


def _call(
    op: Op, operation: Callable[..., list[V]], a: _Registers, b: _Registers, c: _Registers, *options: str | bool
) -> list[V]:
    """An operation is hundreds of instructions and a kernel may have hundreds of them, so each form is a subroutine."""
    name = ".".join(map(str, ("mma", operation.__name__, len(a), len(b), *options)))

    def compute(values: Sequence[V]) -> list[V]:
        return operation(values[: len(a)], values[len(a) : -len(c)], values[-len(c) :], *options)

    return op.frame.unit.subroutines.call(name, compute, [*a, *b, *c])
