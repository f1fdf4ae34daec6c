"""Measured times on the GPU at hand, beside PyTorch's SDPA back ends and a copy."""

import statistics
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from .. import ops
from ..compiler.dtypes import DType, bf16
from ..golden.compare import LIMITS
from ..kernels.dense import Dense
from ..kernels.paged import Decode, Paged
from ..kernels.tiled import TiledSpec
from ..runtime import Device
from .cases import CASES, Decoding, Prefill, half_for

_PEERS = {"flash": SDPBackend.FLASH_ATTENTION, "cudnn": SDPBackend.CUDNN_ATTENTION}
_CACHE_BYTES = 256 << 20  # more than any last-level cache holds
_REPLAYS = 15


def microseconds(call: Callable[[], object]) -> float:
    """The median time of a call replayed from a graph, so without the host's, each time with cold caches."""
    call()
    graph, filler = torch.cuda.CUDAGraph(), torch.zeros(_CACHE_BYTES // 4, device="cuda")
    with torch.cuda.graph(graph):
        call()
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


def _normal(dtype: DType, *shape: int) -> Any:
    return torch.randn(shape, device="cuda", dtype=torch.float16).to(getattr(torch, dtype.numpy))


def _require_right(who: str, got: Any, q: Any, k: Any, v: Any) -> None:
    """Checks the rows of one query token [..., 1, D] in float64."""
    weights = (q.double() @ k.double().mT * q.shape[-1] ** -0.5).softmax(-1)
    want, size = weights @ v.double(), (weights**2 @ (v.double() ** 2).sum(-1, keepdim=True)).sqrt()
    error = ((got - want).norm(dim=-1, keepdim=True) / size.maximum(want.norm(dim=-1, keepdim=True))).max().item()
    if not error <= LIMITS[str(got.dtype).removeprefix("torch.")]:
        raise ValueError(f"{who} gives wrong results: an error of {error:.3g}")


def _peer_times(call: Callable[[], Any], check: Callable[[str, Any], None]) -> dict[str, float | None]:
    times: dict[str, float | None] = {}
    for name, backend in _PEERS.items():
        try:
            with sdpa_kernel(backend), warnings.catch_warnings(action="ignore"):
                check(name, call())
                times[name] = microseconds(call)
        except RuntimeError:  # this torch or GPU lacks it
            times[name] = None
    return times


def _prefill(case: Prefill, device: Device) -> dict[str, Any]:
    q, k, v = _normal(half_for(device.arch), 3, 1, case.heads, case.length, case.head_dim)

    def check(who: str, out: Any) -> None:
        for token in (case.length // 3, case.length - 1):
            keys = token + 1 if case.causal else case.length
            _require_right(who, out[:, :, token, None], q[:, :, token, None], k[:, :, :keys], v[:, :, :keys])

    ours = partial(ops.attention, q, k, v, causal="top_left" if case.causal else None)
    check("gfxforge", ours())
    sdpa = partial(torch.nn.functional.scaled_dot_product_attention, q, k, v, is_causal=case.causal)
    time = microseconds(ours)
    return {"ours": time, **_peer_times(sdpa, check), "tflops": case.flops / time / 1e6}


def _paged_call(case: Decoding, dtype: DType, cache: DType, q_len: int = 1) -> "partial[Any]":
    pages = case.batch * case.length // case.page_size
    k, v = _normal(cache, 2, pages, case.page_size, case.kv_heads, case.head_dim)
    q = _normal(dtype, case.batch * q_len, case.heads, case.head_dim)
    starts = torch.arange(case.batch + 1, dtype=torch.int32, device="cuda") * q_len
    lengths = torch.full((case.batch,), case.length, dtype=torch.int32, device="cuda")
    table = torch.randperm(pages, dtype=torch.int32, device="cuda").view(case.batch, -1)
    settings = case.length, case.head_dim**-0.5, True, (-1, -1), table, 0.0, None, None, None
    return partial(ops.unified_attention, q, k, v, torch.empty_like(q), starts, q_len, lengths, *settings)


def _decode(case: Decoding, device: Device) -> dict[str, Any]:
    ours = _paged_call(case, bf16, case.cache(device.arch))
    q, table = ours.args[0][:, :, None], ours.args[11].long()
    k, v = (cache.to(q.dtype)[table].flatten(1, 2).transpose(1, 2).contiguous() for cache in ours.args[1:3])

    def check(who: str, out: Any) -> None:
        grouped = (case.kv_heads, -1, case.head_dim)
        _require_right(who, out[-1].reshape(grouped), q[-1].reshape(grouped), k[-1], v[-1])

    check("gfxforge", ours())
    sdpa = partial(torch.nn.functional.scaled_dot_product_attention, q, k, v, enable_gqa=True)
    # A copy that reads and writes as many bytes, together, as the decode must read.
    source, target = torch.zeros((2, case.unique_bytes // 2), dtype=torch.uint8, device="cuda")
    time, copy = microseconds(ours), microseconds(partial(target.copy_, source))
    return {"ours": time, **_peer_times(sdpa, check), "floor": copy, "tb_per_s": case.unique_bytes / time / 1e6}


def measure(device: Device) -> Iterator[dict[str, Any]]:
    """`peer` is PyTorch's flash back end, which in a decode reads a dense bf16 cache. `floor` is the copy."""
    with torch.cuda.device(int(device.name.partition(":")[2])), torch.no_grad():
        torch.manual_seed(0)
        for case in CASES:
            row = _prefill(case, device) if isinstance(case, Prefill) else _decode(case, device)
            common = {"case": str(case), "arch": device.arch.name, "peer": row.pop("flash"), "floor": None}
            yield common | row | {"unit": f"microseconds, measured on {torch.cuda.get_device_name()}"}


def time_spec(spec: TiledSpec, device: Device) -> float:
    """One kernel on the benchmark's work, for tuning."""
    with torch.cuda.device(int(device.name.partition(":")[2])):
        if isinstance(spec, Dense):
            widths = spec.head_dim, spec.head_dim, spec.head_dim_v
            q, k, v = (_normal(spec.dtype, 1, 32, 4096, width) for width in widths)
            return sum(microseconds(partial(ops.attention, q, k, v, causal=c, kernel=spec)) for c in (None, "top_left"))
        assert isinstance(spec, Paged)
        case = replace(Decoding(64 if isinstance(spec, Decode) else 2, False), head_dim=spec.head_dim)
        call = _paged_call(case, spec.dtype, spec.cache, 1 if isinstance(spec, Decode) else 2048)
        return microseconds(partial(call, kernel=spec))
