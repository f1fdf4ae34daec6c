"""Finds which blocks of scores a mask hides, shows whole, or changes. It runs before an attention kernel.

The work is done once for all the sequences, heads and queries over which the mask is broadcast.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial, reduce
from operator import and_, or_
from typing import Annotated

from ...compiler import language as gl
from ...hardware.arch import Arch
from ..spec import Spec
from .functions import Function, with_captured
from .mask import CHANGED, EMPTY, VISIBLE

WIDE = 16  # bytes that a lane loads at once from contiguous rows
ROWS_AT_ONCE = 4
_UNITS = {1: gl.u8, 2: gl.u16, 4: gl.u32}
_RUN = gl.Layout(columns=gl.Axis.dealt(4, 4, ()))

_Words = tuple[gl.Tile, gl.Tile]  # the OR and the AND of some words
_Reader = Callable[[gl.Tile, gl.Tile, gl.Tile], _Words]  # takes a head, a row and a column


@dataclass(frozen=True)
class MaskBlocks(Spec):
    mask_mod: Function | None = None  # without it, the kernel reads a tensor

    @property
    def name(self) -> str:
        return "mask_blocks" if self.mask_mod is None else f"mask_blocks_f{self.mask_mod.digest[:12]}"

    @property
    def kernel(self) -> gl.Kernel:
        return mask_blocks

    def constants(self, arch: Arch) -> dict[str, object]:
        mask_mod = self.mask_mod and self.mask_mod.checked(arch)
        return {"args": with_captured(MaskBlockArgs, mask_mod), "spec": MaskBlocks(mask_mod)}


class MaskBlockArgs(gl.Record):
    # [sequence, head, row, column], with strides in bytes. For a function it has only a shape.
    source: Annotated[gl.Tensor, gl.u8, 4]
    unit: gl.I32  # the bytes of one load: an entry's, or WIDE
    unit_columns: gl.I32
    hidden: gl.U32  # a word of entries that all hide their scores
    neutral: gl.U32  # one of entries that all leave them as they are
    cell_rows: gl.Divisor  # the queries and the keys that one entry stands for
    cell_keys: gl.Divisor

    states: gl.Pointer  # [sequence, KV head, row block, key block], contiguous
    transposed: gl.I32  # whether its last two axes change places, for dK and dV
    refines: gl.I32  # whether it already holds another mask's states
    blocks: gl.I32
    kv_heads: gl.Divisor
    outer_blocks: gl.Divisor
    inner_blocks: gl.Divisor
    block_rows: gl.I32
    block_keys: gl.I32
    ratio: gl.Divisor

    # A block is read by a team of lanes, `lanes_across` of which lie side by side. Both are powers of two.
    team: gl.Divisor
    lanes_across: gl.Divisor
    lanes_down: gl.I32


@gl.kernel
def mask_blocks(args: MaskBlockArgs, spec: MaskBlocks) -> None:
    """A block whose words are all equal may be empty or full. Any other is partial, which is never wrong."""
    wave_size = gl.target().wave_size
    in_wave, member = args.team.divide(gl.thread_index())
    index = gl.workgroup_index() * args.team.divide(gl.full(gl.SCALAR, wave_size, gl.i32))[0] + in_wave
    rest, inner = args.inner_blocks.divide(gl.minimum(index, args.blocks - 1))
    rest, outer = args.outer_blocks.divide(rest)
    row_block, key_block = gl.where(args.transposed != 0, inner, outer), gl.where(args.transposed != 0, outer, inner)
    sequence, kv_head = args.kv_heads.divide(rest)

    _, heads, rows, columns = args.source.shape
    first_row, first_key = row_block * args.block_rows, key_block * args.block_keys
    tokens = [args.ratio.divide(row)[0] for row in (first_row, first_row + args.block_rows - 1)]
    top, bottom = (gl.minimum(args.cell_rows.divide(token)[0], rows - 1) for token in tokens)
    keys = first_key, first_key + args.block_keys - 1
    left, right = (gl.minimum(args.cell_keys.divide(key)[0], columns - 1) for key in keys)
    first_head = kv_head * args.ratio.value
    down, across = args.lanes_across.divide(member)
    ored, anded = gl.Variable(gl.full(gl.SCALAR, 0, gl.u32)), gl.Variable(gl.full(gl.SCALAR, 0xFFFFFFFF, gl.u32))

    def span(first: gl.Tile, last: gl.Tile, step: gl.Operand) -> Iterator[gl.Tile]:
        """At least one turn for every lane. It ends early once two words differ."""
        at, more = gl.Variable(gl.minimum(first, last)), gl.Variable(gl.full(gl.SCALAR, True, gl.boolean))
        for _ in gl.repeat_while(lambda: more.value):
            yield at.value
            at.value += step
            more.value = (at.value <= last) & (ored.value == anded.value)

    def scan(read: _Reader) -> None:
        for head in span(first_head, gl.minimum(first_head + args.ratio.value, heads) - 1, 1):
            for column in span(left + across * args.unit_columns, right, args.lanes_across.value * args.unit_columns):
                for row in span(top + down, bottom, args.lanes_down * ROWS_AT_ONCE):
                    some = (gl.minimum(row + args.lanes_down * each, bottom) for each in range(ROWS_AT_ONCE))
                    ors, ands = zip(*(read(head, each, column) for each in some), strict=True)
                    ored.value, anded.value = reduce(or_, ors, ored.value), reduce(and_, ands, anded.value)

    if spec.mask_mod:
        scan(partial(_evaluate, spec.mask_mod, args, sequence))
    else:
        for unit in (*_UNITS, WIDE):
            with gl.when(args.unit == unit):
                scan(partial(_load, args.source[sequence], unit, args.unit_columns))

    uniform = ored.value == anded.value
    visible = gl.where(uniform & (ored.value == args.hidden), 0, VISIBLE)
    state = gl.Variable(visible | gl.where(uniform & (ored.value == args.neutral), 0, CHANGED))
    for bit in range(wave_size.bit_length() - 1):
        with gl.when(args.team.value > 1 << bit):
            state.value |= gl.exchange(state.value, bit)
    with gl.when((member == 0) & (index < args.blocks)):
        place = args.states.of(gl.u8) + index.to(gl.u32)
        with gl.when(args.refines != 0):
            earlier = place.load().to(gl.i32)
            state.value = gl.where(earlier == EMPTY, EMPTY, state.value | (earlier & CHANGED))
        place.store(gl.where((state.value & VISIBLE) == 0, EMPTY, state.value).to(gl.u8))


def _load(source: gl.Tensor, unit: int, unit_columns: gl.Tile, head: gl.Tile, row: gl.Tile, column: gl.Tile) -> _Words:
    # The last wide load of a row overlaps the one before, rather than pass the row's end.
    rows = source[head, :, gl.minimum(column, source.shape[2] - unit_columns)]
    at = rows.start + rows.strides[0] * row.to(gl.u32)
    if unit != WIDE:
        word = at.of(_UNITS[unit], aligned=True).load(constant=True).to(gl.u32)
        return word, word
    words = gl.Rows(at.of(gl.u32), aligned=not gl.target().has("unaligned_loads")).load(_RUN)
    return gl.reduce_rows(words, or_), gl.reduce_rows(words, and_)


def _evaluate(
    function: Function, args: MaskBlockArgs, sequence: gl.Tile, head: gl.Tile, row: gl.Tile, column: gl.Tile
) -> _Words:
    word = function(args, batch=sequence, head=head, query=row, key=column).to(gl.u32)
    return word, word
