"""Hands torch the backward passes that our kernels cannot run. A forward pass cannot know that one will come."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ...ops.tensors import Layout, signature


def with_torch_in_reserve(out: Tensor, again: Callable[..., Tensor], inputs: Sequence[Tensor]) -> Tensor:
    """Our `out`. `again(*inputs)` is differentiated instead for a double, batched or forward-mode backward pass.

    The same goes if `out` is changed in place, which torch's math back end allows.
    """
    result: Tensor = _Reserve.apply(out, again, *inputs)  # type: ignore[no-untyped-call]
    return result


class _Reserve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, out: Tensor, again: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
        ctx.again, ctx.version, ctx.counter = again, out._version, out.detach()
        ctx.counter.data = out.new_empty(0)  # it shares the version, and holds no memory that a checkpoint would free
        ctx.save_for_backward(*inputs)
        ctx.set_materialize_grads(False)
        return out.detach()

    @staticmethod
    def backward(ctx: Any, d_out: Tensor | None) -> tuple[Tensor | None, ...]:
        needed, create_graph = ctx.needs_input_grad[2:], torch.is_grad_enabled()
        if d_out is None or not (create_graph or _is_foreign(d_out) or ctx.counter._version != ctx.version):
            return d_out, None, *[None] * len(needed)
        with torch.enable_grad(), torch._C._DisableAutocast():
            inputs = [each.view_as(each) for each in ctx.saved_tensors]  # q, k and v may be one tensor
            out = ctx.again(*inputs)
        wanted = [each for each, is_needed in zip(inputs, needed, strict=True) if is_needed]
        gradients = iter(torch.autograd.grad(out, wanted, d_out, create_graph=create_graph))
        return None, None, *(next(gradients) if is_needed else None for is_needed in needed)


def _is_foreign(d_out: Tensor) -> bool:
    """Whether it is batched, a subclass or dual, so that its memory does not hold all of it."""
    return not isinstance(signature(d_out), Layout) or torch.autograd.forward_ad.unpack_dual(d_out).tangent is not None
