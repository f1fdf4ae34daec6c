"""From replays of one CU to the time of a whole launch."""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache, partial
from typing import Protocol, runtime_checkable

import numpy as np

from ..emulator import Kernel
from ..hardware.cards import Card, get_card
from . import grid as dealing
from .estimate import Estimate
from .operations import MATRIX, PORTS, SCALAR, TRANSCENDENTAL, VECTOR
from .replays import Bench, stalls_of
from .services import Rates, Service, service
from .workload import Workload

_SHARED_UNITS = {"lds": "banks", "l1": "l1", "l2": "l2"}  # with their fields in `Service`
_CLOCK_TOLERANCE = 0.1  # memory's latency in cycles depends on the clock, so a worse guess is replayed again


@runtime_checkable
class _OnEmulator(Protocol):
    def emulated(self, args: Sequence[object]) -> AbstractContextManager[tuple[Kernel, Sequence[object]]]: ...


def simulate(
    kernel: object,
    grid: int | Sequence[int],
    block: int | Sequence[int],
    args: Sequence[object],
    shared_bytes: int = 0,
    card: str | Card | None = None,
) -> Estimate:
    """The time of `kernel.launch(grid, block, args, shared_bytes)` on a card; by default, a typical one.

    The kernel must be loaded on an emulator. Its arguments are left as they were, and the caches start cold.
    """
    if not isinstance(kernel, Kernel | _OnEmulator):
        raise ValueError(f"simulate takes a kernel that is loaded on an emulator, not a {type(kernel).__name__}")
    with nullcontext((kernel, args)) if isinstance(kernel, Kernel) else kernel.emulated(args) as (emulated, values):
        chosen, geometry = get_card(emulated.arch, card), emulated.geometry(grid, block, shared_bytes)
        if not math.prod(geometry.grid):
            raise ValueError(f"the grid {geometry.grid} has no workgroup to simulate")
        workload = Workload(emulated, geometry, values, chosen)
    return _predict(emulated.info.name, workload)


class _Run:
    """A launch at one clock."""

    def __init__(self, work: Workload, held: Sequence[float], clock_mhz: float) -> None:
        self.clock_mhz = clock_mhz
        places = work.units * work.resident
        full_units = min(work.units, work.workgroups / work.resident)  # as if each that has any had its fill
        self.services = _services(work, clock_mhz, full_units)
        self._executions = {address: times for address, (_, times) in work.accesses.items()}
        self.memory_cycles = max(self.total("far"), self.total("atomics")) / (full_units * work.cus_per_unit)

        bench = Bench(work.card, work.cus_per_unit, work.resident, self.services)
        self.replays = [bench.replay(each, refilled=work.workgroups > places) for each in work.specimens]
        each_takes = np.array([replay.cycles for replay in self.replays])
        durations, mean = work.mixtures @ each_takes, float(work.mean_mixture @ each_takes)
        alone = 1.0
        if np.ptp(durations) > mean / 100 or (work.workgroups > places and work.workgroups % places):
            idle, slowest = Bench(work.card, work.cus_per_unit, 1, _services(work, clock_mhz, 1)), each_takes.argmax()
            alone = min(1.0, idle.replay(work.specimens[slowest], refilled=False).cycles / each_takes[slowest])
        memory_share = self.memory_cycles / (work.workgroups * mean / min(places, work.workgroups))
        dealt = dealing.finish(durations, work.card, work.units, work.resident, alone, memory_share)
        self.cycles = float((work.workgroups - len(durations)) * mean / places + dealt)
        # The parts are estimated apart, so hold their sum to what the busiest unit allows.
        self.busy = {PORTS[port]: held[port] for port in (MATRIX, VECTOR, TRANSCENDENTAL, SCALAR)}
        self.busy |= {unit: self.total(name) / work.card.cus for unit, name in _SHARED_UNITS.items()}
        self.cycles = max(self.cycles, self.memory_cycles, *self.busy.values()) + _cold_start(work)

    def total(self, name: str) -> float:
        """One of the fields of `Service`, over the whole launch."""
        return float(sum(getattr(each, name) * self._executions[address] for address, each in self.services.items()))


