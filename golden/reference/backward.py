"""The gradients of attention in float64, by the formulas in appendix B of the FlashAttention paper."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Unpack

import numpy as np
from numpy.typing import ArrayLike

from .dense import Array, Block, Floats, Options, Part, parts, product, squared_norms, widen
from .rounding import nearest

ByName = Mapping[str, Floats]


@dataclass(frozen=True)
class Gradients:
    """The right answer, and what `gradient_error` needs to judge another. Each has the shape of its input."""

    values: ByName
    terms: ByName  # each element's sum of squared terms: its size before they cancel, and zero if it has none
    dtype: np.dtype[np.generic]  # of q
    # The same formula with every intermediate rounded to `dtype`, and the summed squares of its terms' errors.
    in_16_bits: Callable[[], tuple[ByName, ByName]]
    token_axis: int = 2

    @property
    def dq(self) -> Floats:
        return self.values["dq"]

    @property
    def dk(self) -> Floats:
        return self.values["dk"]

    @property
    def dv(self) -> Floats:
        return self.values["dv"]

    @property
    def d_mask(self) -> Floats | None:
        """None unless the mask is additive."""
        return self.values.get("d_mask")

    @property
    def d_sinks(self) -> Floats | None:
        return self.values.get("d_sinks")

    def of(self, name: str) -> Floats:
        if name not in self.values:
            raise ValueError(f"this call has the gradients {', '.join(self.values)}, and no {name!r}")
        return self.values[name]

    def head_axes(self, name: str) -> tuple[int, ...]:
        """The axes that one head's gradient extends over."""
        if name == "d_mask":
            return tuple(range(self.of(name).ndim))[-2:]
        return () if name == "d_sinks" else (self.token_axis, -1)

    def error_in_16_bits(self, name: str) -> Floats:
        """For each head. A sum over rows may be one number, whose errors cancel by luck, so theirs count apart too."""
        rounded, apart = self.in_16_bits()
        squares = [(rounded[name] - self.values[name]) ** 2, apart[name]]
        error: Floats = np.sqrt(np.maximum(*(x.sum(self.head_axes(name), keepdims=True) for x in squares)))
        return error

    def view(self, pick: Callable[[str, Floats], Floats]) -> "Gradients":
        def each(arrays: ByName) -> ByName:
            return {name: pick(name, array) for name, array in arrays.items()}

        def in_16_bits() -> tuple[ByName, ByName]:
            rounded, apart = self.in_16_bits()
            return each(rounded), each(apart)

        return replace(self, values=each(self.values), terms=each(self.terms), in_16_bits=in_16_bits)


@dataclass(frozen=True)
class _Step:
    """One block of one part, with the gradients of its outputs."""

    part: Part
    block: Block
    d_out: Floats
    d_lse: Floats

    def gradients(self, rounded: Callable[[Floats], Floats] = lambda x: x) -> ByName:
        block, softmax = self.block, self.part.softmax
        q, k, v = self._inputs()
        p = rounded(block.p * block.kept)
        out = rounded(product(p, block.visible, v))
        delta = rounded((self.d_out * out).sum(axis=-1, keepdims=True) - self.d_lse)
        dp = rounded(self.d_out @ v.T * block.kept)
        ds = np.where(block.visible, rounded(rounded(block.p) * (dp - delta)), 0.0)
        d_qk = rounded(ds * self._slope()) * softmax.scale
        by_key = block.visible.swapaxes(1, 2)
        return {
            "dq": product(d_qk, block.visible, k),
            "dk": product(d_qk.swapaxes(1, 2), by_key, q),
            "dv": product(p.swapaxes(1, 2), by_key, self.d_out),
            "d_mask": ds,
            "d_sinks": -rounded(self._sink_weight()) * delta,
        }

    def terms(self) -> ByName:
        """The squares of what `gradients` sums. Those of dq, dk and dv are spread evenly over a row."""
        block, scale = self.block, self.part.softmax.scale
        q, k, v = self._inputs()
        p = block.p * block.kept
        squares = self.d_out**2
        delta = (squares * product(p * p, block.visible, v * v)).sum(axis=-1, keepdims=True) + self.d_lse**2
        ds = np.where(block.visible, block.p**2 * (squares @ (v * v).T * block.kept**2 + delta), 0.0)
        # One delta multiplies all the keys of its row, so what they have in common adds up.
        common = delta * squared_norms(product(block.p, block.visible, k))
        return {
            "dq": (ds @ squared_norms(k) + common) * scale**2 / k.shape[-1],
            "dk": ds.swapaxes(1, 2) @ squared_norms(q) * scale**2 / k.shape[-1],
            "dv": (p * p).swapaxes(1, 2) @ squared_norms(self.d_out) / v.shape[-1],
            "d_mask": ds,
            "d_sinks": self._sink_weight() ** 2 * delta,
        }

    def _inputs(self) -> tuple[Floats, Floats, Floats]:
        return self.part.q[:, self.block.rows], self.part.k[self.block.keys], self.part.v[self.block.keys]

    def _slope(self) -> Floats:
        """The derivative of the soft-cap."""
        if softcap := self.part.softmax.softcap:
            return np.where(self.block.visible, 1 - (self.block.capped / softcap) ** 2, 0.0)
        return np.ones(())

    def _sink_weight(self) -> Floats:
        sinks, lse = self.part.softmax.sinks, self.block.lse
        return np.zeros(()) if sinks is None else np.where(lse == -np.inf, 0.0, np.exp(sinks[:, None, None] - lse))


