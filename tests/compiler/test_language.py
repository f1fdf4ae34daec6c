"""The tile language: its operators in the emulator, and its errors."""

# needs: runtime

import inspect

import ml_dtypes
import numpy as np
import pytest

from gfxforge.compiler import language as gl
from gfxforge.runtime import open_device

COUNT = 128


def apply(function, arch, source, result, values):
    @gl.kernel
    def mapped(x: gl.Pointer, y: gl.Pointer):
        start = gl.workgroup_index() * COUNT
        tile = gl.Rows(x.of(source) + start).load(gl.wave_row(COUNT, 2))
        gl.Rows(y.of(result) + start).store(function(tile))

    device = open_device(f"emulator:{arch}")
    out = np.zeros(len(values), getattr(ml_dtypes, result.numpy, result.numpy))
    kernel = device.load(mapped.compile(arch).binary).kernel("mapped")
    kernel.launch(len(values) // COUNT, device.arch.wave_size, [values, out])
    return out


@pytest.mark.parametrize("arch", ["gfx1100", "gfx942"])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: x // 7 * 100 + x % 7,
        lambda x: x // -3 * 100 + x % -3,
        lambda x: x // 8 * 100 + x % 8,
        lambda x: (~x ^ 5) - (x << 3 | x >> 2 & 9) + abs(x),
    ],
)
def test_integers_behave_as_pythons(arch, function):
    values = np.arange(-64, 64, dtype=np.int32)
    assert apply(function, arch, gl.i32, gl.i32, values).tolist() == [function(x) for x in values.tolist()]


@pytest.mark.parametrize("arch", ["gfx906", "gfx942", "gfx1032", "gfx1201", "gfx1250"])
def test_reductions_span_the_wave(arch):
    values = np.random.default_rng(0).integers(-99, 99, 2 * COUNT, np.int32)
    got = apply(lambda x: x * 0 + gl.row_sum(x) * 1000 + gl.row_max(x), arch, gl.i32, gl.i32, values)
    rows = values.reshape(2, COUNT)
    np.testing.assert_array_equal(got, (rows.sum(axis=1) * 1000 + rows.max(axis=1)).repeat(COUNT))


@pytest.mark.parametrize("arch", ["gfx1032", "gfx942", "gfx950", "gfx1250"])
def test_bf16_rounds_to_nearest_even(arch):
    upper = np.random.default_rng(0).integers(0, 0x7F80, 256, np.uint32) << 16
    values = (upper | np.resize([0, 0x7FFF, 0x8000, 0x8001], 256).astype(np.uint32)).view(np.float32)
    got = apply(lambda x: x.to(gl.bf16), arch, gl.f32, gl.bf16, values)
    assert got.tobytes() == values.astype(ml_dtypes.bfloat16).tobytes()


@pytest.mark.parametrize(("arch", "truncates"), [("gfx1100", True), ("gfx950", False)])
def test_quick_narrowing_has_no_bias_once_its_gain_is_applied(arch, truncates):
    values = np.exp2(np.random.default_rng(0).uniform(-8, 8, 64 * COUNT)).astype(np.float32)

    def bias(function):
        return np.mean(apply(function, arch, gl.f32, gl.bf16, values).astype(float) / values - 1)

    assert (bias(lambda x: gl.narrow_quickly(x, gl.bf16)) < -2e-3) == truncates
    assert abs(bias(lambda x: gl.narrow_quickly(x * gl.narrowing_gain(gl.bf16), gl.bf16))) < 1e-4