def _services(work: Workload, clock_mhz: float, units: float) -> dict[int, Service]:
    rates = Rates.of(work.card, clock_mhz, units * work.cus_per_unit)
    return {at: service(i, work, rates) for at, (i, _) in work.accesses.items()}


def _predict(name: str, work: Workload) -> Estimate:
    card, (held, at_peak) = work.card, _port_cycles(work)
    # The first guess at the clock is for half of the vector work hidden beside the matrix work.
    in_use = min(1.0, work.workgroups / work.units)
    run = _Run(work, held, _sustained_clock(card, in_use * held[MATRIX] / (held[MATRIX] + held[VECTOR] / 2 or 1)))
    clock = _sustained_clock(card, held[MATRIX] / run.cycles)
    if abs(clock / run.clock_mhz - 1) > _CLOCK_TOLERANCE:
        run = _Run(work, held, clock)
        clock = _sustained_clock(card, held[MATRIX] / run.cycles)
    # The time that is spent beyond L2 does not change with the clock.
    cycles = max(run.cycles * (clock / run.clock_mhz) ** (run.memory_cycles / run.cycles), *run.busy.values())
    seconds = (cycles / clock + card.launch_us) * 1e-6

    dram_bytes = sum(traffic.dram_bytes * work.accesses[address][1] for address, traffic in work.traffic.items())
    busy = run.busy | {"dram": dram_bytes * clock / (card.bandwidth_gbs * 1000)}
    return Estimate(
        kernel=name,
        card=card,
        seconds=seconds,
        cycles=cycles,
        clock_mhz=clock,
        peak_share=at_peak / (seconds * card.clock_mhz * 1e6),
        busy={unit: used / cycles for unit, used in busy.items()},
        lds_conflict_share=run.total("conflicts") / (run.total("banks") or 1),
        dram_bytes=dram_bytes,
        workgroups=work.workgroups,
        waves_per_simd=work.occupancy.waves_per_simd,
        limited_by=work.occupancy.limited_by,
        stalls=stalls_of(run.replays, work.mean_mixture.tolist(), work.waves),
        timeline=cache(
            partial(Bench(card, work.cus_per_unit, work.resident, run.services).timeline, work.specimens[0])
        ),
        warnings=work.warnings,
    )


def _port_cycles(work: Workload) -> tuple[list[float], float]:
    """Means over the card's SIMDs: how long each unit is busy, and how long the products would take at the peak."""
    arch, held, at_peak = work.card.arch, [0.0] * len(PORTS), 0.0
    for block, executions in work.executions.items():
        times = executions / (work.card.cus * arch.simds_per_cu)
        for op in work.ops(block):
            if op.instruction.unit == "matrix":
                held[MATRIX] += op.matrix * times
                at_peak += min(op.matrix, op.instruction.flops * arch.simds_per_cu / arch.matrix_flops) * times
            elif op.port is not None:
                held[op.port] += op.hold * times
        if not arch.has_matrix_unit:
            products = sum(arch.atom in i.name for i in block.instructions)
            at_peak += products * work.card.issue_cycles * times
    return held, at_peak


def _sustained_clock(card: Card, matrix_share: float) -> float:
    """A card at its power limit slows its clock as more of each cycle's energy goes into matrix work."""
    return 1000 / max(1000 / card.clock_mhz, card.idle_period_ns + card.matrix_period_ns * matrix_share)


def _cold_start(work: Workload) -> float:
    """The first fetches and loads of a launch also miss in the address translation."""
    card, loads = work.card, {i.unit for i, _ in work.accesses.values() if i.access and i.access.kind == "load"}
    code = sum(len(i.encoding) for block in work.executions for i in block.instructions)
    if "smem" in loads:  # which hides the fetch of more code
        scalar: float = card.cold_scalar_cycles
    else:
        fetch = card.cold_scalar_cycles + card.l2_latency + card.dram_ns * card.clock_mhz / 1000
        scalar = fetch * (code > card.prefetched_code_bytes)
    return scalar + card.cold_vector_cycles * ("vmem" in loads)
