"""The emulator's speed: on our attention, as the grid grows, and on a small grid of Triton's."""

import importlib.util
import multiprocessing
import timeit
import tracemalloc
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from statistics import median

from .. import ops
from ..compiler.ir.dtypes import f16
from ..golden.cases import Draws
from ..hardware.arch import Arch
from ..kernels.attention.specs import Forward
from ..runtime.emulated import EmulatorDevice
from . import peer, tensors
from .cases import Prefill
from .rows import Row
from .triton_objects import TritonObject, compile_all

_KEYS, _HEAD_DIM = 512, 128
_SMALL_CASE = Prefill(64, causal=True, heads=1, length=256)
_SMALL_SETTINGS = peer.Settings(rows=64, keys=32, warps=4, stages=1)
_RUNS = 3  # of which the median counts, after one that also decodes and compiles the emulator's code


class EmulationRow(Row):
    threads: int
    seconds: float
    first_seconds: float  # only the small grid's is in a process that has launched nothing
    working_mib: float | None


def measure(arch: Arch) -> Iterator[EmulationRow]:
    device, tiling = EmulatorDevice(arch), Forward(arch.atom, f16, _HEAD_DIM, _HEAD_DIM, f16, f16).tiling_on(arch)
    k, v = Draws().normal(f16, 2, 1, 1, _KEYS, _HEAD_DIM)
    ops.attention(k[:, :, : tiling.block_rows], k[:, :, :1], v[:, :, :1], device=device, segments=1)  # compiles it
    cores = device.machine.threads
    for waves, checks, threads in dict.fromkeys(
        [(512, True, cores), (512, True, 1), (512, False, cores), (5120, True, cores)]
    ):
        device.machine.checks, device.machine.threads = checks, threads
        q = Draws(1).normal(f16, 1, 1, waves // tiling.waves * tiling.block_rows, _HEAD_DIM)
        row = _timed(f"attention, {waves} waves", device, partial(ops.attention, q, k, v, device=device, segments=1))
        tracemalloc.start()
        kept = ops.attention(q, k[:, :, : 3 * tiling.keys], v[:, :, : 3 * tiling.keys], device=device, segments=1)
        row["working_mib"] = (tracemalloc.get_traced_memory()[1] - kept.nbytes) / 2**20
        tracemalloc.stop()
        yield row
    if not importlib.util.find_spec("triton"):
        warnings.warn("the row of a small foreign grid is left out, since Triton is not installed", stacklevel=2)
        return
    codes = compile_all(peer.Part(_SMALL_CASE, "attention").requests(arch, _SMALL_SETTINGS), arch)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as new_process:
        yield new_process.submit(_small_grid, codes, arch).result()


def _small_grid(codes: Sequence[TritonObject], arch: Arch) -> EmulationRow:
    device, given = EmulatorDevice(arch), tensors.small(_SMALL_CASE, arch)
    launch = partial(peer.Part(_SMALL_CASE, "attention").run, codes, _SMALL_SETTINGS, given, device)
    row = _timed(f"Triton's attention, {_SMALL_CASE.length // _SMALL_SETTINGS.rows} workgroups", device, launch)
    tensors.require_right("Triton", _SMALL_CASE, given)
    return row


def _timed(case: str, device: EmulatorDevice, launch: Callable[[], object]) -> EmulationRow:
    before = device.instructions
    first, *later = timeit.repeat(launch, repeat=1 + _RUNS, number=1)
    return {
        "case": f"{case}, checks {'on' if device.machine.checks else 'off'}",
        "arch": device.arch.name,
        "ours": round((device.instructions - before) / (1 + _RUNS) / median(later)),
        "peer": None,
        "floor": None,
        "unit": "wave-instructions a second",
        "threads": device.machine.threads,
        "seconds": median(later),
        "first_seconds": first,
        "working_mib": None,
    }
