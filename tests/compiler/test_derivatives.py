"""`with_derivative` gives what torch's autograd gives, or refuses."""

import math

import numpy as np
import pytest
import torch

from gfxforge.compiler import language as gl
from tests.compiler.tracing import assert_refused, launch

EDGES = [0.0, 1.0, -1.0, 2.0, -2.0, 0.5, 1e-4, 30.0, -30.0]
X = torch.cat([torch.tensor(EDGES), torch.randn(128 - len(EDGES), generator=torch.Generator().manual_seed(0)) * 2])


def scalar(number):
    return gl.full(gl.SCALAR, number)


def turns():
    return gl.workgroup_index() + 3


def in_a_loop(x):
    """The first turn reads both variables before either depends on x."""
    total, behind = gl.Variable(gl.full(x.layout, 1.0)), gl.Variable(gl.full(x.layout, 0.0))
    for _ in gl.loop(0, turns()):
        behind.value = total.value
        total.value = total.value * x + 1.0
    return total.value + behind.value * 10.0


def in_branches(x):
    taken, skipped, replaced = gl.Variable.unset(x.layout, gl.f32), gl.Variable(x * 2.0), gl.Variable(x)
    with gl.when(turns() == 3):
        taken.value = x * x
        replaced.value = 7.0
    with gl.when(turns() == 4):
        skipped.value = x * 100.0
    return taken.value + skipped.value + replaced.value


def by_its_bits(x):
    constant = gl.Variable(2.0)
    with gl.when(turns() == 3):
        constant.value = (constant.value.view(gl.i32) + (1 << 23)).view(gl.f32)
    return x * constant.value


def doubled(x):
    return (x.view(gl.i32) + (1 << 23)).view(gl.f32)


# In the tile language, and in torch if that differs.
CASES = {
    "identity": (lambda x: x, None),
    "arithmetic": (lambda x: (3 - x) * (x + 2) / (x * x + 1) - -x / 4 + 5 / (x - 7), None),
    "beside a plain tile": (lambda x: scalar(2.0) / (scalar(7.0) - x) + scalar(3.0) * x, lambda x: 2 / (7 - x) + 3 * x),
    "constant": (lambda x: scalar(3.0), lambda x: x * 0 + 3),
    "abs": (abs, None),
    "fma": (lambda x: gl.fma(x, x * 2.0, addend=-x), lambda x: x * x * 2 - x),
    "maximum": (lambda x: gl.maximum(x, 1.0), lambda x: x.maximum(torch.ones(()))),
    "minimum": (lambda x: gl.minimum(x * x, x * 2.0), lambda x: (x * x).minimum(x * 2)),
    "clamp": (lambda x: gl.clamp(x, -1.0, 2.0), lambda x: x.clamp(-1, 2)),
    "clamp's bounds": (
        lambda x: gl.clamp(0.7, x * 2.0, x + 3.0),
        lambda x: torch.tensor(0.7).minimum(x + 3).maximum(x * 2),
    ),
    **{
        name: (getattr(gl, name), getattr(torch, name))
        for name in ["exp", "exp2", "tanh", "sin", "cos", "floor", "ceil", "trunc"]
    },
    **{
        name: (
            lambda x, name=name: getattr(gl, name)(x * x + 0.5),
            lambda x, name=name: getattr(torch, name)(x * x + 0.5),
        )
        for name in ["log", "log2", "sqrt", "rsqrt", "reciprocal"]
    },
    "soft_cap": (lambda x: gl.soft_cap(x, scalar(3.0)), lambda x: 3 * (x / 3).tanh()),
    "soft_cap's cap": (
        lambda x: gl.soft_cap(scalar(2.0), abs(x) + 1.0),
        lambda x: (x.abs() + 1) * (2 / (x.abs() + 1)).tanh(),
    ),
    "a NaN on the unused side": (
        lambda x: gl.where(x > 0.0, gl.sqrt(x), x),
        lambda x: torch.where(x > 0, x.relu().sqrt(), x),
    ),
    "an infinite slope of what is held still": (
        lambda x: gl.sqrt(gl.where(x > 0.0, x, 0.0)),
        lambda x: torch.where(x > 0, x, 0).sqrt(),
    ),
    "comparisons": (
        lambda x: x * ((x < 1.0).to(gl.f32) + (scalar(0.0) <= x).to(gl.f32) + ((x == 2.0) | (x != x)).to(gl.f32)),
        lambda x: x * ((x < 1).float() + (x >= 0) + (x == 2)),
    ),
    "conversions": (
        lambda x: (x.to(gl.f16) * 2.0).to(gl.f32) + x.to(gl.bf16).to(gl.f32) + x.to(gl.i32).to(gl.f32),
        lambda x: (x.half() * 2).float() + x.bfloat16().float() + x.int(),
    ),
    "narrowing": (lambda x: gl.narrow_to_nearest(x, gl.bf16).to(gl.f32), lambda x: x.bfloat16()),
    "full and T": (lambda x: gl.full(x.layout, ((x * x).T * 2.0).T), lambda x: x * x * 2),
    "in_parts": (lambda x: gl.in_parts(gl.sin, x * x * 0.125, 1), lambda x: (x * x * 0.125).sin()),
    "loop": (in_a_loop, lambda x: (x**3 + x**2 + x + 1) + (x**2 + x + 1) * 10),
    "branches": (in_branches, lambda x: x * x + 2 * x + 7),
    "a variable that does not depend": (by_its_bits, lambda x: x * 4),
    "a rule of one's own": (
        lambda x: gl.differentiable(lambda d, y, x: d * 2.0)(doubled)(x * x + 1.0),
        lambda x: x * x * 2 + 2,
    ),
}


