"""What flash-attn's own tests leave out of `fwd_kvcache`. A subclass's `where` fixture is a torch device."""

import mmap

import pytest
import torch

from gfxforge.integrations.flash_attn import checks
from tests.integrations.flash_attn_behaviour import Tensors
from tests.integrations.flash_attn_calls import assert_forward, fwd_kvcache, reference, rotated


class CacheBehaviour(Tensors):
    def caches(self, layout):
        """Four entries of 24 keys and 2 heads, holding NaN."""
        heads_first = self.nan(2, 4, 2, 24, 64).transpose(2, 3)
        return {
            "plain": self.nan(2, 4, 24, 2, 64),
            "packed": self.nan(4, 24, 2, 2, 64).unbind(2),
            "heads first": heads_first,
            "odd stride": self.nan(2, 4, 24 * 128 + 8)[..., 8:].unflatten(-1, (24, 2, 64)),
            "unlike": (self.nan(4, 24, 2, 64), heads_first[0]),
        }[layout]

    @pytest.mark.parametrize(
        ("layout", "entries", "skipped", "options"),
        [
            ("plain", None, None, {"is_causal": True}),
            ("plain", [3, 0], None, {}),
            ("packed", [3, 0], [4, 0], {"is_causal": True}),
            ("heads first", None, [9, 2], {"window_size_left": 5, "softcap": 3.0}),
            ("odd stride", [1, 3], [0, 1], {}),
            ("unlike", [2, 1], [4, 1], {"is_causal": True}),
        ],
    )
    @pytest.mark.parametrize("interleaved", [False, True])
    def test_a_step_reads_and_writes_only_its_own_keys(self, layout, entries, skipped, options, interleaved):
        (k_cache, v_cache), before = self.caches(layout), [21, 2]
        spans = list(zip(entries or [0, 1], skipped or [0, 0], before, strict=True))
        for entry, first, end in spans:
            k_cache[entry, first:end], v_cache[entry, first:end] = self.normal(2, end - first, 2, 64)
        q, (k, v), (cos, sin) = self.normal(2, 3, 4, 64), self.normal(2, 2, 3, 2, 64), self.normal(2, 24, 16) / 2
        slopes, want_k, want_v = self.slopes(2, 4) if interleaved else None, k_cache.clone(), v_cache.clone()
        tables = self.ints(before), cos, sin, entries and self.ints(entries), skipped and self.ints(skipped), None
        given = self.nan(*q.shape)
        rest = {"is_rotary_interleaved": interleaved, "num_splits": 2 * interleaved, **options}
        out, lse = fwd_kvcache(q, k_cache, v_cache, k, v, *tables, slopes, given, **rest)
        assert out is given
        for i, (entry, first, end) in enumerate(spans):
            positions = [end, end + 1, end + 2]
            want_k[entry, positions], want_v[entry, positions] = rotated(k[i], positions, cos, sin, interleaved), v[i]
            turned = rotated(q[i], positions if options else [end] * 3, cos, sin, interleaved)
            keys = want_k[entry, first : end + 3], want_v[entry, first : end + 3]
            assert_forward(out[i], lse[i], reference(turned, *keys, slopes[i] if interleaved else None, **options))
        torch.testing.assert_close(k_cache, want_k, rtol=1e-3, atol=1e-6, equal_nan=True)
        torch.testing.assert_close(v_cache, want_v, rtol=0, atol=0, equal_nan=True)

    def test_an_empty_sequence_has_an_lse_of_plus_infinity(self):
        q, cache = self.normal(2, 1, 2, 64), self.normal(2, 8, 2, 64)
        for entries in (None, self.ints([1, 0])):
            out, lse = fwd_kvcache(q, cache, cache, cache_seqlens=self.ints([0, 8]), cache_batch_idx=entries)
            assert not out[0].any() and lse[0].isposinf().all() and lse[1].isfinite().all()

    @pytest.mark.parametrize("table", [None, [[0, 1], [2, 3]]])
    def test_appending_to_a_full_cache_overwrites_nothing_else(self, table, monkeypatch):
        """Each sequence has room for 8 keys, and the first gets 7 + 2. Only the host's lengths can be checked."""
        caches, q, new = self.normal(2, 2, 8, 2, 64), self.normal(2, 1, 2, 64), self.normal(2, 2, 2, 2, 64)
        want, pages = caches.clone(), caches.view(2, 4, 4, 2, 64) if table else caches
        tables = {"cache_seqlens": self.ints([7, 3]), "block_table": table and self.ints(table)}
        if self.where == "cpu":
            with pytest.raises(ValueError, match="the cache is full"):
                fwd_kvcache(q, *pages, *new, **tables)
            assert caches.equal(want)
            monkeypatch.setattr(checks, "on_host", lambda tensor: None)  # as on a GPU
        out, lse = fwd_kvcache(q, *pages, *new, **tables)
        want[:, 0, 7], want[:, 1, 3:5] = new[:, 0, 0], new[:, 1]
        assert caches.equal(want)
        for i, length in enumerate([8, 5]):
            assert_forward(out[i], lse[i], reference(q[i], *want[:, i, :length]))

    @pytest.mark.parametrize("tables", [{}, {"cache_batch_idx": [4, 3, 2, 1, 0]}, {"cache_leftpad": [1] * 5}], ids=str)
    def test_a_batch_stride_of_2_to_the_30(self, tables):
        """In 32 bits, entry 4 would land on entry 0."""
        size = (4 << 30) + 2048
        if self.where == "cpu":  # only the pages that are touched take memory
            flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | getattr(mmap, "MAP_NORESERVE", 0x4000)
            memory = torch.frombuffer(mmap.mmap(-1, 2 * size, flags), dtype=torch.float16)
        else:
            memory = torch.empty(size, dtype=torch.float16, device=self.where)
        caches = memory.as_strided((2, 5, 8, 2, 64), (1024, 1 << 30, 128, 64, 1))
        want, q, new = self.normal(*caches.shape), self.normal(5, 1, 2, 64), self.normal(2, 5, 1, 2, 64)
        caches.copy_(want)
        given = {name: self.ints(values) for name, values in tables.items()}
        out, lse = fwd_kvcache(q, *caches, *new, self.ints([6] * 5), **given)
        for i, entry in enumerate(tables.get("cache_batch_idx", range(5))):
            want[:, entry, 6] = new[:, i, 0]
            assert_forward(out[i], lse[i], reference(q[i], *want[:, entry, int("cache_leftpad" in tables) : 7]))
        assert caches.equal(want)

    def test_a_gradient_is_refused_when_it_is_asked_for(self):
        q, cache = self.normal(1, 1, 2, 64).requires_grad_(), self.normal(1, 8, 2, 64)
        out, lse = fwd_kvcache(q, cache, cache)
        assert_forward(out[0], lse[0], reference(q[0], cache[0], cache[0]))
        with pytest.raises(ValueError, match="has no gradient"):
            out.sum().backward()