@pytest.mark.parametrize("arch", ["gfx1032", "gfx942", "gfx950"])
def test_narrowing_to_nearest_differs_from_a_cast_only_in_ties(arch):
    upper = np.random.default_rng(0).integers(0x1000, 0x7F80, 256, np.uint32) << 16
    bits = upper | np.resize([0, 0x7FFF, 0x8001, 0xFFFF], 256).astype(np.uint32)
    bits[:7] = 0, 0x7F800000, 0x7F7FFFFF, 0x7F800001, 0x7FFFFFFF, 0x3F808000, 0x3F818000
    values = np.concatenate([bits, bits | 1 << 31]).view(np.float32)
    got = apply(lambda x: gl.narrow_to_nearest(x, gl.bf16), arch, gl.f32, gl.bf16, values).astype(np.float32)
    with np.errstate(invalid="ignore", over="ignore"):
        want = values.astype(ml_dtypes.bfloat16).astype(np.float32)
    if arch != "gfx950":
        want[[5, 256 + 5]] = 1 + 2**-7, -1 - 2**-7
    np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("cap", [1e-3, 1.0, 50.0, 1e20, 3e38])
def test_a_soft_cap_of_any_size_is_accurate(cap):
    values = (np.logspace(-10, 30, COUNT) * np.resize([1, -1], COUNT)).astype(np.float32)
    got = apply(lambda x: gl.soft_cap(x, gl.full(gl.SCALAR, cap)), "gfx1100", gl.f32, gl.f32, values)
    np.testing.assert_allclose(got, cap * np.tanh(values.astype(float) / cap), rtol=5e-6)


@pytest.mark.parametrize("bounds", [(3, 3), (3, 4), (3, 7, 4), (3, 8, 4), (0, 5), (5, 0)], ids=str)
def test_a_loop_counts_as_range_does(bounds):
    def added(x):
        total = gl.Variable(x)
        for index in gl.loop(*bounds):
            total.value = total.value + index + 100
        return total.value

    got = apply(added, "gfx1100", gl.i32, gl.i32, np.zeros(COUNT, np.int32))
    assert set(got) == {sum(index + 100 for index in range(*bounds))}


def test_tanh_is_accurate_at_both_ends():
    values = np.concatenate([np.logspace(-20, 5, 127), [np.inf]]).astype(np.float32)
    np.testing.assert_allclose(apply(gl.tanh, "gfx1100", gl.f32, gl.f32, -values), np.tanh(-values), rtol=5e-6)


def leak_from_a_branch(x):
    with gl.when(gl.thread_index() == 0):
        inside = gl.thread_index() + 1
    return inside + 1


def break_a_loop(x):
    for _ in gl.loop(0, 4):
        break


MISTAKES = {
    "cannot mix f32 and i32": lambda x: gl.full(gl.SCALAR, 1.0) + gl.thread_index(),
    "do not broadcast": lambda x: gl.full(gl.wave_row(64), 1.0) + gl.full(gl.wave_row(128), 1.0),
    "bf16 has no `\\+`": lambda x: x.of(gl.bf16).load() + x.of(gl.bf16).load(),
    "use `when`": lambda x: 1 if gl.thread_index() > 0 else 2,
    "use `loop`": lambda x: range(gl.thread_index()),
    "gfx1032 has 65536": lambda x: gl.shared((256, 256), gl.f16),
    "needs asynchronous": lambda x: gl.wait_for_copies(),
    "needs WMMA": lambda x: gl.require("wmma"),
    "cannot multiply shapes": lambda x: gl.mma(gl.shared((16, 32), gl.f16), gl.shared((16, 32), gl.f16)),
    "two f16 or two bf16": lambda x: gl.mma(gl.shared((16, 32), gl.f16), gl.shared((32, 32), gl.bf16)),
    "must be f32": lambda x: gl.exp2(gl.thread_index()),
    "what this pointer points at": lambda x: x.load(),
    "must be f16, not i32": lambda x: x.of(gl.f16).store(gl.thread_index()),
    "does not fit in i32": lambda x: gl.thread_index() + 2**40,
    "use a Variable": leak_from_a_branch,
    "left by `break`": break_a_loop,
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_points_at_its_line(message):
    @gl.kernel
    def wrong(x: gl.Pointer):
        MISTAKES[message](x)

    with pytest.raises(gl.KernelError, match=message) as raised:
        wrong.compile("gfx1032")
    lines, first = inspect.getsourcelines(MISTAKES[message])
    assert raised.value.file == __file__
    assert first <= raised.value.line < first + len(lines)
