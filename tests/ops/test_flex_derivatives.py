"""Each torch operation of a score_mod has in a kernel the derivative that it has in torch."""

import math

import pytest
import torch
import torch.nn.functional as F
from attn_gym.mods import generate_tanh_softcap

from gfxforge.compiler import language as gl
from gfxforge.ops.flex.tracer import trace
from tests.ops.flex_elementwise import SCORES, SIDE, expected, lowered

# Kinks, the seams of the lowerings' series, and where an exponential overflows.
EDGES = torch.tensor([0.0, 1, -1, 2, -2, 3, -3, 0.5, 6, 0.124, 0.126, -0.124, 0.24, 0.26, 1e-3, -100] * 2)
ROWS = torch.randn(SIDE, 4, generator=torch.Generator().manual_seed(1))


def derivative_of(program):
    return lambda score, **others: gl.with_derivative(lambda x: program(score=x, **others), score)[1]


def at_edges(function):
    """The first row of scores stands at EDGES, and the next few near zero."""
    return lambda s, b, h, q, k: function(torch.where(q == 0, s - s.detach() + EDGES[k], torch.where(q < 8, s / 16, s)))


def differences(functions, arch):
    """Where torch's own derivative is finite, and its value too."""
    found = {}
    for (name, function), got in zip(functions.items(), lowered(functions.values(), arch, derivative_of), strict=True):
        scores = SCORES.clone().requires_grad_()
        value = expected(function, scores)
        (want,) = torch.autograd.grad(value.sum(), scores)
        judged = value.isfinite() & want.isfinite()
        assert judged.float().mean() > 0.4, name
        if (wrong := judged & ~torch.isclose(got, want, rtol=5e-5, atol=2e-6)).any():
            place = tuple(wrong.nonzero()[0].tolist())
            found[name] = f"{got[place].item()!r} for {want[place].item()!r} at {place}"
    return found


def test_functions_of_one_operand():
    names = "exp exp2 expm1 log log2 log10 log1p sqrt rsqrt reciprocal tanh sigmoid erf sin cos tan relu"
    names += " abs neg sign floor ceil trunc round frac square nan_to_num"
    functions = {name: getattr(torch, name) for name in names.split()}
    activations = "silu gelu softplus leaky_relu elu selu celu logsigmoid mish softsign hardtanh relu6"
    functions |= {name: getattr(F, name) for name in (activations + " softshrink hardshrink").split()}
    functions |= {f"power {n}": lambda x, n=n: x**n for n in (0, 1, 3, -2, 0.5, -0.5, 1.7, 21)}
    functions["off its kinks, where it has the other side's slope"] = lambda x: F.hardswish(x + 0.01)
    functions["gelu by tanh"] = lambda x: F.gelu(x, approximate="tanh")
    assert not differences({name: at_edges(each) for name, each in functions.items()}, "gfx1100")


def in_place(x):
    y = x * 2
    y.clamp_(max=4).mul_(x.detach())
    return y


def test_functions_of_several():
    one = torch.tensor(1.0)
    functions = {
        "arithmetic": lambda x: torch.sub(3 - x, x * x, alpha=2) / (x * x + 1) + x / 3,
        "maximum": lambda x: torch.maximum(x, one) + torch.minimum(x * x, x * 2),
        "fmax": lambda x: torch.fmax(x, one) + torch.fmin(one * 2, x) * 2 + torch.fmax(x, one * math.nan) * 4,
        "clamp": lambda x: x.clamp(-1, 2) + x.clamp_min(0) * 2 + x.clamp_max(3) * 4,
        "clamp's bounds": lambda x: one.clamp(x, x * 2 + 200) + one.clamp(max=x) * 2,
        "where": lambda x: torch.where(x > 1, x * x, -x).masked_fill(x < -2, 7),
        "fmod": lambda x: x.fmod(1.5) + (one * 7).fmod(x.abs() + 0.3),
        "remainder": lambda x: x % -1.5 + (one * -7) % (x.abs() + 0.3),
        "whole division": lambda x: x.div(2, rounding_mode="floor") + x.div(2, rounding_mode="trunc") + x,
        "exponent": lambda x: 2**x + (one * 0) ** x.abs(),
        "base and exponent": lambda x: x.abs() ** (x / 4 + 1),
        "a negative base": lambda x: x ** (one * 3),
        "casts": lambda x: x.half().float() + x.bfloat16() + x.int() + x.clone(),
        "detach": lambda x: x * x.detach(),
        "in place": in_place,
        "lerp": lambda x: x.lerp(x * x, 0.25),
        "logaddexp": lambda x: torch.logaddexp(x, one),
        "a root of what is held at zero": lambda x: x.relu().sqrt() + x.clamp(min=0) ** 0.3,
        "sum": lambda x: (x * ROWS[0]).sin().sum() + (x * ROWS[1]).mean() + (x * ROWS[2]) @ (x + ROWS[3]),
        "prod": lambda x: (x + ROWS[0]).prod(),
        "extremes": lambda x: (x * ROWS[0] + ROWS[1]).amax() + torch.stack([x, x * x + 1]).min(),
        "softmax": lambda x: (x * ROWS[0]).softmax(0) @ ROWS[2] + (x * ROWS[1]).logsumexp(0),
        "norm": lambda x: (x - ROWS[0]).norm(),
        "a loop that does not depend": lambda x: x * (ROWS[0] * 0).sum().sqrt().exp(),
    }
    assert not differences({name: at_edges(each) for name, each in functions.items()}, "gfx942")


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return -gradient


def test_data_is_detached():
    (got,) = lowered([lambda s, b, h, q, k: s * s.data], through=derivative_of)
    assert torch.equal(got, SCORES)


def test_detaching_in_place_is_refused():
    tracked = torch.empty(1, 1, 4, 8, requires_grad=True)
    with pytest.raises(ValueError, match=r"the gradient of \.detach_"):
        trace("score_mod", lambda s, b, h, q, k: (s * 2).detach_(), tracked, tracked)


@pytest.mark.parametrize("hidden", [Reversed.apply, torch.no_grad()(lambda x: x * 2)], ids=["Function", "no_grad"])
def test_what_autograd_does_not_follow_is_refused_only_if_the_score_needs_it(hidden):
    plain = torch.empty(1, 1, 4, 8)
    tracked = plain.clone().requires_grad_()
    assert trace("score_mod", lambda s, b, h, q, k: hidden(s) + q, plain, plain)
    assert trace("score_mod", lambda s, b, h, q, k: s + hidden(q * 1.0), tracked, plain)
    assert trace("score_mod", generate_tanh_softcap(2, approx=True), tracked, plain)
    with pytest.raises(ValueError, match=r"under torch.no_grad\(\) or in an autograd.Function"):
        trace("score_mod", lambda s, b, h, q, k: hidden(s) + q, plain, tracked)
    assert torch.is_grad_enabled()
