"""A load or a store moves what NumPy's slices would, whatever its width and alignment, or is refused."""

import re

import numpy as np
import pytest

from gfxforge.compiler import language as gl
from gfxforge.hardware.arch import nvidia_arch
from tests.compiler.tracing import assert_refused, launch

TYPES = {"u8": gl.u8, "f16": gl.f16, "f32": gl.f32}


def numbers(shape, dtype):
    return np.random.default_rng(0).integers(1, 200, shape).astype(dtype.numpy)


@pytest.mark.parametrize("dtype", TYPES.values(), ids=TYPES)
@pytest.mark.parametrize("width", [0, 1, 7, 12, 16, 250])
@pytest.mark.parametrize("known", [True, False], ids=["constant", "argument"])
def test_a_row_of_any_width_is_copied(dtype, width, known):
    """The source has no byte to spare on either side, and starts one element past a multiple of 16 bytes."""

    @gl.kernel
    def copy(x: gl.Pointer, y: gl.Pointer, whole: gl.Pointer, n: gl.I32):
        tile = gl.Rows(x.of(dtype), width if known else n).load(gl.wave_row(256, 8))
        gl.Rows(y.of(dtype), width if known else n).store(tile)
        gl.Rows(whole.of(dtype)).store(tile)

    x, y, whole = numbers(width + 1, dtype)[1:], np.full(256, 255, dtype.numpy), np.full(256, 255, dtype.numpy)
    launch(copy, x, y, whole, np.int32(width))
    assert y.tolist() == x.tolist() + [255] * (256 - width)
    assert whole.tolist() == x.tolist() + [0] * (256 - width)


@pytest.mark.parametrize(("aligned", "unit"), [(False, 1), (True, 8)])
@pytest.mark.parametrize("dtype", [gl.f16, gl.f32], ids=str)
def test_each_row_may_have_a_width_of_its_own(aligned, unit, dtype):
    @gl.kernel
    def triangle(x: gl.Pointer, y: gl.Pointer):
        layout = gl.copy_layout(8, 64, 8, 32)
        row = gl.row_index(layout)
        tile = gl.Rows(x.of(dtype) + row * 64, (row + aligned) * unit, aligned=aligned).load(layout)
        gl.Rows(y.of(dtype) + row * 64).store(tile)

    x, y = numbers((8, 64), dtype), np.ones((8, 64), dtype.numpy)
    launch(triangle, x, y)
    np.testing.assert_array_equal(y, np.where(np.arange(64) < (np.arange(8)[:, None] + aligned) * unit, x, 0))


@pytest.mark.parametrize(("run", "repeats"), [(3, 1), (3, 2), (6, 2), (12, 2)])
def test_runs_need_not_be_powers_of_two(run, repeats):
    """Each way in and out of memory is checked against addresses that are worked out one by one."""
    size = 32 * run * repeats

    @gl.kernel
    def copy(x: gl.Pointer, y: gl.Pointer):
        layout, plain = gl.wave_row(size, run), gl.wave_row(size)
        x, y, lds = x.of(gl.f16), y.of(gl.f16), gl.shared((2, size), gl.f16)
        tile, other = ((x + gl.column_index(each)).load() for each in (layout, plain))
        lds.row_block(0, 1).write(tile)
        lds.row_block(1, 1).write(other)
        gl.barrier()
        gl.Rows(y).store(tile)
        results = gl.Rows(x).load(layout), lds.row_block(0, 1).read(plain), lds.row_block(1, 1).read(layout)
        for row, result in enumerate(results, 1):
            (y + (row * size + gl.column_index(result.layout))).store(result)
        (y + 4 * size).store(gl.row_sum((tile > 100.0).to(gl.f16)))

    x, y = numbers(size, gl.f16), np.zeros(4 * size + 1, np.float16)
    launch(copy, x, y)
    assert y.tolist() == x.tolist() * 4 + [(x > 100).sum()]


@pytest.mark.parametrize("offsets", [(0, 1, 2, 3, 4, 5, 6, 7), (0, 1, 2, 9, 4, 5, 6, 7)], ids=["regular", "irregular"])
def test_a_transposing_read_serves_only_layouts_that_it_fits(offsets):
    @gl.kernel
    def transpose(x: gl.Pointer, y: gl.Pointer):
        layout = gl.Layout(gl.Axis.dealt(32, 1, range(5)), gl.Axis(16, offsets))
        lds, rows = gl.shared((16, 32), gl.f16), gl.copy_layout(16, 32, 8, 32)
        lds.write(gl.Rows(x.of(gl.f16) + gl.row_index(rows) * 32).load(rows))
        gl.barrier()
        (y.of(gl.f16) + (gl.row_index(layout) * 16 + gl.column_index(layout))).store(lds.T.read(layout))

    x, y = numbers((16, 32), gl.f16), np.zeros((32, 16), np.float16)
    launch(transpose, x, y, arch="gfx1250")
    np.testing.assert_array_equal(y[:, offsets], x.T[:, offsets])
    assert ("tr16" in transpose.trace("gfx1250").ir) == (offsets == tuple(range(8)))


