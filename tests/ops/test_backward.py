"""The backward pass, dropout and packed sequences: others' faults, the edges of the number formats, and refusals."""

import numpy as np
import pytest

from gfxforge import ops
from gfxforge.compiler.language import bf16, e4m3, f16
from gfxforge.golden import reference
from gfxforge.golden.cases import Draws
from gfxforge.golden.reference import compare
from gfxforge.kernels.catalogue import spec_named
from tests.ops.gradients import check_gradients

DEVICE = "emulator:gfx942"


def tensors(heads, kv_heads, tokens, keys, width=64, dtype=f16, batch=1):
    """dO, Q, K and V."""
    draws = Draws()
    shapes = (heads, tokens, width), (heads, tokens, 64), (kv_heads, keys, 64), (kv_heads, keys, width)
    return [draws.normal(dtype, batch, *shape) for shape in shapes]


def packed(tokens, keys):
    return [each[0].swapaxes(0, 1) for each in tensors(4, 2, tokens, keys)]


@pytest.mark.parametrize(("tokens", "keys"), [(300, 1), (33, 65)])
def test_a_partly_filled_tile_gives_no_nan_under_a_very_negative_lse(tokens, keys):
    d_out, q, k, v = tensors(1, 1, tokens, keys)
    q[..., 0], k[..., 0] = 40, -40  # exp(0 - LSE), the weight of an unmasked zero, would be infinite
    check_gradients(d_out, q, k, v, device=DEVICE)


@pytest.mark.parametrize("options", [{}, {"softcap": 2.0, "dropout": 0.2, "seed": 1}], ids=str)
def test_a_gradient_that_cancels_over_two_keys_needs_no_allowance(options):
    """With one query, O's rounding would be all of the error."""
    d_out, q, k, v = tensors(16, 16, 1, 2, dtype=bf16)
    v[:, :, 1] = v[:, :, 0] + v[:, :, 1] / 16
    dq = check_gradients(d_out, q, k, v, **options, device=DEVICE)[0].astype(float)
    want = reference.attention_backward(d_out, q, k, v, **options).dq
    error, size = np.linalg.norm([dq - want, want], axis=-1)
    assert (error <= compare.GRADIENT_LIMITS["bfloat16"] * size).all()


def test_dk_and_dv_sum_over_the_group_with_a_narrower_v():
    check_gradients(*tensors(8, 2, 20, 40, width=32), causal="bottom_right", device=DEVICE)


def test_a_bias_that_the_batch_shares_gets_the_sum():
    check_gradients(*tensors(2, 2, 20, 20, batch=3), mask=Draws(1).normal(None, 1, 2, 20, 20), device=DEVICE)


def test_a_table_of_another_type_gets_a_gradient_of_its_own_type():
    mask, sinks = Draws(1).normal(None, 20, 20).astype(np.float64), Draws(2).normal(f16, 2)
    check_gradients(*tensors(2, 2, 20, 20), mask=mask, sinks=sinks, device=DEVICE)


def test_a_packed_sequence_with_keys_and_no_queries_has_zero_dk_and_dv():
    _, dk, dv = check_gradients(*packed(9, 30), [0, 4, 4, 9], [0, 10, 25, 30], device=DEVICE)
    assert not dk[10:25].any() and not dv[10:25].any() and dk[:10].all(2).any()


@pytest.mark.parametrize("starts", [[0, 5, 12], [3, 5, 12]])
def test_tokens_that_no_sequence_covers_have_zero_gradients(starts):
    for gradient in check_gradients(*packed(16, 16), starts, starts, device=DEVICE):
        assert not gradient[12:].any() and not gradient[: starts[0]].any() and gradient[starts[0] : 12].any()


@pytest.mark.parametrize("starts", [[0, 0, 0, 0, 1], [0, 70, 70, 71, 300]])
@pytest.mark.parametrize("longest", [0, 1, 1 << 40])
def test_a_wrong_longest_length_changes_nothing(starts, longest):
    hints = {"max_seqlen_q": longest, "max_seqlen_k": longest}
    check_gradients(*packed(starts[-1], starts[-1]), starts, starts, **hints, causal="top_left", device=DEVICE)


