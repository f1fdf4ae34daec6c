"""AITER's assembly, launched as AITER launches it, computes the right numbers in the emulator."""

# needs: aiter slow

import math

import ml_dtypes
import numpy as np
import pytest

from gfxforge.bench.published import aiter
from gfxforge.bench.published.aiter import attention, gemm, wheel
from gfxforge.bench.published.aiter.attention_times import Shape
from gfxforge.emulator import Fault, Machine
from gfxforge.toolchain.code_object import CodeObject
from gfxforge.toolchain.integers import round_up


def run(card, launches, checks=True, **options):
    machine = Machine(wheel.ARCHS[card], checks=checks)
    for launch in launches:
        kernel = machine.load(launch.code).kernel(launch.name)
        kernel.launch(launch.grid, launch.block, launch.args, **options)


def fill(*tensors):
    random = np.random.default_rng(0)
    for tensor in tensors:
        tensor[...] = random.standard_normal(tensor.shape)


def error(got, expected):
    """The worst error of a row, relative to that row or to a typical one, whichever is longer."""
    lengths = np.linalg.norm(expected, axis=-1)
    return (np.linalg.norm(got.astype(np.float64) - expected, axis=-1) / np.maximum(lengths, np.median(lengths))).max()


def by_head(x, heads):
    return np.repeat(x.astype(np.float64).swapaxes(1, 2), heads // x.shape[2], axis=1)


def softmax(q, k, causal):
    scores = q @ k.swapaxes(2, 3) / np.sqrt(128)
    if causal:
        scores = np.where(np.tri(q.shape[2], dtype=bool), scores, -np.inf)
    lse = np.log(np.exp(scores).sum(-1))
    return np.exp(scores - lse[..., None]), lse


def check_forward(card, shape, checks=True):
    q, k, v = shape.inputs()
    fill(q, k, v)
    out, lse = wheel.tensor(q.shape, q.dtype), shape.row_numbers()
    run(card, [attention.forward(card, q, k, v, out, lse, shape.causal)], checks)
    q, k, v = (by_head(x, shape.heads) for x in (q, k, v))
    p, expected_lse = softmax(q, k, shape.causal)
    assert error(out.swapaxes(1, 2), p @ v) < 2**-7
    np.testing.assert_allclose(lse, expected_lse, atol=1e-4)


def check_backward(card, shape, atomic_bits, checks=True):
    inputs = shape.inputs()
    inputs += (wheel.tensor(inputs[0].shape, inputs[0].dtype),)
    fill(*inputs)
    q, k, v, dout = (by_head(x, shape.heads) for x in inputs)
    lse, delta = shape.row_numbers(), shape.row_numbers()
    p, lse[...] = softmax(q, k, shape.causal)
    delta[...] = (dout * (p @ v)).sum(-1)
    into = attention.Gradients.zeros(inputs[0], atomic_bits)
    run(card, attention.backward(card, *inputs, lse, delta, into, shape.causal), checks)
    ds = p * (dout @ v.swapaxes(2, 3) - delta[..., None]) / np.sqrt(128)
    assert error(into.dq_sums if atomic_bits == 32 else into.dq.swapaxes(1, 2), ds @ k) < 2**-6
    assert error(into.dk.swapaxes(1, 2), ds.swapaxes(2, 3) @ q) < 2**-6
    assert error(into.dv.swapaxes(1, 2), p.swapaxes(2, 3) @ dout) < 2**-6


def holding(values):
    tensor = wheel.tensor(values.shape, values.dtype)
    tensor[...] = values
    return tensor


def shuffled(b, rows):
    """AITER's order for B: 16 bytes of each of `rows` rows lie together."""
    return b.reshape(-1, rows, b.shape[1] // 16, 16).swapaxes(1, 2).reshape(b.shape)


def mxfp4(random, rows, k):
    """The packed codes, their scales in AITER's order, and the numbers that they stand for."""
    codes = random.integers(16, size=(rows, k), dtype=np.uint8)
    scales = random.integers(125, 130, size=(round_up(rows, 256), k // 32), dtype=np.uint8)
    values = codes.view(ml_dtypes.float4_e2m1fn).astype(np.float64) * np.repeat(2.0 ** (scales[:rows] - 127.0), 32, 1)
    ordered = scales.reshape(-1, 2, 16, k // 256, 2, 4).transpose(0, 3, 5, 2, 4, 1).reshape(scales.shape)
    return codes[:, ::2] | codes[:, 1::2] << 4, ordered, values


def check_fp4(tile, m, n, k, log2_splits=0, preshuffled=True):
    random = np.random.default_rng(0)
    (a, a_scales, a_values), (b, b_scales, b_values) = mxfp4(random, m, k), mxfp4(random, n, k)
    out = wheel.tensor((m, n), ml_dtypes.bfloat16)
    inputs = map(holding, (a, shuffled(b, 16) if preshuffled else b, a_scales, b_scales))
    run("MI355X", [gemm.fp4(tile, *inputs, out, log2_splits, preshuffled)])
    assert error(out, a_values @ b_values.T) < 2**-8


def check_int8(tile, m, n, k, splits, checks=True):
    random = np.random.default_rng(0)
    a, b = (random.integers(-128, 128, (rows, k), np.int8) for rows in (m, n))
    a_scales, b_scales, bias = (random.random(shape, np.float32) / 64 for shape in ((m, 1), (1, n), (1, n)))
    bias *= 1024
    out = wheel.tensor((m, n), ml_dtypes.bfloat16)
    run("MI308X", [gemm.int8(tile, *map(holding, (a, shuffled(b, 32), a_scales, b_scales, bias)), out, splits)], checks)
    assert error(out, a.astype(np.float64) @ b.T * a_scales * b_scales + bias) < 2**-7


def check_bf16(tile, m, n, k, splits):
    a, b = (wheel.tensor((rows, k), ml_dtypes.bfloat16) for rows in (m, n))
    fill(a, b)
    out = wheel.tensor((m, n), np.float32)
    run("MI308X", [gemm.bf16(tile, a, b, out, splits)])
    assert error(out, a.astype(np.float64) @ b.astype(np.float64).T) < 2**-20


@pytest.mark.parametrize(
    ("card", "shape"),
    [
        ("MI300X", Shape(1, 2, 1, 320, True)),
        ("MI308X", Shape(2, 1, 1, 96, False)),
        ("MI355X", Shape(1, 4, 2, 128, False)),
        ("MI355X", Shape(1, 8, 2, 128, True)),
    ],
)
def test_forward(card, shape):
    check_forward(card, shape)


@pytest.mark.parametrize(
    ("card", "shape", "atomic_bits"),
    [
        ("MI300X", Shape(1, 2, 1, 256, True), 16),
        ("MI300X", Shape(2, 2, 2, 64, False), 32),
        ("MI355X", Shape(2, 2, 1, 128, False), 16),
        ("MI355X", Shape(1, 2, 2, 128, True), 32),
    ],
)
def test_backward(card, shape, atomic_bits):
    check_backward(card, shape, atomic_bits)


@pytest.mark.parametrize(
    "case", [((32, 128), 40, 160, 1024), ((256, 256), 200, 256, 1024, 1), ((256, 256), 72, 256, 512, 0, False)], ids=str
)
def test_fp4_gemm(case):
    check_fp4(*case)


def test_bf16_gemm():
    check_bf16((48, 64), 56, 128, 1024, 2)


# Each was confirmed in the disassembly. For int8 192x128, AITER's own tuner records wrong values on a card.
RACES = {
    "Q of the second block lands on V's last prefetch": (check_forward, "MI355X", Shape(1, 1, 1, 320, True)),
    "the second block clears LDS while a result is read": (check_backward, "MI355X", Shape(1, 1, 1, 320, True), 16),
    "the result lands on A's last prefetch": (check_int8, (128, 128), 150, 128, 512, 1),
    "a third of A is waited for only after the barrier": (check_int8, (192, 128), 150, 256, 1024, 3),
}


@pytest.mark.parametrize("race", RACES)
def test_a_missing_barrier_is_reported_and_the_numbers_are_right_in_lockstep(race):
    check, *arguments = RACES[race]
    with pytest.raises(Fault, match="LDS race"):
        check(*arguments)
    check(*arguments, checks=False)


def find(card, kernel, case):
    (found,) = (m for m in aiter.measurements() if (m.card, m.kernel, m.case) == (card, kernel, case))
    return found


def test_published_rates_become_times():
    scores = 32 * 1024**2 * 128
    assert find("MI300X", "AITER forward", "b1 h32/8 s1024").seconds == pytest.approx(4 * scores / 338.07e12)
    backward = find("MI355X", "AITER backward a32 causal", "b1 h64/8 s4096")
    assert backward.seconds == pytest.approx(5 * 32 * scores / 694.125e12)
    assert backward.copies == (2 * 2**26 + 2**20, 3 * 2**26)
    assert find("MI300X", "AITER forward causal", "b16 h16/16 s1024").seconds == pytest.approx(0.2991e-3)
    assert find("MI355X", "AITER fp4 GEMM 64x128", "1×800×5120").seconds == pytest.approx(8.5995e-6)


def test_every_measured_kernel_has_launches_that_fit_its_object():
    for measurement in {(m.card, m.kernel): m for m in aiter.measurements()}.values():
        for launch in measurement.launches():
            code = CodeObject.parse(launch.code)
            assert code.arch == measurement.arch
            assert len(launch.args) == len(code.kernel(launch.name).explicit_args)


@pytest.mark.parametrize(
    "row",
    [
        ("MI300X", "AITER forward", "b1 h32/8 s1024"),
        ("MI355X", "AITER backward a16", "b1 h32/8 s1024"),
        ("MI355X", "AITER fp4 GEMM 64x128", "1×800×5120"),
    ],
    ids=str,
)
def test_the_last_workgroup_of_a_measurement_stays_inside_its_tensors(row):
    for launch in find(*row).launches():
        run(row[0], [launch], checks=False, workgroups=[math.prod(launch.grid) - 1])


@pytest.mark.parametrize("installed", [None, "0.2"])
def test_without_the_wheel_the_error_says_what_to_install(installed, monkeypatch, tmp_path):
    if installed:
        (tmp_path / "amd_aiter-0.2.dist-info").mkdir()
        (tmp_path / "amd_aiter-0.2.dist-info/METADATA").write_text("Name: amd-aiter\nVersion: 0.2\n")
    wheel._root.cache_clear()
    with monkeypatch.context() as patch, pytest.raises(ValueError, match="pip install --no-deps amd-aiter=="):
        patch.setattr("sys.path", [str(tmp_path)])
        list(aiter.measurements())
