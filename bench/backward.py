"""The backward pass on torch's tensors: its time beside PyTorch's flash and cuDNN back ends, and its peak memory."""

import statistics
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

import torch
from torch import Tensor

from .. import ops
from ..golden.reference.compare import GRADIENT_LIMITS
from ..runtime import Device
from .cases import Training

Timer = Callable[[Callable[[], object]], float]  # gives a call's microseconds

_SCORES_AT_ONCE = 1 << 24


def inputs(case: Training, place: torch.device) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """dO, Q, K and V, with heads inside tokens as a model has them."""
    shapes = [(case.batch, case.length, heads, case.head_dim) for heads in (case.heads, case.kv_heads)]
    dtype = getattr(torch, case.dtype.numpy)
    d_out, q, k, v = (torch.randn(shapes[side], dtype=dtype, device=place).transpose(1, 2) for side in (0, 0, 1, 1))
    return d_out, q, k, v


def exact_gradients(case: Training, tensors: Sequence[Tensor]) -> list[Tensor]:
    """dQ, dK and dV of the last KV head, by autograd in float64, some rows at a time."""
    d_out, q, k, v = (_last_group(case, each).double() for each in tensors)
    leaves, keys = [each.requires_grad_() for each in (q, k, v)], torch.arange(case.length, device=q.device)
    with torch.enable_grad():
        for rows in keys.split(max(1, _SCORES_AT_ONCE // (len(q) * case.length))):
            scores = q[:, rows] @ k.mT * case.head_dim**-0.5
            if case.causal:
                scores = scores.masked_fill(keys > rows[:, None], -torch.inf)
            torch.autograd.backward(scores.softmax(-1) @ v, d_out[:, rows])
    return [each.grad for each in leaves if each.grad is not None]


def _last_group(case: Training, tensor: Tensor) -> Tensor:
    return tensor[-1, -(tensor.shape[1] // case.kv_heads) :].detach()


def require_right(who: str, case: Training, got: Sequence[Tensor], exact: Sequence[Tensor]) -> None:
    for name, whole, want in zip(("dQ", "dK", "dV"), got, exact, strict=True):
        error = ((_last_group(case, whole) - want).norm(dim=(1, 2)) / want.norm(dim=(1, 2))).max().item()
        if not (error <= GRADIENT_LIMITS[case.dtype.numpy] and whole.isfinite().all()):
            raise ValueError(f"{who} gives a wrong {name} for {case}: an error of {error:.3g}")


def our_backward(case: Training, tensors: Sequence[Tensor], device: Device) -> Callable[..., Sequence[Tensor]]:
    d_out, q, k, v = tensors
    causal = "top_left" if case.causal else None
    out, lse = ops.attention(q, k, v, causal=causal, return_lse=True, device=device)
    return partial(ops.attention_backward, d_out, q, k, v, out, lse, causal=causal, device=device)


def flash_backward(case: Training, tensors: Sequence[Tensor]) -> Callable[[], Sequence[Tensor]] | None:
    """The operator that autograd would call, which a graph can capture alone. None if this torch or GPU lacks it."""
    d_out, q, k, v = tensors
    try:
        saved = torch.ops.aten._scaled_dot_product_flash_attention(q, k, v, 0.0, case.causal)
    except RuntimeError:
        return None
    # The output, the LSE and four lengths; then the state of the random numbers.
    arguments = d_out, q, k, v, *saved[:6], 0.0, case.causal, *saved[6:8]
    return partial(torch.ops.aten._scaled_dot_product_flash_attention_backward, *arguments)


def cudnn_backward(case: Training, tensors: Sequence[Tensor]) -> Callable[[], Sequence[Tensor]] | None:
    d_out, q, k, v = tensors
    try:
        saved = torch.ops.aten._scaled_dot_product_cudnn_attention(q, k, v, None, True, 0.0, case.causal)
    except RuntimeError:
        return None
    arguments = d_out, q, k, v, *saved[:2], *saved[6:8], None, *saved[2:6], 0.0, case.causal
    return partial(torch.ops.aten._scaled_dot_product_cudnn_attention_backward, *arguments)


def time_rows(
    cases: Iterable[Training],
    device: Device,
    place: torch.device,
    timer: Timer,
) -> Iterator[dict[str, object]]:
    """One for each case, then the geometric means of those that the peer runs. `speed` is ours over flash's."""
    pairs = []
    for case in cases:
        tensors = inputs(case, place)
        exact, times = exact_gradients(case, tensors), {}
        peers = {"flash": flash_backward(case, tensors), "cudnn": cudnn_backward(case, tensors)}
        for who, call in {"gfxforge": our_backward(case, tensors, device), **peers}.items():
            if call:
                require_right(who, case, call(), exact)
                times[who] = timer(call)
        ours, peer = times["gfxforge"], times.get("flash")
        pairs += [(ours, peer)] if peer else []
        speed = peer and peer / ours
        row = {"case": str(case), "ours": ours, "peer": peer, "cudnn": times.get("cudnn")}
        yield row | {"tflops": case.flops / ours / 1e6, "speed": speed}
    if pairs:
        ours, peer = (statistics.geometric_mean(column) for column in zip(*pairs, strict=True))
        yield {"case": f"backward, geometric mean of {len(pairs)}", "ours": ours, "peer": peer, "speed": peer / ours}


def train_once(case: Training, device: Device, place: torch.device) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
    """The inputs, and their gradients through autograd."""
    d_out, *leaves = tensors = inputs(case, place)
    q, k, v = (each.requires_grad_() for each in leaves)
    out = ops.attention(q, k, v, causal="top_left" if case.causal else None, device=device)
    return tensors, torch.autograd.grad(out, leaves, d_out)


def peak_bytes(case: Training, device: Device) -> int:
    """By torch's allocator, which gives out our workspaces too."""
    place = torch.device("cuda", int(device.name.partition(":")[2]))
    torch.cuda.init()  # its statistics do not start it
    before = torch.cuda.memory_allocated(place)
    torch.cuda.reset_peak_memory_stats(place)
    tensors, gradients = train_once(case, device, place)
    peak = torch.cuda.max_memory_allocated(place) - before
    require_right("gfxforge", case, gradients, exact_gradients(case, tensors))
    return peak
