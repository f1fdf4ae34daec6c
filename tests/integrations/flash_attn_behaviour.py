"""What flash-attn's own tests leave out of training. A subclass's `where` fixture is a torch device."""

import math
from itertools import pairwise

import pytest
import torch

from tests.integrations.flash_attn_calls import (
    assert_forward,
    assert_gradients,
    bwd,
    fwd,
    gradients,
    reference,
    varlen_bwd,
    varlen_fwd,
)

MASKS = [{}, {"is_causal": True}, {"is_causal": True, "window_size_left": 3, "softcap": 2.0}, {"window_size_right": 1}]


class Tensors:
    @pytest.fixture(autouse=True)
    def _seeded(self, where):
        torch.manual_seed(0)
        self.where = where

    def normal(self, *shape):
        return torch.randn(shape).half().to(self.where)

    def nan(self, *shape):
        return torch.full(shape, math.nan, dtype=torch.float16, device=self.where)

    def ints(self, values):
        return torch.tensor(values, dtype=torch.int32, device=self.where)

    def slopes(self, *shape):
        return (torch.rand(shape) / 2).to(self.where)


class TrainingBehaviour(Tensors):
    @pytest.mark.parametrize("options", MASKS, ids=str)
    @pytest.mark.parametrize("keys", [7, 20])
    def test_a_batch_with_alibi_into_packed_views(self, options, keys):
        """With 7 keys, the first queries see none under most of these masks."""
        (q, dout), kv, slopes = self.normal(2, 2, 12, 4, 64), self.normal(2, keys, 2, 2, 64), self.slopes(2, 4)
        (k, v), outs, dkv = kv.unbind(2), self.nan(2, 12, 3, 4, 64), self.nan(*kv.shape)
        out, lse, _, _ = fwd(q, k, v, outs[:, :, 0], slopes, **options)
        *got, softmax_d = bwd(dout, q, k, v, out, lse, outs[:, :, 2], *dkv.unbind(2), slopes, **options)
        assert [each.data_ptr() for each in (out, *got)] == [
            x.data_ptr() for x in (outs, outs[:, :, 2], *dkv.unbind(2))
        ]
        assert outs[:, :, 1].isnan().all() and lse.is_contiguous()
        for i in range(2):
            assert_forward(outs[i, :, 0], lse[i], reference(q[i], k[i], v[i], slopes[i], **options))
            want = gradients(dout[i], q[i], k[i], v[i], slopes[i], **options)
            assert_gradients((outs[i, :, 2], *dkv[i].unbind(1)), want)
        exact = torch.stack([reference(q[i], k[i], v[i], slopes[i], **options)[0] for i in range(2)])
        over_few_keys = keys == 7 or "window_size_left" in options  # where O is taken before its rounding
        sums = (dout.double() * (exact if over_few_keys else out)).sum(-1).transpose(1, 2).float()
        sums = torch.nn.functional.pad(sums, (0, 116))
        torch.testing.assert_close(softmax_d, sums, rtol=1e-4, atol=1e-4)

    def test_a_gradient_need_not_be_aligned_like_its_input(self):
        (q, k, v, dout), memory = self.normal(4, 1, 5, 1, 64), self.nan(1, 5, 1, 67)
        out, lse, _, _ = fwd(q, k, v)
        got = bwd(dout, q, k, v, out, lse, dk=memory[..., 1:65])[:3]
        assert_gradients([each[0] for each in got], gradients(dout[0], q[0], k[0], v[0]))
        assert memory[..., 0].isnan().all() and memory[..., 65:].isnan().all()

    def test_no_keys_at_all(self):
        q, k = self.normal(1, 3, 2, 64), self.normal(1, 0, 2, 64)
        out, lse, _, _ = fwd(q, k, k)
        assert not out.any() and lse.isposinf().all()
        assert not bwd(q, q, k, k, out, lse, self.nan(*q.shape))[0].any()

    def test_results_have_the_strides_that_flash_attn_promises_to_the_compiler(self):
        for q in (self.normal(5, 2, 3, 64).transpose(0, 1), self.normal(2, 3, 5, 64).transpose(1, 2)):
            out, lse, _, _ = fwd(q, q, q)
            assert out.stride() == q.stride()
            assert_forward(out[1], lse[1], reference(q[1], q[1], q[1]))

    def test_dropout_follows_its_generator_and_its_state(self):
        q, k, v, dout = self.normal(4, 1, 24, 2, 64)
        gen, default = torch.Generator(self.where).manual_seed(7), torch.get_rng_state()
        out, lse, s_dmask, state = fwd(q, k, v, p_dropout=0.25, return_softmax=True, gen=gen)
        assert not fwd(q, k, v, p_dropout=0.25, gen=gen)[0].equal(out)
        assert fwd(q, k, v, p_dropout=0.25, gen=gen.manual_seed(7))[0].equal(out)
        assert torch.get_rng_state().equal(default) and s_dmask.shape == (1, 2, 128, 128)

        kept = (s_dmask[0, :, :24, :24] > 0) / 0.75
        assert_forward(out[0], lse[0], reference(q[0], k[0], v[0], None, kept))
        for source in ({"rng_state": state}, {"gen": gen.manual_seed(7)}):
            *got, softmax_d = bwd(dout, q, k, v, out, lse, p_dropout=0.25, **source)
            assert_gradients([each[0] for each in got], gradients(dout[0], q[0], k[0], v[0], None, kept))
        sums = (dout.float() * out).sum(-1).transpose(1, 2)
        torch.testing.assert_close(softmax_d[..., :24], 0.75 * sums, rtol=1e-4, atol=1e-4)

    @pytest.mark.parametrize("options", MASKS[:3], ids=str)
    def test_packed_sequences_that_leave_tokens_over(self, options):
        """The second has keys and no queries, and the third more queries than keys."""
        q_starts, kv_starts = [0, 5, 5, 14], [0, 9, 12, 16]
        (q, dout), (k, v), slopes = self.normal(2, 17, 4, 64), self.normal(2, 18, 2, 64), self.slopes(3, 4)
        batch = {"cu_seqlens_q": self.ints(q_starts), "cu_seqlens_k": self.ints(kv_starts), "alibi_slopes": slopes}
        batch |= {"max_seqlen_q": 9, "max_seqlen_k": 9, "zero_tensors": True, **options}
        out, lse, _, _ = varlen_fwd(q, k, v, self.nan(*q.shape), **batch)
        dq, dkv = self.nan(*q.shape), self.nan(18, 2, 2, 64)
        softmax_d = varlen_bwd(dout, q, k, v, out, lse, dq, *dkv.unbind(1), **batch)[3]
        sums = torch.zeros(4, 17 + 3 * 128, device=self.where)
        for i in (0, 2):
            rows, keys = slice(*q_starts[i : i + 2]), slice(*kv_starts[i : i + 2])
            exact = reference(q[rows], k[keys], v[keys], slopes[i], **options)
            assert_forward(out[rows], lse[:, rows], exact)
            want = gradients(dout[rows], q[rows], k[keys], v[keys], slopes[i], **options)
            assert_gradients((dq[rows], *dkv[keys].unbind(1)), want)
            sums[:, 128 * i :][:, rows] = (dout[rows] * exact[0]).sum(-1).T
        assert not any(each.any() for each in (out[14:], dq[14:], dkv[9:12], dkv[16:]))
        assert lse[:, 14:].isneginf().all() and lse.is_contiguous()
        torch.testing.assert_close(softmax_d, sums, rtol=1e-4, atol=1e-4)

    @pytest.mark.parametrize(("used", "skipped"), [([6, 9], None), (None, [3, 11]), ([6, 9], [2, 5])])
    def test_seqused_k_and_leftpad_k_hide_keys_unread(self, used, skipped):
        q, (k, v), slopes = self.normal(7, 2, 64), self.nan(2, 21, 2, 64), self.slopes(2)
        spans = [slice(s + a, s + b) for s, a, b in zip([0, 10], skipped or [0, 0], used or [10, 11], strict=True)]
        for keys in spans:
            k[keys], v[keys] = self.normal(2, *k[keys].shape)
        tables = [each and self.ints(each) for each in ([0, 3, 7], [0, 10, 21], used, skipped)]
        out, lse, _, _ = varlen_fwd(q, k, v, None, *tables, None, slopes, 4, 11, is_causal=True)
        for rows, keys in zip((slice(3), slice(3, 7)), spans, strict=True):
            assert_forward(out[rows], lse[:, rows], reference(q[rows], k[keys], v[keys], slopes, is_causal=True))

    @pytest.mark.parametrize("options", MASKS[:2], ids=str)
    def test_packed_queries_over_pages_with_alibi(self, options):
        q, (k, v), slopes = self.normal(9, 2, 64), self.normal(2, 5, 8, 1, 64), self.slopes(2, 2)
        starts, used, table = [0, 3, 7], [13, 2], self.ints([[4, 1], [2, 0]])
        tables = self.ints(starts), self.ints([0, 16, 32]), self.ints(used), None, table, slopes
        out, lse, _, _ = varlen_fwd(q, k, v, None, *tables, 4, 13, **options)
        for i, rows in enumerate(slice(*each) for each in pairwise(starts)):
            keys = (each[table[i]].flatten(0, 1)[: used[i]] for each in (k, v))
            assert_forward(out[rows], lse[:, rows], reference(q[rows], *keys, slopes[i], **options))
        assert not out[7:].any()
