"""Cases for the backward kernels that recompute scores: those of dQ, of dK and dV, and of a mask's gradient."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np

from ....compiler.language import DType, f16
from ....compiler.tile.memory import WIDEST_ACCESS
from ....kernels.attention.backward_specs import Backward, KeyGradients, MaskGradient, QueryGradient
from ....kernels.attention.tiling import SLICE
from ....runtime import Device
from ... import reference
from ...cases import Array, Draws
from .layouts import backwards, outermost, spaced
from .nans import hide_nans
from .scores import RATIO, tokens_for
from .training import SEED, Case, packed_cases

_CAPS = (256.0, 64.0), (2.0**24, 1.0)  # with the deviation of their scores: tanh saturates, or needs its series
_HUGE = 2.0**20  # an LSE whose float32 is a few percent off as a sum


def _carrying(axis: int, array: Array) -> Array:
    return backwards(outermost(array, axis), (axis + 1) % 2)


class BackwardCases:
    """`rows` and `keys` are those of a workgroup's block of scores, and `step_rows` and `step_keys` those of a step.

    A launch costs the emulator much the same however many workgroups it has, so each case carries several features.
    """

    def __init__(self, spec: Backward | MaskGradient, device: Device) -> None:
        self.spec, self.draws, self.run = spec, Draws(), 3 if spec.narrow else WIDEST_ACCESS // spec.dtype.size
        if isinstance(spec, MaskGradient):
            tiling, self.head_dim = spec.tiling, SLICE + 2 * self.run
        else:
            tiling, self.head_dim = spec.tiling_on(device.arch), spec.head_dim
            if tiling.sliced:  # past a second part, a wider head only runs the same code more often
                self.head_dim = min(spec.head_dim, spec.head_dim // tiling.parts + SLICE)
        own, streamed = (tiling.block_rows, tiling.rows), (tiling.keys, tiling.step_keys)
        self.of_keys = isinstance(spec, KeyGradients)
        (self.rows, self.step_rows), (self.keys, self.step_keys) = (streamed, own) if self.of_keys else (own, streamed)
        self.tokens, runs = tokens_for(self.step_rows), self.head_dim // self.run
        self._widths = cycle(max(1, runs * eighths // 8 - 1) * self.run for eighths in (8, 1, 6, 3, 7, 4, 5))

    def __iter__(self) -> Iterator[Case]:
        yield from (case() for case in (self.causal, self.padded, self.biased, self.ties, self.narrow_window))
        for cases in (self.capped, self.hidden, self.alone, self.ranges):
            yield from cases()
        if isinstance(self.spec, MaskGradient):
            yield from self.broadcast()
            return
        yield from (self.sparse(), self.exact())
        if self.head_dim < self.spec.head_dim:
            shapes = (1, RATIO, self.tokens, self.spec.head_dim), (1, 1, self.step_keys + 1, self.spec.head_dim)
            yield Case.drawn("attention over the widest head", self.draws, self.spec.dtype, *shapes)
        if not self.of_keys:
            yield self.three_keys()
        yield from packed_cases(self.case, self.draws, self.rows, self.keys)

    def case(self, name: str, batch: int, kv_heads: int, tokens: int, keys: int, ratio: int = RATIO) -> Case:
        """A mask's gradient needs a mask, which a case may replace."""
        by_row, by_key = (batch, kv_heads * ratio, tokens, self.head_dim), (batch, kv_heads, keys, self.head_dim)
        case = Case.drawn(name, self.draws, self.spec.dtype, by_row, by_key)
        return case.given(mask=self.normal(*by_row[:3], keys)) if isinstance(self.spec, MaskGradient) else case

    def narrowed(self, case: Case) -> Case:
        """Each run of columns has its own comparison with the head size, so the cases take turns with the sizes."""
        width = next(self._widths)
        return case.cut(width, self.head_dim - width)

    def normal(self, *shape: int, deviation: float = 1.0) -> Array:
        return self.draws.normal(self.spec.dtype, *shape, deviation=deviation)

    def whole(self, blocks: int) -> tuple[int, int]:
        """Tokens and keys that fill one workgroup, and that many of the blocks which stream past it."""
        rows, keys = (blocks, 1) if self.of_keys else (1, blocks)
        return tokens_for(rows * self.rows), keys * self.keys

    def causal(self) -> Case:
        """Plain steps and general ones, in more than one workgroup, and through both of a stream's buffers."""
        tokens = tokens_for(self.rows * (2 if self.of_keys else 1) + self.step_rows // 2)
        case = self.case("causal attention", 1, 2, tokens, self.keys * (1 if self.of_keys else 2) + tokens)
        return case.given(causal="bottom_right", d_lse=self.draws.normal(None, 1, 2 * RATIO, tokens, 1, deviation=4))

    def padded(self) -> Case:
        """Lengths on both sides of a step's end, and entries with no query and with no key."""
        tokens, step = self.tokens, self.step_keys
        q_lens, kv_lens = [tokens, 0, tokens, tokens, tokens - 1, 1], [step + 1, 9, 0, step - 1, 1, step]
        case = self.case("padded attention", 6, 2, tokens, step + 1).cut(self.head_dim - self.run)
        d_lse = self.draws.normal(None, 6, 2 * RATIO, tokens, 1)
        d_lse[4] = 8 * self.head_dim**0.5  # with one key, dS would otherwise cancel to one number's rounding error
        for entry, (q_len, kv_len) in enumerate(zip(q_lens, kv_lens, strict=True)):
            for tensor, length in zip((*case.tensors, d_lse), (q_len, kv_len, kv_len, q_len, q_len), strict=True):
                tensor[entry, :, length:] = np.nan
        return case.laid_out(lambda x: spaced(x.swapaxes(1, 2), 1 + self.spec.narrow).swapaxes(1, 2)).given(
            causal="bottom_right",
            d_lse=d_lse,
            sinks=self.draws.normal(None, 6, 2 * RATIO, deviation=3),
            q_lens=backwards(np.array(q_lens, np.int32)),
            kv_lens=backwards(np.array(kv_lens, np.int64)),
        )

    def biased(self) -> Case:
        """Every table in 16 bits, and every stride that may be negative is."""
        shape, keys = (2, 2 * RATIO), self.step_keys + self.tokens + 4
        case = self.case("windowed attention with a 16-bit bias and dropout", 2, 2, self.tokens, keys)
        mask = self.normal(*shape, self.tokens, keys)
        mask[self.draws.random.random(mask.shape) < 0.1] = -np.inf
        case = case.cut(self.run, 2 * self.run)
        return (case.laid_out(backwards) if self.spec.narrow else case.backwards()).given(
            window=(self.tokens // 2, self.step_keys + 1),
            mask=backwards(mask),
            d_lse=backwards(self.draws.normal(None, *shape, self.tokens, 1)),
            sinks=backwards(self.normal(*shape)),
            alibi_slopes=backwards(self.draws.uniform(0.02, 0.1, *shape).astype(mask.dtype)),
            q_lens=backwards(np.array([self.tokens - 1, self.tokens], np.int64)),
            kv_lens=backwards(np.array([keys, keys - 1], np.int32)),
            dropout=0.3,
            seed=SEED,
        )

    def ties(self) -> Case:
        """All of a row's scores are huge and equal, and so is its head's sink. No step may be a plain one."""
        case, signs = self.case("attention with a huge LSE", 1, 1, *self.whole(1)), np.array([1, -1, 1])
        tokens = np.arange(case.q.shape[2])
        case.q[...], case.k[..., :16], case.d_out[...] = 0, 1, self.normal(*case.d_out.shape, deviation=2**-10)
        case.q[0][:, tokens, tokens % 16] = signs[:, None] * 2**14  # one product is exact on any matrix unit
        case = case.given(scale=_HUGE / 2**14, sinks=(signs * _HUGE + 3).astype(np.float32))
        return case.given(mask=np.zeros_like(case.options["mask"])) if "mask" in case.options else case

    def capped(self) -> Iterator[Case]:
        """The bias takes the capped scores away again, which lays bare any error in them.

        Every fifth token's is so huge that its LSE has lost the whole sum.
        """
        for cap, spread in _CAPS:
            case = self.narrowed(self.case(f"attention under a cap of {cap:g}", 1, 2, self.tokens, self.step_keys))
            case.q[:, :RATIO] *= 4
            case.q[:, :, ::5] = case.k[:, :, 1::3] = 0
            scale = spread * case.q.shape[3] ** -0.5
            scores = reference.widen(case.q) @ reference.widen(case.k).repeat(RATIO, 1).swapaxes(2, 3) * scale
            mask = (self.draws.normal(None, *scores.shape) - cap * np.tanh(scores / cap)).astype(np.float32)
            mask[:, :, ::5] = -(2.0**30)
            yield case.given(scale=scale, softcap=cap, mask=mask)

    def narrow_window(self) -> Case:
        """Both edges lie in one step. With a single head, no two rows have the same ones."""
        tokens = self.keys if self.of_keys else self.rows
        case = self.narrowed(self.case("attention in a narrow window", 1, 1, tokens, tokens + 5, ratio=1))
        return case.given(window=(2, self.step_keys // 4), diagonal="bottom_right")

    def hidden(self) -> Iterator[Case]:
        """A mask of each type over a whole block, which it must keep out of plain steps. Its last keys are gathered.

        dQ's product with K cannot leave a hidden key out, so there only V holds NaN.
        """
        step, keys = self.step_keys, max(2 * self.step_keys, self.whole(1)[1]) + 3
        sizes = self.tokens + 1, keys
        masks = [
            self.draws.normal(None, 2, 1, *sizes),
            self.normal(1, 2 * RATIO, *sizes),
            self.draws.random.random((2, 1, *sizes)) < 0.8,
        ]
        masks[0][1, :, :, :-3] = -np.inf  # empty blocks, whose states the first sequence's heads must not take
        for mask in masks[: 2 if isinstance(self.spec, MaskGradient) else 3]:
            case = self.narrowed(self.case(f"attention with NaN behind a {mask.dtype} mask", 2, 2, *sizes))
            for tensor in (case.v, *([] if isinstance(self.spec, QueryGradient) else [case.k])):
                hide_nans(tensor[:, :, -2 * step :].swapaxes(0, 2), mask[..., -2 * step :], step)
            yield case.given(mask=outermost(mask, 2))

    def alone(self) -> Iterator[Case]:
        """Any one option must keep a whole block out of plain steps, in every wave.

        Each term of an address in turn is the one that carries into its upper word.
        """
        tokens, keys = self.whole(1)
        slopes = self.draws.uniform(2, 4, 2 * RATIO) / keys
        options: dict[str, Any] = {"dropout": 0.5, "softcap": 2.0, "alibi_slopes": slopes}
        for axis, (name, value) in enumerate(options.items()):
            case = self.case(f"attention with only {name}, and axis {axis} outermost", 2, 2, tokens, keys)
            yield case.laid_out(partial(_carrying, axis)).given(**{name: value}, seed=SEED)

    def broadcast(self) -> Iterator[Case]:
        """Each axis of the mask is summed over, with more than one tile along it."""
        full = 2, 2 * RATIO, self.rows + 2, self.keys + 3
        kinds: tuple[tuple[DType | None, tuple[int, ...]], ...] = (
            (None, (1, full[1], *full[2:])),
            (self.spec.dtype, (2, 1, 1, full[3])),
            (None, (2, full[1], full[2], 1)),
        )
        for dtype, shape in kinds:
            case = self.case(f"attention with a bias of {shape}", 2, 2, *full[2:]).cut(self.run)
            # Without the LSE's gradient, a row's sum would be zero.
            d_lse = self.draws.normal(None, *full[:3], 1, deviation=4)
            yield case.given(mask=self.draws.normal(dtype, *shape), d_lse=d_lse, kv_lens=[full[3], self.keys - 1])

    def sparse(self) -> Case:
        """Empty blocks hold NaN, so they must not be loaded. They fill a word of states, and parts of two others."""
        size = self.rows if self.of_keys else self.keys
        length, shown = 18 * size + 3, {(0, 0): [0, 18], (0, 1): [], (1, 0): [2], (1, 1): [9, 10]}
        sizes = (length, 2) if self.of_keys else (2, length)
        case = self.case("attention with empty and full blocks", 2, 2, *sizes, ratio=1).cut(self.run)
        seen = np.zeros((2, 2, length), bool)
        for place, blocks in shown.items():
            seen[place] = np.isin(np.arange(length) // size, blocks)
        for tensor in (case.q, case.d_out) if self.of_keys else (case.k, case.v):
            tensor[~seen] = np.nan
        mask = seen[..., None].repeat(2, 3)
        mask[1, 1, 10 * size + 1, 0] = False
        return case.given(mask=mask if self.of_keys else mask.swapaxes(2, 3))

    def exact(self) -> Case:
        """Each row sees one key, and its dS is a power of two. So only the result is rounded, as well as it can be."""
        case = self.case("attention with exact products", 1, 1, *[min(self.rows, self.keys)] * 2)
        case.v[...] = 0
        d_lse = self.draws.random.choice(np.array([-1, 0.5, 2], np.float32), (*case.q.shape[:3], 1))
        return replace(case, is_exact=True).given(window=(0, 0), scale=0.3, d_lse=d_lse)

    def three_keys(self) -> Case:
        """So few keys that dQ's kernel finds D from them, whatever O holds, under every option that bears on it."""
        case = self.narrowed(self.case("attention over three keys", 1, 2, tokens_for(self.rows), 3))
        sinks, d_lse = self.draws.normal(None, 2 * RATIO), self.draws.normal(None, *case.q.shape[:3], 1)
        return replace(case, needs_no_out=True).given(softcap=1.0, dropout=0.2, seed=SEED, sinks=sinks, d_lse=d_lse)

    def ranges(self) -> Iterator[Case]:
        """dS beyond f16's range at either end, and growing from step to step, so that each row's gain must fall.

        The scale brings the gradients back into range, and the operand that is not summed keeps the scores as they are.
        """
        if self.spec.dtype is not f16 or isinstance(self.spec, MaskGradient):
            return
        for name, size, factor in (("tiny", 2.0**-7, 2.0**7), ("huge", 2.0**10, 2.0**-12)):
            case = self.case(f"attention with {name} gradients of scores", 1, 1, *self.whole(2)).cut(SLICE // 2)
            growing, level = (case.d_out, case.v) if self.of_keys else (case.v, case.d_out)
            growing *= (size * 2.0 ** np.linspace(-3, 0, growing.shape[2]))[:, None].astype(growing.dtype)
            level *= size
            (case.k if self.of_keys else case.q)[...] /= factor
            yield case.given(scale=factor / 8)
