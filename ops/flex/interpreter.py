"""Runs instructions in the tile language. Floats are held as f32, and integers as i32 where their bounds allow."""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import reduce

from ...compiler import language as gl
from .derivatives import derived
from .expression import FLOATS, RANGES
from .instructions import Bounds, Instruction, bounds, dependencies, exact_bounds

Argument = gl.Tile | gl.Tensor
_Values = dict[int, gl.Tile]  # by the instruction's place

_NARROW = {"float16": gl.f16, "bfloat16": gl.bf16, "uint8": gl.u8, "int8": gl.i8, "int16": gl.i16, "int32": gl.i32}
_FUNCTIONS: dict[str, Callable[..., gl.Tile]] = {
    **{op: getattr(operator, op) for op in ("add", "sub", "mul", "neg", "abs", "xor", "lt", "le", "eq", "ne")},
    **{op: getattr(gl, op) for op in ("fma", "exp2", "log2", "sqrt", "rsqrt", "tanh", "sin", "cos")},
    **{op: getattr(gl, op) for op in ("floor", "ceil", "trunc")},
    "div": operator.truediv,
    "and": operator.and_,
    "or": operator.or_,
    "shl": operator.lshift,
    "shr": operator.rshift,
    "min": gl.minimum,
    "max": gl.maximum,
}


def interpret(instructions: Sequence[Instruction], arguments: Mapping[str, Argument]) -> gl.Tile:
    return _Interpreter(instructions, arguments).run({}, None)[len(instructions) - 1]


def _holding(*ranges: Bounds) -> gl.DType:
    lowest, highest = RANGES["int32"]
    return gl.i32 if all(lowest <= least and most <= highest for least, most in ranges) else gl.i64


