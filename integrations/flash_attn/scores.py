"""flash-attn's score options in our terms."""

from typing import NamedTuple, TypedDict

import torch

from ...ops import options
from ...ops.plans.fields import Options


class Keywords(TypedDict):
    scale: float
    diagonal: str
    window: tuple[int, int]
    softcap: float
    alibi_slopes: torch.Tensor | None


class Scores(NamedTuple):
    scale: float
    window: tuple[int, int]  # aligned bottom-right; a causal mask is a right bound of 0
    softcap: float
    slopes: torch.Tensor | None  # float32 [batch, head]

    @classmethod
    def of(
        cls,
        q: torch.Tensor,
        batch: int,
        alibi_slopes: torch.Tensor | None,
        softmax_scale: float,
        is_causal: bool,
        window_size_left: int,
        window_size_right: int,
        softcap: float,
    ) -> "Scores":
        """Any negative bound or cap means none."""
        left = max(options.whole("window_size_left", window_size_left), -1)
        right = max(options.whole("window_size_right", window_size_right), -1)
        return cls(
            options.number("softmax_scale", softmax_scale),
            (left, 0 if is_causal else right),
            options.softcap(max(options.number("softcap", softcap), 0.0)),
            None if alibi_slopes is None else _slopes(alibi_slopes, q, batch),
        )

    @property
    def keywords(self) -> Keywords:
        """For the operations of `gfxforge.ops`."""
        return Keywords(
            scale=self.scale,
            diagonal="bottom_right",
            window=self.window,
            softcap=self.softcap,
            alibi_slopes=self.slopes,
        )

    @property
    def chosen(self) -> Options:
        """For their plans."""
        return Options(scale=self.scale, softcap=self.softcap, window=self.window, bottom_right=True)


def _slopes(slopes: torch.Tensor, q: torch.Tensor, batch: int) -> torch.Tensor:
    heads = q.shape[-2]
    if not isinstance(slopes, torch.Tensor) or slopes.dtype != torch.float32 or slopes.device != q.device:
        raise ValueError(f"alibi_slopes must be a float32 tensor on {q.device}")
    if slopes.shape not in ((heads,), (batch, heads)):
        raise ValueError(f"alibi_slopes must have the shape {(heads,)} or {(batch, heads)}, not {tuple(slopes.shape)}")
    return slopes.expand(batch, heads)
