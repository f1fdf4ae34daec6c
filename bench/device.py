"""Measured times on the GPU at hand, beside PyTorch's SDPA back ends and a copy."""

import statistics
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from time import sleep
from typing import NotRequired, TypedDict

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from .. import ops
from ..compiler.ir.dtypes import DType, bf16
from ..golden.reference.compare import LIMITS
from ..kernels.attention.backward_specs import Backward
from ..kernels.attention.specs import Forward
from ..runtime import Device
from .backward import inputs, our_backward, time_rows
from .cases import CASES, TRAININGS, Decoding, Prefill, Training, half_for
from .model_shapes import MODEL_SHAPES, Shape
from .stopwatch import CACHE_BYTES

_PEERS = {
    "flash": SDPBackend.FLASH_ATTENTION,
    "efficient": SDPBackend.EFFICIENT_ATTENTION,
    "cudnn": SDPBackend.CUDNN_ATTENTION,
}
_REPLAYS = 15
_REST_SECONDS = 0.5  # a heavy kernel lowers the clock, which would slow whichever is timed next


class _Times(TypedDict):
    ours: float
    peer: float | None
    cudnn: float | None
    floor: NotRequired[float]
    tflops: NotRequired[float]
    tb_per_s: NotRequired[float]


def microseconds(call: Callable[[], object]) -> float:
    """The median GPU time of a call, replayed from a graph with cold caches."""
    call()
    graph, filler = torch.cuda.CUDAGraph(), torch.zeros(CACHE_BYTES // 4, device="cuda")
    with torch.cuda.graph(graph):
        call()
    torch.cuda.synchronize()
    sleep(_REST_SECONDS)
    times = []
    for _ in range(_REPLAYS):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        filler.sum()
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        times.append(1000 * start.elapsed_time(end))
    return float(statistics.median(times))


def _normal(dtype: DType, *shape: int) -> Tensor:
    return torch.randn(shape, device="cuda", dtype=torch.float16).to(getattr(torch, dtype.numpy))


def _require_right(who: str, got: Tensor, q: Tensor, k: Tensor, v: Tensor, bias: Tensor | float = 0.0) -> None:
    """Checks a few rows [..., rows, D] in float64."""
    weights = (q.double() @ k.double().mT * q.shape[-1] ** -0.5 + bias).softmax(-1)
    want, size = weights @ v.double(), (weights**2 @ (v.double() ** 2).sum(-1, keepdim=True)).sqrt()
    error = ((got - want).norm(dim=-1, keepdim=True) / size.maximum(want.norm(dim=-1, keepdim=True))).max().item()
    if not error <= LIMITS[str(got.dtype).removeprefix("torch.")]:
        raise ValueError(f"{who} gives wrong results: an error of {error:.3g}")


def _beside_peers(
    ours: float,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    check: Callable[[str, Tensor], None],
    mask: Tensor | None = None,
    causal: bool = False,
) -> _Times:
    """`peer` is the better of the two back ends that PyTorch has on AMD too."""
    times = {}
    for name, backend in _PEERS.items():
        # The memory-efficient back end has no GQA. It is given repeated heads, outside its time.
        keys, values = (x.repeat_interleave(q.shape[1] // x.shape[1], 1) if name == "efficient" else x for x in (k, v))
        grouped = keys.shape[1] != q.shape[1]
        call = partial(scaled_dot_product_attention, q, keys, values, mask, is_causal=causal, enable_gqa=grouped)
        # A RuntimeError means that this torch or GPU has no such kernel for the call.
        with suppress(RuntimeError), sdpa_kernel(backend), warnings.catch_warnings(action="ignore"):
            check(name, call())
            times[name] = microseconds(call)
    cudnn = times.pop("cudnn", None)
    return {"ours": ours, "peer": min(times.values(), default=None), "cudnn": cudnn}


def _mask(shape: Shape, dtype: DType) -> Tensor | None:
    if shape.mask is None:
        return None
    if shape.mask == "bias":
        return _normal(dtype, 1, shape.heads, shape.q_len, shape.kv_len)
    entry, query, key = (torch.arange(size, device="cuda") for size in (shape.batch, shape.q_len, shape.kv_len))
    own = (query + shape.kv_len - shape.q_len)[:, None]
    seen = key >= (entry * (shape.kv_len // 2 // shape.batch)).view(-1, 1, 1, 1)
    # A padding token sees itself, so that no row is empty.
    return (seen & (key <= own) if shape.mask == "causal padding" else seen) | (key == own)


def _dense(shape: Shape, device: Device) -> _Times:
    dtype = half_for(device.arch)
    q = _normal(dtype, shape.batch, shape.heads, shape.q_len, shape.head_dim)
    k, v = _normal(dtype, 2, shape.batch, shape.kv_heads, shape.kv_len, shape.head_dim)
    mask, grouped = _mask(shape, dtype), (shape.kv_heads, shape.heads // shape.kv_heads, -1)

    def check(who: str, out: Tensor) -> None:
        for token in (shape.q_len // 3, shape.q_len - 1):
            keys = token + 1 if shape.causal else shape.kv_len
            bias: Tensor | float = 0.0
            if mask is not None:
                row = mask[-1, :, token].expand(shape.heads, -1).reshape(grouped)
                bias = row.double().log() if row.dtype == torch.bool else row
            got, rows = (x[-1, :, token].reshape(grouped) for x in (out, q))
            _require_right(who, got, rows, k[-1, :, :keys], v[-1, :, :keys], bias)

    ours = partial(ops.attention, q, k, v, causal="top_left" if shape.causal else None, mask=mask)
    check("gfxforge", ours())
    return _beside_peers(microseconds(ours), q, k, v, check, mask, shape.causal)


def _prefill(case: Prefill, device: Device) -> _Times:
    sizes = case.heads, case.heads, case.length, case.length, case.head_dim
    row = _dense(Shape(str(case), 1, *sizes, case.causal), device)
    return row | {"tflops": case.flops / row["ours"] / 1e6}


def _paged_call(case: Decoding, dtype: DType, cache: DType, q_len: int = 1) -> "partial[Tensor]":
    pages = case.batch * case.length // case.page_size
    k, v = _normal(cache, 2, pages, case.page_size, case.kv_heads, case.head_dim)
    q = _normal(dtype, case.batch * q_len, case.heads, case.head_dim)
    starts = torch.arange(case.batch + 1, dtype=torch.int32, device="cuda") * q_len
    lengths = torch.full((case.batch,), case.length, dtype=torch.int32, device="cuda")
    table = torch.randperm(pages, dtype=torch.int32, device="cuda").view(case.batch, -1)
    settings = case.length, case.head_dim**-0.5, True, (-1, -1), table, 0.0, None, None, None
    return partial(ops.unified_attention, q, k, v, torch.empty_like(q), starts, q_len, lengths, *settings)


def _decode(case: Decoding, device: Device) -> _Times:
    ours = _paged_call(case, bf16, case.cache(device.arch))
    q, table = ours.args[0][:, :, None], ours.args[11].long()
    k, v = (cache.to(q.dtype)[table].flatten(1, 2).transpose(1, 2).contiguous() for cache in ours.args[1:3])

    def check(who: str, out: Tensor) -> None:
        grouped = (case.kv_heads, -1, case.head_dim)
        _require_right(who, out[-1].reshape(grouped), q[-1].reshape(grouped), k[-1], v[-1])

    check("gfxforge", ours())
    # A copy that reads and writes as many bytes, together, as the decode must read.
    source, target = torch.zeros((2, case.unique_bytes // 2), dtype=torch.uint8, device="cuda")
    time, copy = microseconds(ours), microseconds(partial(target.copy_, source))
    return _beside_peers(time, q, k, v, check) | {"floor": copy, "tb_per_s": case.unique_bytes / time / 1e6}


def _times(case: Prefill | Decoding | Shape, device: Device) -> _Times:
    if isinstance(case, Prefill):
        return _prefill(case, device)
    return _decode(case, device) if isinstance(case, Decoding) else _dense(case, device)


def measure(device: Device, only: str = "") -> Iterator[dict[str, object]]:
    """The cases whose names contain `only`. In a paged decode, PyTorch reads a dense cache; `floor` is the copy."""
    forwards: list[Prefill | Decoding | Shape] = [*CASES, *MODEL_SHAPES]
    forwards = [case for case in forwards if only.lower() in str(case).lower()]
    backwards = [case for case in TRAININGS if only.lower() in str(case)]
    if not forwards and not backwards:
        raise ValueError(f"no case has {only!r} in its name; try prefill, decode or backward")
    with torch.cuda.device(int(device.name.partition(":")[2])), torch.no_grad():
        torch.manual_seed(0)
        common = {"case": "", "arch": device.arch.name, "peer": None, "floor": None}
        rows = ({"case": str(case), **_times(case, device)} for case in forwards)
        for row in chain(rows, time_rows(backwards, device, torch.device("cuda"), microseconds)):
            yield {**common, **row, "unit": f"microseconds, measured on {torch.cuda.get_device_name()}"}


def time_spec(spec: Forward | Backward, device: Device) -> float:
    """One kernel on the benchmark's work, for tuning."""
    with torch.cuda.device(int(device.name.partition(":")[2])):
        if isinstance(spec, Backward):
            cases = (Training(spec.head_dim, causal, 4096, spec.dtype, 1, 32, 32) for causal in (False, True))
            calls = (our_backward(case, inputs(case, torch.device("cuda")), device) for case in cases)
            return sum(microseconds(partial(call, kernel=spec)) for call in calls)
        widths = spec.head_dim, spec.head_dim, spec.head_dim_v
        if spec.decode and not spec.parts.paged:
            shapes = (64, 32, 1), (64, 4, 4096), (64, 4, 4096)
            q, k, v = (_normal(spec.dtype, *shape, width) for shape, width in zip(shapes, widths, strict=True))
            return microseconds(partial(ops.attention, q, k, v, kernel=spec))
        if not spec.parts.paged:
            q, k, v = (_normal(spec.dtype, 1, 32, 4096, width) for width in widths)
            return sum(microseconds(partial(ops.attention, q, k, v, causal=c, kernel=spec)) for c in (None, "top_left"))
        case = replace(Decoding(64 if spec.decode else 2, False), head_dim=spec.head_dim)
        call = _paged_call(case, spec.dtype, spec.cache, 1 if spec.decode else 2048)
        return microseconds(partial(call, kernel=spec))
