"""The sources and result of an arithmetic instruction, with their modifiers and the MODE register applied."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .. import floats
from ..arrays import Array
from ..decode.instruction import Instruction, Reader, Step, Writer
from ..decode.target import Rounding
from ..floats import DTYPES, FLOATS, WIDTHS
from ..state.waves import Waves

Function = Callable[..., Any]

_SELECTIONS = {"DWORD": (32, 0), "WORD_0": (16, 0), "WORD_1": (16, 1), **{f"BYTE_{k}": (8, k) for k in range(4)}}
# On gfx9 these keep the other half of their destination, which the older 16-bit instructions clear.
_KEEPS_OTHER_HALF = ("v_mad", "v_mac", "v_fma", "v_div_fixup", "v_min3", "v_max3", "v_med3", "v_add_i16", "v_sub_i16")


def mapped(read: Reader, function: Function) -> Reader:
    return lambda w: function(read(w))


def combine(write: Writer, function: Function, readers: Sequence[Reader]) -> Step:
    """The step `write(function(*readers))`, unrolled for the usual counts because this is the innermost loop."""
    match readers:
        case [a]:
            return lambda w: write(w, function(a(w)))
        case [a, b]:
            return lambda w: write(w, function(a(w), b(w)))
        case [a, b, c]:
            return lambda w: write(w, function(a(w), b(w), c(w)))
    return lambda w: write(w, function(*[read(w) for read in readers]))


def with_sign(read: Reader, kind: str, *, absolute: bool, negative: bool) -> Reader:
    """Applies |x| and -x, which act on the top bit whatever the type."""
    if not (absolute or negative):
        return read
    sign = 1 << WIDTHS[kind] - 1
    keep, flip = (sign - 1 if absolute else 2 * sign - 1), (sign if negative else 0)
    return lambda w: (floats.bits(read(w)) & keep ^ flip).view(DTYPES[kind])


def flushing(i: Instruction, read: Reader, kind: str) -> Reader:
    return mapped(read, floats.flush) if kind in FLOATS and i.mode.flushes_inputs(kind) else read


def source(i: Instruction, index: int | str, kind: str, position: int, half: int = 0) -> Reader:
    """The source at `position` among an instruction's sources, which is its operand `index`."""
    operand = i.operand(index)
    width, part = _SELECTIONS[i.modifiers.pop(f"src{position}_sel", "DWORD")]
    if width < 32:
        narrow = i.source(index, f"{'i' if operand.sext else 'u'}{width}", part, like=kind)
        read = mapped(narrow, lambda x: x.astype(DTYPES[f"u{WIDTHS[kind]}"]).view(DTYPES[kind]))
    else:
        read = i.source(index, kind, half if WIDTHS[kind] == 16 else 0)
    if position == 0 and i.lane_map is not None:
        read = _from_other_lanes(read, i.lane_map)
    return flushing(i, with_sign(read, kind, absolute=operand.abs, negative=operand.neg), kind)


def _from_other_lanes(read: Reader, lane_map: Array) -> Reader:
    def permuted(w: Waves) -> Array:
        values: Array = w.spread(read(w)).take(lane_map, axis=1)
        return values if w.full else (floats.bits(values) * w.dpp_valid).view(values.dtype)

    return permuted


def rounded(i: Instruction, write: Writer, kind: str, *, clamp: bool, scale: float = 1) -> Writer:
    """Takes floats of any width: rounds them to `kind` as MODE says, then scales, clamps and flushes."""
    dtype, rounding = DTYPES[kind], i.mode.rounding(kind)
    stages: list[Function] = []
    if kind == "f16" and i.mode.saturates:
        stages.append(lambda x: np.where(np.isinf(x), x, np.clip(x, -65504, 65504)))
    if kind == "bf16" or rounding != Rounding.NEAREST or scale != 1 or i.mode.flushes_results(kind):
        stages.append(lambda x: floats.narrow(x, dtype, rounding))
    if scale != 1:
        stages.append(lambda x: x * dtype(scale))
    if clamp:
        nan = 0 if i.mode.clamps_nan else np.nan
        stages.append(lambda x: np.where(x != x, nan, np.where(x > 0, np.minimum(x, 1), 0)).astype(x.dtype))
    if i.mode.flushes_results(kind):
        stages.append(floats.flush)
    if not stages:
        return write

    def finish(w: Waves, value: Array) -> None:
        for stage in stages:
            value = stage(value)
        write(w, value)

    return finish


def result(i: Instruction, kind: str, half: int = 0) -> Writer:
    write = _destination(i, kind, half)
    if kind not in FLOATS:
        return write
    return rounded(i, write, kind, clamp=i.flag("clamp"), scale=i.number("mul", 1) / i.number("div", 1))


def _destination(i: Instruction, kind: str, half: int) -> Writer:
    unused = i.modifiers.pop("dst_unused", "")
    width, part = _SELECTIONS[i.modifiers.pop("dst_sel", "DWORD")]
    if WIDTHS[kind] != 16 and width == 32:
        return i.dest(0, kind)
    keeps = i.target.generation >= 10 or i.name.startswith(_KEEPS_OTHER_HALF)
    if not unused and keeps and i.operand(0).file == "v":
        return i.dest(0, kind, half)

    def pattern(value: Array) -> Array:
        return floats.bits(value.astype(DTYPES[kind]))

    if unused == "UNUSED_PRESERVE" and width < 32:
        write_part = i.dest(0, f"u{width}", part)
        return lambda w, value: write_part(w, pattern(value))
    write = i.dest(0)
    selected = DTYPES[f"{'i' if unused == 'UNUSED_SEXT' else 'u'}{width}"]
    return lambda w, value: write(w, pattern(value).astype(selected).astype(np.uint32) << part * width)


def halves(i: Instruction, kinds: Sequence[str]) -> list[int]:
    """What `op_sel` says of each source and, last, of the result. It is left over where no half can be chosen."""
    if "op_sel" in i.modifiers and any(WIDTHS[kind] == 16 for kind in kinds):
        chosen = i.numbers("op_sel")
        return chosen[:-1] + [0] * (len(kinds) - len(chosen)) + chosen[-1:]
    return [0] * len(kinds)


def operation(
    i: Instruction, kind: str, kinds: Sequence[str], function: Function, *, adds_to_result: bool = False
) -> Step:
    """An instruction whose first operand is `function` of the others, and with `adds_to_result` of itself too."""
    *chosen, result_half = halves(i, [*kinds, kind])
    readers = [source(i, k + 1, kinds[k], k, chosen[k]) for k in range(len(kinds))]
    if adds_to_result:
        readers.append(flushing(i, i.source(0, kind, result_half if WIDTHS[kind] == 16 else 0), kind))
    return combine(result(i, kind, result_half), function, readers)
