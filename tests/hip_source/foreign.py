"""Other projects' kernels, read from their locked packages, each with a launch and a reference in NumPy.

The only HIP here is glue: the few names that their host headers would define.
"""

import math
import os
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NamedTuple

import ml_dtypes
import numpy as np
import pytest
from numpy import float16, float32, float64, int32, int64

from gfxforge.compiler.hip import compile_hip
from gfxforge.compiler.targets.hazards import find_hazards, has_hazards
from gfxforge.emulator import Fault
from gfxforge.toolchain.llvm import disassemble
from tests.hip_source.excerpts import File
from tests.hip_source.running import ARCHS, load

CDNA = ("gfx942", "gfx950")
BF16 = ml_dtypes.bfloat16
EMPTY = b"\0"  # a functor

GLUE = """
#include <hip/hip_bf16.h>
#include <hip/hip_fp16.h>
#define USE_ROCM
#define C10_LAUNCH_BOUNDS_1(threads) __launch_bounds__(threads)
#define VLLM_LDG(pointer) *(pointer)
namespace c10 {
using Half = __half;
using BFloat16 = __hip_bfloat16;
template <class T> __device__ T load(const T* at) { return *at; }
}
namespace at { template <class T> __device__ bool _isnan(T x) { return x != x; } }
struct Plus { template <class T> __device__ T operator()(T a, T b) const { return a + b; } };
struct AtLeast { template <class T> __device__ bool operator()(T a, T b) const { return a >= b; } };
"""


def aiter(name):
    return File(Path(os.environ["GFXFORGE_TEST_AITERSOURCES"], "aiter_meta/csrc/kernels", name))


def torch_file(name):
    return File(Path(os.environ["GFXFORGE_TEST_TORCHSOURCES"], "torch/include/ATen", name))


def solver_source():
    file = aiter("solver/sytrd_kernels.cu")
    last = ("accumulate_a_col_updates", "compute_w_col_kernel", "update_w_col_kernel")
    return file.span("vec4_type", "small_sytd2_kernel") + file.definitions(*last)


def serving_source():
    return (
        aiter("moe_align_block_size_kernels.cu").definitions("CEILDIV", "index", "moe_align_block_size_kernel")
        + aiter("pos_encoding_kernels.cu").span("apply_token_rotary_embedding", "rotary_embedding_kernel")
        + aiter("topk_softmax_kernels.cu").definitions("moe_sum_kernel")
        + aiter("activation_kernels.cu").definitions("activation_kernel", "gelu_new_kernel")
    )


def products_source():
    file = aiter("custom_kernels.cu")
    return (
        "constexpr int WARP_SIZE = warpSize, TILE_WIDTH = 32;"
        + file.span("scalar", "LLGemm1_kernel")
        + file.definitions("HGEMV_WFPerRow", "matrixMultiplyShared")
    )


def split_k_source():
    file = aiter("custom_kernels.cu")
    return "constexpr int WARP_SIZE = warpSize;" + file.span("scalar", "DOT2C") + file.definitions("wvSplitK_hf_sml_")


def silu_source():
    return "constexpr int WARP_SIZE = 64;" + aiter("fused_kernels.cu").span("silu", "LLGemm_Silu_kernel")


def softmax_source():
    shuffle = torch_file("cuda/DeviceUtils.cuh").definitions("WARP_SHFL_XOR")
    return shuffle + torch_file("native/cuda/PersistentSoftmax.cuh").span("Add", "softmax_warp_backward")


def scan_source():
    names = ["innermost_dim_with_indices", "outer_dim_with_indices", "outer_dim", "innermost_dim_impl", "innermost_dim"]
    file = torch_file("native/cuda/ScanUtils.cuh")
    return file.definitions("binary_op_update", *(f"tensor_kernel_scan_{name}" for name in names))


def im2col_source():
    loops = torch_file("cuda/detail/KernelUtils.h").definitions("CUDA_KERNEL_LOOP_TYPE", "CUDA_KERNEL_LOOP")
    return loops + torch_file("native/cuda/im2col.cuh").definitions("im2col_kernel", "col2im_device", "col2im_kernel")


def batch_norm_source():
    kernels = [
        f"batch_norm_{name}_channels_last_kernel"
        for name in ("collect_statistics", "transform_input", "backward_reduce")
    ]
    helpers = ["Var", "welford_merge_element", "welford_merge_block_vertical", "merge_block_vertical_backward"]
    return (
        "constexpr int MAX_BLOCK_SIZE = 1024;"
        + torch_file("native/cuda/KernelUtils.cuh").definitions("cmtdStore")
        + torch_file("native/cuda/Normalization.cuh").definitions(*helpers, *kernels)
    )


