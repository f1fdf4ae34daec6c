"""Cases for dense attention."""

from collections.abc import Iterator
from itertools import chain, cycle
from typing import Any

import numpy as np

from .... import ops
from ....compiler.tile.memory import WIDEST_ACCESS
from ....kernels.attention.specs import Forward
from ....runtime import Device
from ... import reference
from ...cases import Array, Draws
from ...reference.compare import LIMITS, LSE_LIMIT, lse_error, row_error
from .fast_path import check_fast_path
from .layouts import backwards, outermost, spaced
from .means import check_means
from .nans import check_all_nan, hide_nans, plant_nans
from .ranges import OUT_OF_RANGE
from .result import Check
from .scores import (
    CAPS,
    LEVEL_SCALE,
    RATIO,
    TIE_SCALE,
    Peaks,
    plant_last_spike,
    plant_ties,
    segments_for,
    tokens_for,
    widths_for,
)
from .training import SEED, Case, packed_cases

_Case = tuple[str, tuple[Array, Array, Array], dict[str, Any]]


def check_dense(spec: Forward, device: Device) -> Iterator[Check]:
    def run(case: str, tensors: tuple[Array, Array, Array], options: dict[str, Any]) -> Iterator[Check]:
        counts = options.pop("segments", (1,))
        want = reference.attention(*tensors, **options)
        for count in counts:
            out, lse = ops.attention(*tensors, **options, return_lse=True, device=device, kernel=spec, segments=count)
            name = case if count == 1 else f"{case}, in {count} segments"
            yield Check(name, row_error(out, want), LIMITS[spec.out.numpy])
            yield Check(f"the LSE of {name}", lse_error(lse, want), LSE_LIMIT)

    cases, training = _Cases(spec, device), spec.parts.training
    for case, tensors, options in cases:
        yield from run(case, tensors, options)
    for _, tensors, options in cases.means():
        out = ops.attention(*tensors, **options, device=device, kernel=spec, segments=1)
        yield check_means(out, reference.attention(*tensors, **options))
    yield from check_fast_path(device, lambda spiked: run(*cases.level(spiked)))
    for packed in packed_cases(cases.packed, cases.draws, cases.tiling.block_rows, cases.step_keys) if training else ():
        yield from _check_packed(spec, device, packed)
    for case, tensors, options in cases.nans() if spec.dtype.is_fp8 else ():
        yield check_all_nan(case, ops.attention(*tensors, **options, device=device, kernel=spec, segments=1))


def _check_packed(spec: Forward, device: Device, case: Case) -> Iterator[Check]:
    assert case.starts
    want = case.forward().view(lambda x: x[0].swapaxes(0, 1))
    q, k, v, _ = (each[0].swapaxes(0, 1) for each in case.tensors)
    for count in (1, 2):
        options: dict[str, Any] = {**case.options, "device": device, "kernel": spec, "segments": count}
        out, lse = ops.varlen_attention(q, k, v, *case.starts, return_lse=True, **options)
        yield Check(f"{case.name}, in {count} segments", row_error(out, want), LIMITS[spec.out.numpy])
        yield Check(f"the LSE of {case.name}, in {count} segments", lse_error(lse, want), LSE_LIMIT)


