"""One instruction while it is lowered. A modifier that its lowering does not take is refused."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext

from ..frame import Frame
from ..ir import V, joined, split
from ..syntax import Instruction, Operand, RefusalError
from ..types import PRED, TYPES, Type


class Op:
    def __init__(self, frame: Frame, instruction: Instruction) -> None:
        self.frame, self.body = frame, frame.body
        self.word, self.operands = instruction.word, instruction.operands
        self.name, *self.modifiers = instruction.word.split(".")

    def take(self, choices: str, default: str = "") -> str:
        """The first modifier among those space-separated choices."""
        found = next((modifier for modifier in self.modifiers if modifier in choices.split()), None)
        if found is None:
            return default
        self.modifiers.remove(found)
        return found

    def need(self, choices: str) -> str:
        if not (found := self.take(choices)):
            raise RefusalError(f"{self.name} is supported only with one of .{', .'.join(choices.split())}")
        return found

    def type(self, choices: str) -> Type:
        return TYPES[self.need(choices)]

    def expect(self, *counts: int) -> Sequence[Operand]:
        if len(self.operands) not in counts:
            raise RefusalError(f"expected {' or '.join(map(str, counts))} operands, not {len(self.operands)}")
        return self.operands

    def sources(self, *kinds: Type) -> list[V]:
        """All the operands after the first."""
        _, *operands = self.expect(1 + len(kinds))
        return [self.frame.read(operand, kind) for operand, kind in zip(operands, kinds, strict=True)]

    def put(self, value: V, kind: Type) -> None:
        self.frame.write(self.operands[0], value, kind)

    def each_lane(self, kind: Type, count: int, function: Callable[..., V]) -> None:
        """The result is `function` of `count` sources of its own type, half by half if that is a pair."""
        self.put(joined([function(*values) for values in by_lane(self.sources(*[kind] * count), kind)]), kind)

    def approximate(self) -> None:
        self.frame.unit.approximate.add(self.word)


def by_lane(values: Sequence[V], kind: Type) -> list[tuple[V, ...]]:
    halves = [[half.cast("bitcast", kind.element.llvm) for half in split(value, kind.lanes)] for value in values]
    return list(zip(*halves, strict=True))


Lowering = Callable[[Op], None]
_LOWERINGS: dict[str, list[tuple[set[str], Lowering]]] = {}


def lowers(opcodes: str, types: str = "") -> Callable[[Lowering], Lowering]:
    """With `types`, only where the instruction names one of them."""

    def register(lowering: Lowering) -> Lowering:
        for opcode in opcodes.split():
            _LOWERINGS.setdefault(opcode, []).append((set(types.split()), lowering))
        return lowering

    return register


def lower_instruction(frame: Frame, instruction: Instruction) -> None:
    op = Op(frame, instruction)
    known = _LOWERINGS.get(op.name, ())
    lowering = next((lowering for types, lowering in known if not types or types.intersection(op.modifiers)), None)
    if lowering is None:
        raise RefusalError(f"{op.name} is not supported" + " for this type" * bool(known))
    with frame.body.when(frame.read(instruction.guard, PRED)) if instruction.guard else nullcontext():
        lowering(op)
    if op.modifiers:
        raise RefusalError(f"the modifier .{op.modifiers[0]} is not supported here")
