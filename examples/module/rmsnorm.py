"""RMSNorm of f16 rows, in gfxforge's tile language."""

import numpy as np

from gfxforge.compiler import language as gl
from gfxforge.runtime import Kernel

STEP = 512  # columns that a wave takes at a time


@gl.kernel
def rmsnorm(x: gl.Pointer, weight: gl.Pointer, y: gl.Pointer, width: gl.I32, epsilon: gl.F32) -> None:
    """One wave for each row. `width` is a multiple of 8, so that a lane moves 16 bytes at once."""
    layout, row = gl.wave_row(STEP, 8), gl.workgroup_index().to(gl.i64) * width

    def piece(start: gl.Pointer, first: gl.Tile) -> gl.Rows:
        return gl.Rows(start + first, width - first, aligned=True)

    squares = gl.Variable(gl.full(layout, 0.0))
    for first in gl.loop(0, width, STEP):
        values = piece(x.of(gl.f16) + row, first).load(layout).to(gl.f32)
        squares.value = gl.fma(values, values, squares.value)
    factor = gl.rsqrt(gl.row_sum(squares.value) / width.to(gl.f32) + epsilon)
    for first in gl.loop(0, width, STEP):
        values, weights = (
            piece(start, first).load(layout).to(gl.f32) for start in (x.of(gl.f16) + row, weight.of(gl.f16))
        )
        piece(y.of(gl.f16) + row, first).store((values * factor * weights).to(gl.f16))


def check_rmsnorm(kernel: Kernel) -> tuple[float, float]:
    """The build calls this with each architecture's object in the emulator. It gives the error and its limit."""
    weight, *rows = np.random.default_rng(0).standard_normal((4, 1000)).astype(np.float16)
    x = np.stack(rows)
    y = np.full_like(x, np.nan)
    kernel.launch(len(x), kernel.block, [x, weight, y, np.int32(x.shape[1]), np.float32(1e-6)])
    wide = x.astype(np.float64)
    want = wide / np.sqrt((wide**2).mean(axis=1, keepdims=True) + 1e-6) * weight
    return float(np.abs(y - want).max() / np.abs(want).max()), 1e-3