class _Cases:
    """Those with options fill one wave's rows and one general step, since each score has its own code."""

    def __init__(self, spec: Forward, device: Device) -> None:
        self.spec, self.tiling, self.draws = spec, spec.tiling_on(device.arch), Draws()
        self.tokens, self.step_keys = tokens_for(self.tiling.rows), self.tiling.step_keys
        self.run = 3 if spec.narrow else WIDEST_ACCESS // spec.dtype.size  # columns
        self.tries_f16 = spec.tries_f16(device.arch)

    def __iter__(self) -> Iterator[_Case]:
        for case in (self.padded, self.peaks, self.biased, self.ties, self.sparse):
            yield case()
        for cases in (self.capped, self.narrow_windows, self.hidden, self.alone, self.widths, self.carries):
            yield from cases()
        if self.tries_f16:
            yield self.peaks(in_range=True)
            yield from self.out_of_range()

    def tensors(self, batch: int, kv_heads: int, tokens: int, keys: int, short: int = 0) -> tuple[Array, Array, Array]:
        spec = self.spec
        q = self.draws.normal(spec.dtype, batch, kv_heads * RATIO, tokens, spec.head_dim - short)
        k = self.draws.normal(spec.dtype, batch, kv_heads, keys, spec.head_dim - short)
        return q, k, self.draws.normal(spec.dtype, batch, kv_heads, keys, spec.head_dim_v - short)

    def packed(self, name: str, batch: int, kv_heads: int, tokens: int, keys: int) -> Case:
        q, k, v = self.tensors(batch, kv_heads, tokens, keys)
        return Case(name, q, k, v, d_out=np.zeros_like(q))

    def descales(self, *shape: int) -> dict[str, Any]:
        tables = [backwards(self.draws.uniform(0.5, 1.5, *shape)) for _ in "qkv"]
        return {"descale": tables} if self.spec.dtype.is_fp8 else {}

    def peaks(self, in_range: bool = False) -> _Case:
        peaks = Peaks(self.tiling, self.spec.head_dim)
        q, k, v = self.tensors(1, 1, peaks.tokens, peaks.keys)
        peaks.plant(q[0].swapaxes(0, 1), k[0, 0], v[0, 0], in_range)
        options = {"descale": (0.5, 2.0, 0.3)} if self.spec.dtype.is_fp8 else {}
        return "causal attention with peaks", (q, k, v), {"causal": "bottom_right", "scale": peaks.scale, **options}

    def out_of_range(self) -> Iterator[_Case]:
        for name, plant in OUT_OF_RANGE.items():
            q, k, v = self.tensors(1, 1, 1, 2 * self.tiling.block_keys)
            yield f"attention with {name}", (q, k, v), {"scale": plant(q[0].swapaxes(0, 1), k[0, 0], v[0, 0])}

    def ties(self) -> _Case:
        q, k, v = self.tensors(1, 2, self.tokens, 2 * self.tiling.block_keys)
        plant_ties(q[0].swapaxes(0, 1), k[0].swapaxes(0, 1), self.tiling.block_keys)
        return "attention with huge scores", (q, k, v), {"scale": TIE_SCALE, "segments": (1, 2)}

    def level(self, spiked: bool) -> _Case:
        q, k, v = self.tensors(1, 1, 1, 2 * self.tiling.block_keys)
        plant_last_spike(q[0].swapaxes(0, 1), k[0, 0], spiked)
        return f"attention with {'one spike' if spiked else 'level scores'}", (q, k, v), {"scale": LEVEL_SCALE}

    def means(self) -> Iterator[_Case]:
        """In general steps and in plain ones."""
        for keys, causal in ((self.tokens + 2, "bottom_right"), (2 * self.tiling.block_keys, None)):
            q, k, v = self.tensors(1, 2, self.tokens, keys)
            yield "attention with equal scores", (np.zeros_like(q), k, v), {"causal": causal}

    def alone(self) -> Iterator[_Case]:
        """Any one option must keep the second tile out of a plain step, in every wave."""
        tokens, keys = tokens_for(self.tiling.block_rows), 2 * self.tiling.block_keys
        options = {
            "softcap": 1.0,
            "alibi_slopes": self.draws.uniform(2, 4, RATIO) / keys,
            "mask": self.draws.normal(None, RATIO, tokens, keys),
        }
        for name, value in options.items():
            yield f"attention with only {name}", self.tensors(1, 1, tokens, keys), {name: value}
        if self.spec.parts.training:
            yield "attention with only dropout", self.tensors(2, 1, tokens, keys), {"dropout": 0.5, "seed": SEED}

    def widths(self) -> Iterator[_Case]:
        """Each run of columns has its own comparison with the head size, and each row its own with the length.

        The narrowest fills a whole block and two tiles, since every load has its own zeros to pad with.
        """
        whole = tokens_for(self.tiling.block_rows), 2 * self.tiling.block_keys
        sizes = chain([whole], cycle((tokens, 3) for tokens in range(self.tokens, 0, -1)))
        widths = () if self.spec.narrow else widths_for(self.spec.head_dim, self.run)
        for width, size in zip(widths, sizes, strict=False):
            q, k, v = (each[..., :width] for each in self.tensors(1, 1, *size))
            yield f"attention with a head size of {width}", (q, k, v), {"segments": segments_for(width // self.run)}

    def narrow_windows(self) -> Iterator[_Case]:
        """Both edges lie in one step. With a single head, no two rows have the same ones."""
        tokens = self.tiling.block_rows
        for window in ((0, 0), (2, self.step_keys // 2)):
            q, k, v = self.tensors(1, 1, tokens, tokens + 3)
            yield f"attention in a window of {window}", (q[:, :1], k, v), {"window": window}

    def hidden(self) -> Iterator[_Case]:
        shape = 1, RATIO, self.tokens + 1, 2 * self.step_keys
        biases = [self.draws.normal(dtype, *shape) for dtype in (None, self.spec.shape.half)]
        for mask in (*biases, self.draws.random.random(shape) < 0.8):
            q, k, v = self.tensors(1, 1, *shape[2:])
            hide_nans(k[0, 0], mask, self.step_keys)
            for name, laid_out in (("strided", outermost(mask, 3)), ("contiguous", outermost(mask, 2))):
                yield f"attention with NaN keys behind a {name} {mask.dtype} mask", (q, k, v), {"mask": laid_out}

    def sparse(self) -> _Case:
        """Empty blocks hold NaN, so they must not be loaded. They fill a word of states, and parts of two others."""
        tile, shown = self.tiling.block_keys, {(0, 0): [1, 2, 20], (0, 1): [], (1, 0): [0, 5], (1, 1): [9, 10, 11]}
        q, k, v = self.tensors(2, 2, 1, 20 * tile + 3, short=self.spec.head_dim_v // 2)
        mask = np.zeros((2, 2, 1, k.shape[2]), bool)
        for place, blocks in shown.items():
            mask[place] = np.isin(np.arange(k.shape[2]) // tile, blocks)
        k[~mask[:, :, 0]] = v[~mask[:, :, 0]] = np.nan
        mask[1, 1, :, 11 * tile + 1] = False
        options = {"mask": mask.repeat(RATIO, 1), "diagonal": "bottom_right", "window": (19 * tile - 5, 0)}
        return "attention with empty and full blocks", (q, k, v), options | {"segments": (2,)}

    def carries(self) -> Iterator[_Case]:
        """Each term of an address in turn is the one that carries into its upper word."""
        for axis, name in enumerate(("entries", "heads", "tokens")):
            tensors = self.tensors(2, 2, self.tokens, 2 * self.tiling.block_keys if axis == 2 else 2)
            q, k, v = (backwards(outermost(each, axis), (axis + 1) % 2) for each in tensors)
            yield f"attention with {name} outermost", (q, k, v), {}
        q, k, v = self.tensors(1, 1, 1, 1)
        yield "attention over one key", (q[:, :1], k, v), {}

    def nans(self) -> Iterator[_Case]:
        """Every output must be NaN. An 8-bit NaN has to be told from a number as it is widened."""
        tile = self.tiling.block_keys
        q, k, v = self.tensors(2, 4, tile, tile)
        plant_nans(self.draws, q[0], -1)
        plant_nans(self.draws, k[1], -1)
        yield "attention with a NaN in each query or its only key", (q, k, v), {"window": (0, 0)}
        q, k, v = self.tensors(1, 4, 1, tile)
        plant_nans(self.draws, v, -2)
        yield "attention with a NaN in each column of V", (q, k, v), {}

    def padded(self) -> _Case:
        """Lengths on both sides of a step's end, and entries with no query and with no key."""
        tokens, step = self.tokens, self.step_keys
        q_lens, kv_lens = [tokens, 0, tokens, tokens, tokens - 1], [step + 1, 9, 0, step - 1, 1]
        q, k, v = self.tensors(5, 2, tokens, step + 1, short=self.run)
        for entry, (q_len, kv_len) in enumerate(zip(q_lens, kv_lens, strict=True)):
            q[entry, :, q_len:] = k[entry, :, kv_len:] = v[entry, :, kv_len:] = np.nan
        q, k, v = (spaced(each.swapaxes(1, 2), 1 + self.spec.narrow).swapaxes(1, 2) for each in (q, k, v))
        options = {
            "causal": "bottom_right",
            "mask": self.draws.random.random((5, 2 * RATIO, tokens, step + 1)) < 0.8,
            "sinks": self.draws.normal(None, 5, 2 * RATIO, deviation=3),
            "q_lens": backwards(np.array(q_lens, np.int32)),
            "kv_lens": backwards(np.array(kv_lens, np.int64)),
            "segments": (1, 3),
        }
        return "padded attention with a boolean mask", (q, k, v), options | self.descales(5, 2)

    def biased(self) -> _Case:
        """Every table in 16 bits, and every stride that may be negative is."""
        half, shape, keys = self.spec.shape.half, (2, 2 * RATIO), self.step_keys + self.tokens + 4
        q, k, v = self.tensors(2, 2, self.tokens, keys)
        q, k, v = q[..., : self.run], k[..., : self.run], v[..., : 2 * self.run]
        mask = self.draws.normal(half, *shape, self.tokens, keys)
        mask[self.draws.random.random(mask.shape) < 0.1] = -np.inf
        mask[1, :, :, : self.step_keys], k[1, :, : self.step_keys] = -np.inf, np.nan  # minus infinity hides even a NaN
        options = {
            "window": (self.tokens // 2, self.step_keys + 1),
            "mask": backwards(mask),
            "sinks": backwards(self.draws.normal(half, *shape)),
            "alibi_slopes": backwards(self.draws.uniform(0.02, 0.1, *shape).astype(mask.dtype)),
            "q_lens": backwards(np.array([self.tokens - 1, self.tokens], np.int64)),
            "kv_lens": backwards(np.array([keys, keys - 1], np.int32)),
        }
        q_axes, kv_axes = ((), ()) if self.spec.narrow else ((0, 1, 2), (0, 1))
        tensors = backwards(q, *q_axes), backwards(k, *kv_axes), backwards(v, *kv_axes)
        return "windowed attention with a 16-bit bias", tensors, options

    def capped(self) -> Iterator[_Case]:
        """The bias takes the capped scores away again, which lays bare any error in them."""
        heads = 2 * RATIO
        for cap, spread in CAPS:
            q, k, v = self.tensors(1, 2, self.tokens, self.step_keys + 2, short=self.spec.head_dim_v // 2)
            q[:, :RATIO] = q[:, :RATIO].astype(np.float32) * 8  # the first head's scores are larger
            k[:, :, 1::3] = 0  # a score near zero has a path of its own, which its neighbours must not take
            scale = spread * q.shape[3] ** -0.5
            scores = reference.widen(q) @ reference.widen(k).repeat(RATIO, 1).swapaxes(2, 3) * scale
            mask = (self.draws.normal(None, *scores.shape) - cap * np.tanh(scores / cap)).astype(np.float32)
            mask[self.draws.random.random(mask.shape) < 0.1] = -np.inf
            slopes = self.draws.uniform(0.02, 0.1, heads)
            options = {"scale": scale, "softcap": cap, "mask": mask, "alibi_slopes": slopes}
            yield f"attention under a cap of {cap:g}, with a float32 bias", (q, k, v), options
