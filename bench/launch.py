"""A warm call's cost to the host, and whether memory stays flat: `python -m gfxforge.bench.launch cuda:0`."""

import json
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import TypedDict

from .. import ops
from ..runtime import open_device
from ..toolchain.host import peak_memory_bytes

_BATCHES, _CALLS = 500, 200  # a batch is too short to fill the driver's queue, which would make a launch wait


class LaunchRow(TypedDict):
    case: str
    arch: str
    microseconds: float
    calls: int
    host_bytes_grown: int
    gpu_bytes_grown: int


def measure(device_name: str) -> list[LaunchRow]:
    import torch

    device, place = open_device(device_name), device_name.replace("hip", "cuda")
    q, k, v = torch.zeros(3, 1, 16, 1, 64, dtype=torch.bfloat16, device=place)
    token, out = torch.zeros(2, 1, 1, 64, dtype=torch.bfloat16, device=place)
    indices, scale = torch.arange(2, dtype=torch.int32, device=place), torch.ones(1, device=place)
    batch_of_one = indices, 1, indices[1:], 1, 0.125, True, (-1, -1), indices[None, :1], 0.0, None, scale, scale
    decode = partial(ops.unified_attention, token, k, v, out, *batch_of_one)
    cases: dict[str, Callable[[], object]] = {
        "attention": partial(ops.attention, q, k, v, causal="top_left"),
        "unified_attention": decode,
        "unified_attention, split and merged": partial(decode, segments=2),
        "attention, split and merged": partial(ops.attention, q, k, v, segments=2),
        "append_kv": partial(ops.append_kv, token, out, k, v, indices[:1]),
        "torch's own SDPA": partial(torch.nn.functional.scaled_dot_product_attention, q, k, v, is_causal=True),
    }

    def batch(call: Callable[[], object]) -> float:
        torch.cuda.synchronize(place)
        start = time.perf_counter()
        for _ in range(_CALLS):
            call()
        return (time.perf_counter() - start) / _CALLS

    rows: list[LaunchRow] = []
    for case, call in cases.items():
        batch(call)
        host, gpu = peak_memory_bytes(), torch.cuda.memory_reserved()
        seconds = statistics.median(batch(call) for _ in range(_BATCHES))
        rows.append(
            {
                "case": case,
                "arch": device.arch.name,
                "microseconds": round(seconds * 1e6, 2),
                "calls": _BATCHES * _CALLS,
                "host_bytes_grown": peak_memory_bytes() - host,
                "gpu_bytes_grown": torch.cuda.memory_reserved() - gpu,
            }
        )
    return rows


if __name__ == "__main__":
    print(json.dumps({"rows": measure(sys.argv[1] if len(sys.argv) > 1 else "hip:0")}, indent=2))
