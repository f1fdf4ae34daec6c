"""Which calls of `aten::scaled_dot_product_attention` we serve. The others go to torch's own kernel untouched."""

import operator
import os
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey, DispatchKeySet
from torch._guards import CompileContext
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack

from ...kernels.attention.specs import BUCKETS
from ...ops.custom_op import custom_op, needs_gradient
from ...ops.plans.dense import output_strides
from ...ops.sdpa import leading_axes, scaled_dot_product_attention
from ...ops.tensors import Layout, contiguous_strides, signature
from ...runtime import select_device
from .. import report
from .second_order import with_torch_in_reserve

OP = torch.ops.aten.scaled_dot_product_attention.default
COMPOSITE = DispatchKey.CompositeImplicitAutograd
GRAPH_VERSION = "gfxforge2"  # in the keys of torch's compile caches: change it with what we put into a graph

# Any other key means a tensor subclass or layout that we cannot read, or an active mode or transform.
_PLAIN_KEYS = ("CPU", "CUDA", "AutogradCPU", "AutogradCUDA", "ADInplaceOrView", "BackendSelect")
_PLAIN = reduce(operator.or_, (DispatchKeySet(getattr(DispatchKey, key)).raw_repr() for key in _PLAIN_KEYS))

_CALLER = "scaled_dot_product_attention"
HALVES = (torch.float16, torch.bfloat16)

float32_as: torch.dtype | None = None  # `enable` sets it


def serves_cpu() -> bool:
    return bool(os.environ.get("GFXFORGE_DEVICE"))


def require_a_device(query: Tensor) -> None:
    if not query.is_cuda and not (query.is_cpu and serves_cpu()):
        unset = " and GFXFORGE_DEVICE is not set" if query.is_cpu else ""
        raise ValueError(f"the tensors are on {query.device.type}{unset}")


def half_for(dtype: torch.dtype) -> torch.dtype:
    """The type in which we serve such inputs."""
    if (half := float32_as if dtype == torch.float32 else dtype) is None or half not in HALVES:
        raise ValueError(f"the inputs are {dtype}")
    return half


def kernel(keys: DispatchKeySet, *arguments: Any, **named: Any) -> Tensor:
    """What the dispatcher calls in place of autograd."""
    plain = not keys.raw_repr() & ~_PLAIN
    if torch.overrides.has_torch_function(arguments):
        with torch._C.DisableTorchFunction():  # the handlers have already run
            return _route(plain, *arguments, **named)
    return _route(plain, *arguments, **named)


def backend_select(keys: DispatchKeySet, *arguments: object, **named: object) -> Tensor:
    """What it calls where autograd is skipped, as in inference mode. This key is one for all devices and layouts."""
    below = keys.remove(DispatchKey.BackendSelect)
    if below.highestPriorityTypeId() in (DispatchKey.CPU, DispatchKey.CUDA):
        return kernel(keys, *arguments, **named)
    result: Tensor = OP.redispatch(below, *arguments, **named)
    return result


def decomposition(*arguments: Any, **named: Any) -> Tensor:
    """What torch's tracers call in place of its composite."""
    if OP.py_kernels.get(COMPOSITE) is not decomposition:  # torch's tables of decompositions outlive `disable`
        return _torch_sdpa(*arguments, **named)
    return _route(False, *arguments, **named)


