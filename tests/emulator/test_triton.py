"""Runs Triton's objects in the emulator, with every check on. They run on real cards, and share nothing with ours."""

# needs: triton slow
import os
from functools import cache

import numpy as np
import pytest
from ml_dtypes import bfloat16, float8_e4m3fn, float8_e4m3fnuz, float8_e5m2

from gfxforge.bench.triton_objects import OLDER_TRITON, Request, compile_all
from gfxforge.compiler.targets.hazards import find_hazards
from gfxforge.golden import reference
from gfxforge.golden.reference import compare
from gfxforge.hardware.arch import FAMILY_SAMPLES, get_arch
from gfxforge.runtime import open_device
from gfxforge.toolchain.llvm import disassemble
from tests.emulator import triton_kernels

os.environ[OLDER_TRITON] = os.environ["GFXFORGE_TEST_TRITON36"]

KERNELS = triton_kernels.__name__
TYPES = {
    "fp16": np.float16,
    "bf16": bfloat16,
    "fp32": np.float32,
    "fp8e4nv": float8_e4m3fn,
    "fp8e4b8": float8_e4m3fnuz,
    "fp8e5": float8_e5m2,
    "i8": np.int8,
    "i32": np.int32,
}
MATMULS = {
    "plain": ("fp16", "fp32", False, False),
    "transposed": ("bf16", "fp32", True, True),
    "integer": ("i8", "i32", False, True),
    "fp8": ("fp8", "fp32", False, False),
}


def own_fp8(arch):
    return "fp8e4b8" if arch.has("fp8_fnuz") else "fp8e4nv" if arch.has("fp8_ocp") else "fp8e5"


def pointers(names, kind):
    return dict.fromkeys(names.split(), f"*{kind}:16")


@cache
def objects(name):
    arch = get_arch(name)
    sizes = dict.fromkeys("mnk", "i32:16")
    requests = {
        "attention": Request(
            KERNELS,
            "attention",
            pointers("q k v out", "fp16") | {"q_len": "i32", "kv_len": "i32", "scale": "fp32"},
            {"D": 32, "M": 32, "N": 32},
            {"num_warps": 2},
        ),
        **{
            case: Request(
                KERNELS,
                "matmul",
                pointers("a b", own_fp8(arch) if kind == "fp8" else kind) | pointers("c", result) | sizes,
                {"A_T": a_t, "B_T": b_t, "TILE": 32, "STEP": 64 if "8" in kind else 32},
                {"num_warps": 4 if a_t else 1},
            )
            for case, (kind, result, a_t, b_t) in MATMULS.items()
        },
        "reductions": Request(
            KERNELS,
            "reductions",
            pointers("x softmax running", "fp32") | {"peak_at": "*i32", "grand_total": "*fp32", "width": "i32"},
            {"BLOCK": 512},
        ),
        "elementwise": Request(
            KERNELS,
            "elementwise",
            {"x": "*fp16", "y": "*bf16", "whole": "*i64", "halves": "*fp16", "doubles": "*fp64", "quotients": "*i64"}
            | {"count": "i32", "divisor": "i32"},
            {"BLOCK": 256},
        ),
        **{
            case: Request(
                KERNELS, "convert", pointers("source", a) | pointers("target", b) | {"count": "i32:16"}, {"BLOCK": 2048}
            )
            for case, (a, b) in {"narrow": ("fp32", own_fp8(arch)), "widen": (own_fp8(arch), "fp16")}.items()
        },
    }
    return dict(zip(requests, compile_all(list(requests.values()), arch), strict=True))


def run(arch, case, grid, *args):
    objects(arch)[case].launch(open_device(f"emulator:{arch}"), grid, *args)


@pytest.fixture
def normal():
    random = np.random.default_rng(7)
    return lambda dtype, *shape: random.standard_normal(shape).astype(dtype)


