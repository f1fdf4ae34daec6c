from typing import Annotated

from gfxforge.compiler import language as gl

Halves = Annotated[gl.Tensor, gl.f16, 2, "aligned"]
Floats = Annotated[gl.Tensor, gl.f32, 2]


@gl.kernel(waves=8)
def chained_by_warpgroups(x: Halves, t: Halves, out: Floats, rows: int, held: bool, asynchronous: bool):
    """(x tᵀ) t over 128 columns, with each wave's rows of x `held` in LDS or in registers."""
    wave, total = gl.wave_index(), gl.Variable(gl.full(gl.result_layout(rows, 128), 0.0))
    if held:
        tile = gl.shared_for_warpgroups((8 * rows, 128), gl.f16)
        tile.write(x.load(gl.copy_layout(8 * rows, 128, 8, 256)))
        left = tile.row_block(wave, rows)
    else:
        left = x[wave * rows :].load(gl.left_layout(rows, 128))
    stream = gl.Stream(t, 128, gl.f16, zeros=True, for_warpgroups=True)
    for _, (right,) in gl.stream([stream], gl.Blocks(0, t.shape[0], 32), asynchronous=asynchronous):
        total.value = gl.mma(gl.mma(left, right.T).to(gl.f16), right, total.value)
    out[wave * rows :].store(total.value)
