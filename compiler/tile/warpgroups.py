"""Products that four waves compute together, reading each operand in LDS once between them: NVIDIA's `wgmma`.

A wave's registers hold what they would for `mma.sync`. The layout in LDS and its descriptors are from the PTX ISA,
"Asynchronous Warpgroup Level Matrix Multiply-Accumulate".
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ...toolchain.integers import cdiv
from ..ir.builder import Element, Value, current
from ..ir.dtypes import DType, bf16, f16, f32, i32, u32, u64
from ..ir.errors import KernelError
from ..ir.layout import SCALAR
from ..targets.reads import Move
from .lanes import wave_index
from .memory import WIDEST_ACCESS
from .shared import Shared, lds_pointer, reserve
from .tiles import Tile, full

WARPGROUP = 4  # waves
_ROWS, _DEPTH = 16, 16  # of a wave's share of one instruction
_PANEL, _ROW_BYTES = 64, 128
_PATTERN = 8 * _ROW_BYTES  # after which the swizzle repeats
_SWIZZLE_MODE = 1 << 62


@dataclass(frozen=True, eq=False, kw_only=True)
class Swizzled(Shared):
    """Stored in panels of 64 columns. Within a row, each run of 16 bytes moves by an XOR with the row's number."""

    panel_bytes: int

    def row_block(self, index: Tile | int, size: int) -> Shared:
        block = super().row_block(index, size)
        if block is self or not self.transposed:
            return block
        first = index * size
        return replace(block, start=self.start + first // _PANEL * self.panel_bytes + first % _PANEL * self.dtype.size)

    def finish_writes(self) -> None:
        current().lines.append('call void asm sideeffect "fence.proxy.async.shared::cta;", "~{memory}"()')

    def _bytes(self, move: Move) -> int:
        row, column = move
        return super()._bytes((row, column % _PANEL)) + column // _PANEL * self.panel_bytes

    def _at(self, own: Tile, offset: int) -> Value:
        near = own + offset % _PATTERN
        return super()._at(near ^ (near >> 3 & 7 * WIDEST_ACCESS), offset - offset % _PATTERN)

    def descriptor(self, before: Tile | int = 0) -> Tile:
        pointer = lds_pointer(full(SCALAR, self.start - before, i32))
        address = Tile.scalar(current().pure(f"ptrtoint {pointer} to i32", u32))
        return (address >> 4 & 0x3FFF).to(u64) | (self.panel_bytes << 12 | _PATTERN << 28 | _SWIZZLE_MODE)


def shared_for_warpgroups(shape: tuple[int, int], dtype: DType, copies: int = 1) -> Shared:
    """An LDS tile for either side of `mma`, either way up. Each four waves must then make its products together."""
    builder, (rows, columns) = current(), shape
    builder.require("warpgroup_mma", "a tile for warpgroups")
    if dtype not in (f16, bf16) or rows % _ROWS or columns % _PANEL or min(*shape, copies) < 1:
        raise KernelError(f"a tile for warpgroups has 16 n × 64 m elements of f16 or bf16, not {shape} of {dtype}")
    if builder.waves % WARPGROUP:
        raise KernelError(f"{builder.waves} waves are no whole number of warpgroups of {WARPGROUP}")
    size, strides = rows * columns * dtype.size, tuple(_ROW_BYTES << bit for bit in range(rows.bit_length()))
    place = reserve(size * copies, alignment=_PATTERN)
    return Swizzled(
        shape, dtype, strides, False, WIDEST_ACCESS, size, place.start, copies, place, panel_bytes=rows * _ROW_BYTES
    )


def reads_directly(left: Shared) -> bool:
    """The four waves must then have neighbouring blocks of rows, in their order."""
    return isinstance(left, Swizzled) and left.shape[0] == _ROWS and not left.transposed


def multiply_together(left: Tile | Swizzled, right: Swizzled, total: Tile, *, adds: bool) -> Tile:
    """One piece of assembly, which waits for its results. Without `adds`, `total` only gives the layout."""
    (depth, columns), text = right.shape, ["wgmma.fence.sync.aligned;"]
    if columns > 256:
        raise KernelError(f"a warpgroup's product has at most 256 columns, not {columns}")
    builder, sums = current(), [_registers(total.held[top : top + 2]) for top in range(0, len(total.held), 2)]
    count, inputs = sum(map(len, sums)), list[Value]()

    def operands(*values: Value) -> str:
        inputs.extend(values)
        return ", ".join(f"${count + place}" for place in range(len(inputs) - len(values), len(inputs)))

    def advanced(tile: Swizzled, first: int, *, along_rows: bool, before: Tile | int = 0) -> str:
        moved = tile._bytes((first, 0) if along_rows else (0, first))
        return operands((tile.descriptor(before) + (moved >> 4)).operand())

    name = f"wgmma.mma_async.sync.aligned.m64n{columns}k{_DEPTH}.f32.{right.dtype}.{right.dtype}"
    for step in range(cdiv(depth, _DEPTH)):
        b = advanced(right, step * _DEPTH, along_rows=not right.transposed)
        for block, registers in enumerate(sums):
            if isinstance(left, Tile):
                halves = _registers([row[4 * step : 4 * step + 4] for row in left.held[2 * block : 2 * block + 2]])
                words = (builder.bitcast(builder.gather(halves[at : at + 2]), u32) for at in range(0, 8, 2))
                a, order = f"{{{operands(*words)}}}", ""
            else:
                own = wave_index() % WARPGROUP * (_ROWS * _ROW_BYTES)
                a, order = advanced(left, step * _DEPTH, along_rows=False, before=own), " 0,"
            d = ", ".join(f"${block * len(registers) + place}" for place in range(len(registers)))
            text.append(f"{name} {{{d}}}, {a}, {b}, {int(adds or step > 0)}, 1, 1,{order} {int(not right.transposed)};")
    text += ["wgmma.commit_group.sync.aligned;", "wgmma.wait_group.sync.aligned 0;"]

    addends = [builder.gather([each]) for registers in sums for each in registers] if adds else []
    kinds = ["=&f"] * count + ["l" if each.dtype is u64 else "r" for each in inputs] + [*map(str, range(len(addends)))]
    assembly = f'asm sideeffect "{" ".join(text)}", "{",".join(kinds)},~{{memory}}"'
    results = builder.call_for_struct(assembly, f32, count, *inputs, *addends)
    each = count // len(sums)
    held = [
        [(value, 0) for at in range(first + 2 * row, first + each, 4) for value in results[at : at + 2]]
        for first in range(0, count, each)
        for row in range(2)
    ]
    return Tile(total.layout, f32, held)


def _registers(rows: Sequence[Sequence[Element]]) -> list[Element]:
    """A lane's two rows in the instruction's order: two neighbours of each, in turn."""
    return [element for at in range(0, len(rows[0]), 2) for row in rows for element in row[at : at + 2]]