def _add(total: Floats, at: Sequence[int | slice], terms: Floats) -> None:
    """`total[at] += terms`, summed over the axes of which `total` has only one."""
    index = tuple(
        where if size != 1 else 0 if isinstance(where, int) else slice(None)
        for where, size in zip(at, total.shape, strict=True)
    )
    into = total[index]
    into += terms.sum(tuple(axis for axis, size in enumerate(into.shape) if size == 1), keepdims=True)


@dataclass(frozen=True)
class _Call:
    parts: list[Part]
    d_out: Floats
    d_lse: Floats
    shapes: Mapping[str, tuple[int, ...]]

    @np.errstate(invalid="ignore", over="ignore")
    def total(self, terms_of: Callable[[_Step], ByName], power: int = 1) -> ByName:
        """Sums each block's terms into the shape of each input. They are the gradients' to that power."""
        totals = {name: np.zeros(shape) for name, shape in self.shapes.items()}
        for part in self.parts:
            (entry, group, _), (_, kv_head, _) = part.rows, part.keys
            of_q, of_k, of_v = (descale**power for descale in part.descale)
            for block in part.softmax.blocks(part.q, part.k):
                rows, keys = (entry, group, block.rows), (entry, kv_head, block.keys)
                d_out, d_lse = (np.where(block.lse == -np.inf, 0.0, x[rows]) for x in (self.d_out, self.d_lse))
                terms = terms_of(_Step(part, block, d_out, d_lse))
                totals["dq"][rows] += terms["dq"] * of_q
                totals["dk"][keys] += terms["dk"].sum(axis=0) * of_k
                totals["dv"][keys] += terms["dv"].sum(axis=0) * of_v
                if (d_mask := totals.get("d_mask")) is not None:
                    _add(d_mask[(None,) * (4 - d_mask.ndim)], (*rows, block.keys), terms["d_mask"])
                if (d_sinks := totals.get("d_sinks")) is not None:
                    by_head = d_sinks.reshape(1, 1) if d_sinks.size == 1 else np.atleast_2d(d_sinks)
                    _add(by_head, (entry, group), terms["d_sinks"].sum(axis=(1, 2)))
        return totals

    def in_16_bits(self, dtype: np.dtype[np.generic]) -> tuple[ByName, ByName]:
        rounded = partial(nearest, dtype=dtype)

        def squared_errors(step: _Step) -> ByName:
            exact, narrow = step.gradients(), step.gradients(rounded)
            errors = {name: (narrow[name] - exact[name]) ** 2 for name in exact}
            return errors | {name: np.zeros_like(errors[name]) for name in ("dq", "dk", "dv")}

        totals = self.total(lambda step: step.gradients(rounded))
        return {name: rounded(total) for name, total in totals.items()}, self.total(squared_errors, power=2)


def attention_backward(
    d_out: Array, q: Array, k: Array, v: Array, *, d_lse: ArrayLike | None = None, **options: Unpack[Options]
) -> Gradients:
    """The gradients of `Σ d_out · out + Σ d_lse · lse`, which `gfxforge.ops.attention_backward` should give.

    A row that sees no key adds nothing to any of them, whatever its `d_out` and `d_lse` hold.
    """
    rows = (*q.shape[:-1], 1)
    if d_out.shape != (*rows[:-1], v.shape[-1]) or (d_lse is not None and np.shape(d_lse) != rows):
        raise ValueError(f"d_out and d_lse must have the shapes {(*rows[:-1], v.shape[-1])} and {rows}")
    shapes = {"dq": q.shape, "dk": k.shape, "dv": v.shape}
    if (mask := options.get("mask")) is not None and np.asarray(mask).dtype != np.bool_:
        shapes["d_mask"] = np.shape(mask)
    if (sinks := options.get("sinks")) is not None:
        shapes["d_sinks"] = np.shape(sinks)
    call = _Call(list(parts(q, k, v, options)), widen(d_out), np.zeros(rows) if d_lse is None else widen(d_lse), shapes)
    values, terms = call.total(_Step.gradients), call.total(_Step.terms, power=2)
    return Gradients(values, terms, q.dtype, cache(partial(call.in_16_bits, q.dtype)))
