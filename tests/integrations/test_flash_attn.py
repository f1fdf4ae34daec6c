"""flash-attn's five functions on the emulator. tests/programs/ runs them under flash-attn itself."""

# needs: objects

import pytest
import torch

from tests.integrations.flash_attn_behaviour import TrainingBehaviour
from tests.integrations.flash_attn_cache_behaviour import CacheBehaviour
from tests.integrations.flash_attn_calls import bwd, fwd, fwd_kvcache, varlen_bwd, varlen_fwd


@pytest.fixture
def where(monkeypatch):
    monkeypatch.setenv("GFXFORGE_DEVICE", "emulator:gfx942")
    return "cpu"


class TestEmulated(TrainingBehaviour, CacheBehaviour):
    pass


X, LSE = torch.ones(2, 4, 2, 64, dtype=torch.float16), torch.zeros(2, 2, 4)
STARTS, TWO = torch.tensor([0, 2, 4], dtype=torch.int32), torch.tensor([1, 0], dtype=torch.int32)
PACKED = {"cu_seqlens_q": STARTS, "cu_seqlens_k": STARTS, "max_seqlen_q": 2, "max_seqlen_k": 2}


@pytest.mark.parametrize(
    ("message", "function", "tensors", "keywords"),
    [
        ("q must be float16 or bfloat16", fwd, [X.float()] * 3, {}),
        (r"k must have the axes \[batch, seqlen", fwd, (X, X[0], X), {}),
        ("v must have the shape", fwd, (X, X, X[..., :32]), {}),
        ("out must be torch.float16", fwd, (X, X, X, X.float()), {}),
        ("alibi_slopes must have the shape", fwd, (X, X, X), {"alibi_slopes": torch.ones(1)}),
        ("p_dropout must be below 1", fwd, (X, X, X), {"p_dropout": 1.0}),
        ("return_softmax needs a p_dropout", fwd, (X, X, X), {"return_softmax": True}),
        ("gen must be a torch.Generator", fwd, (X, X, X), {"p_dropout": 0.5, "gen": 7}),
        ("needs the forward pass's rng_state", bwd, (X, X, X, X, X, LSE), {"p_dropout": 0.5}),
        ("softmax_lse must have the shape", bwd, (X, X, X, X, X, LSE.mT), {}),
        ("dk must have the shape", bwd, (X, X, X, X, X, LSE), {"dk": X[:1]}),
        ("dk shares memory with dq", bwd, (X, X, X, X, X, LSE, *[torch.empty_like(X)] * 2), {}),
        ("cu_seqlens_k must have the shape", varlen_fwd, [X[0]] * 3, PACKED | {"cu_seqlens_k": TWO}),
        (
            "p_dropout cannot go with",
            varlen_fwd,
            (X[0], X, X),
            PACKED | {"block_table": TWO[:, None], "p_dropout": 0.5},
        ),
        (
            "leftpad_k cannot go with",
            varlen_fwd,
            (X[0], X, X),
            PACKED | {"block_table": TWO[:, None], "leftpad_k": TWO},
        ),
        ("block_table has no gradient", varlen_bwd, (X[0], X[0], X, X, X[0], LSE[0]), PACKED),
    ],
)
def test_bad_calls_are_refused_by_name(where, message, function, tensors, keywords):
    with pytest.raises(ValueError, match=message):
        function(*tensors, **keywords)


@pytest.mark.parametrize(
    ("message", "keywords"),
    [
        ("k, v and cache_seqlens must all be given", {"cache_seqlens": None}),
        ("k must have the shape", {"k": X[:, :1, :1]}),
        ("cache_seqlens must be an int32", {"cache_seqlens": TWO.float()}),
        ("cache_batch_idx must lie between 0 and 1", {"cache_batch_idx": TWO + 1}),
        ("cache_batch_idx cannot go with block_table", {"cache_batch_idx": TWO, "block_table": TWO[:, None]}),
        ("must be given together", {"rotary_cos": X[0, :, 0, :8]}),
        ("rotary_cos has 3 positions", {"rotary_cos": X[0, :3, 0, :8], "rotary_sin": X[0, :3, 0, :8]}),
        ("need k and v", {"k": None, "v": None, "rotary_cos": X[0, :, 0, :8], "rotary_sin": X[0, :, 0, :8]}),
        ("alibi_slopes must be a float32", {"alibi_slopes": TWO}),
        ("num_splits must be an integer", {"num_splits": 1.5}),
    ],
)
def test_a_refused_step_leaves_the_cache_alone(where, message, keywords):
    caches = torch.zeros(2, *X.shape, dtype=X.dtype)
    with pytest.raises(ValueError, match=message):
        fwd_kvcache(X[:, :1], *caches, **({"k": X[:, :1], "v": X[:, :1], "cache_seqlens": TWO} | keywords))
    assert not caches.any()
