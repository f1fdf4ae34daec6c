"""Runs a function of torch's with `enable()` and without, and judges the two outcomes."""

from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch.nn.functional import scaled_dot_product_attention as sdpa  # taken before any enable()

from gfxforge.golden.reference.compare import LIMITS
from gfxforge.integrations.torch import disable, enable


@contextmanager
def enabled():
    enable()
    try:
        yield
    finally:
        disable()


def outcome(function, *arguments, **named):
    torch.manual_seed(0)
    try:
        return function(*arguments, **named)
    except Exception as error:
        return error


def assert_same(got, want):
    """Bit for bit, or the same error."""
    assert type(got) is type(want), (got, want)
    if isinstance(want, Exception):
        assert str(got) == str(want)
    else:
        torch.testing.assert_close(got, want, rtol=0, atol=0, equal_nan=True, check_stride=True)


def assert_right(got, q, k, v, attn_mask=None, kept=1.0, **options):
    """Within the manual's limit of torch's result in float64, which we never serve. `kept` multiplies its weights."""
    limit, mask = LIMITS[str(q.dtype).removeprefix("torch.")], attn_mask
    assert (got.dtype, got.device) == (q.dtype, q.device)
    q, k, v = (each.detach().double() for each in (q, k, v))
    mask = mask.double() if mask is not None and mask.is_floating_point() else mask
    weights = sdpa(q, k, torch.ones_like(v[..., 0]).diag_embed(), mask, **options) * kept
    if options.get("enable_gqa"):
        v = v.repeat_interleave(weights.shape[-3] // v.shape[-3], -3)
    want, terms = weights @ v, weights * v.norm(dim=-1).unsqueeze(-2)
    assert got.shape == want.shape
    size = want.norm(dim=-1).maximum(terms.norm(dim=-1))
    if torch.is_tensor(kept):  # without its largest weight a row may underflow; bf16's weights do below 2⁻¹¹⁰
        size = size.clamp(min=2.0**-14 if got.dtype == torch.float16 else 2.0**-96)
    assert ((got - want).norm(dim=-1) <= limit * size).all()


@dataclass
class Judge:
    device: object  # ours
    place: str  # torch's

    def normal(self, *shape, dtype=torch.float16):
        return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).to(self.place, dtype)

    def qkv(self, dtype=torch.float16):
        return self.normal(1, 2, 4, 64, dtype=dtype), *self.normal(2, 1, 2, 9, 64, dtype=dtype)

    @contextmanager
    def launching(self, count, marks=0):
        """There may also be up to that many launches that mark a mask's blocks."""
        before = self.device.launches
        yield
        assert count <= self.device.launches - before <= count + marks

    def served(self, function, *arguments, **named):
        with enabled(), self.launching(1):
            return function(*arguments, **named)

    def left_to_torch(self, function, *arguments, **named):
        want = outcome(function, *arguments, **named)
        with enabled(), self.launching(0):
            assert_same(outcome(function, *arguments, **named), want)
        return want
