"""The bundles of each tier."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypedDict, Unpack

from ..files import GoldenError
from .lock import LOCK_NAME, Lock
from .recipe import Recipe


@dataclass(frozen=True)
class Tier:
    name: str
    remote: str
    recipes: list[tuple[str, Recipe]]

    def folder(self, root: Path, name: str, recipe: Recipe) -> Path:
        """hipDNN's layout, such as `quick/SdpaFwd/bhsd/bf16/hd128_causal_batch/Small`."""
        windowed = max(recipe.window_left, recipe.window_right) >= 0
        mask = "window" if windowed else "nomask" if recipe.causal == "none" else "causal"
        mode = ("group" if recipe.grouped else "batch") + ("_stats" if recipe.stats else "")
        variant = f"hd{recipe.q_dims[3]}_{mask}_{mode}"
        operation = "SdpaBackward" if recipe.backward else "SdpaFwd"
        return root / self.name / operation / "bhsd" / recipe.hipdnn_dtype / variant / name


class _Options(TypedDict, total=False):
    """The optional fields of `Recipe`."""

    seed: int
    causal: str
    window_left: int
    window_right: int
    stats: bool
    backward: bool
    seq_lens_q: tuple[int, ...]
    seq_lens_kv: tuple[int, ...]
    amplitude: float
    scale: float
    bias_dims: tuple[int, ...]


def _recipe(
    dtype: str, head: int, batch: int, heads: tuple[int, int], lengths: tuple[int, int], **more: Unpack[_Options]
) -> Recipe:
    """`heads` and `lengths` are those of Q, then of K and V. Head size 192 goes with 128 for V."""
    return Recipe(dtype, (batch, heads[0], lengths[0], head), (batch, heads[1], lengths[1], min(head, 128)), **more)


_BOTTOM, _TOP = "bottom_right", "top_left"
_HALVES = ("bf16", "f16")
_UPSTREAM_SHAPES = {"Small": (2, (4, 4), (256, 256)), "Medium": (2, (4, 4), (512, 512)), "Gqa": (1, (8, 2), (256, 256))}


def _upstream(name: str) -> list[tuple[str, Recipe]]:
    shape = _UPSTREAM_SHAPES[name]
    return [
        *(
            (name, _recipe(dtype, head, *shape, causal=causal))
            for dtype in _HALVES
            for head in (128, 192)
            for causal in ("none", _BOTTOM)
        ),
        *((f"{name}Stats", _recipe(dtype, 128, *shape, stats=True)) for dtype in _HALVES),
    ]


def _upstream_group(dtype: str, causal: str) -> tuple[str, Recipe]:
    lengths = (256, 384, 512)
    return "Small", _recipe(dtype, 128, 3, (4, 4), (512, 512), causal=causal, seq_lens_q=lengths, seq_lens_kv=lengths)


