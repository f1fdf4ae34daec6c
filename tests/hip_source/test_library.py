"""HIP's device library, and the headers that stand in for those of hipcc and C++."""

import math

import ml_dtypes
import numpy as np
import pytest

from gfxforge.compiler.hip import compile_hip
from gfxforge.compiler.hip.headers import headers
from tests.hip_source.running import ARCHS, compiled, load

on_each = pytest.mark.parametrize("arch", ARCHS)


def launch(arch, name, block, *args):
    load(compiled("library.hip", arch), name).launch(1, block, args)


@on_each
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_math_is_within_two_units_at_any_size(arch, dtype):
    x = (np.geomspace(1e-3, np.finfo(dtype).max / 64, 64) * (-1) ** np.arange(64)).astype(dtype)
    out = np.zeros((6, 64), dtype)
    launch(arch, f"math_{x.dtype}", 64, x, out)
    wide = x.astype(np.float64)
    want = [np.sin(wide), np.cos(wide), np.log(abs(wide)), np.sqrt(abs(wide)), np.arctan(wide), 3 / wide]
    np.testing.assert_array_max_ulp(out, np.array(want, dtype), 2)


@on_each
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_half_types_round_each_operation_to_nearest(arch, dtype):
    x, out = np.random.default_rng(0).uniform(-9, 9, 64).astype(np.float32), np.zeros((9, 64), dtype)
    launch(arch, f"arithmetic_{out.dtype}", 64, x, out)
    a = x.astype(dtype).astype(np.float64)
    b = a[np.arange(64) ^ 1]
    want = np.array([a, a + b, a - b, a * b, -a, np.maximum(a, b), a < b, a * b + a, b * b + a]).astype(dtype)
    np.testing.assert_array_equal(out.view(np.uint16), want.view(np.uint16))


@on_each
def test_bf16_from_a_wide_number_rounds_once(arch):
    """By way of float, each of these would become a tie and round down."""
    out = np.zeros(2, ml_dtypes.bfloat16)
    launch(arch, "round_once", 1, np.array([1 + 2**-8 + 2**-40]), np.array([2**30 + 2**22 + 1], np.int32), out)
    assert out.astype(np.float64).tolist() == [1 + 2**-7, 2**30 + 2**23]


@on_each
def test_cooperative_groups_and_masked_shuffles(arch):
    x = np.arange(64, dtype=np.int32)
    launch(arch, "tiles", 64, x)
    assert (x == (np.arange(64) ^ 16) // 16 * 16 + 3).all()


def test_the_constants_of_math_h():
    out, e, pi = np.zeros(13), math.e, math.pi
    launch("gfx942", "constants", 13, out)
    logarithms = [math.log2(e), math.log10(e), math.log(2), math.log(10)]
    want = [e, *logarithms, pi, pi / 2, pi / 4, 1 / pi, 2 / pi, 2 / math.sqrt(pi), math.sqrt(2), math.sqrt(0.5)]
    np.testing.assert_array_max_ulp(out, np.array(want), 1)


def test_all_the_headers_go_together():
    text = "".join(f"#include <{name}>\n" for name in headers()) + "__global__ void nothing() {}"
    assert compile_hip(text, "gfx942", flags=["-Wall", "-Wextra", "-std=c++20"]).log == ""
