"""Cases for the kernel that finds a mask's empty, full and partial blocks. Its states must be exactly right."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import numpy as np

from ....compiler.language import DType, bf16, cdiv, f16
from ....kernels.attention.backward_specs import KeyGradients
from ....kernels.attention.config import Parts
from ....kernels.attention.mask import CHANGED, EMPTY, VISIBLE
from ....kernels.attention.problem import Problem
from ....kernels.attention.specs import Forward
from ....kernels.attention.tiling import Tiling
from ....ops.launching import Prepared
from ....ops.plans.masks import plan_masks
from ....ops.plans.operands import Operands
from ....ops.tensors import View, signature
from ....runtime import Device
from ....runtime.arrays import numpy_type
from ...cases import Array, Draws
from ...reference.compare import worst
from .layouts import backwards, outermost, spaced
from .result import Check

_SEQUENCES, _KV_HEADS, _RATIO = 2, 2, 3
_HIDDEN, _NEUTRAL = 0, 1
_UNWRITTEN = 0xFF


def check_mask_blocks(device: Device) -> Iterator[Check]:
    draws = Draws()
    # The blocks' rows and keys make teams of every size.
    for rows, keys, kind in ((3, 16, "bool"), (24, 32, "float16"), (48, 64, "bool"), (96, 128, "float32")):
        tiling = Tiling(rows, keys)
        shape = _SEQUENCES, _KV_HEADS * _RATIO, 2 * rows // _RATIO + 1, 3 * keys + 16
        entries = _entries(draws, shape, tiling)
        mask = _encoded(entries, kind)
        layouts = {"": mask, ", backwards": backwards(mask, 0, 1, 2), ", with tokens outermost": outermost(mask, 2)}
        if rows < 96:
            layouts |= {", strided": backwards(mask), ", with keys outermost": outermost(mask, 3)}
        for name, laid_out in layouts.items():
            yield _check(f"a {kind} mask in blocks of {rows} × {keys}{name}", device, tiling, entries, laid_out)
    tiling = Tiling(12, 16)
    entries = _entries(draws, (_SEQUENCES, _KV_HEADS * _RATIO, 9, 53), tiling)
    for kind in ("bfloat16", "float32"):
        yield _check(f"a spaced {kind} mask", device, tiling, entries, spaced(_encoded(entries, kind), 2))
    yield _check("a mask for dK and dV", device, tiling, entries, backwards(_encoded(entries, "bool")), transposed=True)
    for axis, transposed in product(range(4), (False, True)):
        one = entries.take([0], axis)
        case = f"a mask broadcast along axis {axis}{', for dK and dV' if transposed else ''}"
        mask, whole = backwards(_encoded(one, "bool")), np.broadcast_to(one, entries.shape)
        yield _check(case, device, tiling, whole, mask, transposed=transposed)
    cells = draws.random.choice(3, (*entries.shape[:2], 5, 9), p=(0.05, 0.9, 0.05)).astype(np.uint8)
    cells[0, :, :, 2:6] = _HIDDEN
    yield _check(
        "a mask and a block mask", device, tiling, entries, backwards(_encoded(entries, "bool")), cells, (2, 6)
    )


def _entries(draws: Draws, shape: tuple[int, ...], tiling: Tiling) -> Array:
    """Blocks that are all hidden or all neutral, half of them but for one entry anywhere."""
    tokens, keys = tiling.block_rows // _RATIO, tiling.block_keys
    entries = np.empty(shape, np.uint8)
    for sequence, head, row, column in np.ndindex(shape[0], _KV_HEADS, cdiv(shape[2], tokens), cdiv(shape[3], keys)):
        block = entries[sequence, head * _RATIO :, row * tokens :, column * keys :][:_RATIO, :tokens, :keys]
        block[...] = draws.random.integers(2)
        if draws.random.integers(2):
            block[tuple(draws.random.integers(block.shape))] ^= 1
    return entries


def _encoded(entries: Array, kind: str) -> Array:
    return entries == _NEUTRAL if kind == "bool" else np.where(entries == _NEUTRAL, 0, -np.inf).astype(numpy_type(kind))


def _states(entries: Array, tiling: Tiling) -> Array:
    tokens, keys = tiling.block_rows // _RATIO, tiling.block_keys
    grouped = entries.reshape(len(entries), _KV_HEADS, _RATIO, *entries.shape[2:])

    def in_any(flags: Array) -> Array:
        by_rows = np.logical_or.reduceat(flags.any(2), np.arange(0, flags.shape[3], tokens), 2)
        return np.logical_or.reduceat(by_rows, np.arange(0, flags.shape[4], keys), 3)

    return np.where(
        in_any(grouped != _HIDDEN), np.where(in_any(grouped != _NEUTRAL), VISIBLE | CHANGED, VISIBLE), EMPTY
    )


def _check(
    case: str,
    device: Device,
    tiling: Tiling,
    entries: Array,
    mask: Array,
    cells: Array | None = None,
    cell: tuple[int, int] | None = None,
    transposed: bool = False,
) -> Check:
    (sequences, heads, tokens, keys), want = entries.shape, _states(entries, tiling)
    view = View.of("mask", signature(mask))
    operands = Operands(q=view, k=view, v=view, out=view, mask=view)
    if cells is not None and cell:
        operands = replace(operands, block_mask=View.of("block_mask", signature(cells)))
        second = _states(cells.repeat(cell[0], 2).repeat(cell[1], 3)[:, :, :tokens, :keys], tiling)
        want = np.where((want == EMPTY) | (second == EMPTY), EMPTY, want | second)
    half: DType = bf16 if mask.dtype.name == "bfloat16" else f16
    problem = Problem(
        parts=Parts(cells=cell),
        dtype=half,
        cache=half,
        out=half,
        heads=heads,
        kv_heads=_KV_HEADS,
        head_dim=64,
        head_dim_v=64,
        sequences=sequences,
        q_len=tokens,
        kv_len=keys,
        tokens=tokens,
    )
    spec: Forward | KeyGradients = Forward(device.arch.atom, half, 64, 64, half, half, problem.parts, tiling=tiling)
    own_sizes = mask.shape[:3]
    if transposed:
        spec = KeyGradients(device.arch.atom, half, 64, tiling=Tiling(tiling.keys, tiling.rows))
        want, own_sizes = want.swapaxes(2, 3), (*mask.shape[:2], mask.shape[3])
    plan = plan_masks(device, operands, problem, keys, spec)
    states = np.full(plan.state_bytes, _UNWRITTEN, np.uint8)
    Prepared(device, plan.calls)({"mask": mask, "states": states} | ({} if cells is None else {"block_mask": cells}))
    shape = [size if own > 1 else 1 for size, own in zip(want.shape[:3], own_sizes, strict=True)] + [want.shape[3]]
    got = np.broadcast_to(states[: np.prod(shape)].reshape(shape), want.shape).astype(np.float64)
    return Check(case, worst(abs(got - want), got, want), 0.0)
