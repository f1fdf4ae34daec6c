"""Finds the peer's best settings under the simulator. No rule of ours about spills or occupancy may weaken it."""

import json
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from ..hardware.arch import Arch
from ..hardware.cards import get_card
from ..toolchain.storage import write_atomically
from . import peer
from .capture import capture, top_cycles
from .cases import Case, Decoding, Prefill
from .peer import Part, Settings
from .tensors import Tensors, full_size
from .triton_objects import Compiler

# What won most often on real cards, by head size: ROCm/aotriton 30ae9671's tuning database.
_HARDWARE_WINNERS = {
    "gfx1100": {64: ["64x32x4x1x2x0"], 128: ["64x32x4x1x1x0"], 256: ["64x32x4x1x2x1", "64x32x8x1x4x0"]},
    "gfx1201": {64: ["64x32x4x1x4x1"], 128: ["64x32x4x1x2x1"], 256: ["32x32x4x1x1x0"]},
    "gfx942": {64: ["128x128x4x1x1x1"], 128: ["128x64x4x1x1x1"], 256: ["64x32x4x1x1x1"]},
}
_MOST_REGISTERS = 256  # of a lane's scores and sums; beyond that, Triton takes minutes to spill them
_MOST_PRODUCTS = 2304  # of a lane in one `dot` with no matrix unit, which it takes as long to unroll


class _Trial(NamedTuple):
    cycles: float
    spills: bool


def _trial(part: Part, arch: Arch, settings: Settings, tensors: Tensors, compiler: Compiler) -> _Trial:
    width = part.case.head_dim * (2 if part.kernel == "dkv" else 1) + settings.keys
    lanes = settings.warps * arch.wave_size
    if (
        settings.rows < 16
        or not 16 <= settings.keys <= 128
        or lanes > 1024
        or settings.rows * width > _MOST_REGISTERS * lanes
    ):
        return _Trial(math.inf, True)
    if not arch.has_matrix_unit and settings.rows * settings.keys * part.case.head_dim > _MOST_PRODUCTS * lanes:
        return _Trial(math.inf, True)
    try:
        codes = compiler.compile_all(part.requests(arch, settings))
        launches = capture(arch, partial(part.run, codes, settings, tensors))[
            : peer.timed_launches(part.case, settings)
        ]
        if codes[0].shared_bytes <= arch.lds_bytes:
            return _Trial(top_cycles(each.simulate() for each in launches), launches[0].kernel.info.vgpr_spills > 0)
    except ValueError:  # Triton refuses them, or no CU has room
        pass
    return _Trial(math.inf, True)


def _seeds(part: Part, arch: Arch) -> Iterator[Settings]:
    """What is stored for it, or else for the nearest relative."""
    case, stored = part.case, peer.stored(arch)
    if isinstance(case, Decoding):
        segments = min(32, 1 << (8 * arch.cus // (case.batch * case.kv_heads)).bit_length())
        keys, default = [str(part)], Settings(16, 32, 4 if case.latent else 1, 1, segments=segments)
    else:
        nearest = min(256, 1 << round(math.log2(max(case.head_dim, 64)) + 0.4))
        keys = [str(part), *([f"prefill d{nearest}"] if isinstance(case, Prefill) else [])]
        rows = arch.wave_size // 2 if case.head_dim <= 128 and part.kernel != "dkv" else 16
        default = Settings(4 * rows, 32, 4, 1, heads_first=int(case.causal or get_card(arch).xcds > 1))
        winners = _HARDWARE_WINNERS.get(arch.name, {}).get(case.head_dim, []) if isinstance(case, Prefill) else []
        yield from (replace(peer.parse_settings(text), heads_first=default.heads_first) for text in winners)
    found = next((peer.parse_settings(stored[key]["best"]) for key in keys if key in stored), None)
    yield found or default
    if not arch.has_matrix_unit:
        yield replace(default, rows=16 if isinstance(case, Decoding) else 8192 // max(case.head_dim, 128), keys=16)
    if isinstance(case, Prefill) and case.head_dim != nearest and case.head_dim < 256 and keys[-1] in stored:
        yield replace(peer.parse_settings(stored[keys[-1]]["best"]), padded=1)


def _moves(part: Part, arch: Arch) -> Iterator[Mapping[str, float]]:
    """Factors for some sizes. A factor of zero switches a setting between its two usual values."""
    if isinstance(part.case, Decoding):
        yield from ({name: factor} for name in ("segments", "keys", "warps") for factor in (2, 0.5))
        yield from [{"stages": 0}, *([{"rows": 2}] if part.case.heads > 16 * part.case.kv_heads else [])]
        return
    yield from ({name: factor} for name in ("keys", "rows") for factor in (2, 0.5))
    yield from ({"rows": 2, "warps": 2}, {"rows": 0.5, "warps": 0.5}, {"stages": 0}, {"waves_per_eu": 0})
    yield from [{"preload_v": 0}] if part.kernel == "attention" else []
    yield from [{"mfma_size": 0}] if arch.has("mfma") else []
    yield from [{"heads_first": 0}] if part.case.causal else []


def _moved(settings: Settings, move: Mapping[str, float]) -> Settings:
    usual = {"stages": (1, 2), "waves_per_eu": (0, 2), "preload_v": (0, 1), "mfma_size": (0, 16), "heads_first": (0, 1)}
    now = {name: getattr(settings, name) for name in move}
    new = {
        name: max(1, int(now[name] * by)) if by else usual[name][now[name] == usual[name][0]]
        for name, by in move.items()
    }
    return replace(settings, **new)


def _search(part: Part, arch: Arch, compiler: Compiler) -> dict[str, str]:
    """Makes each move in turn, for as long as it gains."""
    tensors, trials = full_size(part.case, arch), dict[Settings, _Trial]()

    def best_with(more: Iterable[Settings]) -> Settings:
        trials.update({each: _trial(part, arch, each, tensors, compiler) for each in more if each not in trials})
        return min(trials, key=lambda each: trials[each].cycles)

    best = best_with(_seeds(part, arch))
    for move in _moves(part, arch):
        grows = move.get("keys", 1) * move.get("rows", 1) > move.get("warps", 1)
        while not (grows and trials[best].spills) and (found := best_with([_moved(best, move)])) != best:
            best = found
    if trials[best].cycles == math.inf:
        raise ValueError(f"no settings of Triton's fit {part} on {arch}")
    clean = min(trials, key=lambda each: (trials[each].spills, trials[each].cycles))
    return {"best": str(best)} | ({"without_spills": str(clean)} if clean != best and not trials[clean].spills else {})


def sweep(arch: Arch, cases: Iterable[Case]) -> None:
    """Improves on the stored settings. A second sweep may find better ones still."""
    parts: dict[str, Part] = {}
    for case in cases:
        parts = {str(part): part for part in peer.parts_of(case)} | parts
    with Compiler(arch) as compiler:
        for key, part in reversed(parts.items()):
            found = _search(part, arch, compiler)
            stored = json.loads(peer.SWEEPS.read_bytes())
            stored.setdefault(arch.name, {})[key] = found
            write_atomically(peer.SWEEPS, f"{json.dumps(stored, indent=1, sort_keys=True)}\n".encode())
            peer.stored.cache_clear()
