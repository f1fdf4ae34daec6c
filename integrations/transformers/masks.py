"""The masks that a model gets with this back end. They have the values of eager's masks.

A mask does not go only to the attention function. Many models add it to scores of their own, slice it or extend it, and
to them SDPA's booleans, or its None for "causal", mean something else.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack
from torch.utils._pytree import tree_map_only
from transformers.masking_utils import causal_mask_function, eager_mask

from .functions import Kept, kept_by
from .patterns import Pattern, pattern_of

# What reads no value. Dynamo asks much of it about a graph's input.
_PROPERTIES = (
    "shape dtype device ndim layout requires_grad grad grad_fn _base is_leaf is_cuda is_meta is_mkldnn is_nested "
    "is_quantized is_sparse"
)
_METHODS = "size dim numel stride storage_offset untyped_storage get_device is_floating_point is_conj is_neg _is_view"
_DESCRIBING = (
    *(getattr(Tensor, name).__get__ for name in _PROPERTIES.split()),
    *(getattr(Tensor, name) for name in _METHODS.split()),
    Tensor.requires_grad.__set__,  # type: ignore[attr-defined]  # a reentrant checkpoint copies it
)
_MUTABLE = ("q_offset", "cache_position", "attention_mask")


class LazyMask(Tensor):
    """Eager's mask, which takes no memory until something reads its values. Our attention reads only its `pattern`."""

    pattern: Pattern
    arguments: dict[str, Any]  # of `eager_mask`
    dense: Tensor | None

    @staticmethod
    def of(pattern: Pattern, arguments: dict[str, Any], like: Tensor, shape: Sequence[int]) -> "LazyMask":
        # NaN, so that native code which reads the storage directly cannot give a plausible result.
        mask: LazyMask = like.new_full((), torch.nan).expand(*shape).as_subclass(LazyMask)
        mask.pattern, mask.arguments, mask.dense = pattern, arguments, None
        return mask

    def values_as_eager(self) -> Tensor:
        if self.dense is None:
            self.dense = eager_mask(**self.arguments).to(self.device)
        return self.dense

    def is_unwritten(self) -> bool:
        """As far as torch's version counter knows."""
        if self.dense is None:
            return True
        return not (torch.compiler.is_compiling() or self.dense.is_inference() or self.dense._version)

    @classmethod
    def __torch_function__(
        cls,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: dict[str, object] | None = None,
    ) -> object:
        if func in _DESCRIBING:
            with torch._C.DisableTorchFunctionSubclass():
                return func(*args, **kwargs or {})
        # `generate`, checkpoints and device maps do these to a mask on its way to the layers.
        if func in (Tensor.contiguous, Tensor.detach, Tensor.to) and type(mask := args[0]) is cls:
            probe = torch.empty(0, dtype=mask.dtype, device=mask.device)
            moved = func(probe, *args[1:], **kwargs or {})
            if func is not Tensor.to or moved is probe:
                return mask
            if moved.dtype == mask.dtype and mask.dense is None:
                return cls.of(mask.pattern, mask.arguments, moved, mask.shape)
        args, kwargs = tree_map_only(cls, cls.values_as_eager, (args, kwargs or {}))
        return func(*args, **kwargs)


def make_mask(**arguments: Any) -> Tensor | None:
    """Takes what Transformers passes to `eager_mask`."""
    if not torch.compiler.is_dynamo_compiling() and _is_being_traced():
        traced: Tensor | None = eager_mask(**arguments)
        return traced
    # These may change before the mask is read: a static cache advances its position in place.
    arguments |= {name: arguments[name].clone() for name in _MUTABLE if _is_tensor(arguments, name)}
    if _is_tensor(arguments, "cache_position"):  # older versions describe the queries by this
        positions = arguments["cache_position"]
        queries, q_offset, device = len(positions), positions[0], positions.device
    else:
        queries, q_offset, device = arguments["q_length"], arguments.get("q_offset", 0), arguments.get("device")
    shape = arguments["batch_size"], queries, arguments["kv_length"]
    kept, kv_offset, padding = _kept(arguments), arguments.get("kv_offset", 0), arguments.get("attention_mask")
    pattern = None if kept is None else pattern_of(kept, shape, q_offset, kv_offset, padding)
    if pattern is None or _eager_has_none(pattern, arguments):
        dense: Tensor | None = eager_mask(**arguments)
        return dense
    like = torch.empty(0, dtype=arguments.get("dtype", torch.float32), device=device)
    return LazyMask.of(pattern, arguments, like, (shape[0], 1, *shape[1:]))


def _is_being_traced() -> bool:
    """As by `torch.export`. Such a tracer has no values to read, and cannot hold our subclass."""
    return any(mode.is_infra_mode() for mode in _get_current_dispatch_mode_stack()) or torch._C._is_tracing()


def _kept(arguments: dict[str, Any]) -> Kept | None:
    if arguments.get("use_vmap") and torch.compiler.is_compiling():
        return None  # a model's own function, in which Dynamo might meet what it cannot trace
    if (kept := kept_by(arguments.get("mask_function", causal_mask_function))) is not None:
        return kept
    # Attention in chunks is causal until the first one is full.
    end, chunk = arguments.get("kv_offset", 0) + arguments["kv_length"], arguments.get("local_size")
    return Kept(right=0) if arguments.get("allow_is_causal_skip") and chunk and end < chunk else None


def _is_tensor(arguments: dict[str, Any], name: str) -> bool:
    return isinstance(arguments.get(name), Tensor)


def _eager_has_none(pattern: Pattern, arguments: dict[str, Any]) -> bool:
    """For a bidirectional batch with no padding, which is shorter than any window."""
    is_short = arguments.get("local_size") is None or arguments["kv_length"] < arguments["local_size"]
    is_unpadded = pattern.kv_lens is None and pattern.flags is None
    return bool(arguments.get("allow_is_bidirectional_skip")) and is_short and is_unpadded
