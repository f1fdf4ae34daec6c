"""A call with dropout, packed sequences or gradients, and the packed cases that both passes take."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ....compiler.language import DType
from ... import reference
from ...cases import Array, Draws
from ...reference import Gradients, Reference
from .layouts import backwards, outermost
from .scores import RATIO, tokens_for

SEED = 0xFEDC_BA98_7654_3210


def _tokens_first(array: Array) -> Array:
    return array.squeeze(0).swapaxes(0, 1)


@dataclass(frozen=True)
class Case:
    """Tensors are [batch, head, token, column]. With `starts`, they have one batch entry, of packed sequences."""

    name: str
    q: Array
    k: Array
    v: Array
    d_out: Array
    options: Mapping[str, Any] = field(default_factory=dict)  # of `attention`
    d_lse: Array | None = None
    starts: tuple[Array, Array] | None = None
    layout: Callable[[Array], Array] = np.asarray  # of the four tensors, and so of the output and the gradients
    is_exact: bool = False  # whether nothing but the gradients themselves is rounded to 16 bits
    needs_no_out: bool = False  # whether the kernel must find D without the output

    @classmethod
    def drawn(cls, name: str, draws: Draws, dtype: DType, q_shape: tuple[int, ...], k_shape: tuple[int, ...]) -> "Case":
        q, k, v, d_out = (draws.normal(dtype, *shape) for shape in (q_shape, k_shape, k_shape, q_shape))
        return cls(name, q, k, v, d_out)

    @property
    def tensors(self) -> tuple[Array, Array, Array, Array]:
        return self.q, self.k, self.v, self.d_out

    def given(self, d_lse: Array | None = None, **options: object) -> "Case":
        return replace(self, options={**self.options, **options}, d_lse=self.d_lse if d_lse is None else d_lse)

    def cut(self, head_dim: int, head_dim_v: int | None = None) -> "Case":
        """Narrower heads. The emulator faults on any access to the columns that are left."""
        q, k = (each[..., :head_dim] for each in (self.q, self.k))
        v, d_out = (each[..., : head_dim_v or head_dim] for each in (self.v, self.d_out))
        return replace(self, q=q, k=k, v=v, d_out=d_out)

    def laid_out(self, layout: Callable[[Array], Array]) -> "Case":
        q, k, v, d_out = map(layout, self.tensors)
        return replace(self, q=q, k=k, v=v, d_out=d_out, layout=layout)

    def backwards(self) -> "Case":
        """With every negative stride that an object with wide loads takes."""
        k, v = (backwards(each, 0, 1) for each in (self.k, self.v))
        return replace(self.laid_out(lambda x: backwards(x, 0, 1, 2)), k=k, v=v)

    def forward(self) -> Reference:
        if self.starts is None:
            return reference.attention(self.q, self.k, self.v, **self.options)
        q, k, v, _ = map(_tokens_first, self.tensors)
        return reference.varlen_attention(q, k, v, *self.starts, **self.options).view(lambda x: x.swapaxes(0, 1)[None])

    def backward(self) -> Gradients:
        if self.starts is None:
            return reference.attention_backward(self.d_out, self.q, self.k, self.v, d_lse=self.d_lse, **self.options)
        (q, k, v, d_out), d_lse = map(_tokens_first, self.tensors), self.d_lse
        packed = reference.varlen_attention_backward(
            d_out, q, k, v, *self.starts, d_lse=None if d_lse is None else _tokens_first(d_lse), **self.options
        )
        return replace(packed.view(lambda name, x: x if name == "d_sinks" else x.swapaxes(0, 1)[None]), token_axis=2)


def packed_cases(
    make: Callable[[str, int, int, int, int], Case], draws: Draws, block_rows: int, block_keys: int
) -> Iterator[Case]:
    """Sequences with no query, with no key, with neither, and of more than a block. Unused tokens hold NaN."""
    q_rooms = [0, 5, tokens_for(block_rows) + 1, 0, 4, 1, 0]
    kv_rooms = [3, 0, block_keys + 2, 0, 9, 11, 0]
    sequences = len(q_rooms), 2 * RATIO
    for name, uncovered, used in (("packed sequences", 0, 0), ("packed sequences, partly used, with dropout", 2, 1)):
        q_starts, kv_starts = np.cumsum([uncovered, *q_rooms]), np.cumsum([2 * uncovered, *kv_rooms])
        q_lens, kv_lens = (np.maximum(np.array(rooms) - used, 0) for rooms in (q_rooms, kv_rooms))
        rows, keys = (q_starts, q_lens), (kv_starts, kv_lens)
        case = make(name, 1, 2, q_starts[-1] + 2 * uncovered, kv_starts[-1] + uncovered)
        for tensor, (starts, lengths) in zip(case.tensors, (rows, keys, keys, rows), strict=True):
            place = np.arange(tensor.shape[2])[:, None] - starts[:-1]
            tensor[:, :, ~((place >= 0) & (place < lengths)).any(1)] = np.nan
        if not used:
            case = replace(case, starts=(q_starts.astype(np.int32), backwards(kv_starts)))
            yield case.laid_out(lambda x: outermost(x, 2)).given(causal="bottom_right")
            continue
        yield replace(case.backwards(), starts=(backwards(q_starts), kv_starts.astype(np.int32))).given(
            d_lse=draws.normal(None, *case.q.shape[:3], 1),
            q_lens=q_lens.astype(np.int32),
            kv_lens=kv_lens,
            sinks=draws.normal(None, *sequences),
            alibi_slopes=draws.uniform(0.01, 0.05, *sequences),
            dropout=0.25,
            seed=SEED,
        )
