"""Plans the launches that find which blocks of keys a tensor, a block mask or a function hides."""

import math
from typing import NamedTuple

from ...compiler.language import Divisor, cdiv
from ...compiler.tile.records import Fields, tensor_fields
from ...kernels.arguments import Encoding
from ...kernels.attention.backward_specs import Backward, KeyGradients
from ...kernels.attention.config import Parts
from ...kernels.attention.dispatch import Attention
from ...kernels.attention.functions import POSITION, Function, with_captured
from ...kernels.attention.mask import FULL_CELL, HIDDEN_CELL, state_bytes
from ...kernels.attention.mask_blocks import ROWS_AT_ONCE, WIDE, MaskBlockArgs, MaskBlocks
from ...kernels.attention.problem import Problem
from ...kernels.attention.tiling import Tiling
from ...kernels.spec import Launch
from ...runtime import Device
from .. import options
from ..launching import Call
from ..tensors import View, contiguous_strides
from .operands import Operands, fields_of

_MOST_BLOCKS = 1 << 30
_LOADS_A_LANE = 16  # fewer would spend more instructions on finding a block than on reading it
# The bits of an entry that hides its score, and of one that leaves it as it is.
_BITS = {"bool": (0, 1), "float16": (0xFC00, 0), "bfloat16": (0xFF80, 0), "float32": (0xFF800000, 0)}


class MaskPlan(NamedTuple):
    fields: dict[str, object]  # of `MaskArgs`, but for the window
    calls: list[Call]
    state_bytes: int


class _Blocks(NamedTuple):
    """The scores that one state stands for."""

    rows: int
    keys: int
    transposed: bool  # whether the rows are what a workgroup streams

    @classmethod
    def of(cls, tiling: Tiling, transposed: bool) -> "_Blocks":
        own, streamed = tiling.block_rows, tiling.block_keys
        return cls(streamed, own, True) if transposed else cls(own, streamed, False)


class _Source(NamedTuple):
    """A mask, with an axis of one wherever it is broadcast."""

    pointer: str
    shape: tuple[int, ...]
    byte_strides: tuple[int, ...] = (0, 0, 0, 0)
    itemsize: int = 1
    bits: tuple[int, int] = (0, 1)
    cells: tuple[int, int] = (1, 1)
    is_wide: bool = False
    function: Function | None = None

    @property
    def fields(self) -> Fields:
        return tensor_fields(self.shape, self.byte_strides)


def plan_masks(device: Device, operands: Operands, problem: Problem, keys: int, spec: Attention | Backward) -> MaskPlan:
    """`keys` are those that a sequence has room for."""
    parts, scores = problem.parts, (problem.sequences, problem.heads, problem.q_len, keys)
    fields: dict[str, object] = {name: fields_of(None, 4) for name in ("mask", "block_mask", "states")}
    fields["encoding"], sources = Encoding.F32, []
    if operands.mask:
        fields["encoding"] = options.encoding(operands.mask, spec.shape.half, booleans=True)
        sources.append(_tensor(operands.mask, scores, device))
    if operands.block_mask and parts.cells:
        sources.append(_block_mask(operands.block_mask, scores, parts.cells))
    elif parts.mask_mod:
        sizes = zip(POSITION, scores, strict=True)
        shape = tuple(size if name in parts.mask_mod.inputs else 1 for name, size in sizes)
        sources.append(_Source("source", shape, function=parts.mask_mod))
    if not sources or 0 in scores:
        return MaskPlan(fields, [], 0)
    if not parts.masked:
        raise ValueError(f"{spec.name} takes no mask")

    tiling = spec.tiling_on(device.arch)
    fields |= {source.pointer: source.fields for source in sources if not source.function}
    # With one block there is nothing to skip, and a row's first block is never a plain step of the forward pass.
    if keys <= tiling.block_keys and not isinstance(spec, Backward):
        return MaskPlan(fields, [], 0)
    blocks = _Blocks.of(tiling, isinstance(spec, KeyGradients))
    counts = (
        problem.sequences,
        problem.kv_heads,
        cdiv(problem.q_len * problem.ratio, blocks.rows),
        cdiv(keys, blocks.keys),
    )
    *own, streamed = (0, 1, 3, 2) if blocks.transposed else (0, 1, 2, 3)
    shape = (*(counts[axis] if any(each.shape[axis] > 1 for each in sources) else 1 for axis in own), counts[streamed])
    if math.prod(shape) > _MOST_BLOCKS:
        raise ValueError(f"the mask has {math.prod(shape)} blocks of scores, and may have up to {_MOST_BLOCKS}")
    fields["states"] = tensor_fields(shape, contiguous_strides(shape))
    calls = [_call(device, operands, problem, blocks, each, shape, each is not sources[0]) for each in sources]
    return MaskPlan(fields, calls, state_bytes(math.prod(shape)))


