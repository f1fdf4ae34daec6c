"""Judges a result by PyTorch's own flex_attention, in float64, within the limits of docs/operations.md."""

import warnings
from functools import partial
from unittest.mock import patch

import torch
from torch._higher_order_ops.flex_attention import _math_attention_inner
from torch.nn.attention import flex_attention as torch_flex

from gfxforge.golden.reference.compare import LIMITS
from gfxforge.ops import flex_attention
from tests.ops.torch_gradients import assert_gradients


def inputs(batch=1, heads=2, kv_heads=None, q_len=64, kv_len=None, dtype=torch.float16, device="cpu"):
    generator = torch.Generator().manual_seed(0)
    shapes = [(heads, q_len), *[(kv_heads or heads, kv_len or q_len)] * 2]
    return [torch.randn(batch, *shape, 64, generator=generator).to(device, dtype) for shape in shapes]


def reference(q, k, v, score_mod=None, mask_mod=None, scale=None):
    """The output, the LSE and the weights. Eager flex_attention ignores a BlockMask's lists, so it gets none."""
    q, k, v = q.double(), *(each.double().expand(len(q), -1, -1, -1) for each in (k, v))
    lengths = q.shape[2], k.shape[2]
    ones = torch.ones(1, 1, 1, dtype=torch.int32, device=q.device)
    mask = torch_flex.BlockMask.from_kv_blocks(
        ones, ones[None] * 0, BLOCK_SIZE=max(lengths), mask_mod=mask_mod, seq_lengths=lengths
    )
    identity = torch.eye(lengths[1], dtype=v.dtype, device=v.device).expand(*v.shape[:3], -1)
    # With this switch it runs the same code, but does not spend a second in Dynamo on each function.
    with patch.object(torch_flex, "_FLEX_ATTENTION_DISABLE_COMPILE_DEBUG", True), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        both, lse = torch_flex.flex_attention(q, k, torch.cat([v, identity], 3), score_mod, mask, scale, True, True)
    return both[..., : v.shape[3]], lse, both[..., v.shape[3] :]


def assert_right(result, q, k, v, score_mod=None, mask_mod=None, scale=None):
    (out, lse), (want, want_lse, weights) = result, reference(q, k, v, score_mod, mask_mod, scale)
    assert (out.shape, out.dtype, lse.shape, lse.dtype) == (want.shape, q.dtype, want_lse.shape, torch.float32)
    squares = (v.double() ** 2).sum(3, keepdim=True).repeat_interleave(q.shape[1] // v.shape[1], 1)
    size = (weights**2 @ squares).sqrt()[..., 0].maximum(want.norm(dim=3))
    assert ((out - want).norm(dim=3) <= LIMITS[str(q.dtype).removeprefix("torch.")] * size).all()
    assert torch.equal(lse.isneginf(), want_lse.isneginf())
    assert ((lse - want_lse).abs() <= 1e-3 * want_lse.abs().clamp(min=1))[~want_lse.isneginf()].all()


def check_gradients(q, k, v, score_mod=None, block_mask=None, *, device=None, meaning=None):
    """torch's flex_attention has no backward pass on the CPU, so autograd goes through what its eager mode runs."""
    mask_mod = meaning or (block_mask.mask_mod if block_mask else torch_flex.noop_mask)

    def exact(q, k, v):
        _, scores = _math_attention_inner(q, k, v, score_mod or torch_flex._identity, (mask_mod,), 1 / 8, {})
        is_empty = scores.isneginf().all(3, keepdim=True)
        scores = scores.masked_fill(is_empty, 0)
        return (scores.softmax(3) * ~is_empty) @ v, scores.logsumexp(3).masked_fill(is_empty[..., 0], -torch.inf)

    ours = partial(flex_attention, score_mod=score_mod, block_mask=block_mask, return_lse=True, device=device)
    assert_gradients(ours, exact, (q, k, v))


def check(q, k, v, score_mod=None, block_mask=None, *, device=None, meaning=None, scale=None):
    """`meaning` is the mask that the BlockMask stands for, where that is not its mask_mod."""
    result = flex_attention(q, k, v, score_mod, block_mask, scale, q.shape[1] != k.shape[1], True, device=device)
    assert_right(result, q, k, v, score_mod, meaning or (block_mask.mask_mod if block_mask else None), scale)
