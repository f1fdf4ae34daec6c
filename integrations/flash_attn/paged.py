"""Packed queries over pages, with flash-attn's scores."""

import torch

from ...kernels.attention.config import SERVER
from ...ops.plans import paged
from .scores import Scores

# vLLM's ALiBi is signed and the same for every sequence, and its objects leave unaligned heads to the scalar kernel.
_PLAIN = SERVER._replace(vllm=False)


def attend(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    out: torch.Tensor,
    lse: torch.Tensor,
    batch: tuple[torch.Tensor, torch.Tensor, torch.Tensor],
    longest: tuple[int, int],
    scores: Scores,
    splits: int | None = None,
) -> None:
    """Fills `out` [token, head, column] and `lse` [head, token]. `batch` is q's starts, K's lengths and its pages."""
    parts = SERVER if scores.slopes is None and q.shape[-1] % 8 == 0 else _PLAIN
    chosen = scores.chosen._replace(parts=parts, longest=paged.hints(*longest), splits=splits)
    tables = None if scores.slopes is None else paged.Tables(slopes=scores.slopes)
    paged.unified_attention(q, k, v, out, lse.T[..., None], batch, tables, chosen, None)
