"""A traced function as a value that can be compared, hashed and called in the tile language."""

import hashlib
import inspect
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from pathlib import Path

from ...compiler import language as gl
from .expression import INDEX_LIMIT, UNTRACKED, Node
from .instructions import Instruction, dependencies, in_order, without_repeats
from .interpreter import Argument, interpret

_FUNCTIONS_KEPT = 1024


@dataclass(frozen=True)
class Program:
    """It holds no tensor and no shape, so one kernel serves every closure of the same code."""

    instructions: tuple[Instruction, ...]  # the last gives the result

    def __call__(self, **arguments: Argument) -> gl.Tile:
        return interpret(self.instructions, arguments)

    def __hash__(self) -> int:
        return hash(self.digest)

    @cached_property
    def digest(self) -> str:
        """Names its code in the disk cache."""
        return hashlib.sha256(_sources() + repr([tuple(each) for each in self.instructions]).encode()).hexdigest()

    @cached_property
    def __signature__(self) -> inspect.Signature:
        """Names only the inputs that it reads."""
        names = [str(each.detail) for each in self.instructions if each.op in ("input", "argument", "small")]
        names += [name for name, _ in self.tensors]
        return inspect.Signature([inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in names])

    @cached_property
    def tensors(self) -> tuple[tuple[str, int], ...]:
        """The keyword of each captured tensor that it reads, and the tensor's place among those captured."""
        slots = {int(each.detail or 0) for each in self.instructions if each.op in ("load", "size")}
        return tuple((f"tensor{slot}", slot) for slot in sorted(slots))

    @cached_property
    def direct_indices(self) -> tuple[tuple[int, int, str], ...]:
        """The tensors and axes that are indexed by an input as it is, whose range the host can check."""
        return tuple(
            (int(load.detail or 0), axis, str(self.instructions[place].detail))
            for load in self.instructions
            if load.op == "load"
            for axis, place in enumerate(load.operands)
            if self.instructions[place].op == "input"
        )

    @cached_property
    def has_untracked_score(self) -> bool:
        score = {place for place, each in enumerate(self.instructions) if (each.op, each.detail) == ("input", "score")}
        pairs = zip(self.instructions, dependencies(self.instructions), strict=True)
        return any(each.detail == UNTRACKED and sources & score for each, sources in pairs)

    @cached_property
    def is_neutral(self) -> bool:
        """Whether it is a score function that returns the score, or a mask that hides nothing."""
        return self.instructions[-1] in (("input", "float32", (), "score"), ("constant", "bool", (), 1))


@cache
def _sources() -> bytes:
    """What instructions mean depends on this package, which the cache's own key does not cover."""
    files = sorted(Path(__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(each.read_bytes() for each in files)).digest()


def specialise(result: Node) -> tuple[Program, dict[str, float]]:
    """The program, and the numbers to call it with.

    A user's number is compiled in, since a constant divisor or bound makes much shorter code. Once the same code has
    been seen with another value there, it is an argument, so that a number that changes each step compiles only twice.
    """
    places = in_order(result)
    outline = tuple(
        Instruction(node.op, node.dtype, tuple(places[each] for each in node.operands), _detail(node, place))
        for node, place in places.items()
    )
    seen = _first_values(outline)
    instructions, numbers = list(outline), {}
    for node, place in places.items():
        if node.op not in ("number", "length"):
            continue
        assert isinstance(node.detail, int | float)
        if node.op == "number" and seen.setdefault(place, _text(node.detail)) == _text(node.detail):
            instructions[place] = Instruction("constant", node.dtype, detail=seen[place])
        else:
            seen[place] = None
            numbers[f"number{place}"] = node.detail
            is_small = not node.is_float and abs(node.detail) <= INDEX_LIMIT
            instructions[place] = Instruction("small" if is_small else "argument", node.dtype, detail=f"number{place}")
    return _shared(without_repeats(instructions)), numbers


def _detail(node: Node, place: int) -> int | str | None:
    if node.op in ("number", "length"):
        return None
    return place if node.op == "counter" else _text(node.detail)  # no two loops are the same loop


def _text(detail: float | str | None) -> int | str | None:
    return detail.hex() if isinstance(detail, float) else detail


@lru_cache(_FUNCTIONS_KEPT)
def _first_values(outline: tuple[Instruction, ...]) -> dict[int, int | str | None]:
    """The value of each number in this code, or None once it has had two."""
    return {}


@lru_cache(_FUNCTIONS_KEPT)
def _shared(instructions: tuple[Instruction, ...]) -> Program:
    """Equal programs are one object, which makes them quick to compare."""
    return Program(instructions)