# No Triton compiles for gfx900, which tests/programs/ holds to clang's code instead.
@pytest.mark.parametrize("arch", [arch.name for arch in FAMILY_SAMPLES if arch.name != "gfx900"])
class TestTriton:
    def test_attention(self, arch, normal):
        q, k, v = normal(np.float16, 1, 2, 45, 32), normal(np.float16, 1, 2, 70, 32), normal(np.float16, 1, 2, 70, 32)
        out = np.full_like(q, np.nan)
        run(arch, "attention", (2, 2), q, k, v, out, np.int32(45), np.int32(70), np.float32(32**-0.5))
        assert compare.row_error(out, reference.attention(q, k, v, causal="top_left")).error < compare.LIMITS["float16"]

    @pytest.mark.parametrize("case", MATMULS)
    def test_matmul(self, arch, case):
        kind, result, a_t, b_t = MATMULS[case]
        dtype = TYPES[own_fp8(get_arch(arch)) if kind == "fp8" else kind]
        m, n, k = 48, 32, 144
        a, b = (np.random.default_rng(size).integers(-4, 5, shape) for size, shape in ((1, (m, k)), (2, (k, n))))
        stored = [np.ascontiguousarray(x.T if flipped else x).astype(dtype) for x, flipped in ((a, a_t), (b, b_t))]
        c = np.full((m, n), 12345, TYPES[result])
        run(arch, case, (2, 1), *stored, c, *np.int32([m, n, k]))
        np.testing.assert_array_equal(c, a @ b)

    def test_reductions(self, arch, normal):
        x = normal(np.float32, 3, 391)
        softmax, running = np.full((2, *x.shape), np.nan, np.float32)
        peak_at, total = np.full(3, -1, np.int32), np.zeros(1, np.float32)
        run(arch, "reductions", 3, x, softmax, running, peak_at, total, np.int32(391))
        np.testing.assert_allclose(softmax, np.exp(x) / np.exp(x).sum(axis=1, keepdims=True), rtol=1e-5)
        np.testing.assert_allclose(running, x.cumsum(axis=1, dtype=np.float64), atol=1e-4)
        np.testing.assert_array_equal(peak_at, x.argmax(axis=1))
        np.testing.assert_allclose(total, x.sum(dtype=np.float64), atol=1e-4)

    def test_elementwise(self, arch, normal):
        count = 300
        x, y = normal(np.float16, count), normal(bfloat16, count)
        whole = np.random.default_rng(3).integers(-(2**50), 2**50, count)
        halves, doubles, quotients, changed = np.zeros_like(x), np.zeros(count), np.zeros_like(whole), y.copy()
        run(arch, "elementwise", 2, x, changed, whole, halves, doubles, quotients, np.int32(count), np.int32(77))
        np.testing.assert_array_equal(halves, np.where(x > 0, x * x, -x))
        want = np.sin(y.astype(float)) + np.sqrt(abs(x.astype(float)))
        np.testing.assert_allclose(changed.astype(float), want, rtol=2**-8, atol=1e-6)
        np.testing.assert_array_equal(doubles, whole / (y.astype(float) + 8))
        np.testing.assert_array_equal(quotients, np.sign(whole) * (abs(whole) // 77) + np.arange(count) % 77)

    def test_fp8_conversions(self, arch, normal):
        dtype = TYPES[own_fp8(get_arch(arch))]
        x = normal(np.float32, 2064) * 30
        narrow, back = np.zeros(len(x), dtype), np.zeros(len(x), np.float16)
        run(arch, "narrow", 2, x, narrow, np.int32(len(x)))
        np.testing.assert_array_equal(narrow.astype(float), x.astype(dtype).astype(float))
        run(arch, "widen", 2, narrow, back, np.int32(len(x)))
        np.testing.assert_array_equal(back, narrow.astype(np.float16))


@pytest.mark.parametrize("arch", ["gfx906", "gfx1010"])
def test_tritons_code_has_no_hazard_but_the_one_that_llvm_misses(arch):
    for code in objects(arch).values():
        for breach in find_hazards(disassemble(code.hsaco), get_arch(arch)):
            assert (breach.rule, "_saveexec_" in breach.line.text) == ("vmem-to-scalar-write-hazard", True), breach
