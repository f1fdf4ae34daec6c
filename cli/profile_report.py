"""What `gfxforge profile` prints."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from ..bench.calls import option
from ..timing import Estimate
from ..toolchain.llvm import Frame
from .common import print_json, print_lines, print_table

_FIELDS = (
    "kernel",
    "seconds",
    "cycles",
    "clock_mhz",
    "peak_share",
    "workgroups",
    "waves_per_simd",
    "limited_by",
    "busy",
    "lds_conflict_share",
    "dram_bytes",
    "warnings",
)


def print_report(
    estimates: Sequence[Estimate],
    sizes: Mapping[str, int],
    top: int,
    as_json: bool,
    lines: Sequence[Mapping[int, Frame]] = (),
) -> None:
    """For launches that follow each other on one card. `lines` may give each one's source lines, by address."""
    launches = list(zip(estimates, lines or [{}] * len(estimates), strict=True))
    card, label, seconds = estimates[0].card, estimates[0].label, sum(each.seconds for each in estimates)
    if as_json:
        about = {"arch": card.arch.name, "card": card.name, "validated": card.validated, "label": label}
        print_json(
            {**about, "sizes": sizes, "seconds": seconds, "launches": [_as_json(*each, top) for each in launches]}
        )
        return
    print_lines(f"{_time(seconds)} in {len(estimates)} launch{'es' * (len(estimates) > 1)}, {label}")
    if sizes:
        print_lines(" ".join(_as_option(name, value) for name, value in sizes.items()))
    for estimate, source in launches:
        print_lines("", estimate.kernel)
        print_table(_summary(estimate), indent="  ")
        if stalls := estimate.stalls[:top]:
            rows: list[tuple[str, ...]] = [(" Share", "   Cycles", "Reason", "Address", "Instruction")]
            rows += [
                (f"{s.share:6.1%}", f"{s.cycles:9,.0f}", s.reason, f"{s.address:#x}", s.instruction) for s in stalls
            ]
            if source:
                places = ["Line", *(_place(source.get(stall.address)) for stall in stalls)]
                rows = [(*row[:3], place, *row[3:]) for row, place in zip(rows, places, strict=True)]
            print_lines("")
            print_table(rows, indent="  ")


def _place(frame: Frame | None) -> str:
    return f"{Path(frame.file).name}:{frame.line}" if frame else ""


def _as_json(estimate: Estimate, source: Mapping[int, Frame], top: int) -> dict[str, object]:
    return {field: getattr(estimate, field) for field in _FIELDS} | {
        "stalls_by_reason": _by_reason(estimate),
        "stalls": [
            stall._asdict() | (source[stall.address]._asdict() if stall.address in source else {})
            for stall in estimate.stalls[:top]
        ],
    }


def _by_reason(estimate: Estimate) -> dict[str, float]:
    """Shares of the waves' time, the largest first."""
    shares: defaultdict[str, float] = defaultdict(float)
    for stall in estimate.stalls:
        shares[stall.reason] += stall.share
    return dict(sorted(shares.items(), key=lambda pair: -pair[1]))


def _summary(estimate: Estimate) -> list[tuple[str, str]]:
    card, stalled = estimate.card, _by_reason(estimate)
    waves = f"{estimate.waves_per_simd:g} of {card.arch.max_waves_per_simd} waves a SIMD"
    return [
        ("Time", f"{_time(estimate.seconds)}: {estimate.cycles:,.0f} cycles, and the launch"),
        ("Clock", f"{estimate.clock_mhz:.0f} MHz sustained, of {card.clock_mhz:.0f}"),
        ("Peak", f"{estimate.peak_share:.1%} of the card's products"),
        ("Occupancy", f"{waves}, limited by {estimate.limited_by}; {estimate.workgroups} workgroups on {card.cus} CUs"),
        ("Busy", ", ".join(f"{unit} {share:.0%}" for unit, share in estimate.busy.items())),
        ("LDS", f"{estimate.lds_conflict_share:.0%} of its busy cycles are bank conflicts"),
        ("DRAM", f"{estimate.dram_bytes / 1e6:,.2f} MB"),
        ("Stalled", f"{sum(stalled.values()):.1%} of the waves' time"),
        *((f"  {reason}", f"{share:5.1%}") for reason, share in stalled.items() if share >= 0.0005),
        *(("Warning", f"this may be far off: {warning}") for warning in estimate.warnings),
    ]


def _as_option(name: str, value: int) -> str:
    if isinstance(value, bool):
        return option(name if value else f"no_{name}")
    return f"{option(name)} {value}"


def _time(seconds: float) -> str:
    return f"{seconds * 1e6:.1f} us" if seconds < 1e-3 else f"{seconds * 1e3:,.3f} ms"