class _Interpreter:
    def __init__(self, instructions: Sequence[Instruction], arguments: Mapping[str, Argument]) -> None:
        self.instructions, self.arguments = instructions, arguments
        self.bounds, self.sources = bounds(instructions), dependencies(instructions)
        self.counters = {place for place, each in enumerate(instructions) if each.op == "counter"}
        self.score = {place for place, each in enumerate(instructions) if (each.op, each.detail) == ("input", "score")}

    def run(self, outer: _Values, counter: int | None) -> _Values:
        """Adds what belongs in the loop of that counter, or outside every loop, to the values from outside."""
        values = dict(outer)
        for place, instruction in enumerate(self.instructions):
            loops = self.sources[place] & self.counters
            if place not in values and loops <= outer.keys() and (counter is None or counter in loops):
                values[place] = self._value(place, instruction, values).to(self._type(place))
        return values

    def _type(self, place: int) -> gl.DType:
        dtype = self.instructions[place].dtype
        return gl.f32 if dtype in FLOATS else gl.boolean if dtype == "bool" else _holding(self.bounds[place])

    def _value(self, place: int, instruction: Instruction, values: _Values) -> gl.Tile:
        op, dtype, operands, detail = instruction
        if op == "reduce":
            return self._reduce(place, instruction, values)
        tiles = [values[each] for each in operands]
        match op:
            case "constant":
                value = float.fromhex(detail) if isinstance(detail, str) else detail or 0
                return gl.full(gl.SCALAR, value, self._type(place))
            case "input" | "argument" | "small":
                argument = self.arguments[str(detail)]
                assert isinstance(argument, gl.Tile)
                return argument
            case "load" | "size":
                tensor = self.arguments[f"tensor{detail}"]
                if isinstance(tensor, gl.Tile):  # a scalar from the host
                    return tensor
                return (
                    tensor[tuple(tiles)].load_clamped() if op == "load" else tensor.shape[self.bounds[operands[0]][0]]
                )
            case "where":
                return gl.where(tiles[0], *(each.to(self._type(place)) for each in tiles[1:]))
            case "derived":
                return derived(str(detail), *tiles)
            case "wrap":
                index, size = tiles
                return index if self.bounds[operands[0]][0] >= 0 else gl.where(index < 0, index + size, index)
            case "cast" if dtype in FLOATS or dtype == "bool":
                return tiles[0].to(_NARROW.get(dtype, self._type(place)))
            case "cast" if tiles[0].dtype is gl.f32 and dtype != "int64":
                return tiles[0].to(gl.i32).to(_NARROW[dtype])
            case "div" if self.sources[operands[0]] & self.score and self._is_normal(operands[1]):
                return tiles[0] * (1.0 / tiles[1])  # a score is rounded already, and a division takes ten instructions
        if op != "cast" and tiles[0].dtype is gl.f32:
            return _FUNCTIONS[op](*tiles)
        return self._integer(instruction, tiles)

    def _is_normal(self, place: int) -> bool:
        """Whether it is a constant whose reciprocal loses nothing to float32's range."""
        op, _, _, detail = self.instructions[place]
        return op == "constant" and 2.0**-126 <= abs(float.fromhex(str(detail))) <= 2.0**126

    def _integer(self, instruction: Instruction, tiles: list[gl.Tile]) -> gl.Tile:
        op, dtype, operands, _ = instruction
        if tiles[0].dtype is gl.boolean and op in ("and", "or", "xor", "eq", "ne"):
            return _FUNCTIONS[op](*tiles)
        ranges = [self.bounds[each] for each in operands]
        least, most = exact_bounds(instruction, ranges)
        lowest, highest = RANGES[dtype]
        # A narrower type wraps around anyway, which 32 bits do just as well.
        held = _holding(*ranges, (least, most)) if dtype == "int64" else _holding(*ranges)
        held = gl.i64 if op in ("shl", "shr") and ranges[1][1] >= 32 else held
        tiles = [each.to(held) for each in tiles]
        if op in ("floordiv", "mod"):
            result = _divide(op, tiles, ranges)
        else:
            result = tiles[0] if op == "cast" else _FUNCTIONS[op](*tiles)
        wraps = dtype in _NARROW and (least < lowest or most > highest)
        return result.to(_NARROW[dtype]) if wraps else result

    def _reduce(self, place: int, instruction: Instruction, values: _Values) -> gl.Tile:
        (counter, count, term), op, held = instruction.operands, str(instruction.detail), self._type(place)
        held = gl.i32 if held is gl.boolean else held
        lowest, highest = (-math.inf, math.inf) if held is gl.f32 else RANGES[instruction.dtype]
        layout = reduce(gl.Layout.broadcast, [values[each].layout for each in self.sources[place]], gl.SCALAR)
        total = gl.Variable(gl.full(layout, {"add": 0, "mul": 1, "min": highest, "max": lowest}[op], held))
        for index in gl.loop(0, values[count].to(gl.i32)):
            total.value = _combine(op, total.value, self.run({**values, counter: index}, counter)[term].to(held))
        return total.value.to(_NARROW.get(instruction.dtype, held))


def _divide(op: str, tiles: list[gl.Tile], ranges: list[Bounds]) -> gl.Tile:
    """Rounds down. Unsigned numbers need no correction for that, and a power of two needs no division."""
    (dividend, tile), ((least, _), (lowest, highest)) = tiles, ranges
    if least >= 0 and lowest >= 0:
        dividend, tile = (each.to(gl.u32 if each.dtype is gl.i32 else gl.u64) for each in tiles)
    divisor = lowest if lowest == highest and lowest > 0 else tile
    return (dividend // divisor if op == "floordiv" else dividend % divisor).to(tiles[0].dtype)


def _combine(op: str, total: gl.Tile, term: gl.Tile) -> gl.Tile:
    result = _FUNCTIONS[op](total, term)
    if total.dtype is gl.f32 and op in ("min", "max"):  # a NaN wins, as in torch
        return gl.where((total == total) & (term == term), result, math.nan)
    return result
