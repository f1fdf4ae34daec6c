"""The attention kernels' arguments. `ops/plans/` fills them in by name."""

from typing import Annotated

from ...compiler import language as gl
from ..arguments import Indices, PerHead

# Lengths stay below this, so it serves as a window's missing bound, and sums of the two stay within 32 bits.
LONGEST = 1 << 29

Heads = Annotated[gl.Tensor, 4]  # [batch, head, token, column]; packed queries have one batch entry
Lse = Annotated[gl.Tensor, gl.f32, 3]  # [batch, head, token]
Partials = Annotated[gl.Tensor, gl.f32, 3, "aligned"]  # [output row, split, header and columns]


class Table(gl.Record):
    """A number for each sequence and head."""

    data: gl.Pointer
    layout: PerHead

    def load(self, sequence: gl.Tile | int, head: gl.Tile | int, half: gl.DType | None = None) -> gl.Tile:
        return self.layout.load(self.data, sequence, head, half)


class Lengths(gl.Record):
    data: gl.Pointer
    layout: Indices

    def load(self, index: gl.Tile | int, longest: gl.Operand) -> gl.Tile:
        """Clamped: it is in device memory, so the host cannot validate it."""
        return gl.clamp(self.layout.load(self.data, index), 0, longest).to(gl.i32)


class LengthArgs(gl.Record):
    q_lens: Lengths  # of packed sequences, their first tokens and the end of the last
    kv_lens: Lengths
    sequences: gl.I32
    tokens: gl.I32  # the length of q's token axis
    keys: gl.I32  # the most that K has room for
    bottom_right: gl.I32  # whether the last query's diagonal is the last key


class Schedule(gl.Record):
    """How the grid is laid over a padded batch: KV heads a group at a time, from the longest block on."""

    kv_heads: gl.Divisor
    group_heads: gl.Divisor
    group_workgroups: gl.Divisor
    row_blocks: gl.I32  # of keys, for dK and dV
    first_block: gl.I32  # of packed sequences, whose grid may be too tall for one launch


class PageArgs(gl.Record):
    block_table: Annotated[gl.Tensor, gl.u32, 2]  # [sequence, page]; of 64-bit entries, the low words
    page_size: gl.Divisor


class Window(gl.Record):
    left: gl.I32
    right: gl.I32

    @staticmethod
    def of(left: int, right: int) -> dict[str, int]:
        """A negative bound is no bound."""
        return {"left": left if 0 <= left < LONGEST else LONGEST, "right": right if 0 <= right < LONGEST else LONGEST}


class MaskArgs(gl.Record):
    """An axis of one is broadcast, since indices are clamped."""

    window: Window
    mask: Annotated[gl.Tensor, gl.u8, 4]  # [sequence, head, token, key], with strides in bytes
    encoding: gl.I32
    block_mask: Annotated[gl.Tensor, gl.u8, 4]  # [sequence, head, row cell, key cell]
    states: Annotated[gl.Tensor, gl.u8, 4]  # [sequence, KV head, own block, streamed block], from mask_blocks.py


class ScoreArgs(gl.Record):
    scale: gl.F32
    softcap: gl.F32  # 0 for none
    q_descale: Table
    k_descale: Table
    slopes: Table
    alibi_sqrt: gl.I32
    qq_bias: Annotated[gl.Tensor, gl.u8, 2]  # [query, query], with strides in bytes
    encoding: gl.I32


class OutputArgs(gl.Record):
    out: Heads
    lse: Lse
    partials: Partials
    sinks: Table
    v_descale: Table
    output_scale: Table


class ForwardArgs(gl.Record):
    q: Heads
    k: Heads  # paged: [page, head, row of the page, column]
    v: Heads
    ratio: gl.Divisor  # query heads to a KV head
    splits: gl.Divisor
    lengths: LengthArgs
    schedule: Schedule
    pages: PageArgs
    mask: MaskArgs
    score: ScoreArgs
    output: OutputArgs


class DropoutArgs(gl.Record):
    seed: gl.Pointer  # one 64-bit number, or null for no dropout
    threshold: gl.U32  # a weight is kept if its 16 random bits come to at least this
    gain: gl.F32  # of the weights that are kept


class TrainingArgs(ForwardArgs):
    """With starts, the sequences lie end to end in one batch entry, in K and V as in Q."""

    q_starts: Lengths  # each sequence's first token, and the end of the last
    kv_starts: Lengths
    dropout: DropoutArgs


class BackwardArgs(TrainingArgs):
    """The forward pass's output and LSE are inputs here."""

    d_out: Heads
    d_lse: Lse
    dq: Heads
    dk: Heads
    dv: Heads
    statistics: Annotated[gl.Tensor, gl.f32, 4, "aligned"]  # see statistics.py


class TableGradientArgs(BackwardArgs):
    """For a mask or for sinks. An axis of one is summed over."""

    d_table: Heads  # [sequence, head, token, key]
    table_heads: gl.Divisor
    table_row_blocks: gl.Divisor
    table_key_blocks: gl.Divisor
    one: gl.Divisor