@pytest.mark.parametrize("asynchronous", [False, True])
@pytest.mark.parametrize(("width", "aligned"), [(12, False), (16, True)])
def test_a_stream_of_any_width_reaches_lds(asynchronous, width, aligned):
    @gl.kernel
    def copy(x: gl.Pointer, y: gl.Pointer, n: gl.I32):
        class Matrix(gl.Source):
            dtype, contiguous = gl.f16, True

            def rows(self, first, offsets):
                return gl.Rows(x.of(gl.f16) + gl.minimum(first + offsets, 31) * n, n, aligned=aligned)

        layout, stream = gl.copy_layout(16, 32, 8, 32), gl.Stream(Matrix(), 32, gl.f16, used_transposed=True)
        for first, (tile,) in gl.prefetched([stream], 0, 32, 16, asynchronous=asynchronous):
            gl.Rows(y.of(gl.f16) + (first + gl.row_index(layout)) * n, n).store(tile.read(layout))

    x, y = numbers((32, width), gl.f16), np.zeros((32, width), np.float16)
    launch(copy, x, y, np.int32(width), arch="gfx1250")
    np.testing.assert_array_equal(y, x)
    assert ("load.async" in copy.trace("gfx1250").ir) == (asynchronous and aligned)


@pytest.mark.parametrize(("offset", "known"), [(1, True), (2, True), (4, True), (3, False)])
def test_an_element_may_lie_at_any_byte(offset, known):
    """AMD's scalar loads ignore the two lowest bits of their address."""

    @gl.kernel
    def fetch(x: gl.Pointer, y: gl.Pointer, n: gl.I32):
        at = offset if known else n
        (y.of(gl.u8) + at).of(gl.u32).store((x.of(gl.u8) + at).of(gl.u32).load(constant=True))

    x, y = np.arange(1, 9, dtype=np.uint8), np.zeros(8, np.uint8)
    launch(fetch, x, y, np.int32(offset))
    assert y.tolist() == [0] * offset + x[offset : offset + 4].tolist() + [0] * (4 - offset)


@pytest.mark.parametrize("aligned", [False, True])
def test_nvidia_gets_wide_accesses_only_where_they_are_promised_to_be_aligned(aligned):
    @gl.kernel
    def copy(x: gl.Pointer, y: gl.Pointer):
        gl.Rows(y.of(gl.f32), aligned=aligned).store(gl.Rows(x.of(gl.f32), aligned=aligned).load(gl.wave_row(128, 4)))

    accesses = re.findall(r"\b(?:ld|st)\.global\S*", copy.compile(nvidia_arch(9, 0)).asm)
    assert len(accesses) == (2 if aligned else 8)


def a_promise_that_is_plainly_false(p, n):
    gl.Rows(p.of(gl.f16), 12, aligned=True).load(gl.wave_row(256, 8))  # here


def a_width_for_each_column(p, n):
    gl.Rows(p, gl.column_index(gl.wave_row(32)))  # here


def a_row_at_one_address(p, n):
    p.store(gl.column_index(gl.wave_row(32)))  # here


def rows_at_one_start(p, n):
    gl.Rows(p).store(gl.full(gl.copy_layout(8, 32, 4, 32), n))  # here


def a_copy_that_was_not_asked_for(p, n):
    gl.shared((1, 32), gl.i32, copies=2).copy(2)  # here


def a_second_block_of_the_whole(p, n):
    gl.shared((4, 32), gl.i32).row_block(1, 4)  # here


def a_layout_for_more_threads(p, n):
    gl.shared((8, 32), gl.i32).write(gl.full(gl.copy_layout(8, 32, 4, 64), n))  # here


def a_layout_that_leaves_its_tile(p, n):
    gl.shared((1, 4), gl.i32).read(gl.Layout(columns=gl.Axis(4, (0, 4))))  # here


def padded_rows_in_threes(p, n):
    lds = gl.shared((96, 32), gl.i32, read_as=gl.Layout(gl.Axis.dealt(96, 1, range(5)), gl.Axis.dealt(32, 4, ())))
    lds.read(gl.Layout(gl.Axis.dealt(96, 3, range(5)), gl.Axis.dealt(32, 4, ())))  # here


def lds_after_its_scope(p, n):
    with gl.lds_scope():
        lds = gl.shared((1, 32), gl.i32)
    lds.read(gl.wave_row(32))  # here


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (a_promise_that_is_plainly_false, "width of 12 splits a run of 8"),
        (a_width_for_each_column, "an integer or a column"),
        (a_row_at_one_address, r"cannot be stored at addresses of shape \(1, 1\)"),
        (rows_at_one_start, r"cannot be stored at addresses of shape \(1, 32\)"),
        (a_copy_that_was_not_asked_for, "no copy 2"),
        (a_second_block_of_the_whole, "no block 1 of 4"),
        (a_layout_for_more_threads, "for 64 threads, not 32"),
        (a_layout_that_leaves_its_tile, "outside its side of 4"),
        (padded_rows_in_threes, "runs of a power of two"),
        (lds_after_its_scope, "was freed"),
    ],
)
def test_an_access_that_cannot_be_right_is_refused(function, message):
    assert_refused(function, message)
