"""Searches a kernel's tilings: by the cycle model for an architecture, or by the clock on a GPU."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Generic, TypeVar

import numpy as np

from .. import ops
from ..compiler.ir.dtypes import DType
from ..emulator import Work
from ..golden import reference
from ..golden.cases import Array, Draws, PagedCase
from ..golden.verify.checks import check_object
from ..hardware.arch import Arch
from ..kernels.attention.backward_specs import Backward, KeyGradients
from ..kernels.attention.specs import Forward
from ..kernels.attention.tiling import PREFILL_HEADS, PREFILL_TOKENS, Tiling
from ..runtime import Device
from ..runtime.objects.lookup import find_object
from ..toolchain.code_object import CodeObject
from ..toolchain.inspection import occupancy
from . import model
from .counting import counting_device

KEYS = PREFILL_TOKENS
_SHORT_SEGMENT = 128
_MOST_TRIED = 40
_AS_GOOD = 1.01  # within this of the best, the estimate's order decides
_WAVES_TO_HIDE_LATENCY = 2
Tuned = Forward | Backward
_Choice = TypeVar("_Choice")
_Measure = TypeVar("_Measure", float, model.Load)


@dataclass(frozen=True)
class Trial(Generic[_Choice]):
    choice: _Choice
    cost: float  # modelled cycles, or measured microseconds
    waves_per_simd: float = _WAVES_TO_HIDE_LATENCY


def best(trials: list[Trial[_Choice]]) -> Trial[_Choice]:
    """The cheapest trial that has enough waves to hide latency, which the model ignores."""
    enough = min(_WAVES_TO_HIDE_LATENCY, max(trial.waves_per_simd for trial in trials))
    allowed = [trial for trial in trials if trial.waves_per_simd >= enough]
    least = min(trial.cost for trial in allowed)
    return next(trial for trial in allowed if trial.cost <= least * _AS_GOOD)


def _without_spills(spec: Tuned, arch: Arch, optimistic: bool = False) -> Iterator[tuple[Tuned, bytes]]:
    fitting: Iterator[Tuned] = spec.fitting(arch, optimistic)
    for tiled in itertools.islice(fitting, _MOST_TRIED):
        code = find_object(arch, tiled)
        info = CodeObject.parse(code).kernel(tiled.name) if arch.object_format == "hsaco" else None
        # A backward kernel's many arguments overflow into the lanes of a vector register, outside its plain steps.
        if not info or not (info.scratch_bytes or info.vgpr_spills or (info.sgpr_spills and isinstance(spec, Forward))):
            yield tiled, code


def modelled_trials(spec: Tuned, arch: Arch, count: int) -> Iterator[Trial[Tiling]]:
    for tiled, code in itertools.islice(_without_spills(spec, arch), count):
        waves = occupancy(CodeObject.parse(code).kernel(tiled.name), arch).waves_per_simd
        yield Trial(tiled.tiling_on(arch), modelled_cycles(tiled, arch), waves)


def modelled_cycles(spec: Tuned, arch: Arch) -> float:
    tiling = spec.tiling_on(arch)
    rows = None if spec.shape.decode else tiling.block_rows
    return cost(partial(_block_work, spec, arch), rows, tiling.block_keys, arch)


def cost(block_work: Callable[[int], Work], rows: int | None, tile: int, arch: Arch) -> float:
    """The geometric mean of two cases: a prefill with and without the causal mask, or a short and a long segment.

    `block_work` runs one block over that many keys. `rows` are a prefill's block's, and `tile` the keys of a step.
    """
    two, three = (block_work(tiles * tile) for tiles in (2, 3))

    def extended(measure: Callable[[Work], _Measure], keys: int) -> _Measure:
        return measure(two) + (measure(three) - measure(two)) * (keys / tile - 2)  # it grows linearly

    def loads(lengths: Sequence[int]) -> list[model.Load]:
        """Of blocks that read the same keys, and each their own queries."""

        def moved(keys: int) -> float:
            return extended(lambda work: float(work.global_bytes), keys)

        unique = moved(max(lengths)) + moved(0) * (len(lengths) - 1)
        load = partial(model.load_of, arch=arch, unique_share=unique / sum(map(moved, lengths)))
        return [extended(load, keys) for keys in lengths]

    if rows is None:
        cases = [loads([keys])[0] for keys in (_SHORT_SEGMENT, KEYS)]
    else:
        ends = range(rows, KEYS + 1, rows)
        cases = [model.busiest_cu(loads(each) * PREFILL_HEADS, arch) for each in ([KEYS] * len(ends), ends)]
    return math.sqrt(math.prod(model.cycles(case, arch) for case in cases))


def prefill_inputs(dtype: DType, rows: int, keys: int, head_dim: int, head_dim_v: int) -> list[Array]:
    """One head's. They are independent, since a query that equals a key would make the softmax redo that tile."""
    draws = Draws()
    return [draws.normal(dtype, 1, 1, *shape) for shape in ((rows, head_dim), (keys, head_dim), (keys, head_dim_v))]


def _block_work(spec: Tuned, arch: Arch, keys: int) -> Work:
    device, rows = counting_device(arch), spec.tiling_on(arch).block_rows
    device.samples = None
    if isinstance(spec, Backward):
        sizes = (keys, rows) if isinstance(spec, KeyGradients) else (rows, keys)
        q, k, v = prefill_inputs(spec.dtype, *sizes, spec.head_dim, spec.head_dim)
        want = reference.attention(q, k, v)
        out, lse = want.out.astype(q.dtype), want.lse.astype(np.float32)
        ops.attention_backward(q[..., ::-1].copy(), q, k, v, out, lse, device=device, kernel=spec)
    elif not spec.parts.paged:
        q, k, v = prefill_inputs(spec.dtype, rows, keys, spec.head_dim, spec.head_dim_v)
        ops.attention(q, k, v, device=device, kernel=spec, segments=1)
    else:
        case = PagedCase.of(
            spec.dtype, [1], [keys], heads=rows, kv_heads=1, head_dim=spec.head_dim, cache=spec.cache, out=spec.out
        )
        ops.unified_attention(out=case.out, **case.arguments, device=device, kernel=spec, segments=1)
    (launch,) = (each for each in device.take_log() if each.info.name == spec.name)
    return launch.counts


def measured_trials(spec: Tuned, device: Device, count: int) -> Iterator[Trial[Tiling]]:
    from .device import time_spec

    # A measurement includes the cost of register pressure, so larger tilings are tried than for the model.
    for tiled, code in itertools.islice(_without_spills(spec, device.arch, optimistic=True), count):
        if not (check := check_object(tiled, code, device)).passed:
            raise ValueError(f"{tiled.name} gives wrong results on {device}: {check.detail}")
        yield Trial(tiled.tiling_on(device.arch), time_spec(tiled, device))
