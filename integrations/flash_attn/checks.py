"""Refuses bad arguments by flash-attn's names and axes, before anything is written."""

from collections.abc import Sequence

import torch

from ...ops import options
from ...ops.tensors import on_host

BATCHED = ("batch", "seqlen", "nheads", "headdim")
PACKED = ("total", "nheads", "headdim")
PAGED = ("num_blocks", "page_block_size", "nheads", "headdim")


def inputs(axes: Sequence[str], q: torch.Tensor, /, **others: torch.Tensor) -> None:
    """Each of `others` must have those axes, and q's type and device."""
    for name, tensor in others.items():
        if not isinstance(tensor, torch.Tensor):
            raise ValueError(f"{name} must be a torch tensor, not {type(tensor).__name__}")
        if tensor.ndim != len(axes):
            raise ValueError(f"{name} must have the axes [{', '.join(axes)}], not the shape {tuple(tensor.shape)}")
        if tensor.dtype != q.dtype or tensor.device != q.device:
            raise ValueError(f"{name} is {tensor.dtype} on {tensor.device}, and q is {q.dtype} on {q.device}")


def queries(axes: Sequence[str], q: torch.Tensor) -> None:
    inputs(axes, q, q=q)
    if q.dtype not in (torch.float16, torch.bfloat16):
        raise ValueError(f"q must be float16 or bfloat16, not {q.dtype}")


def qkv(axes: Sequence[str], q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> None:
    queries(axes, q)
    inputs(axes, q, k=k, v=v)
    shape("k", k, (*q.shape[:-3], *k.shape[-3:-1], q.shape[-1]))
    shape("v", v, k.shape)


def shape(name: str, tensor: torch.Tensor, wanted: Sequence[int]) -> None:
    if tensor.shape != tuple(wanted):
        raise ValueError(f"{name} must have the shape {tuple(wanted)}, not {tuple(tensor.shape)}")


def like(name: str, tensor: torch.Tensor | None, other: torch.Tensor) -> None:
    if tensor is None:
        return
    shape(name, tensor, other.shape)
    if tensor.dtype != other.dtype or tensor.device != other.device:
        raise ValueError(f"{name} must be {other.dtype} on {other.device}, not {tensor.dtype} on {tensor.device}")


def indices(name: str, tensor: torch.Tensor | None, q: torch.Tensor, *wanted: int, most: int | None = None) -> None:
    """A size of -1 is free. The values are held to `most` only on the host: a GPU's are never read."""
    if tensor is None:
        return
    if not isinstance(tensor, torch.Tensor) or tensor.dtype not in (torch.int32, torch.int64):
        raise ValueError(f"{name} must be an int32 or int64 tensor, not {getattr(tensor, 'dtype', type(tensor))}")
    if tensor.device != q.device:
        raise ValueError(f"{name} is on {tensor.device}, and q is on {q.device}")
    if tensor.ndim != len(wanted) or any(size not in (-1, own) for size, own in zip(wanted, tensor.shape, strict=True)):
        sizes = ", ".join("any" if size < 0 else str(size) for size in wanted)
        raise ValueError(f"{name} must have the shape [{sizes}], not {list(tensor.shape)}")
    if most is not None:
        within(name, tensor, most)


def within(name: str, tensor: torch.Tensor, most: int) -> None:
    options.require_within(name, on_host(tensor), 0, most)


def saved(
    axes: Sequence[str],
    tensors: tuple[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor],
    gradients: tuple[torch.Tensor | None, torch.Tensor | None, torch.Tensor | None],
    softmax_lse: torch.Tensor,
) -> None:
    """The tensors of a backward pass: dout, q, k, v and out; dq, dk and dv."""
    dout, q, k, v, out = tensors
    qkv(axes, q, k, v)
    inputs(axes, q, dout=dout, out=out)
    for name, tensor, other in zip(
        ("dout", "out", "dq", "dk", "dv"), (dout, out, *gradients), (q, q, q, k, v), strict=True
    ):
        like(name, tensor, other)
    if softmax_lse.dtype != torch.float32 or softmax_lse.device != q.device:
        raise ValueError(f"softmax_lse must be float32 on {q.device}, not {softmax_lse.dtype} on {softmax_lse.device}")
    shape("softmax_lse", softmax_lse, (*q.shape[:-3], q.shape[-2], q.shape[-3]))
