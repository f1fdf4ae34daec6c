"""Rotary embeddings of a step's queries and new keys."""

from typing import NamedTuple, TypedDict

import torch

from ...ops import append_kv
from . import checks


class Keywords(TypedDict, total=False):
    positions: torch.Tensor
    cos: torch.Tensor
    sin: torch.Tensor
    rope: str


class Rotary(NamedTuple):
    cos: torch.Tensor  # [position, pair]
    sin: torch.Tensor
    interleaved: bool

    @classmethod
    def of(
        cls, q: torch.Tensor, cos: torch.Tensor | None, sin: torch.Tensor | None, interleaved: bool, room: int
    ) -> "Rotary | None":
        if cos is None and sin is None:
            return None
        if cos is None or sin is None:
            raise ValueError("rotary_cos and rotary_sin must be given together")
        if cos.ndim != 2 or not cos.is_floating_point() or cos.device != q.device:
            raise ValueError(f"rotary_cos must be floats of [seqlen_ro, rotary_dim / 2] on {q.device}")
        checks.like("rotary_sin", sin, cos)
        if 2 * cos.shape[1] > q.shape[-1]:
            raise ValueError(f"rotary_cos has {cos.shape[1]} pairs, and a head has only {q.shape[-1]} columns")
        if len(cos) < max(room, 1):
            raise ValueError(f"rotary_cos has {len(cos)} positions, and the cache has room for {room}")
        return cls(cos, sin, bool(interleaved))

    def at(self, positions: torch.Tensor) -> Keywords:
        """For `append_kv`. It reads float32, and only the rows in use are converted."""
        rows = positions.flatten().clamp(0, len(self.cos) - 1)
        return Keywords(
            positions=torch.arange(len(rows), device=rows.device),
            cos=self.cos[rows].float(),
            sin=self.sin[rows].float(),
            rope="interleaved" if self.interleaved else "half",
        )

    def applied(self, q: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
        """The queries are appended, as if they were keys with an empty V, to a new cache of one page."""
        checks.within("the positions of q in rotary_cos", positions, len(self.cos) - 1)
        tokens, angles = q.flatten(0, 1), self.at(positions)
        page = q.new_empty(1, *tokens.shape)
        append_kv(tokens, tokens[..., :0], page, page[..., :0], angles["positions"], **angles)
        return page.view(q.shape)
