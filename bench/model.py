"""The cycle model, which docs/performance.md states in full. It turns counts into cycles, and knows no latency."""

import heapq
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ..emulator import Work
from ..hardware.arch import Arch

UNITS = ("matrix", "vector", "lds", "memory")
CACHE_BYTES_PER_CLOCK = 32  # a CU's share of L2
_TRANSCENDENTAL_SLOTS = 4

# The cycles that each of UNITS is busy, along the last axis.
Load = NDArray[np.float64]


def dram_bytes_per_clock(arch: Arch) -> float:
    """One CU's share."""
    return arch.bandwidth_gbs * 1000 / arch.clock_mhz / arch.cus


def load_of(work: Work, arch: Arch, unique_share: float) -> Load:
    """`unique_share` of its global bytes come from DRAM, and the others from a cache."""
    slots = work.by_unit["valu"] + _TRANSCENDENTAL_SLOTS * work.by_unit["trans"]
    byte = unique_share / dram_bytes_per_clock(arch) + (1 - unique_share) / CACHE_BYTES_PER_CLOCK
    vector = slots * arch.wave_size / arch.vector_lanes
    return np.array([work.matrix_flops / arch.matrix_flops, vector, work.lds_cycles, work.global_bytes * byte])


def cycles(load: Load, arch: Arch) -> float:
    """Those of the busiest unit."""
    matrix, vector, lds, memory = load
    return float(max(max(matrix, vector) if arch.matrix_overlaps_vector else matrix + vector, lds, memory))


def busiest_cu(workgroups: Sequence[Load], arch: Arch) -> Load:
    """Deals the workgroups, longest first, each to the CU that has the least so far."""
    totals = np.zeros((arch.cus, len(UNITS)))
    waiting = [(0.0, cu) for cu in range(arch.cus)]
    for load in sorted(workgroups, key=lambda load: -cycles(load, arch)):
        _, cu = heapq.heappop(waiting)
        totals[cu] += load
        heapq.heappush(waiting, (cycles(totals[cu], arch), cu))
    busiest: Load = totals[max(waiting)[1]]
    return busiest


def floor(flops: float, unique_bytes: float, arch: Arch) -> float:
    """The matrix work or the unique bytes alone, spread evenly over the CUs."""
    return max(flops / arch.matrix_flops, unique_bytes / dram_bytes_per_clock(arch)) / arch.cus