def _beyond_upstream(short: int, long: int, kinds: list[tuple[str, int]]) -> list[tuple[str, Recipe]]:
    """What hipDNN's tiers leave out, taking each type and head size of `kinds` in turn. All have an LSE.

    Its bundles have as many rows as keys, where the two causal alignments look alike, and a softmax so flat that
    a kernel could forget to rescale.
    """
    ragged: _Options = {"seq_lens_q": (short, 1, short // 2, 0), "seq_lens_kv": (long, long // 2, 0, 5)}
    cases: dict[str, tuple[int, tuple[int, int], tuple[int, int], _Options]] = {
        "TopLeftWide": (1, (2, 1), (short, long), {"causal": _TOP}),
        "BottomRightWide": (1, (2, 1), (short, long), {"causal": _BOTTOM}),
        "TopLeftTall": (1, (1, 1), (long, short), {"causal": _TOP}),
        "EmptyRows": (1, (1, 1), (long, short), {"causal": _BOTTOM}),
        "Sliding": (1, (3, 1), (short, long), {"causal": _BOTTOM, "window_left": short // 2}),
        "BothSides": (1, (1, 1), (long, short), {"window_left": 9, "window_right": 20}),
        "Ragged": (4, (1, 1), (short, long), {"causal": _BOTTOM, "window_left": short, **ragged}),
        "RaggedUnmasked": (4, (1, 1), (short, long), ragged),
        "Peaked": (1, (2, 2), (short, long), {"amplitude": 4.0}),
        "OneHot": (1, (1, 1), (short, long), {"causal": _BOTTOM, "amplitude": 16.0}),
    }
    return [
        (name, replace(_recipe(*kinds[index % len(kinds)], batch, heads, lengths, **options), stats=True, seed=index))
        for index, (name, (batch, heads, lengths, options)) in enumerate(cases.items())
    ]


def _backward(short: int, long: int, kinds: list[tuple[str, int]]) -> list[tuple[str, Recipe]]:
    backward: _Options = {"backward": True}
    ragged: _Options = {"seq_lens_q": (short, 1, short // 2), "seq_lens_kv": (long, long // 2, 0)}
    cases: dict[str, tuple[int, tuple[int, int], tuple[int, int], _Options]] = {
        "Ragged": (3, (2, 1), (short, long), {"causal": _BOTTOM, "window_left": short // 2, **ragged}),
        "EmptyRows": (1, (1, 1), (long, short), {"causal": _BOTTOM, "amplitude": 2.0}),
        "Biased": (2, (2, 2), (short, long), {"causal": _TOP, "bias_dims": (1, 2, short, long)}),
    }
    return [
        (name, _recipe(*kinds[index % len(kinds)], batch, heads, lengths, **options | backward))
        for index, (name, (batch, heads, lengths, options)) in enumerate(cases.items())
    ]


# Each kind costs the smoke tests one compilation on every architecture.
_SMOKE_KINDS = [("f16", 64), ("bf16", 128), ("fp8", 128), ("f16", 192)]
_SMOKE = [
    *_beyond_upstream(37, 83, _SMOKE_KINDS),
    ("Plain", _recipe("f16", 64, 2, (4, 2), (32, 32))),
    ("Scaled", _recipe("bf16", 128, 1, (1, 1), (20, 40), scale=0.5)),
    ("Decode", _recipe("fp8", 128, 2, (4, 1), (1, 70), causal=_BOTTOM)),
    *_backward(21, 45, _SMOKE_KINDS[:2]),
]
_QUICK = [
    *_upstream("Small"),
    *(("Small", replace(_recipe("fp8", 128, *_UPSTREAM_SHAPES["Small"]), causal=mask)) for mask in ("none", _BOTTOM)),
    _upstream_group("bf16", "none"),
    _upstream_group("bf16", _BOTTOM),
    _upstream_group("fp8", _BOTTOM),
    *_beyond_upstream(70, 200, [("bf16", 192), ("f16", 128), ("f16", 128), ("fp8", 128)]),
    *(
        ("Small", _recipe(dtype, 128, 1, (1, 1), (128, 128), causal=mask, backward=True))
        for dtype in _HALVES
        for mask in ("none", _BOTTOM)
    ),
    *_backward(70, 200, [("bf16", 192), ("f16", 128)]),
]
_STANDARD = [
    *_upstream("Medium"),
    *_upstream("Gqa"),
    *_beyond_upstream(150, 410, [("fp8", 128), ("f16", 192), ("bf16", 128), ("bf16", 128)]),
    *_backward(150, 410, [("bf16", 128), ("f16", 192)]),
]

TIERS: Mapping[str, Tier] = {
    tier.name: tier
    for tier in (
        Tier("smoke", "store", _SMOKE),
        Tier("quick", "golden-data", _QUICK),
        Tier("standard", "golden-data", _STANDARD),
    )
}


def plan_tiers(root: Path, names: list[str], remote: str | None = None) -> list[tuple[Path, str, Recipe, str | None]]:
    """The arguments of `generate` for each bundle of those tiers. Starts a lock in `root` if it has none."""
    if unknown := [name for name in names if name not in (*TIERS, "all")]:
        raise GoldenError(f"--tier must be {', '.join(TIERS)} or all, not {unknown[0]!r}")
    root.mkdir(parents=True, exist_ok=True)
    if not (root / LOCK_NAME).exists():
        Lock(root / LOCK_NAME, {}).write()
    return [
        (tier.folder(root, name, recipe), name, recipe, remote or tier.remote)
        for tier in TIERS.values()
        if tier.name in names or "all" in names
        for name, recipe in tier.recipes
    ]