def special_source():
    """The jiterator's functions, which torch too compiles with hiprtc, inside a kernel of its own making."""
    file = torch_file("native/cuda/Math.cuh")
    return f"""
    #define POS_INFINITY INFINITY
    #define NEG_INFINITY (-INFINITY)
    #pragma clang force_cuda_host_device begin
    {"".join(file.macro_argument(f"{name}_string") for name in ("digamma", "zeta", "i0", "erfcx"))}
    template <class T> T zeta_of_2(T q) {{ return zeta(T(2), q); }}
    #pragma clang force_cuda_host_device end
    template <double (*F)(double)> __global__ void each(double* x) {{ x[threadIdx.x] = F(x[threadIdx.x]); }}
    """


class Case(NamedTuple):
    source: Callable
    kernel: str  # `warpSize` is the architecture's
    check: Callable
    archs: tuple  # those that have its instructions
    bug: str | None  # a name on a line of a real race in the kernel, which the emulator must report


CASES = {}


def case(source, kernel, archs=(*ARCHS, "gfx900", "gfx1010"), bug=None):
    def add(check):
        CASES[check.__name__] = Case(source, kernel, check, archs, bug)
        return check

    return add


@cache
def _compiled(source, arch):
    kernels = [each.kernel for each in CASES.values() if each.source is source]
    result = compile_hip(GLUE + source(), arch, kernels=kernels)
    assert not has_hazards(result.arch) or not find_hazards(disassemble(result.binary), result.arch)
    return result


def run(name, arch):
    source, kernel, check, _, bug = CASES[name]
    loaded = load(_compiled(source, arch), kernel)
    if bug is None:
        check(loaded)
        return
    with pytest.raises(Fault) as caught:
        check(loaded)
    assert caught.value.kind == "race"
    lines = Path(caught.value.file).read_text(encoding="utf-8").splitlines()
    assert any(bug in lines[site.line - 1] for site in (caught.value, caught.value.other)), caught.value


def normal(shape, dtype=float64):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def blank(shape, dtype=float64):
    return np.full(shape, np.nan, dtype)


def wide(array):
    return array.astype(float64)


def close(got, want):
    """Within a few roundings of the result's type, at the size of the largest result."""
    roundings = 2 if got.itemsize == 2 else 16
    limit = roundings * float(ml_dtypes.finfo(got.dtype).eps) * np.abs(want).max()
    np.testing.assert_allclose(wide(got), want, rtol=0, atol=limit, equal_nan=False)


# AITER's reduction to tridiagonal form. Its matrices are column-major, so here `a[column, row]`.


def householder(x):
    beta = -math.copysign(np.linalg.norm(x), x[0])
    return np.array([1, *x[1:] / (x[0] - beta)]), beta, (beta - x[0]) / beta


@case(solver_source, "larfg_kernel<double>")
def larfg(kernel):
    a, e, tau = normal((1, 1104)), blank(1), blank(1)
    v, *want = householder(a[0, 1:])
    kernel.launch(1, 256, [int32(1103), int32(0), a, int32(1104), e, tau], 64)
    close(a[0, 1:], v)
    close(np.concatenate([e, tau]), want)


@case(solver_source, "fused_dot_scale_axpy<double>")
def dot_scale_axpy(kernel):
    (v, w), tau = normal((2, 1103)), 1.25
    want = tau * (w - tau / 2 * (w @ v) * v)
    kernel.launch(1, 256, [int32(1103), v, w, np.array([tau])], 64)
    close(w, want)


@case(solver_source, "small_sytd2_kernel<double>")
def small_sytd2(kernel):
    a, e, tau = normal((24, 24)) + normal((24, 24)).T, blank(1), blank(1)
    v, _, factor = householder(a[0, 1:])
    reflection = np.eye(23) - factor * np.outer(v, v)
    want = reflection @ a[1:, 1:] @ reflection
    kernel.launch(1, kernel.info.wave_size, [int32(23), int32(0), a, int32(24), e, tau], 2 * 23 * 8)
    close(a[1:, 1:], want)


@case(solver_source, "accumulate_a_col_updates<double>")
def update_column_of_a(kernel):
    a, w = normal((2, 6, 300))
    want = a[5, 5:] - a[:5, 5] @ w[:5, 5:] - w[:5, 5] @ a[:5, 5:]
    kernel.launch(2, 256, [int32(295), int32(5), a, int32(300), w, int32(300)], 80)
    close(a[5, 5:], want)


