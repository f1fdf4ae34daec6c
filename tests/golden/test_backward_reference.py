"""The references of training against torch's autograd in float64, and what `gradient_error` lets pass."""

import ml_dtypes
import numpy as np
import pytest
import torch

from gfxforge.golden import reference
from gfxforge.golden.reference import dense
from gfxforge.golden.reference.compare import GRADIENT_LIMITS, gradient_error
from gfxforge.golden.reference.dropout import philox

TYPES = [np.float16, ml_dtypes.bfloat16]


def normal(seed, *shapes, dtype=np.float64):
    rng = np.random.default_rng(seed)
    return [rng.standard_normal(shape).astype(dtype) for shape in shapes]


# Random123's tests/kat_vectors: the counter, the key, the output.
@pytest.mark.parametrize(
    "words",
    [
        "00000000 00000000 00000000 00000000 00000000 00000000 6627e8d5 e169c58d bc57ac4c 9b00dbd8",
        "ffffffff ffffffff ffffffff ffffffff ffffffff ffffffff 408f276d 41c83b0e a20bc7c6 6d5451fd",
        "243f6a88 85a308d3 13198a2e 03707344 a4093822 299f31d0 d16cfe09 94fdcceb 5001e420 24126ea1",
    ],
)
def test_philox_gives_the_known_answers(words):
    words = [int(word, 16) for word in words.split()]
    assert philox(words[:4], tuple(words[4:6])).tolist() == words[6:]


