"""What the simulator finds for one launch."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ..hardware.cards import Card
from .cu import Event


class Stall(NamedTuple):
    address: int
    instruction: str
    reason: str
    cycles: float  # for each wave of the launch, in the mean
    share: float  # of the waves' time


@dataclass(frozen=True)
class Estimate:
    kernel: str
    card: Card
    seconds: float  # with the cost of the launch
    cycles: float  # of the shader clock, from the first wave's start to the last one's end
    clock_mhz: float  # that the card sustains under this load
    peak_share: float  # of the products' peak at the highest clock, counting masked work too
    busy: Mapping[str, float]  # each unit's share of `cycles`, over the whole card
    lds_conflict_share: float  # of the banks' busy cycles
    dram_bytes: float
    workgroups: int
    waves_per_simd: float  # that fit
    limited_by: str
    stalls: Sequence[Stall] = field(repr=False)  # the longest first
    # One full CU's events, for copies of the longest workgroup with its loops cut short.
    timeline: Callable[[], Sequence[Event]] = field(repr=False, compare=False)
    warnings: Sequence[str] = ()  # why this one may be far off

    @property
    def label(self) -> str:
        return self.card.label
