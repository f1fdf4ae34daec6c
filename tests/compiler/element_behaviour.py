"""Arithmetic, reductions and atomics against NumPy, for any device. `run` is `ops.launch` on that device."""

import operator
from typing import Annotated

import numpy as np

from gfxforge.compiler import language as gl

Floats = Annotated[gl.Tensor, gl.f32, 2]
Integers = Annotated[gl.Tensor, gl.i32, 2]
Matrix = Annotated[gl.Tensor, 2]
INTEGER_OPERATIONS = [lambda x: x * x + 3, lambda x: x // 7, lambda x: x % 7, lambda x: x >> 2, abs, operator.neg]


@gl.kernel
def narrow_integers(x: Matrix, y: Matrix, wide: Floats):
    values = x[0].load(gl.wave_row(256, 4))
    results = [operation(values) for operation in INTEGER_OPERATIONS]
    for row, result in enumerate([*results, gl.maximum(values, -5), (values.to(gl.f32) * 1.5).to(x.dtype)]):
        y[row].store(result)
    wide[0].store(values.to(gl.i32).to(gl.f32))


@gl.kernel
def functions(x: Floats, y: Annotated[gl.Tensor, gl.f32, 3]):
    row = gl.workgroup_index()
    values = x[row].load(gl.wave_row(64))
    for index, function in enumerate([gl.sin, gl.cos, gl.floor, gl.ceil, gl.trunc]):
        y[index, row].store(function(values))


@gl.kernel(waves=4)
def reductions(x: Integers, own: Integers, joint: Integers, across: Integers):
    wave = gl.wave_index()
    tile = x[wave * 16 :].load(gl.result_layout(16, 32))
    own[wave].store(gl.column_sum(tile))
    own[4 + wave].store(gl.column_max(tile))
    across[wave * 16 :].store(gl.reduce_waves(tile, gl.minimum))
    threads = 4 * gl.target().wave_size
    for turn in gl.loop(0, 2):  # the second turn reuses the first one's LDS
        tall, wide = x.load(gl.copy_layout(64, 32, 4, threads)) + turn, x.load(gl.copy_layout(2, 512, 1, threads))
        joint[turn].store(gl.reduce_columns(tall, operator.xor))
        joint[2:, 0][gl.row_index(wide.layout)].store(gl.row_sum(wide))


@gl.kernel(waves=2)
def histogram(
    keys: Annotated[gl.Tensor, gl.i32, 1], weights: Annotated[gl.Tensor, 1], bins: Matrix, operations: tuple[str, ...]
):
    first, layout = (gl.workgroup_index() * 2 + gl.wave_index()) * 64, gl.wave_row(64)
    key, weight = keys[first:].load(layout, other=-1), weights[first:].load(layout)
    for row, name in enumerate(operations):
        getattr(bins[row, key], f"atomic_{name}")(weight, mask=key != 3)


@gl.kernel(waves=2)
def tickets(counters: gl.Pointer, seen: Integers, sums: Floats):
    counter, thread, group = counters.of(gl.i32), gl.thread_index(), gl.workgroup_index()
    seen[group, thread].store(counter.atomic_add(1, per="lane"))
    seen[2 + group, thread].store((counter + 1).atomic_add(1, per="wave"))
    name = group * 1000 + thread + 1
    seen[4 + group, thread].store((counter + 2).atomic_cas(0, name, per="lane"))
    seen[6 + group, thread].store((counter + 3).atomic_exchange(name, mask=thread % 2 == 0, per="lane"))
    ones = gl.full(gl.result_layout(16, 32), 1.0)
    sums.atomic_add(ones)
    sums[0].atomic_add(gl.column_sum(ones), per="wave")


@gl.kernel
def across_lanes(out: Annotated[gl.Tensor, 2]):
    lane = gl.thread_index()
    out[0, lane].store(gl.from_lanes(lane * 3, lane * 5 + 1))
    out[1:].store(gl.pinned(gl.column_index(gl.result_layout(16, 32)) + gl.row_index(gl.result_layout(16, 32)) * 32))


class ElementBehaviour:
    def test_from_lanes_reads_any_lane_and_pinned_changes_nothing(self, run, device):
        lanes, out = np.arange(device.arch.wave_size), np.zeros((17, 64), np.int32)
        run(across_lanes, 1, out=out)
        np.testing.assert_array_equal(out[0, lanes], (lanes * 5 + 1) % len(lanes) * 3)
        np.testing.assert_array_equal(out[1:, :32], np.arange(512).reshape(16, 32))

    def test_narrow_signed_integers(self, run):
        for dtype in (np.int8, np.int16):
            limits = np.iinfo(dtype)
            x = np.linspace(limits.min, limits.max, 256).round().astype(dtype)
            y, wide = np.zeros((8, 256), dtype), np.zeros((1, 256), np.float32)
            run(narrow_integers, 1, x=x[None], y=y, wide=wide)
            saturated = np.clip(x * 1.5, limits.min, limits.max).astype(dtype)
            np.testing.assert_array_equal(y, [*(each(x) for each in INTEGER_OPERATIONS), np.maximum(x, -5), saturated])
            np.testing.assert_array_equal(wide[0], x)

    def test_sine_cosine_and_rounding(self, run):
        rng = np.random.default_rng(0)
        x = (rng.uniform(-1, 1, (32, 64)) * 2.0 ** rng.integers(-6, 25, (32, 64))).astype(np.float32)
        x[0], x[1, :8] = np.arange(-32, 32) * np.pi / 4, [0, -0.5, 2.5, 2**24, 2**25, np.inf, -np.inf, np.nan]
        y = np.full((5, *x.shape), 7, np.float32)
        run(functions, len(x), x=x, y=y)
        angles = np.where(np.abs(x) <= 2**24, x.astype(np.float64), np.nan)
        np.testing.assert_allclose(y[:2], [np.sin(angles), np.cos(angles)], rtol=0, atol=2e-7)
        np.testing.assert_array_equal(y[2:], [np.floor(x), np.ceil(x), np.trunc(x)])

    def test_reductions_of_columns_and_across_waves(self, run):
        x = np.random.default_rng(0).integers(-1000, 1000, (64, 512), np.int32)
        own, joint, across = (np.zeros((rows, 32), np.int32) for rows in (8, 4, 64))
        run(reductions, 1, x=x, own=own, joint=joint, across=across)
        by_wave = x[:, :32].reshape(4, 16, 32)
        np.testing.assert_array_equal(own, [*by_wave.sum(1), *by_wave.max(1)])
        np.testing.assert_array_equal(across, np.tile(by_wave.min(0), (4, 1)))
        np.testing.assert_array_equal(joint[:2], [np.bitwise_xor.reduce(x[:, :32] + turn) for turn in range(2)])
        np.testing.assert_array_equal(joint[2:, 0], x[:2].sum(1))

    def test_atomics_that_collide(self, run):
        rng = np.random.default_rng(0)
        keys = rng.integers(-2, 10, 300, np.int32)
        counted = (keys >= 0) & (keys < 8) & (keys != 3)
        ufuncs = {"add": np.add, "min": np.minimum, "max": np.maximum}
        for dtype in (np.float32, np.int32, np.uint32, np.int64):
            operations = ("add",) if dtype is np.float32 else tuple(ufuncs)
            weights, memory = rng.integers(-999, 999, 300).astype(dtype), np.full((3, 12), 500, dtype)
            want = memory.copy()
            for row, name in enumerate(operations):
                ufuncs[name].at(want[row, 2:], keys[counted], weights[counted])
            run(histogram, 3, keys=keys, weights=weights, bins=memory[:, 2:10], operations=operations)
            np.testing.assert_array_equal(memory, want)

    def test_atomics_act_once_and_give_what_they_found(self, run, device):
        threads = 2 * device.arch.wave_size
        counters, seen, sums = np.zeros(4, np.int32), np.zeros((8, threads), np.int32), np.zeros((20, 40), np.float32)
        run(tickets, 2, counters=counters, seen=seen, sums=sums[:13, :30])
        by_lane, by_wave, compared, exchanged = seen.reshape(4, -1)
        names = (np.arange(2)[:, None] * 1000 + np.arange(threads) + 1).ravel()
        assert sorted(by_lane) == list(range(2 * threads))
        assert sorted(map(set, by_wave.reshape(4, -1)), key=min) == [{0}, {1}, {2}, {3}]
        assert counters[:2].tolist() == [2 * threads, 4]
        np.testing.assert_array_equal(compared, np.where(names == counters[2], 0, counters[2]))
        assert counters[2] in names
        assert sorted([*exchanged[::2], counters[3]]) == [0, *names[::2]]
        assert not exchanged[1::2].any()
        want = np.zeros_like(sums)
        want[:13, :30], want[0, :30] = 4, 4 + 4 * 16
        np.testing.assert_array_equal(sums, want)
