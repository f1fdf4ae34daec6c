"""Cases for attention over a paged cache: the prefill, decode and scalar kernels."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from .... import ops
from ....compiler.tile.memory import WIDEST_ACCESS
from ....kernels.attention.scalar import Scalar
from ....kernels.attention.specs import Forward
from ....kernels.attention.tiling import Tiling
from ....runtime import Device
from ...cases import Draws, PagedCase
from ...reference import widen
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

_NO_TILES = Tiling(rows=4, keys=4)  # sizes the cases of the scalar kernel
_Case = tuple[str, PagedCase, Sequence[int]]  # with the counts of segments to try


def check_paged(spec: Forward | Scalar, device: Device) -> Iterator[Check]:
    def run(name: str, case: PagedCase, counts: Sequence[int]) -> Iterator[Check]:
        if spec.shape.latent:  # a case may have laid K out anew
            case.arguments["v"] = case.arguments["k"][..., : case.out.shape[2]]
        want = case.reference()
        for count in counts:
            case.out[...] = np.nan
            _, lse = ops.unified_attention(
                out=case.out, **case.arguments, return_lse=True, device=device, kernel=spec, segments=count
            )
            full_name = name if count == 1 else f"{name}, in {count} segments"
            yield Check(full_name, row_error(case.out, want), LIMITS[spec.out.numpy])
            yield Check(f"the LSE of {full_name}", lse_error(lse, want), LSE_LIMIT)

    cases = _Cases(spec, device)
    for case in cases:
        yield from run(*case)
    for name, means, counts in cases.means():
        yield from run(name, means, counts)
        yield check_means(means.out, means.reference())
    if not isinstance(spec, Scalar):
        yield from check_fast_path(device, lambda spiked: run(*cases.level(spiked)))
    for name, batch in cases.nans() if spec.cache.is_fp8 else ():
        batch.out[...] = 0
        ops.unified_attention(out=batch.out, **batch.arguments, device=device, kernel=spec, segments=1)
        yield check_all_nan(name, batch.out)


class _Cases:
    """Those with options fill one wave's rows and one general step, since each score has its own code."""

    def __init__(self, spec: Forward | Scalar, device: Device) -> None:
        self.spec, self.draws, self.any_strides = spec, Draws(1), isinstance(spec, Scalar)
        self.tiling = _NO_TILES if isinstance(spec, Scalar) else spec.tiling_on(device.arch)
        self.tokens, self.step_keys = tokens_for(self.tiling.rows), self.tiling.step_keys
        self.run = 3 if self.any_strides else WIDEST_ACCESS // min(spec.cache.size, spec.out.size)  # columns
        self.tries_f16 = isinstance(spec, Forward) and spec.tries_f16(device.arch)

    def __iter__(self) -> Iterator[_Case]:
        for case in (self.mixed, self.peaks, self.biased, self.capped, self.ties, self.scattered):
            yield case()
        for cases in (self.cancelled, self.narrow_windows, self.hidden, self.alone, self.widths, self.carries):
            yield from cases()
        if self.tries_f16:
            yield self.peaks(in_range=True)
            yield from self.out_of_range()

    def batch(self, q_lens: list[int], kv_lens: list[int], kv_heads: int, head_dim: int, **options: Any) -> PagedCase:
        spec, sizes = self.spec, {"heads": kv_heads * RATIO, "kv_heads": kv_heads, "head_dim": head_dim}
        if spec.shape.latent:
            sizes["latent"] = min(head_dim, spec.shape.head_dim_v)
        return PagedCase.of(spec.dtype, q_lens, kv_lens, cache=spec.cache, out=spec.out, **sizes | options)

    def peaks(self, in_range: bool = False) -> _Case:
        peaks = Peaks(self.tiling, self.spec.head_dim)
        options = {"softmax_scale": peaks.scale, "k_descale": None, "v_descale": 0.3}
        case = self.batch([peaks.tokens], [peaks.keys], 1, self.spec.head_dim, page_size=12, **options)
        with case.editing(0) as (q, k, v):
            peaks.plant(q, k[:, 0], v[:, 0], in_range)
        return "a sequence with peaks", case, (1,)

    def out_of_range(self) -> Iterator[_Case]:
        for name, plant in OUT_OF_RANGE.items():
            case = self.batch([1], [2 * self.tiling.block_keys], 1, self.spec.head_dim)
            with case.editing(0) as (q, k, v):
                case.arguments["softmax_scale"] = plant(q, k[:, 0], v[:, 0])
            yield f"a sequence with {name}", case, (1,)

    def ties(self) -> _Case:
        tile = self.tiling.block_keys
        case = self.batch([self.tokens], [2 * tile], 2, self.spec.head_dim, softmax_scale=TIE_SCALE, causal=False)
        with case.editing(0) as (q, k, _):
            plant_ties(q, k, tile)
        return "a sequence with huge scores", case, (1, 2)

    def scattered(self) -> _Case:
        """Every key is on a page of its own, for as long as it takes to use a page that the loop looked up."""
        case = self.batch([1], [4 * self.tiling.block_keys], 1, self.spec.head_dim, page_size=1)
        return "a sequence with pages of one key", case, (1,)

    def level(self, spiked: bool) -> _Case:
        case = self.batch([1], [2 * self.tiling.block_keys], 1, self.spec.head_dim, softmax_scale=LEVEL_SCALE)
        with case.editing(0) as (q, k, _):
            plant_last_spike(q, k[:, 0], spiked)
        return f"a sequence with {'one spike' if spiked else 'level scores'}", case, (1,)

    def means(self) -> Iterator[_Case]:
        """In general steps and in plain ones."""
        for keys, causal in ((self.tokens + 2, True), (2 * self.tiling.block_keys, False)):
            case = self.batch([self.tokens], [keys], 2, self.spec.head_dim, causal=causal)
            case.arguments["q"][...] = 0
            yield "a sequence with equal scores", case, (1,)

    def alone(self) -> Iterator[_Case]:
        """Any one option must keep the second tile out of a plain step, in every wave."""
        tokens = max(tokens_for(self.tiling.block_rows), self.tiling.block_keys)
        keys = max(tokens, 2 * self.tiling.block_keys)
        options = {
            "softcap": 1.0,
            "alibi_slopes": self.draws.uniform(2, 4, RATIO) / keys,
            "qq_bias": self.draws.normal(None, tokens, tokens),
        }
        for name, value in options.items():
            others = {"causal": False, "sinks": self.draws.normal(None, RATIO) + np.float32(np.log(keys))}
            case = self.batch([tokens], [keys], 1, self.run, **others, **{name: value})
            yield f"a sequence with sinks and only {name}", case, (1,)

    def widths(self) -> Iterator[_Case]:
        """Each run of columns has its own comparison with the head size."""
        for width in () if self.any_strides else widths_for(self.spec.head_dim, self.run):
            case = self.batch([self.tokens - 1 or 1], [3], 1, width, causal=False)
            yield f"a sequence with a head size of {width}", case, segments_for(width // self.run)

    def narrow_windows(self) -> Iterator[_Case]:
        """Both edges lie in one step. With a single head, no two rows have the same ones."""
        spec, tokens = self.spec, self.tiling.block_rows
        for window in ((0, 0), (2, self.step_keys // 2)):
            options = {"heads": 1, "window_size": window, "causal": False}
            case = self.batch([tokens], [tokens + 3], 1, spec.head_dim, **options)
            yield f"a sequence in a window of {window}", case, (1,)

    def hidden(self) -> Iterator[_Case]:
        tokens = 2 * self.step_keys
        for bias in (self.draws.normal(dtype, tokens, tokens) for dtype in (None, self.spec.dtype)):
            shared = self.run if self.spec.shape.latent else 0  # the columns of K that are V too
            case = self.batch([tokens], [tokens], 1, shared + self.run, qq_bias=bias, causal=False, latent=shared)
            with case.editing(0) as (_, k, _):
                hide_nans(k[:, 0, shared:], bias, self.step_keys)
            for name, laid_out in (("strided", outermost(bias, 1)), ("contiguous", bias)):
                case.arguments["qq_bias"] = laid_out
                yield f"a sequence with NaN keys behind a {name} {bias.dtype} bias", case, (1,)

    def carries(self) -> Iterator[_Case]:
        """Each term of an address in turn is the one that carries into its upper word."""
        for axis, name in ((1, "rows"), (2, "heads")):
            case = self.batch([self.tokens], [self.tiling.block_keys + 1], 3, self.spec.head_dim, page_size=4)
            case.out = outermost(case.out, axis - 1)
            case.arguments["q"] = backwards(outermost(case.arguments["q"], axis - 1), axis % 2)
            case.arguments |= {name: outermost(case.arguments[name], axis) for name in "kv"}
            yield f"a cache with {name} outermost", case, (1,)
        case = self.batch([1], [1], 1, self.spec.head_dim, page_size=1)
        page = case.arguments["block_table"][0, 0]
        case.arguments |= {name: case.arguments[name][page : page + 1] for name in "kv"}
        case.arguments["block_table"] = np.zeros((1, 1), np.int32)
        yield "a cache of one key", case, (1,)

    def nans(self) -> Iterator[tuple[str, PagedCase]]:
        """Every output must be NaN. An 8-bit NaN has to be told from a number as it is widened."""
        tile = self.tiling.block_keys
        case = self.batch([tile], [tile], 4, self.spec.head_dim, window_size=(0, 0))
        with case.editing(0) as (_, k, _):
            plant_nans(self.draws, k, -1)
        yield "a sequence with a NaN in each query's only key", case
        case = self.batch([1], [tile], 4, self.spec.head_dim)
        with case.editing(0) as (_, k, v):
            plant_nans(self.draws, k if self.spec.shape.latent else v, 0)
        yield "a sequence with a NaN in each column of V", case

    def mixed(self) -> _Case:
        """Lengths on both sides of a step's end, no query, and no key for several blocks of rows."""
        q_lens = [self.tokens, 0, tokens_for(2 * self.tiling.block_rows), 2, 1, self.tokens]
        kv_lens = [self.step_keys + 1, 5, 0, self.step_keys - 1, 2 * self.tiling.block_keys + 1, 2]
        tables = {name: backwards(self.draws.uniform(0.5, 1.5, 6, 2)) for name in ("k_descale", "v_descale")}
        sinks = self.draws.normal(None, 2 * RATIO, deviation=3)
        case = self.batch(q_lens, kv_lens, 2, self.spec.head_dim - self.run, page_size=5, sinks=sinks, **tables)
        case.out = spaced(case.out, 1 + self.any_strides)
        case.arguments |= {name: spaced(case.arguments[name], 1 + self.any_strides) for name in "qkv"}
        return "a mixed batch", case, (1, 3)

    def biased(self) -> _Case:
        """Every table in 16 bits or 64, and every stride that may be negative is."""
        half, tokens = self.spec.dtype, self.tiling.block_keys + 2
        bias = self.draws.normal(half, tokens, tokens - 1)
        bias[self.draws.random.random(bias.shape) < 0.1] = -np.inf
        options = {
            "causal": False,
            "window_size": (tokens - 3, tokens - 3),
            "qq_bias": backwards(bias),
            "sinks": backwards(self.draws.normal(half, 2 * RATIO)),
            "alibi_slopes": backwards((self.draws.uniform(0.5, 2, 2 * RATIO) / tokens).astype(bias.dtype)),
            "output_scale": np.array([0.6], np.float32),
        }
        case = self.batch([1, tokens], [7, tokens + 3], 2, self.run, **options)
        arguments, columns = case.arguments, (-1,) if self.any_strides else ()
        case.out, arguments["q"] = (backwards(each, 0, 1, *columns) for each in (case.out, arguments["q"]))
        arguments |= {name: backwards(arguments[name], *(() if columns else (2,))) for name in "kv"}
        for name in ("cu_seqlens_q", "seqused_k", "block_table"):
            arguments[name] = backwards(arguments[name].astype(np.int64), 0)
        return "a windowed batch with a 16-bit bias", case, (1, 2)

    def capped(self) -> _Case:
        tokens = max(self.tokens, self.step_keys + 1)
        bias = self.draws.normal(None, tokens, tokens)
        bias[self.draws.random.random(bias.shape) < 0.1] = -np.inf
        options = {
            "softcap": 3.0,
            "qq_bias": bias,
            "sinks": self.draws.normal(None, RATIO),
            "alibi_slopes": self.draws.uniform(0.2, 0.6, RATIO),
            "use_alibi_sqrt": True,
        }
        case = self.batch([tokens], [tokens + self.step_keys], 1, self.spec.head_dim // 2, **options)
        case.arguments["softmax_scale"] *= 2
        return "a soft-capped sequence with a float32 bias", case, (1,)

    def cancelled(self) -> Iterator[_Case]:
        """The bias takes the capped scores away again, which lays bare any error in them.

        Heads share the bias, so they have the same queries. Every third key is zero, and takes the path of tiny scores.
        """
        tokens, width = max(self.tokens, self.step_keys + 1), self.spec.head_dim // 2
        for cap, spread in CAPS:
            scale = spread * width**-0.5
            options = {"softcap": cap, "softmax_scale": scale, "k_descale": None, "causal": False}
            case = self.batch([tokens], [tokens], 1, width, **options)
            with case.editing(0) as (q, k, _):
                q[:], k[1::3] = q[:, :1], 0
                q[::2] = q[::2].astype(np.float32) * 8
                scores = widen(q[:, 0]) @ widen(k[:, 0]).T * scale
            bias = self.draws.normal(None, tokens, tokens) - cap * np.tanh(scores / cap)
            case.arguments["qq_bias"] = bias.astype(np.float32)
            yield f"a sequence whose bias cancels its scores under a cap of {cap:g}", case, (1,)
