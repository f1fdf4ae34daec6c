"""Kernels for Triton to compile. Its output runs on real cards, so it checks our reading of the instruction sets."""

import triton
import triton.language as tl


@triton.jit
def attention(q, k, v, out, q_len, kv_len, scale, D: tl.constexpr, M: tl.constexpr, N: tl.constexpr):
    """Top-left causal attention over contiguous [heads, length, D] tensors."""
    head = tl.program_id(1)
    rows = tl.program_id(0) * M + tl.arange(0, M)
    dims = tl.arange(0, D)
    q_at = (head * q_len + rows[:, None]) * D + dims[None, :]
    queries = tl.load(q + q_at, mask=rows[:, None] < q_len, other=0.0)
    peak = tl.full([M], float("-inf"), tl.float32)
    total = tl.zeros([M], tl.float32)
    acc = tl.zeros([M, D], tl.float32)
    for start in range(0, tl.minimum(kv_len, (tl.program_id(0) + 1) * M), N):
        columns = start + tl.arange(0, N)
        kv_at = (head * kv_len + columns[:, None]) * D + dims[None, :]
        keys = tl.load(k + kv_at, mask=columns[:, None] < kv_len, other=0.0)
        values = tl.load(v + kv_at, mask=columns[:, None] < kv_len, other=0.0)
        scores = tl.dot(queries, tl.trans(keys)) * (scale * 1.4426950408889634)
        visible = (columns[None, :] <= rows[:, None]) & (columns[None, :] < kv_len)
        scores = tl.where(visible, scores, float("-inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        weights = tl.exp2(scores - new_peak[:, None])
        shrink = tl.exp2(peak - new_peak)
        total = total * shrink + tl.sum(weights, 1)
        acc = tl.dot(weights.to(values.dtype), values, acc * shrink[:, None])
        peak = new_peak
    tl.store(out + q_at, (acc / total[:, None]).to(out.dtype.element_ty), mask=rows[:, None] < q_len)


@triton.jit
def matmul(a, b, c, m, n, k, A_T: tl.constexpr, B_T: tl.constexpr, TILE: tl.constexpr, STEP: tl.constexpr):
    """C = A B. With A_T or B_T, that operand is stored transposed."""
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    columns = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    acc = tl.zeros([TILE, TILE], c.dtype.element_ty)
    for start in range(0, k, STEP):
        inner = start + tl.arange(0, STEP)
        a_at = inner[None, :] * m + rows if A_T else rows * k + inner[None, :]
        b_at = columns * k + inner[:, None] if B_T else inner[:, None] * n + columns
        left = tl.load(a + a_at, mask=(rows < m) & (inner[None, :] < k), other=0.0)
        right = tl.load(b + b_at, mask=(columns < n) & (inner[:, None] < k), other=0.0)
        acc = tl.dot(left, right, acc, out_dtype=c.dtype.element_ty)
    tl.store(c + rows * n + columns, acc, mask=(rows < m) & (columns < n))


@triton.jit
def reductions(x, softmax, running, peak_at, grand_total, width, BLOCK: tl.constexpr):
    """For each row: softmax, running sum and argmax; and the sum of everything, by atomics."""
    row = tl.program_id(0)
    columns = tl.arange(0, BLOCK)
    inside = columns < width
    values = tl.load(x + row * width + columns, mask=inside, other=float("-inf"))
    weights = tl.exp(values - tl.max(values, 0))
    tl.store(softmax + row * width + columns, weights / tl.sum(weights, 0), mask=inside)
    tl.store(peak_at + row, tl.argmax(values, 0))
    values = tl.where(inside, values, 0.0)
    tl.store(running + row * width + columns, tl.cumsum(values, 0), mask=inside)
    tl.atomic_add(grand_total, tl.sum(values, 0))


@triton.jit
def elementwise(x, y, whole, halves, doubles, quotients, count, divisor, BLOCK: tl.constexpr):
    """Masked arithmetic on f16, bf16, f64 and 64-bit integers."""
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = at < count
    half = tl.load(x + at, mask=inside)
    brain = tl.load(y + at, mask=inside)
    number = tl.load(whole + at, mask=inside)
    tl.store(halves + at, tl.where(half > 0, half * half, -half), mask=inside)
    tl.store(y + at, (tl.sin(brain.to(tl.float32)) + tl.sqrt(tl.abs(half.to(tl.float32)))).to(tl.bfloat16), mask=inside)
    tl.store(doubles + at, number.to(tl.float64) / (brain.to(tl.float64) + 8.0), mask=inside)
    tl.store(quotients + at, number // divisor + at % divisor, mask=inside)


@triton.jit
def convert(source, target, count, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(target + at, tl.load(source + at, mask=at < count).to(target.dtype.element_ty), mask=at < count)