def _route(
    plain: bool,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    tensors = (query, key, value) if attn_mask is None else (query, key, value, attn_mask)
    try:
        # A checkpoint may repeat the call outside the mode, and must then get the same kernels and the same mask.
        plain = plain or (_only_watched(tensors) and bool(dropout_p or needs_gradient(tensors)))
        if not plain and not _being_compiled(tensors):
            raise ValueError("an input is no plain tensor, or a dispatch mode or a transform is active")
        _require_servable(tensors, dropout_p)
        _require_valid(query, key, value, attn_mask, is_causal, enable_gqa)
        is_training, half = needs_gradient(tensors), half_for(query.dtype)
        q, k, v = (query, key, value) if half is query.dtype else (each.to(half) for each in (query, key, value))
        if is_training or dropout_p:
            select_device(None, query)  # while torch can still take the call, and before a seed is drawn
        elif not plain:
            served: Tensor = _compiled(q, k, v, attn_mask, is_causal, scale, enable_gqa)
            return served.to(query.dtype)
        out = _attend(q, k, v, attn_mask, dropout_p, is_causal, scale, enable_gqa)
        out = out if half is query.dtype else out.float()
        if plain:
            report.served(_CALLER)
        if plain and is_training and not dropout_p:  # torch could not drop the same weights
            again = partial(_torch_sdpa, is_causal=is_causal, scale=scale, enable_gqa=enable_gqa)
            return with_torch_in_reserve(out, again, tensors)
        return out
    except ValueError as error:  # nothing was launched, so torch can run the call or raise its own error
        report.handed_back(_CALLER, str(error), log=True)
    except GuardOnDataDependentSymNode:
        report.handed_back(_CALLER, "a size in a compiled graph depends on data", log=True)
    return _torch_sdpa(query, key, value, attn_mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa)


def _torch_sdpa(*arguments: object, **named: object) -> Tensor:
    result: Tensor = OP._op_dk(COMPOSITE, *arguments, **named)
    return result


def _being_compiled(tensors: Sequence[Tensor]) -> bool:
    """By `torch.compile`. An exported program keeps torch's op, so that it runs anywhere."""
    return (
        all(type(each) in (FakeTensor, FunctionalTensor) and each.layout == torch.strided for each in tensors)
        and CompileContext.current_compile_id() is not None
    )


def _only_watched(tensors: Sequence[Tensor]) -> bool:
    """Whether they are plain, under dispatch modes that are no tracer's, such as that of selective checkpointing."""
    modes = _get_current_dispatch_mode_stack()
    return (
        bool(modes)
        and not any(mode.is_infra_mode() for mode in modes)
        and not torch._C._are_functorch_transforms_active()
        and not torch._C._is_tracing()
        and all(type(each) in (Tensor, torch.nn.Parameter) and isinstance(signature(each), Layout) for each in tensors)
    )


def _require_servable(tensors: Sequence[Tensor], dropout_p: float) -> None:
    query, _, value, *_ = tensors
    if not 0 <= dropout_p < 1:
        raise ValueError("dropout_p is not at least 0 and less than 1")
    require_a_device(query)
    half_for(query.dtype)
    if any(each.ndim < 2 or each.numel() == 0 for each in tensors):
        raise ValueError("an input is empty or has fewer than two axes")
    if query.shape[-1] > BUCKETS[-1][0] or value.shape[-1] > BUCKETS[-1][0]:
        raise ValueError(f"a head has more than {BUCKETS[-1][0]} columns")
    if _have_a_tangent(tensors):
        raise ValueError("an input has a tangent")


def _have_a_tangent(tensors: Sequence[Tensor]) -> bool:
    if torch._C._dispatch_tls_is_dispatch_key_excluded(DispatchKey.AutogradFunctionality):
        return False  # inference mode, or inside another op
    # A compiled graph enters level 0 without telling `torch.autograd.forward_ad`.
    return any(not each.is_inference() and torch._unpack_dual(each, 0)[1] is not None for each in tensors)


def _require_valid(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, is_causal: bool, enable_gqa: bool) -> None:
    """Our call accepts more than torch's. Whatever any torch back end rejects is left to torch, to raise its error."""
    if not (q.dtype == k.dtype == v.dtype and q.device == k.device == v.device):
        raise ValueError("query, key and value differ in type or device")
    if q.shape[-1] != k.shape[-1] or k.shape[-2] != v.shape[-2]:
        raise ValueError("the shapes of query, key and value do not fit")
    if enable_gqa and min(q.ndim, k.ndim, v.ndim) < 3:
        raise ValueError("enable_gqa is set, and an input has no heads")
    if mask is None:
        return
    if is_causal:
        raise ValueError("both attn_mask and is_causal are set")
    if mask.dtype not in (torch.bool, torch.float32, q.dtype) or mask.device != q.device:
        raise ValueError(f"attn_mask is {mask.dtype} on {mask.device}")
    scores = (*_leading_axes(q, k, k, enable_gqa), q.shape[-2], k.shape[-2])
    sizes = zip(reversed(mask.shape), reversed(scores), strict=False)
    if mask.ndim > len(scores) or any(own != 1 and own != size for own, size in sizes):
        raise ValueError("attn_mask does not broadcast to the scores")


def _leading_axes(q: Tensor, k: Tensor, v: Tensor, enable_gqa: bool) -> list[int]:
    rank = max(q.ndim, k.ndim, v.ndim)
    q_shape, k_shape, v_shape = ((1,) * (rank - each.ndim) + each.shape for each in (q, k, v))
    return leading_axes(q_shape, k_shape, v_shape, enable_gqa) if rank > 2 else []


def _attend(q: Tensor, *others: Any) -> Tensor:
    out: Tensor = scaled_dot_product_attention(q, *others)
    return out if _follows_query(out.shape, q) else out.contiguous()


def _follows_query(shape: tuple[int, ...], q: Tensor) -> bool:
    """Whether the result keeps the query's order of axes, as from torch's flash kernels. Else it is contiguous."""
    return len(shape) == q.ndim == 4 and shape[:2] == q.shape[:2]


def _strides(shape: tuple[int, ...], q: Tensor) -> tuple[int, ...]:
    return output_strides(shape, q.stride()) if _follows_query(shape, q) else contiguous_strides(shape)


def _differentiable(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, is_causal: bool, scale: float | None, enable_gqa: bool
) -> Tensor:
    """torch's result, with the strides that a compiled graph expects of ours."""
    return _restrided(_torch_sdpa(q, k, v, mask, 0.0, is_causal, scale=scale, enable_gqa=enable_gqa), q)


def _restrided(out: Tensor, q: Tensor) -> Tensor:
    strides = _strides(out.shape, q)
    return out if out.stride() == strides else out.new_empty_strided(out.shape, strides).copy_(out)


@custom_op("scaled_dot_product_attention", differentiable=_differentiable)
def _compiled(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, is_causal: bool, scale: float | None, enable_gqa: bool
) -> Tensor:
    """The call in a graph for inference. It decides again when it runs, so no cache depends on this machine."""
    return _restrided(_route(True, q, k, v, mask, 0.0, is_causal, scale=scale, enable_gqa=enable_gqa), q)


def _fake(
    q: Tensor, k: Tensor, v: Tensor, _mask: Tensor | None, _is_causal: bool, _scale: float | None, enable_gqa: bool
) -> Tensor:
    shape = (*_leading_axes(q, k, v, enable_gqa), q.shape[-2], v.shape[-1])
    return q.new_empty_strided(shape, _strides(shape, q))


_compiled.register_fake(_fake)
