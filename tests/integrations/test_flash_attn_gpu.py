"""flash-attn's five functions on a real GPU."""

import pytest
import torch

from tests.integrations.flash_attn_behaviour import Tensors, TrainingBehaviour
from tests.integrations.flash_attn_cache_behaviour import CacheBehaviour
from tests.integrations.flash_attn_calls import bwd, fwd, fwd_kvcache, varlen_bwd, varlen_fwd

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU that torch can use")


@pytest.fixture
def where():
    return "cuda"


class TestOnGpu(TrainingBehaviour, CacheBehaviour):
    pass


class TestGraphs(Tensors):
    def test_every_function_can_be_captured_and_so_never_waits_for_the_host(self):
        x, caches, (cos, sin) = self.normal(2, 8, 2, 64), self.normal(2, 2, 32, 2, 64), self.normal(2, 32, 16)
        lengths, entries, starts, slopes = self.ints([5, 9]), self.ints([1, 0]), self.ints([0, 3, 8]), self.slopes(2)
        options = {"alibi_slopes": slopes, "is_causal": True}
        packed = {"cu_seqlens_q": starts, "cu_seqlens_k": starts, "max_seqlen_q": 5, "max_seqlen_k": 5, **options}

        def step():
            out, lse, _, state = fwd(x, x, x, p_dropout=0.5, **options)
            dq = bwd(x, x, x, x, out, lse, p_dropout=0.5, rng_state=state, **options)[0]
            packed_out, lse, _, _ = varlen_fwd(x[0], x[0], x[0], leftpad_k=entries, zero_tensors=True, **packed)
            packed_dq = varlen_bwd(x[0], x[0], x[0], x[0], packed_out, lse, **packed)[0]
            return out, dq, packed_dq, fwd_kvcache(x, *caches, x, x, lengths, cos, sin, entries, entries, **options)[0]

        step()  # compiles and loads the kernels
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            captured = step()
        lengths += 3
        torch.manual_seed(1)
        graph.replay()
        torch.manual_seed(1)
        assert all(one.equal(other) for one, other in zip(captured, step(), strict=True))
        first = captured[0].clone()
        graph.replay()
        assert not captured[0].equal(first)
