"""The cards that the simulator knows, read from `timing.toml`."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from .arch import ARCHITECTURES, Arch
from .products import model_of


@dataclass(frozen=True)
class Card:
    """Times are in shader cycles, unless the name has another unit."""

    name: str
    arch: Arch
    cus: int
    clock_mhz: float  # the highest
    bandwidth_gbs: float  # DRAM's nominal rate

    issue_cycles: int  # from one instruction of a wave to its next
    transcendental_cycles: int
    has_transcendental_unit: bool  # or else they hold the vector unit
    multiply_slots: int  # a 32-bit integer product, in ordinary vector instructions
    double_slots: int
    vector_latency: int  # until the same unit can use the result
    transcendental_latency: int
    scalar_latency: int
    scalar_to_others_latency: int
    vector_to_scalar_latency: int
    vector_to_memory_latency: int
    branch_cycles: int  # of one that is taken
    barrier_cycles: int  # after the last wave arrives
    matrix_blocks_vector_cycles: float  # for the rest of a matrix instruction, vector work may run beside it
    matrix_blocks_wave: bool  # whether its own wave must wait for it too
    mfma_cycles_per_row: int  # of a 16-bit instruction with one block
    narrow_wmma_cycles: int  # with factors of 8 bits or fewer

    lds_latency: int  # after the banks and the bus have finished
    lds_bus_bytes: float  # a clock, between LDS and one SIMD
    wgp_lds_slowdown: float  # the two halves of LDS work in parallel only for workgroups that stay on one CU
    queue_cycles: int  # how far LDS or L1 may fall behind before it takes no more instructions

    line_bytes: int
    l1_kib: int
    l1_bytes_per_clock: int
    l2_bytes_per_clock: int  # for one CU
    scalar_cache_latency: int
    l1_latency: int
    l2_latency: int
    llc_ns: float  # beyond L2, to the last-level (Infinity) cache
    dram_ns: float  # beyond L2
    latency_spread: float  # how far, as a share, one access may take longer or shorter
    miss_kib_in_flight: float  # for one CU
    xcds: int  # dies with an L2 each, to which workgroups are dealt in turn
    engines: int  # shader engines in an XCD, to which its workgroups are dealt in turn
    l2_mib: float  # of one XCD
    llc_mib: float
    llc_speedup: float  # its rate, over DRAM's nominal one
    dram_efficiency: float
    atomic_share: float  # the rate of atomics' bytes, over DRAM's nominal one

    wave_start_cycles: int  # between two waves on a CU
    workgroup_start_cycles: int  # from a workgroup's end to its successor's start
    cold_scalar_cycles: int  # what a launch's first scalar load takes beyond DRAM's latency
    cold_vector_cycles: int
    prefetched_code_bytes: int  # a longer kernel must fetch the rest, as it does a first scalar load
    launch_us: float
    # At its power limit, a clock lasts the first plus the second times the matrix units' busy share.
    idle_period_ns: float
    matrix_period_ns: float

    validated: bool = False  # `gfxforge bench validate` has measured times for it
    fitted_to: tuple[str, ...] = ()
    sources: Mapping[str, str] = field(default_factory=dict, compare=False, repr=False)  # of each constant

    def __str__(self) -> str:
        return self.name

    @property
    def label(self) -> str:
        """What every report says of its figures."""
        return f"simulated for the {self}" + ("" if self.validated else ", which is unvalidated")


@cache
def cards() -> Mapping[str, Card]:
    """By name."""
    table = tomllib.loads(Path(__file__).with_name("timing.toml").read_text(encoding="utf-8"))
    rows = {arch.card: {"arch": arch.name} for arch in ARCHITECTURES.values()}
    for name, row in table["cards"].items():
        rows[name] = rows.get(name, {}) | row
    return {name: _card(name, row, table) for name, row in rows.items()}


def _card(name: str, row: dict[str, Any], table: dict[str, Any]) -> Card:
    arch = ARCHITECTURES[row.pop("arch")]
    validated, fitted_to = row.pop("validated", False), tuple(row.pop("fitted_to", ()))
    row["like"] = arch.family
    while family := row.pop("like", None):
        row = table["families"][family] | row
    nominal: dict[str, Any] = {"cus": arch.cus, "clock_mhz": arch.clock_mhz, "bandwidth_gbs": arch.bandwidth_gbs}
    values = nominal | {key: value for key, (value, _) in row.items()}
    sources = {key: _source(source, arch, table) for key, (_, source) in row.items()}
    return Card(name, arch, **values, validated=validated, fitted_to=fitted_to, sources=sources)


def _source(key: str, arch: Arch, table: dict[str, Any]) -> str:
    if key in ("assumed", "fitted"):
        return key
    source = table["sources"][key]
    return str(source["name"]) if arch.family in source["families"] else f"assumed, by way of {source['name']}"


def card_named(name: str | None) -> Card | None:
    """The card that was given in place of an architecture, if the simulator knows it."""
    return next((card for card in cards().values() if name and model_of(card.name) == model_of(name)), None)


def get_card(arch: Arch, card: str | Card | None = None) -> Card:
    """The architecture's typical card, or the one whose name ends so, in any letter case and spacing."""
    if not isinstance(card, Card | str | None):
        raise ValueError(f"a card is given by its name, not as {card!r}")
    if not isinstance(card, Card):
        wanted = "".join((arch.card if card is None else card).lower().split())
        found = [each for name, each in cards().items() if name.lower().replace(" ", "").endswith(wanted)]
        if len(found) != 1:
            own = ", ".join(name for name, each in cards().items() if each.arch.name == arch.name)
            raise ValueError(f"unknown card {card!r}; those of {arch} are {own}")
        (card,) = found
    if card.arch.name != arch.name:
        raise ValueError(f"the {card} is a {card.arch}, but the kernel is for {arch}")
    return card
