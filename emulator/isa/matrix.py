"""WMMA and MFMA. Products are summed in float64 and rounded once; the hardware's own order is not published.

A lane holds one row of A or column of B, and the lane groups share out k. Any order of k that both use gives the same
product, so only block scales and operands of different widths need to know the true one.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np

from ...toolchain.integers import cdiv
from .. import floats
from ..arrays import Array
from ..decode.instruction import Instruction, Step
from ..faults import unsupported
from ..floats import DTYPES, WIDTHS, wide
from ..native.forms import compiled, joined
from ..native.products import Convert, Factor, Result, product_form
from .bitwise import fields, saturated
from .packed import factor_pair
from .registry import decodes

_FORMATS = ("fp8", "bf8", "fp6", "bf6", "fp4")


def _unpacker(i: Instruction, name: str, signed: bool) -> tuple[int, Convert]:
    """The width of a format, and a function from words to the float64 numbers that are packed in them."""
    if name in ("f16", "bf16"):
        return 16, lambda word: factor_pair(i, word, name)
    if name in ("f32", "f64"):
        return WIDTHS[name], lambda *words: [wide(joined(words).view(DTYPES[name]))]
    if name == "xf32":
        return 32, lambda word: [wide((word & 0xFFFFE000).view(np.float32))]
    width = int(name[-1])

    def value(pattern: Array) -> Array:
        if name in _FORMATS:
            return floats.decode_small(pattern, floats.small_float(name, i.target.arch.has("fp8_fnuz")))
        return wide((pattern << 32 - width).view(np.int32) >> 32 - width if signed else pattern.view(np.int32))

    return width, lambda *words: [value(pattern) for pattern in fields(words, width)]


def _places(elements: int, lanes: Array, size: int, blocks: int) -> Array:
    """[blocks, size, k] for a factor whose lanes count rows fastest, then blocks, then parts of k."""
    places = np.arange(elements)[:, None] * len(lanes) + lanes
    return places.reshape(elements, -1, blocks, size).transpose(2, 3, 1, 0).reshape(blocks, size, -1)


def _factor(
    i: Instruction, side: int, name: str, lanes: Array, size: int, blocks: int = 1, *, signed: bool = True
) -> Factor:
    """A or B, read from `lanes`."""
    (width, unpack), registers = _unpacker(i, name, signed), i.operand(1 + side).size
    return Factor(side, registers, width, unpack, len(lanes), _places(registers * 32 // width, lanes, size, blocks))


@cache
def _result_order(form: str, lanes: int, size: int, blocks: int) -> Array:
    """For each of a lane's elements and each lane, the flat index of what it holds in [blocks, size, size]."""
    block, row, column = np.indices((blocks, size, size))
    groups = lanes // size
    if form == "rdna3":
        element, lane = row // groups, row % groups * size + column
    elif form == "rdna4":
        element, lane = row % (16 // groups), row // 8 * 16 + row // 4 % 2 * (lanes - 32) + column
    else:
        run = 1 if form == "f64" else 4  # consecutive rows in one lane
        side_by_side = cdiv(lanes * run, size**2)
        stacked = groups // side_by_side
        element = row % run + run * (row // (run * stacked) + size // (run * stacked) * (block // side_by_side))
        lane = column + size * (row // run % stacked + stacked * (block % side_by_side))
    order = np.empty((blocks * size * size // lanes, lanes), np.intp)
    order[element, lane] = np.arange(block.size).reshape(block.shape)
    return order


def _step(
    i: Instruction, kind: str, order: Array, factors: Callable[[], Sequence[Factor]], half: int | None = None
) -> Step:
    """D = A·B + C. 16-bit results are packed, or use `half`. The slots are those of A, B, D, C and any scales."""
    i.slot(1), i.slot(2), i.slot(0, written=True)
    i.slot(3) if i.operand(3).file == "v" else i.source(3, kind)
    for index in range(4, len(i.operands)):
        i.source(index)
    i.form += [i.operand(index).size for index in range(3)]
    negate = i.numbers("neg_lo")[2] or i.numbers("neg")[2]
    absolute, clamp = i.numbers("neg_hi")[2], i.flag("clamp")
    dtype, width = DTYPES[kind], WIDTHS[kind]
    if len(order) * (width if half is None else 32) != 32 * i.operand(0).size:
        raise unsupported(f"{i.name} with these registers in a wave of {i.target.lanes} lanes")

    def finish(products: Sequence[Any], addend: Any, words: Sequence[Any]) -> list[Any]:
        bits = joined(words)
        for part, product in enumerate(products, half or 0):
            c = addend
            if isinstance(addend, list):
                c = (joined(addend) >> part * width).astype(f"u{width // 8}").view(dtype)
            c = abs(wide(c)) if absolute else wide(c)
            total = product - c if negate else product + c
            if kind == "i32":
                total = (saturated(total, kind) if clamp else total).astype(dtype)
            value = floats.bits(floats.narrow(total, dtype)).astype(bits.dtype)
            bits = value if width >= 32 else bits & 0xFFFF << 16 - 16 * part | value << 16 * part
        return [(bits >> 32 * k).astype(np.uint32) for k in range(len(words))]

    result = Result(2, 3, i.operand(0).size, cdiv(width, 32), order, finish)
    return compiled(i, lambda: product_form(i.slots, i.target.lanes, *factors(), result=result))


def _true_depths(size: int, width: int, depth: int) -> Array:
    """The k of each position in `_places`, for the instructions whose operands choose their formats."""
    group, element = np.divmod(np.arange(depth), 32)
    return element // 16 * (1024 // size) + group * 16 + element % 16 if width == 8 else np.arange(depth)


def _lane_pattern(pattern: int) -> Array:
    """The lanes that B is read from under `blgp`."""
    lane = np.arange(64)
    return (lane, lane % 32, lane % 32 + 32, (lane + 16) % 64, *(lane % 16 + 16 * k for k in range(4)))[pattern]


@decodes(r"v_mfma_(scale_|)(f32|i32|f64)_(\d+)x\d+x(\d+)(?:_\d+b)?_?(\w+?)(?:_1k)?", "matrix")
def _mfma(i: Instruction, scaled: str, kind: str, rows: str, depth: str, types: str) -> Step:
    size = int(rows)
    blocks = i.operand(0).size * 64 * 32 // WIDTHS[kind] // size**2
    if kind == "f64" and size == 4:
        raise unsupported(i.name)
    i.flops = 2 * blocks * size * size * int(depth)
    spread, source_block, pattern = i.number("cbsz"), i.number("abid"), i.number("blgp")
    order = _result_order("f64" if kind == "f64" else "cdna", 64, size, blocks)
    if types == "f8f6f4":
        low, high = i.numbers("op_sel"), i.numbers("op_sel_hi")
        choices = [(_FORMATS[(spread, pattern)[k]], low[k] + 2 * high[k] if scaled else None) for k in range(2)]
        return _step(i, kind, order, lambda: [_of_chosen_format(i, k, *choices[k], size) for k in range(2)])
    if any(int(sign) for sign in i.modifiers.get("neg", "[0,0")[1:4:2]):
        raise unsupported("negated matrix factors")

    def factors() -> list[Factor]:
        names = types.split("_") * 2
        a, b = (_factor(i, k, names[k], _lane_pattern(k * pattern), size, blocks) for k in range(2))
        return [replace(a, places=a.places[np.arange(blocks) & -(1 << spread) | source_block]), b]

    return _step(i, kind, order, factors)


def _of_chosen_format(i: Instruction, side: int, name: str, scale_byte: int | None, size: int) -> Factor:
    """In the true order of k. Lane group g holds the scale of the 32 values of k from 32g on."""
    width, unpack = _unpacker(i, name, True)
    places = _places(32, np.arange(64), size, 1)
    depth = places.shape[2]
    factor = Factor(side, width, width, unpack, 64, places[..., np.argsort(_true_depths(size, width, depth))])
    if scale_byte is None:
        return factor

    def scale(word: Array) -> Array:
        return floats.decode_small(word >> 8 * scale_byte, ml_dtypes.float8_e8m0fnu)

    scale_places = 32 * 64 + np.arange(depth) // 32 * size + np.arange(size)[:, None]
    return replace(factor, scale=(4 + side, scale, scale_places[None]))


@decodes(r"v_wmma_(f32|f16|bf16|i32)_16x16x(\d+)_(f16|bf16|f32|iu8|iu4|[fb][pf]8_[fb][pf]8|f8f6f4)", "matrix")
def _wmma(i: Instruction, kind: str, depth: str, types: str) -> Step:
    i.flops = 2 * 16 * 16 * int(depth)
    i.ignore("matrix_a_reuse", "matrix_b_reuse")
    signs = [[int(sign) for sign in i.modifiers.get(name, "[0,0")[1:4:2]] for name in ("neg_lo", "neg_hi")]
    names = (types.split("_") * 2)[:2]
    if types == "f8f6f4":
        names = [i.modifiers.pop(f"matrix_{side}_fmt", "FP8")[-3:].lower() for side in "ab"]
        if names[0][-1] != names[1][-1]:
            raise unsupported("WMMA factors of different widths")
    if kind != "i32" and any(signs[0] + signs[1]):
        raise unsupported("negated matrix factors")
    older = i.target.generation < 12  # RDNA3 needs the same factors in every group of 16 lanes
    half = i.numbers("op_sel")[2] if older and WIDTHS[kind] == 16 else None

    def factors() -> list[Factor]:
        lanes = np.arange(16 if older else i.target.lanes)
        return [_factor(i, k, names[k], lanes, 16, signed=bool(signs[0][k])) for k in range(2)]

    return _step(i, kind, _result_order("rdna3" if older else "rdna4", i.target.lanes, 16, 1), factors, half)
