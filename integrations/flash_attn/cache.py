"""Where a sequence's keys lie in one of flash-attn's KV caches."""

import math
from typing import NamedTuple

import torch

from . import checks

_MOST_PAGES = 1 << 31


class Cache(NamedTuple):
    """A cache without a block table is one page for each batch entry."""

    k: torch.Tensor  # [page, row, head, column]
    v: torch.Tensor
    table: torch.Tensor | None  # [sequence, page]; None if sequence `i` is page `i`

    @classmethod
    def of(
        cls,
        q: torch.Tensor,
        k: torch.Tensor,
        v: torch.Tensor,
        cache_batch_idx: torch.Tensor | None,
        block_table: torch.Tensor | None,
    ) -> "Cache":
        batch = len(q)
        checks.inputs(checks.BATCHED if block_table is None else checks.PAGED, q, k_cache=k, v_cache=v)
        checks.shape("k_cache", k, (*k.shape[:3], q.shape[3]))
        checks.shape("v_cache", v, k.shape)
        if not k.shape[2] or q.shape[2] % k.shape[2]:
            raise ValueError(f"the {q.shape[2]} heads of q are no multiple of the {k.shape[2]} heads of k_cache")
        checks.indices("block_table", block_table, q, batch, -1)
        checks.indices("cache_batch_idx", cache_batch_idx, q, batch, most=len(k) - 1)
        if cache_batch_idx is not None:
            if block_table is not None:
                raise ValueError("cache_batch_idx cannot go with block_table, which names each sequence's pages")
            return cls(k, v, cache_batch_idx[:, None])
        if block_table is not None:
            return cls(k, v, block_table)
        if len(k) < batch:
            raise ValueError(f"k_cache has {len(k)} batch entries, and q has {batch}")
        return cls(k[:batch], v[:batch], None)

    @property
    def room(self) -> int:
        """The keys that a sequence can have."""
        return self.k.shape[1] * (1 if self.table is None else self.table.shape[1])

    def slots(self, positions: torch.Tensor) -> torch.Tensor:
        """`append_kv`'s slots for positions [sequence, token]. One beyond the sequence's room is -1, and so skipped."""
        if not self.room:
            return torch.full_like(positions, -1)
        inside = positions.clamp(0, self.room - 1)
        pages, rows = self._locate(inside)
        return torch.where(inside == positions, pages * self.k.shape[1] + rows, -1)

    def without_first(self, skipped: torch.Tensor) -> "Cache":
        """The same memory as pages of one row, with a table that leaves out the first keys of each sequence."""
        if not self.k.numel():
            return self
        k, v = self.k, self.v
        if _steps(k) != _steps(v) or _single_rows(k) > _MOST_PAGES:  # one table must serve both
            k, v = k.contiguous(), v.contiguous()
        positions = (skipped[:, None] + torch.arange(self.room, device=skipped.device)).clamp_(0, self.room - 1)
        (pages, rows), (page_step, row_step) = self._locate(positions), _steps(k)
        return Cache(_as_single_rows(k), _as_single_rows(v), pages * page_step + rows * row_step)

    def _locate(self, positions: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        if self.table is None:
            return torch.arange(len(positions), device=positions.device)[:, None], positions
        page_size = self.k.shape[1]
        return self.table.gather(1, positions // page_size).long(), positions % page_size


def _unit(cache: torch.Tensor) -> int:
    """Every row starts at a multiple of this many elements."""
    return math.gcd(*cache.stride()[:2]) or 1


def _steps(cache: torch.Tensor) -> tuple[int, int]:
    return cache.stride(0) // _unit(cache), cache.stride(1) // _unit(cache)


def _single_rows(cache: torch.Tensor) -> int:
    return 1 + sum((size - 1) * step for size, step in zip(cache.shape[:2], _steps(cache), strict=True))


def _as_single_rows(cache: torch.Tensor) -> torch.Tensor:
    return cache.as_strided((_single_rows(cache), 1, *cache.shape[2:]), (_unit(cache), 0, *cache.stride()[2:]))