def test_packed_sequences_can_be_split_over_their_keys():
    _, q, k, v = packed(40, 300)
    starts, options = ([0, 3, 3, 37], [0, 140, 150, 295]), {"dropout": 0.2, "seed": 1}
    out = ops.varlen_attention(q, k, v, *starts, **options, segments=3, device=DEVICE)
    want = reference.varlen_attention(q, k, v, *starts, **options)
    assert compare.row_error(out, want).error <= compare.LIMITS["float16"]


@pytest.mark.parametrize(("tokens", "keys", "batch"), [(0, 5, 2), (5, 0, 2), (5, 5, 0)])
def test_with_no_scores_the_gradients_are_zero(tokens, keys, batch):
    tables = {"mask": np.ones((1, 1), np.float32), "sinks": np.ones(2, np.float32)}
    gradients = check_gradients(*tensors(2, 1, tokens, keys, batch=batch), **tables, device=DEVICE)
    assert len(gradients) == 5 and not any(each.any() for each in gradients)


@pytest.mark.parametrize("size", [2.0**-10, 2.0**11])
def test_f16_gradients_are_right_where_ds_is_out_of_its_range(size):
    """gfx90a flushes subnormal operands. With the large size, dS passes 65,504 and no gradient does."""
    d_out, q, k, v = tensors(1, 1, 16, 512 if size < 1 else 4)
    d_out[abs(d_out) < 0.1] = 0  # no input is subnormal
    d_out *= np.float16(size)
    for each, factor in ((q, 8), (k, 8)) if size < 1 else ((q, 1 / 64), (k, 1 / 64), (v, 64)):
        each *= np.float16(factor)
    check_gradients(d_out, q, k, v, scale=2.0**-9 if size < 1 else 1 / 8, device="emulator:gfx90a")


def test_a_row_under_a_huge_bias_has_the_gradients_of_its_equal_weights():
    """Its LSE is the bias itself: float32 has no room for the logarithm of the sum."""
    d_out, q, k, v = tensors(2, 1, 20, 70)
    mask = np.zeros((20, 70), np.float32)
    q[:, :, 3], q[:, :, 17], mask[3], mask[17] = 0, 0, np.finfo(np.float32).min, -1e9
    out, lse = ops.attention(q, k, v, mask=mask, return_lse=True, device=DEVICE)
    got = ops.attention_backward(d_out, q, k, v, out, lse, mask=mask, mask_gradient=True, device=DEVICE)
    want = reference.attention_backward(d_out, q, k, v, mask=np.zeros_like(mask))
    for name, gradient in zip(("dq", "dk", "dv", "d_mask"), got, strict=True):
        assert compare.gradient_error(gradient, want, name).error <= compare.GRADIENT_LIMITS["float16"]


@pytest.mark.parametrize("shift", [0, 2000])
def test_the_lse_may_be_over_more_keys_as_in_ring_attention(shift):
    d_out, q, k, v = tensors(2, 2, 20, 80)
    options = {"mask": np.full((1, 1), shift, np.float32), "device": DEVICE}
    out, lse = ops.attention(q, k, v, return_lse=True, **options)
    halves = [ops.attention_backward(d_out, q, k[:, :, at], v[:, :, at], out, lse, **options) for at in np.s_[:40, 40:]]
    dq, dk, dv = zip(*halves, strict=True)
    want = reference.attention_backward(d_out, q, k, v)
    for name, gradient in {"dq": dq[0] + dq[1], "dk": np.concatenate(dk, 2), "dv": np.concatenate(dv, 2)}.items():
        assert compare.gradient_error(gradient, want, name).error <= compare.GRADIENT_LIMITS["float16"]


@pytest.mark.parametrize("dtype", [f16, bf16])
@pytest.mark.parametrize("bad", [np.inf, np.nan])
def test_an_overflowed_d_out_shows_in_every_gradient(dtype, bad):
    """A loss scaler looks for it there."""
    d_out, q, k, v = tensors(1, 1, 20, 70, dtype=dtype)
    d_out[0, 0, 7, 3] = bad
    out, lse = ops.attention(q, k, v, return_lse=True, device=DEVICE)
    for gradient in ops.attention_backward(d_out, q, k, v, out, lse, device=DEVICE):
        assert not np.isfinite(gradient.astype(np.float32)).all()


@pytest.mark.parametrize("arch", ["gfx906", "gfx1100"])
def test_the_dropout_mask_is_philoxs(arch):
    shape, seed = (2, 3, 21, 45), (1 << 63) + 12345
    kept = ops.dropout_mask(shape, 0.3, seed, device=f"emulator:{arch}")
    assert (kept == reference.dropout_mask(shape, 0.3, seed)).all() and 0.67 < kept.mean() < 0.73


