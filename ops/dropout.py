"""The mask that dropout applies, for tests and for debugging. Attention itself stores none."""

from collections.abc import Sequence
from typing import Annotated

from ..compiler import language as gl
from ..kernels.attention.arguments import LONGEST, DropoutArgs
from ..kernels.attention.dropout import kept_weights
from ..runtime import Device
from . import options
from .keywords import dropout_share, seed_beside
from .plans.dense import seed_view
from .plans.fields import dropout_fields
from .tensors import Result, Tensor, contiguous_strides, signature
from .user_kernels import launch

_ROWS, _KEYS = 16, 32


def dropout_mask(
    shape: Sequence[int], dropout: float, seed: int | Tensor, *, device: str | Device | None = None
) -> Tensor:
    """Booleans [sequence, head, query, key], true where a weight is kept. It is a torch tensor if `seed` is one."""
    sizes = tuple(options.whole("a size of shape", size) for size in shape)
    if len(sizes) != 4 or not all(0 <= size < LONGEST for size in sizes) or seed is None:
        raise ValueError(f"dropout_mask takes a seed and a shape (sequences, heads, queries, keys), not {shape!r}")
    share, stored = dropout_share(dropout), seed_beside(None, seed)
    seed_view(signature(stored), 1.0)
    kept = Result(sizes, contiguous_strides(sizes), "bool").new(stored)
    if 0 not in sizes:
        row_blocks = gl.cdiv(sizes[2], _ROWS)
        launch(
            _write_mask,
            sizes[0] * sizes[1] * row_blocks,
            device=device,
            kept=kept,
            dropout={"seed": stored, **dropout_fields(share)},
            heads=gl.Divisor.of(sizes[1]),
            row_blocks=gl.Divisor.of(row_blocks),
        )
    return kept


@gl.kernel
def _write_mask(
    kept: Annotated[gl.Tensor, gl.u8, 4], dropout: DropoutArgs, heads: gl.Divisor, row_blocks: gl.Divisor
) -> None:
    rest, block = row_blocks.divide(gl.workgroup_index())
    (sequence, head), first, layout = heads.divide(rest), block * _ROWS, gl.result_layout(_ROWS, _KEYS)
    for start in gl.loop(0, kept.shape[3], _KEYS):
        bits = kept_weights(dropout, layout, lambda row: (first + row, head, sequence), start)
        kept[sequence, head, first:, start:].store(bits.to(gl.u8))