@gl.kernel
def differentiate(x: gl.Pointer, out: gl.Pointer):
    layout = gl.wave_row(len(X))
    columns = gl.column_index(layout)
    for index, (function, _) in enumerate(CASES.values()):
        for place, tile in enumerate(gl.with_derivative(function, (x.of(gl.f32) + columns).load())):
            (out.of(gl.f32) + columns + (index * 2 + place) * len(X)).store(gl.full(layout, tile))


@pytest.fixture(scope="module")
def results():
    out = np.full((len(CASES), 2, len(X)), math.nan, np.float32)
    launch(differentiate, X.numpy(), out)
    return dict(zip(CASES, torch.from_numpy(out).double(), strict=True))


@pytest.mark.parametrize("name", CASES)
def test_value_and_derivative(results, name):
    x = X.double().requires_grad_()
    value = (CASES[name][1] or CASES[name][0])(x).double()
    expected = torch.stack([value, *torch.autograd.grad(value.sum(), x)])
    torch.testing.assert_close(results[name], expected, rtol=1e-5, atol=2e-6)


def differentiating(function):
    return lambda p, n: gl.with_derivative(lambda x: function(p, x), gl.full(gl.wave_row(32), n.to(gl.f32)))


@pytest.mark.parametrize(
    ("name", "function"),
    {
        "view": lambda p, x: x.view(gl.i32).to(gl.f32),
        "row_sum": lambda p, x: gl.row_sum(x * 2.0),
        "exchange": lambda p, x: gl.exchange(x, 0),
        "store": lambda p, x: (p.of(gl.f32) + gl.column_index(x.layout)).store(x),
        "write": lambda p, x: gl.shared((1, 32), gl.f32).write(x),
        "with_derivative": lambda p, x: gl.with_derivative(gl.exp, x)[1],
    }.items(),
)
def test_what_has_no_rule_is_refused_by_name(name, function):
    @gl.kernel
    def wrong(p: gl.Pointer, n: gl.I32):
        differentiating(function)(p, n)

    with pytest.raises(gl.KernelError, match=f"`{name}` has no derivative"):
        wrong.trace("gfx1100")


def test_a_derivative_cannot_be_lost_on_the_way_out():
    def through_a_variable(p, n):
        outer = gl.Variable(0.0)

        def function(x):
            outer.value = x  # here
            return outer.value

        gl.with_derivative(function, n.to(gl.f32))

    def through_a_list(p, n):
        kept = []
        gl.with_derivative(lambda x: kept.append(x) or x, n.to(gl.f32))
        gl.with_derivative(lambda x: x * kept[0], n.to(gl.f32))  # here

    def through_an_exception(p, n):
        def function(x):
            try:
                return gl.uniform(x)  # here
            except gl.KernelError:
                return scalar(0.0)

        gl.with_derivative(function, n.to(gl.f32))

    assert_refused(through_a_variable, "made outside `with_derivative`")
    assert_refused(through_a_list, "`with_derivative` that has ended")
    assert_refused(through_an_exception, "`uniform` has no derivative")