@pytest.mark.parametrize(
    "name", ["attention_wmma_f16_d64_training_t64x16x1x1x1x1q", "attention_wmma_f16_d64_decode_training"]
)
def test_dropout_does_not_depend_on_the_tiling(name):
    _, q, k, v = tensors(3, 1, 30, 90)
    options = {"dropout": 0.5, "seed": 3, "window": (37, 2), "diagonal": "bottom_right"}
    out = ops.attention(q, k, v, **options, kernel=spec_named(name), segments=2, device="emulator:gfx1100")
    assert compare.row_error(out, reference.attention(q, k, v, **options)).error <= compare.LIMITS["float16"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"dropout": 0.1}, "needs the forward pass's seed"),
        ({"dropout": 1.0, "seed": 1}, "dropout must be less than 1"),
        ({"dropout": -0.1, "seed": 1}, "dropout must be a finite number of at least 0"),
        ({"dropout": 0.1, "seed": -1}, "seed must lie between"),
        ({"dropout": 0.1, "seed": np.zeros(2, np.int64)}, "one int64"),
        ({"segments": 2}, "takes no option 'segments'"),
        ({"is_causal": True}, "takes no option 'is_causal'"),
        ({"mask_gradient": True}, "mask must be an array"),
        ({"mask_gradient": True, "mask": np.ones((4, 4), bool)}, "mask holds no floats"),
        ({"sinks_gradient": True, "sinks": 1.0}, "sinks must be an array"),
        ({"lse": np.zeros((1, 2, 4), np.float32)}, "lse must have the shape"),
        ({"d_lse": np.zeros((1, 2, 4, 1))}, "d_lse must be float32"),
        ({"d_out": np.zeros((1, 2, 4, 64), np.float32)}, "d_out must be float16"),
        ({"out": np.zeros((1, 2, 5, 64), np.float16)}, "out must have the shape"),
        (dict(zip("qkv", tensors(2, 2, 4, 4, dtype=e4m3)[1:], strict=True)), "q must be float16, bfloat16"),
        ({"kernel": spec_named("attention_mfma_f16_d64")}, "the spec of a dq or a dkv kernel"),
        ({"sinks": np.array([4, 5]), "sinks_gradient": True}, "sinks holds no floats"),
        ({"kernel": spec_named("dq_mfma_bf16_d64")}, "cannot take this problem"),
    ],
)
def test_the_backward_pass_refuses(change, cause):
    d_out, q, k, v = tensors(2, 2, 4, 4)
    arguments = {"d_out": d_out, "q": q, "k": k, "v": v, "out": d_out, "lse": np.zeros((1, 2, 4, 1), np.float32)}
    with pytest.raises(ValueError, match=cause):
        ops.attention_backward(**arguments | change, device=DEVICE)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"cu_seqlens_q": [0, 5, 3]}, "cu_seqlens_q must not decrease"),
        ({"cu_seqlens_k": [0, 5, 9]}, "cu_seqlens_k must lie between 0 and 8"),
        ({"cu_seqlens_k": [0, 8]}, "cu_seqlens_k must have the shape"),
        ({"cu_seqlens_q": [0.0, 4.0, 8.0]}, "must be int32 or int64"),
        ({"cu_seqlens_q": [0], "cu_seqlens_k": [0]}, "each sequence's first token"),
        ({"cu_seqlens_q": None}, "must be vectors of integers"),
        ({"kv_lens": [5, 1]}, "kv_lens is longer than its sequence at entry 0"),
        ({"mask": np.ones((8, 8), bool)}, "take no mask"),
        ({"max_seqlen_q": -1}, "must not be negative"),
        ({"q": np.zeros((1, 4, 8, 64), np.float16)}, r"the axes \[token, head, column\]"),
    ],
)
def test_packed_sequences_refuse(change, cause):
    _, q, k, v = packed(8, 8)
    arguments = {"q": q, "k": k, "v": v, "cu_seqlens_q": [0, 4, 8], "cu_seqlens_k": [0, 4, 8]}
    with pytest.raises(ValueError, match=cause):
        ops.varlen_attention(**arguments | change, device=DEVICE)