def _collapsed(view: View, shape: tuple[int, ...]) -> tuple[tuple[int, ...], tuple[int, ...]]:
    strides = view.broadcast_strides(shape)
    return tuple(size if stride else 1 for size, stride in zip(shape, strides, strict=True)), strides


def _tensor(mask: View, scores: tuple[int, ...], device: Device) -> _Source:
    shape, strides = _collapsed(mask, scores)
    row_bytes = shape[3] * mask.itemsize
    is_aligned = device.arch.has("unaligned_loads") or (bool(mask.shape) and mask.aligned and row_bytes % WIDE == 0)
    is_wide = strides[3] == mask.itemsize and row_bytes >= WIDE and is_aligned
    return _Source("mask", shape, strides, mask.itemsize, _BITS[mask.type_name], is_wide=is_wide)


def _block_mask(grid: View, scores: tuple[int, ...], cells: tuple[int, int]) -> _Source:
    if grid.type_name != "uint8" or len(grid.shape) != 4:
        raise ValueError(f"a block mask's states must be uint8 with four axes, not {grid.type_name} {grid.shape}")
    shape, strides = _collapsed(grid, (*scores[:2], *(cdiv(*each) for each in zip(scores[2:], cells, strict=True))))
    return _Source("block_mask", shape, strides, bits=(HIDDEN_CELL, FULL_CELL), cells=cells)


def _call(
    device: Device,
    operands: Operands,
    problem: Problem,
    blocks: _Blocks,
    source: _Source,
    states: tuple[int, ...],
    refines: bool,
) -> Call:
    unit = WIDE if source.is_wide else source.itemsize
    unit_columns = unit // source.itemsize
    repeated = sum(1 << 8 * place for place in range(0, min(unit, 4), source.itemsize))  # spreads an entry over a word

    _, heads, rows, columns = source.shape
    rows = min(rows, cdiv(blocks.rows, problem.ratio * source.cells[0]))
    units = cdiv(min(columns, cdiv(blocks.keys, source.cells[1])), unit_columns)
    turns = cdiv(rows, ROWS_AT_ONCE)
    loads = min(heads, problem.ratio) * units * turns * ROWS_AT_ONCE
    team = _power_below(min(device.arch.wave_size, loads // _LOADS_A_LANE, units * turns))
    across = _power_below(min(team, units))

    packed = with_captured(MaskBlockArgs, source.function).pack(
        source=source.fields,
        unit=unit,
        unit_columns=unit_columns,
        hidden=source.bits[0] * repeated,
        neutral=source.bits[1] * repeated,
        cell_rows=Divisor.of(source.cells[0]),
        cell_keys=Divisor.of(source.cells[1]),
        transposed=blocks.transposed,
        refines=refines,
        blocks=math.prod(states),
        **dict(zip(("kv_heads", "outer_blocks", "inner_blocks"), map(Divisor.of, states[1:]), strict=True)),
        block_rows=blocks.rows,
        block_keys=blocks.keys,
        ratio=Divisor.of(problem.ratio),
        team=Divisor.of(team),
        lanes_across=Divisor.of(across),
        lanes_down=team // across,
        **operands.captured_fields(Parts(mask_mod=source.function)),
    )
    launch = Launch.of(MaskBlocks(source.function), device.arch, cdiv(math.prod(states) * team, device.arch.wave_size))
    return Call(launch, {"args": packed}, {"source": source.pointer})


def _power_below(number: int) -> int:
    """The largest power of two up to it, and at least 1."""
    return 1 << max(number, 1).bit_length() - 1
