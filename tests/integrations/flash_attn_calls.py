"""flash-attn's five functions by keyword, and what its CUDA kernels compute, in float64."""

import inspect
import math
from functools import partial

import torch

from gfxforge.integrations import flash_attn

SCALE = 0.2
DEFAULTS = {
    "softmax_scale": SCALE,
    "window_size_left": -1,
    "window_size_right": -1,
    "softcap": 0.0,
    "p_dropout": 0.0,
    "num_splits": 0,
}


def _call(function, *tensors, **given):
    """Positionally, as flash-attn calls. What is not given is None, which serves as false too."""
    names = list(inspect.signature(function).parameters)[len(tensors) :]
    assert set(given) <= set(names)
    return function(*tensors, *((DEFAULTS | given).get(name) for name in names))


fwd, bwd, varlen_fwd, varlen_bwd, fwd_kvcache = (
    partial(_call, getattr(flash_attn, name)) for name in ("fwd", "bwd", "varlen_fwd", "varlen_bwd", "fwd_kvcache")
)


def reference(q, k, v, slopes=None, kept=1.0, *, is_causal=False, window_size_left=-1, window_size_right=-1, softcap=0):
    """One sequence, of [token, head, column]. Gives the output and flash-attn's LSE [head, token]."""
    k, v = (each.double().repeat_interleave(q.shape[1] // each.shape[1], 1) for each in (k, v))
    scores = torch.einsum("qhd,khd->hqk", q.double(), k) * SCALE
    if softcap:
        scores = torch.tanh(scores / softcap) * softcap
    left, right = window_size_left, 0 if is_causal else window_size_right
    key = torch.arange(len(k), device=q.device)
    ahead = key - torch.arange(len(k) - len(q), len(k), device=q.device)[:, None]
    if slopes is not None:
        scores = scores + slopes[:, None, None] * (key if right == 0 and left < 0 else -ahead.abs()).double()
    visible = ((ahead >= -left) | (left < 0)) & ((ahead <= right) | (right < 0))
    empty = ~visible.any(-1, keepdim=True)
    scores = scores.masked_fill(~(visible | empty), -math.inf)
    weights = scores.softmax(-1).masked_fill(empty, 0) * kept
    return torch.einsum("hqk,khd->qhd", weights, v), scores.logsumexp(-1).masked_fill(empty[:, 0], math.inf)


def gradients(dout, q, k, v, *arguments, **options):
    inputs = [each.double().requires_grad_() for each in (q, k, v)]
    return torch.autograd.grad(reference(*inputs, *arguments, **options)[0], inputs, dout.double())


def assert_close(got, want, limit=2e-3):
    """The limits of docs/operations.md for f16, over each head."""
    assert got.shape == want.shape
    assert ((got - want).norm(dim=(0, 2)) <= limit * want.norm(dim=(0, 2))).all()


def assert_forward(out, lse, want):
    assert_close(out, want[0])
    torch.testing.assert_close(lse.double(), want[1], rtol=1e-3, atol=1e-3)


def assert_gradients(got, want):
    for each, wanted in zip(got, want, strict=True):
        assert_close(each, wanted, 4e-3)


def rotated(x, positions, cos, sin, interleaved):
    """x is [token, head, column]. Each pair is turned as a complex number."""
    pairs, x = cos.shape[1], x.double().clone()
    one, two = (
        (slice(0, 2 * pairs, 2), slice(1, 2 * pairs, 2)) if interleaved else (slice(pairs), slice(pairs, 2 * pairs))
    )
    turned = torch.complex(x[..., one], x[..., two]) * torch.complex(cos.double(), sin.double())[positions, None]
    x[..., one], x[..., two] = turned.real, turned.imag
    return x.half()