@case(solver_source, "update_w_col_kernel<double>")
def update_column_of_w(kernel):
    (a, w), factors, column = normal((2, 5, 300)), normal(10), normal(300)
    want = column - factors[:5] @ a - factors[5:] @ w
    kernel.launch(2, 256, [int32(300), int32(5), a, int32(300), w, int32(300), factors, column], 80)
    close(column, want)


@case(solver_source, "compute_w_col_kernel<double>")
def compute_first_column_of_w(kernel):
    a, v, out, size = normal((4, 300)), normal(300), blank(4), int32(300)
    kernel.launch(4, 256, [size, int32(0), a, size, None, None, size, v, out, None], 64)
    close(out, a @ v)


# After the first column it sums three times through the same LDS, and no barrier follows a sum's reads.
@case(solver_source, "compute_w_col_kernel<double>", bug="smem")
def compute_column_of_w(kernel):
    (a22, a, w), size = normal((3, 4, 300)), int32(300)
    kernel.launch(4, 256, [size, int32(2), a22, size, a, w, size, normal(300), blank(4), blank(4)], 64)


# AITER's kernels for serving, most of which came from vLLM.


@case(serving_source, "moe_align_block_size_kernel<int>")
def moe_align(kernel):
    experts, block = 72, 4
    ids = np.random.default_rng(0).integers(0, experts, 200).astype(int32)
    tokens, owners, counts, total = (np.full(size, -1, int32) for size in (500, 130, 130, 1))
    args = [ids, tokens, owners, counts, total, int32(experts), int32(block), int64(len(ids))]
    kernel.launch(1, experts, args, 4 * (experts + 1) ** 2)
    groups = [np.flatnonzero(ids == expert) for expert in range(experts)]
    padded = [np.pad(group, (0, -len(group) % block), constant_values=-1) for group in groups]
    assert tokens[: total[0]].tolist() == np.concatenate(padded).tolist()
    assert owners[owners >= 0].tolist() == np.repeat(range(experts), [len(each) // block for each in padded]).tolist()


@case(serving_source, "rotary_embedding_kernel<__hip_bfloat16, true, false>")
def rotary_embedding(kernel):
    positions, angles = np.array([7, 0, 3]), normal((8, 32))
    q, k, cos, sin = (
        normal((3, 4, 64), BF16),
        normal((3, 2, 64), BF16),
        *(f(angles).astype(BF16) for f in (np.cos, np.sin)),
    )
    turn = (wide(cos) + 1j * wide(sin))[positions, None]
    wants = [(wide(x[..., :32]) + 1j * wide(x[..., 32:])) * turn for x in (q, k)]
    kernel.launch(3, 128, [positions, q, k, cos, sin, int32(64), int64(256), int64(128), int32(4), int32(2), int32(64)])
    for got, want in zip((q, k), wants, strict=True):
        close(got, np.concatenate([want.real, want.imag], axis=-1))


@case(serving_source, "moe_sum_kernel<__half, 4>")
def moe_sum(kernel):
    x, out = normal((3, 4, 200), float16), blank((3, 200), float16)
    kernel.launch(3, 128, [out, x, int32(200)])
    close(out, wide(x).sum(axis=1))


@case(serving_source, "activation_kernel<float, gelu_new_kernel<float>>")
def gelu(kernel):
    x, out = normal((3, 200), float32), blank((3, 200), float32)
    kernel.launch(3, 128, [out, x, int32(200)])
    close(out, wide(x) / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (wide(x) + 0.044715 * wide(x) ** 3))))


def matrix_times_vector(kernel, dtype):
    a, x, out = normal((8, 1024), dtype), normal(1024, dtype), blank(8, dtype)
    kernel.launch(2, 128, [a, x, out, int32(1024)])
    close(out, wide(a) @ wide(x))


@case(products_source, "LLGemm1_kernel<__half, 4>")
def gemv_f16(kernel):
    matrix_times_vector(kernel, float16)


@case(products_source, "LLGemm1_kernel<__hip_bfloat16, 4>")
def gemv_bf16(kernel):
    matrix_times_vector(kernel, BF16)


@case(products_source, "HGEMV_WFPerRow<warpSize, 8 * warpSize, 4, 8>")
def gemv_by_waves(kernel):
    a, x, out = normal((40, 512), float16), normal(512, float16), blank(40, float16)
    kernel.launch(1, (kernel.info.wave_size, 8), [int32(40), int32(512), a, int32(512), x, out])
    close(out, wide(a) @ wide(x))


