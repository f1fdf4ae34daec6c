"""A warm launch's cost to the host, and whether memory stays flat: `python -m gfxforge.bench.launch cuda:0`."""

import json
import resource
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

from ..compiler.backend import compile_ir
from ..runtime import open_device

_TENSORS, _BLOCK_BYTES = 4, 192  # about what an attention kernel takes
_BATCHES, _CALLS = 500, 200  # a batch is too short to fill the driver's queue, which would make a launch wait


def measure(device_name: str) -> list[dict[str, Any]]:
    import torch

    tensors = [torch.zeros(64, device=device_name.replace("hip", "cuda")) for _ in range(_TENSORS)]
    device = open_device(device_name)
    convention = "amdgpu_kernel" if device.arch.is_amd else "ptx_kernel"
    parameters = "ptr, " * _TENSORS + f"[{_BLOCK_BYTES // 8} x i64]"
    ir = f"define {convention} void @idle({parameters}) {{ ret void }}"
    kernel = device.load(compile_ir(ir, device.arch).binary).kernel("idle")
    args = [*tensors, bytes(_BLOCK_BYTES)]
    cases: dict[str, Callable[[], object]] = {
        "launch": lambda: kernel.launch((1, 1, 1), 64, args),
        "workspace": lambda: device.workspace(1 << 20),
        "torch's own in-place add": lambda: tensors[0].add_(tensors[1]),
    }

    def batch(call: Callable[[], object]) -> float:
        torch.cuda.synchronize(device.name.replace("hip", "cuda"))
        start = time.perf_counter()
        for _ in range(_CALLS):
            call()
        return (time.perf_counter() - start) / _CALLS

    rows = []
    for case, call in cases.items():
        batch(call)
        host, gpu = _peak_host_bytes(), torch.cuda.memory_reserved()
        seconds = statistics.median(batch(call) for _ in range(_BATCHES))
        rows.append(
            {
                "case": case,
                "arch": device.arch.name,
                "microseconds": round(seconds * 1e6, 2),
                "calls": _BATCHES * _CALLS,
                "host_bytes_grown": _peak_host_bytes() - host,
                "gpu_bytes_grown": torch.cuda.memory_reserved() - gpu,
            }
        )
    return rows


def _peak_host_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


if __name__ == "__main__":
    print(json.dumps({"rows": measure(sys.argv[1] if len(sys.argv) > 1 else "hip:0")}, indent=2))