def test_each_weight_takes_its_own_16_bits():
    seed = 2**63 + 2**32 + 5
    mask = reference.dropout_mask((2, 3, 4, 19), 0.3, seed)
    for sequence, head, query, key in np.ndindex(mask.shape):
        word = int(philox((key // 8, query, head, sequence), (5, 2**31 + 1))[key % 8 // 2])
        assert mask[sequence, head, query, key] == (word >> 16 * (key % 2) & 0xFFFF >= 19661)
    assert (reference.dropout_mask(mask.shape, 0.3, np.array([seed - 2**64])) == mask).all()
    assert reference.dropout_mask(mask.shape, 0.0, seed).all()


def autograd(d_out, d_lse, q, k, v, options):
    """The output, the LSE and the gradients, from one padded matrix of scores."""
    given = {"dq": q, "dk": k, "dv": v, "d_mask": options.get("mask"), "d_sinks": options.get("sinks")}
    leaves = {n: torch.tensor(x, requires_grad=True) for n, x in given.items() if x is not None and x.dtype != bool}
    (batch, heads, rows, size), keys = q.shape, k.shape[2]
    q, k, v = (leaves[name] * factor for name, factor in zip(given, options.get("descale", (1, 1, 1)), strict=False))
    k, v = (x.repeat_interleave(heads // x.shape[1], 1) for x in (k, v))
    q_lens, kv_lens = (
        torch.tensor(options.get(name, [full] * batch)).view(-1, 1, 1, 1)
        for name, full in (("q_lens", rows), ("kv_lens", keys))
    )
    row, key = torch.arange(rows)[:, None], torch.arange(keys)
    ahead = key - row - (kv_lens - q_lens) * ("bottom_right" in (options.get("causal"), options.get("diagonal")))
    left, right = (99 if side < 0 else side for side in options.get("window", (-1, -1)))
    seen = (row < q_lens) & (key < kv_lens) & (ahead >= -left) & (ahead <= (0 if options.get("causal") else right))
    s = q @ k.mT * options.get("scale", size**-0.5)
    if cap := options.get("softcap"):
        s = cap * torch.tanh(s / cap)
    s = s - torch.tensor(options.get("alibi_slopes", np.zeros(1)))[..., None, None] * ahead.abs()
    if "d_mask" in leaves:
        s, seen = s + leaves["d_mask"], seen & (leaves["d_mask"] != -torch.inf)
    elif "mask" in options:
        seen = seen & torch.tensor(options["mask"])
    live = seen.any(-1, keepdim=True)
    s = s.masked_fill(~seen, -torch.inf).masked_fill(~live, 0)
    sink = leaves.get("d_sinks", torch.tensor(-torch.inf))[..., None, None].expand(batch, heads, rows, 1)
    lse = torch.cat([s, sink], -1).logsumexp(-1, keepdim=True)
    dropout = options.get("dropout", 0.0)
    kept = torch.tensor(reference.dropout_mask(s.shape, dropout, options.get("seed", 0)))
    out = ((s - lse).exp() * kept / (1 - dropout) * live) @ v
    ((out * torch.tensor(d_out)).sum() + (lse * live * torch.tensor(d_lse)).sum()).backward()
    gradients = {name: leaf.grad.numpy() for name, leaf in leaves.items()}
    return out.detach().numpy(), lse.masked_fill(~live, -torch.inf).detach().numpy(), gradients


def draw_options(rng, batch, heads, rows, keys):
    mask_shape = [size if rng.random() < 0.6 else 1 for size in (batch, heads, rows, keys)][rng.integers(4) :]
    mask = np.where(rng.random(mask_shape) < 0.2, -np.inf, rng.standard_normal(mask_shape))
    by_head = [(heads,), (batch, heads), (1,)]
    choices = {
        "causal": ["top_left", "bottom_right"][rng.integers(2)],
        "diagonal": "bottom_right",
        "window": tuple(rng.integers(-1, 9, 2).tolist()),
        "scale": rng.uniform(-1, 1),
        "softcap": rng.uniform(0.5, 3),
        "sinks": rng.standard_normal(by_head[rng.integers(3)]),
        "alibi_slopes": rng.random(by_head[rng.integers(2)]),
        "mask": mask if rng.random() < 0.7 else mask > -1,
        "q_lens": rng.integers(0, rows + 1, batch).tolist(),
        "kv_lens": rng.integers(0, keys + 1, batch).tolist(),
        "descale": (0.5, 1.5, 3.0),
        "dropout": 0.4,
    }
    options = {name: value for name, value in choices.items() if rng.random() < 0.5}
    if "causal" in options:
        options.pop("diagonal", None)
    return options | {"seed": int(rng.integers(2**63))}


@pytest.mark.parametrize("seed", range(100))
def test_every_option_against_autograd(seed, monkeypatch):
    monkeypatch.setattr(dense, "_SCORES_AT_ONCE", 120)  # several blocks of rows
    rng = np.random.default_rng(seed)
    batch, kv_heads, ratio, rows, keys = rng.integers(1, [4, 3, 4, 14, 22]).tolist()
    by_row, by_key = (batch, kv_heads * ratio, rows), (batch, kv_heads, keys)
    q, k, v, d_out, d_lse = normal(seed, (*by_row, 5), (*by_key, 5), (*by_key, 3), (*by_row, 3), (*by_row, 1))
    options = draw_options(rng, *by_row, keys)
    out, lse, gradients = autograd(d_out, d_lse, q, k, v, options)

    forward = reference.attention(q, k, v, **options)
    np.testing.assert_allclose(forward.out, out, atol=1e-12, equal_nan=False)
    np.testing.assert_allclose(forward.lse, lse, atol=1e-12, equal_nan=False)
    got = reference.attention_backward(d_out, q, k, v, d_lse=d_lse, **options)
    assert got.values.keys() == gradients.keys()
    for name, want in gradients.items():
        np.testing.assert_allclose(getattr(got, name), want, atol=1e-12, equal_nan=False, strict=True)
        assert not want[got.terms[name] == 0].any()


def test_packed_sequences_against_autograd():
    q, k, v, d_out, d_lse, sinks = normal(1, (16, 4, 5), (20, 2, 5), (20, 2, 3), (16, 4, 3), (16, 4, 1), (4,))
    cu_q, cu_k, used = [1, 6, 6, 9, 13], [0, 7, 10, 10, 19], [6, 3, 0, 9]
    options = {"causal": "bottom_right", "sinks": sinks, "dropout": 0.25, "seed": 7, "kv_lens": used}
    q_lens = np.diff(cu_q).tolist()

    def pad(x, starts):
        return np.stack([np.roll(x, -start, 0)[:9].swapaxes(0, 1) for start in starts[:-1]])

    def pack(x, starts, lengths, like, fill=0.0):
        packed = np.full(like.shape, fill)
        for entry, start, length in zip(x, starts, lengths, strict=False):
            packed[start : start + length] = entry.swapaxes(0, 1)[:length]
        return packed

    padded = [pad(x, cu_q) for x in (d_out, d_lse, q)] + [pad(x, cu_k) for x in (k, v)]
    out, lse, want = autograd(*padded, options | {"q_lens": q_lens})
    forward = reference.varlen_attention(q, k, v, cu_q, cu_k, **options)
    got = reference.varlen_attention_backward(d_out, q, k, v, cu_q, cu_k, d_lse=d_lse, **options)
    for one, other in [
        (forward.out, pack(out, cu_q, q_lens, d_out)),
        (forward.lse, pack(lse, cu_q, q_lens, d_lse, -np.inf)),
        (got.dq, pack(want["dq"], cu_q, q_lens, q)),
        (got.dk, pack(want["dk"], cu_k, used, k)),
        (got.dv, pack(want["dv"], cu_k, used, v)),
        (got.d_sinks, want["d_sinks"]),
    ]:
        np.testing.assert_allclose(one, other, atol=1e-12, equal_nan=False)


def call(dtype, keys=24):
    return normal(2, (1, 2, 20, 32), (1, 2, 20, 32), (1, 2, keys, 32), (1, 2, keys, 32), dtype=dtype)


def test_nan_where_nothing_is_seen_changes_nothing():
    d_out, q, k, v = call(np.float16)
    mask = np.zeros((20, 24))
    mask[3], mask[:, 5] = -np.inf, -np.inf
    options = {"mask": mask, "sinks": np.ones(2), "softcap": 2.0, "kv_lens": [22]}
    clean = reference.attention_backward(d_out, q, k, v, **options)
    d_out[:, :, 3] = q[:, :, 3] = k[:, :, [5, 22]] = v[:, :, [5, 23]] = np.nan
    for name, got in reference.attention_backward(d_out, q, k, v, **options).values.items():
        assert gradient_error(got, clean, name).error < 1e-14


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("name", ["dq", "dk", "dv", "d_mask"])
def test_the_error_is_the_relative_norm_of_the_worst_head(dtype, name):
    d_out, q, k, v = call(dtype)
    d_out[:, 1] /= 64
    want = reference.attention_backward(d_out, q, k, v, mask=np.zeros((2, 20, 24)))
    got = want.of(name).copy()
    got[..., 1, :, :] *= 1.03
    miss = gradient_error(got, want, name)
    assert miss.error == pytest.approx(0.03) and miss.index[-3] == 1
    got[..., 0, 0, 0] = np.nan
    assert gradient_error(got, want, name).error == np.inf


@pytest.mark.parametrize(("name", "token"), [("dq", 0), ("dq", 19), ("dk", 23), ("dv", 23), ("dk", 0), ("dv", 0)])
def test_what_is_unseen_or_padding_must_be_exactly_zero(name, token):
    mask = np.ones((20, 24), bool)
    mask[0], mask[:, 0] = False, False
    want = reference.attention_backward(*call(np.float16), mask=mask, q_lens=[19], kv_lens=[23])
    got = want.of(name).astype(np.float16)
    assert gradient_error(got, want, name).error < GRADIENT_LIMITS["float16"]
    got[0, 1, token, 7] = 6e-8
    assert gradient_error(got, want, name).error == np.inf


@pytest.mark.parametrize("dtype", TYPES)
def test_a_gradient_that_cancels_may_have_twice_the_error_of_16_bits(dtype):
    d_out, q, k, v = call(dtype)
    v = (v.astype(np.float64) / 256 + 1).astype(dtype)  # nearly equal values make dP - delta nearly nothing
    want, limit = reference.attention_backward(d_out, q, k, v), GRADIENT_LIMITS[np.dtype(dtype).name]
    error = want.in_16_bits()[0]["dq"] - want.dq
    assert np.linalg.norm(error) > limit * np.linalg.norm(want.dq)
    assert gradient_error(want.dq + 1.9 * error, want, "dq").error < limit
    assert gradient_error(want.dq + 2.1 * error, want, "dq").error > limit
    assert gradient_error(want.dv * (1 + 1.1 * limit), want, "dv").error > limit


@pytest.mark.parametrize("dtype", TYPES)
def test_one_key_leaves_room_only_for_float32_sums(dtype):
    want, limit = reference.attention_backward(*call(dtype, keys=1)), GRADIENT_LIMITS[np.dtype(dtype).name]
    assert gradient_error(np.full(want.dq.shape, 1e-7), want, "dq").error < limit
    assert gradient_error(np.full(want.dq.shape, 1e-5), want, "dq").error > limit


def test_unknown_options_and_names_are_refused():
    with pytest.raises(TypeError, match="no option casual"):
        reference.attention_backward(*call(np.float16), casual="top_left")
    with pytest.raises(ValueError, match="needs a seed"):
        reference.attention_backward(*call(np.float16), dropout=0.5)
    with pytest.raises(ValueError, match="no 'd_sinks'"):
        gradient_error(np.zeros(2), reference.attention_backward(*call(np.float16)), "d_sinks")