@case(products_source, "matrixMultiplyShared")
def matmul_of_one_tile(kernel):
    a, b, c = normal((40, 30), float32), normal((30, 20), float32), blank((40, 20), float32)
    kernel.launch((1, 2), (32, 32), [a, b, c, *map(int32, (*a.shape, *b.shape, *c.shape))])
    close(c, wide(a) @ wide(b))


# The next tile overwrites this one while other waves still read it: the loop has one barrier, and needs two.
@case(products_source, "matrixMultiplyShared", bug="Cvalue")
def tiled_matmul(kernel):
    a, b, c = normal((3, 64, 64), float32)
    kernel.launch((2, 2), (32, 32), [a, b, c, *[int32(64)] * 6])


@case(split_k_source, "wvSplitK_hf_sml_<__half, 64, 2, 16, 8, 2, 2>", CDNA)
def skinny_gemm(kernel):
    weights, x, out = normal((64, 1024), float16), normal((2, 1024), float16), blank((2, 64), float16)
    kernel.launch(2, (64, 16), [int32(1024), int32(64), weights, x, out, int32(16), int32(2)])
    close(out, wide(x) @ wide(weights).T)


@case(silu_source, "LLGemm_Silu_kernel<4>", CDNA)
def gemv_and_silu(kernel):
    """It sums in f16, so these are numbers whose sums are exact."""
    a, x = (np.round(normal(shape)).astype(float16) / 4 for shape in ((8, 1024), 1024))
    out, (gate, up) = blank(4, float16), (wide(a) @ wide(x)).reshape(2, 4)
    kernel.launch(2, 128, [a, x, out, int32(4)])
    close(out, gate / (1 + np.exp(-gate)) * up)


# PyTorch's ATen.


def softmax_of(x):
    return np.exp(wide(x)) / np.exp(wide(x)).sum(axis=-1, keepdims=True)


@case(softmax_source, "softmax_warp_forward<__half, __half, float, 8, false, true, warpSize>")
def masked_softmax(kernel):
    x, out = normal((7, 200), float16), blank((7, 200), float16)
    mask = normal((200, 7)).T.copy() > 1
    kernel.launch(2, (kernel.info.wave_size, 4), [out, x, int32(7), int32(200), int32(200), mask, int32(-1), np.False_])
    close(out, softmax_of(np.where(mask, -np.inf, x)))


@case(softmax_source, "softmax_warp_backward<double, double, double, 7, true, false, warpSize>")
def log_softmax_backward(kernel):
    (x, grad), out = normal((2, 7, 100)), blank((7, 100))
    args = [out, grad, np.log(softmax_of(x)), int32(7), int32(100), int32(100), None]
    kernel.launch(2, (kernel.info.wave_size, 2), args)
    close(out, grad - softmax_of(x) * grad.sum(axis=1, keepdims=True))


@case(scan_source, "tensor_kernel_scan_innermost_dim<double, Plus>")
def cumsum_of_rows(kernel):
    x, out = normal((3, 300)), blank((3, 300))
    kernel.launch(2, (128, 2), [out, x, int32(3), int32(300), int32(7), float64(0), EMPTY], 2 * 256 * 8)
    close(out, x.cumsum(axis=1))


@case(scan_source, "tensor_kernel_scan_outer_dim<float, uint32_t, Plus>")
def cumsum_of_columns(kernel):
    x, out = normal((2, 9, 100), float32), blank((2, 9, 100), float32)
    kernel.launch((2, 2), 64, [out, x, int32(2), int32(100), int32(9), float32(0), EMPTY])
    close(out, wide(x).cumsum(axis=1))


def require_cummax(x, values, indices):
    assert (values == np.maximum.accumulate(x, axis=1)).all()
    assert (np.take_along_axis(x, indices, axis=1) == values).all()


@case(scan_source, "tensor_kernel_scan_innermost_dim_with_indices<float, AtLeast>")
def cummax_of_rows(kernel):
    x, values, indices = normal((3, 300), float32), blank((3, 300), float32), np.zeros((3, 300), int64)
    args = [x, values, indices, int32(3), int32(300), int32(256), int32(7), float32(-np.inf), EMPTY]
    kernel.launch(2, (128, 2), args, 2 * 256 * 12)
    require_cummax(x, values, indices)


