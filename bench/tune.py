"""Searches a kernel's tilings: by the simulator for an architecture, or by the clock on a GPU."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from statistics import geometric_mean

from ..compiler.ir.errors import LdsBudgetError
from ..golden.verify.checks import check_object
from ..hardware.arch import Arch
from ..kernels.attention.backward_specs import Backward
from ..kernels.attention.specs import Forward
from ..kernels.attention.tiling import Tiling
from ..runtime import Device
from ..runtime.objects.lookup import find_object
from ..toolchain.code_object import CodeObject
from .calls import Sizes, launches_of
from .capture import top_cycles
from .cases import DECODE_BATCHES

# The cases by which the simulator judges a tiling. Their other sizes are the usual ones.
PREFILLS: tuple[Sizes, ...] = ({"causal": False}, {"causal": True})
# With no matrix unit, a step has ten times the instructions to simulate, and the steps take nearly all the time.
VECTOR_PREFILLS: tuple[Sizes, ...] = ({"causal": False, "batch": 4, "q_len": 1024},)
DECODES: tuple[Sizes, ...] = tuple({"batch": batch} for batch in DECODE_BATCHES)
_MOST_TRIED = 40
_SCHEDULES = ("private", "shared_depth", "mfma_32x32", "unrolled", "double_buffered")
_AS_GOOD = 1.01  # within this of the best, the estimate's order decides
Tuned = Forward | Backward


@dataclass(frozen=True)
class Trial:
    choice: Tiling
    cost: float  # simulated cycles, or measured microseconds


def best(trials: list[Trial]) -> Trial:
    least = min(trial.cost for trial in trials)
    return next(trial for trial in trials if trial.cost <= least * _AS_GOOD)


def _code_without_spills(tiled: Tuned, arch: Arch) -> bytes | None:
    code = find_object(arch, tiled)
    info = CodeObject.parse(code).kernel(tiled.name) if arch.object_format == "hsaco" else None
    # A backward kernel's many arguments overflow into the lanes of a vector register, outside its plain steps.
    spills = info and (info.scratch_bytes or info.vgpr_spills or (info.sgpr_spills and isinstance(tiled, Forward)))
    return None if spills else code


def _search(
    spec: Tuned, arch: Arch, count: int, cost: Callable[[Tuned, bytes], float], optimistic: bool
) -> list[Trial]:
    """Tries `count` tilings, the present one first, and then each other schedule of the best."""
    costs: dict[Tiling, float | None] = {}

    def attempt(tiling: Tiling) -> None:
        if tiling not in costs and spec.allows(tiling, arch):
            costs[tiling], tiled = None, replace(spec, tiling=tiling)
            with suppress(LdsBudgetError):
                if code := _code_without_spills(tiled, arch):
                    costs[tiling] = cost(tiled, code)

    def trials() -> list[Trial]:
        return [Trial(tiling, found) for tiling, found in costs.items() if found is not None]

    for tiling in [spec.tiling_on(arch), *spec.candidates(arch, optimistic)[:_MOST_TRIED]]:
        if len(trials()) < count:
            attempt(tiling)
    for flag in _SCHEDULES if trials() else ():
        tiling = best(trials()).choice
        attempt(replace(tiling, **{flag: not getattr(tiling, flag)}))
    return trials()


def simulated_trials(spec: Tuned, arch: Arch, count: int) -> list[Trial]:
    return _search(spec, arch, count, lambda tiled, _: simulated_cost(tiled, arch), False)


def simulated_cost(spec: Tuned, arch: Arch) -> float:
    cases = DECODES if spec.shape.decode else PREFILLS if arch.has_matrix_unit else VECTOR_PREFILLS
    if spec.shape.latent:  # the prefill tiling takes the decodes of many heads
        cases = ({"batch": 64, "heads": 16 if spec.shape.decode else 128, "q_len": 1, "kv_len": 4096},)
    return geometric_mean(_cycles(spec, arch, sizes) for sizes in cases)


def _cycles(spec: Tuned, arch: Arch, sizes: Sizes) -> float:
    """A tiling also decides the combine after it, but not the other kernel of a backward pass."""
    launches = launches_of(spec, arch, **sizes)
    return top_cycles(
        each.simulate() for each in launches if isinstance(spec, Forward) or each.kernel.name == spec.name
    )


def measured_trials(spec: Tuned, device: Device, count: int) -> list[Trial]:
    from .device import time_spec

    def checked_time(tiled: Tuned, code: bytes) -> float:
        if not (check := check_object(tiled, code, device)).passed:
            raise ValueError(f"{tiled.name} gives wrong results on {device}: {check.detail}")
        return time_spec(tiled, device)

    # A measurement includes the cost of register pressure, so larger tilings are tried than for the simulator.
    return _search(spec, device.arch, count, checked_time, True)