@case(scan_source, "tensor_kernel_scan_outer_dim_with_indices<double, AtLeast>")
def cummax_of_columns(kernel):
    x, values, indices = normal((2, 9, 100)), blank((2, 9, 100)), np.zeros((2, 9, 100), int64)
    kernel.launch((2, 2), 64, [x, values, indices, int32(2), int32(100), int32(9), float64(-np.inf), EMPTY])
    require_cummax(x, values, indices)


IMAGE = (2, 9, 11)
CONVOLUTION = [int64(size) for size in (9, 11, 3, 3, 1, 1, 2, 2, 1, 1, 5, 6)]  # 3 by 3, padded by 1, in steps of 2


def patches(image):
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(image, [(0, 0), (1, 1), (1, 1)]), (3, 3), axis=(1, 2))
    return windows[:, ::2, ::2].transpose(0, 3, 4, 1, 2)


@case(im2col_source, "im2col_kernel<__half>")
def im2col(kernel):
    image, out = normal(IMAGE, float16), blank((2, 3, 3, 5, 6), float16)
    kernel.launch(1, 64, [int64(2 * 5 * 6), image, *CONVOLUTION, out])
    assert (out == patches(image)).all()


@case(im2col_source, "col2im_kernel<__hip_bfloat16, float>")
def col2im(kernel):
    columns, out = normal((2, 3, 3, 5, 6), BF16), blank(IMAGE, BF16)
    kernel.launch(2, 64, [int64(out.size), columns, *CONVOLUTION, out])
    pixels = patches(np.arange(1, out.size + 1).reshape(IMAGE))
    close(out, np.bincount(pixels.ravel(), wide(columns).ravel())[1:].reshape(IMAGE))


@case(batch_norm_source, "batch_norm_collect_statistics_channels_last_kernel<Var, __half, float, 4>")
def batch_norm_statistics(kernel):
    x, (mean, variance) = normal((200, 40), float16), blank((2, 40), float32)
    staging, semaphores = blank(4 * 40 * 3, float32), np.zeros(2, int32)
    kernel.launch((2, 3), (32, 8), [x, mean, variance, staging, semaphores, int32(200), int32(40), float32(0)])
    close(mean, wide(x).mean(axis=0))
    close(variance, wide(x).var(axis=0))


@case(batch_norm_source, "batch_norm_transform_input_channels_last_kernel<__hip_bfloat16, float, float, 4>")
def batch_norm_transform(kernel):
    (x, z), (mean, scale, weight, shift) = normal((2, 50, 40), BF16), normal((4, 40), float32)
    out = blank((50, 40), BF16)
    kernel.launch((2, 2), (32, 4), [x, z, mean, scale, weight, shift, out, int32(50), int32(40), np.True_])
    close(out, np.maximum((wide(x) - mean) * scale * weight + shift + wide(z), 0))


@case(batch_norm_source, "batch_norm_backward_reduce_channels_last_kernel<4, double, double, double>")
def batch_norm_backward(kernel):
    (x, grad), (mean, scale), out = normal((2, 200, 64)), normal((2, 64)), blank((4, 64))
    args = [x, grad, mean, scale, *out, blank(2 * 64 * 3), np.zeros(2, int32), int32(200), int32(64)]
    kernel.launch((2, 3), (32, 8), args)
    total, centred = grad.sum(axis=0), (grad * (x - mean)).sum(axis=0)
    close(out, [total, centred, centred * scale, total])


def require_function(kernel, x, want):
    x = x.copy()
    kernel.launch(1, len(x), [x])
    np.testing.assert_allclose(x, want, rtol=1e-13)


@case(special_source, "each<digamma<double>>")
def digamma(kernel):
    """At n + 1/2, and by symmetry at 1/2 - n, it is a finite sum."""
    n = np.arange(32)
    want = -np.euler_gamma - 2 * math.log(2) + np.cumsum([0, *2 / (2 * n[1:] - 1)])
    require_function(kernel, np.concatenate([n + 0.5, 0.5 - n]), np.tile(want, 2))


@case(special_source, "each<zeta_of_2<double>>")
def hurwitz_zeta(kernel):
    q = np.arange(1.0, 21)
    require_function(kernel, q, [math.fsum([math.pi**2 / 6, *-(q[:count] ** -2)]) for count in range(20)])


@case(special_source, "each<i0<double>>")
def bessel_i0(kernel):
    x = np.linspace(-30, 30, 64)
    require_function(kernel, x, np.i0(x))


@case(special_source, "each<erfcx<double>>")
def erfcx(kernel):
    x = np.arange(-16, 48) / 4
    require_function(kernel, x, [math.exp(each**2) * math.erfc(each) for each in x])
