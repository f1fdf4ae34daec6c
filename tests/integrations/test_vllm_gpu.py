"""vLLM's back ends in a captured graph. vLLM must be built for a GPU, so its base classes are stood in for."""

import sys
from importlib import import_module
from types import SimpleNamespace
from unittest import mock

import pytest
import torch

from gfxforge.golden.reference.compare import LIMITS

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

ROWS, SEQUENCES, PAGE, PAGES, HEADS = 12, 4, 16, 40, 8  # the graph's sizes; each sequence has PAGES pages
# Each step's new tokens and total lengths. The first is as at capture, and the others are padded.
STEPS = [([3, 3, 3, 3], [3, 3, 3, 3]), ([1, 1, 1, 0], [600, 17, 4, 0]), ([7, 1, 0, 0], [607, 18, 0, 0])]
MODULES = """platforms config v1.attention.backend v1.attention.backends.mla.prefill.base
    v1.attention.backends.mla.prefill.registry model_executor.layers.attention.mla_attention"""
BASES = """AttentionBackend AttentionImpl AttentionMetadataBuilder MLACommonBackend MLACommonImpl
    MLACommonMetadataBuilder MLAPrefillBackend"""


@pytest.fixture(scope="module")
def plugin():
    base = type("Base", (), {"__init__": lambda self, *_, **fields: vars(self).update(fields)})
    stand_in = mock.MagicMock(**dict.fromkeys(BASES.split(), base))
    stand_in.AttentionType.DECODER, stand_in.current_platform.fp8_dtype = "decoder", lambda: torch.float8_e4m3fn
    import_module("gfxforge.ops")  # what is first imported below is forgotten afterwards
    with mock.patch.dict(sys.modules, {f"vllm.{name}": stand_in for name in MODULES.split()}):
        return SimpleNamespace(
            **{name: import_module(f"gfxforge.integrations.vllm.{name}") for name in ("attention", "mla")}
        )


def replay(step, q, new, stored, window=None):
    """Captures `step` once, and checks its replays. `stored()` gives K and V as [slots, heads, columns]."""
    starts, lengths = (torch.zeros(size, dtype=torch.int32, device="cuda") for size in (SEQUENCES + 1, SEQUENCES))
    table, slots = torch.randperm(SEQUENCES * PAGES).view(SEQUENCES, PAGES).int().cuda(), torch.full((ROWS,), -1).cuda()
    sizes = {"num_actual_tokens": ROWS, "max_query_len": 3, "max_seq_len": PAGE * PAGES, "causal": True}
    batch, graph = SimpleNamespace(query_start_loc=starts, seq_lens=lengths, block_table=table, **sizes), None
    places = (table[:, :, None] * PAGE + torch.arange(PAGE).cuda()).flatten(1).long()
    for counts, totals in STEPS:
        starts[1:], lengths[:] = torch.tensor(counts).cumsum(0), torch.tensor(totals)
        written = torch.cat(
            [row[total - count : total] for row, count, total in zip(places, counts, totals, strict=True)]
        )
        slots.fill_(-1)[: len(written)] = written
        for each in (q, new):
            each.normal_()
        if graph is None:
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):  # with no warm-up, so the kernels load inside it
                out = step(batch, slots)
        graph.replay()
        k, v = stored()
        assert (k[written] - new[: len(written), :, : k.shape[2]]).abs().max() < 0.3  # fp8's rounding
        for row, first, count, total in zip(places, starts.tolist(), counts, totals, strict=False):
            for token in range(count):
                seen = row[: total - count + token + 1][-window if window else 0 :]
                weights = (q[first + token].double() @ k[seen, 0].double().T * 0.05).softmax(-1)
                want, scale = weights @ v[seen, 0].double(), (weights * v[seen, 0].double().norm(dim=-1)).norm(dim=-1)
                limit = LIMITS["bfloat16"] * want.norm(dim=-1).maximum(scale)
                assert ((out[first + token] - want).norm(dim=-1) <= limit).all()


def cache_of(kind, *shape):
    """As vLLM allocates it, and the layer that holds its scales."""
    values = torch.randn(SEQUENCES * PAGES, *shape, device="cuda").to(
        torch.float8_e4m3fn if kind == "fp8" else torch.bfloat16
    )
    layer = SimpleNamespace(_k_scale=torch.tensor(0.5).cuda(), _v_scale=torch.tensor(0.5).cuda())
    return (
        values.view(torch.uint8) if kind == "fp8" else values,
        layer,
        lambda: values.float() * (0.5 if kind == "fp8" else 1),
    )


@pytest.mark.parametrize(("kind", "window"), [("auto", None), ("auto", 40), ("fp8", None)])
def test_attention(plugin, kind, window):
    impl = plugin.attention.GfxforgeImpl(HEADS, 128, 0.05, 1, None, window, kind)
    cache, layer, values = cache_of(kind, 1, PAGE, 256)
    q, new = (torch.empty(ROWS, *shape, dtype=torch.bfloat16, device="cuda") for shape in ((HEADS, 128), (1, 256)))

    def step(batch, slots):
        impl.do_kv_cache_update(layer, *new.chunk(2, -1), cache, slots)
        return impl.forward(layer, q, *new.chunk(2, -1), cache, batch, torch.empty_like(q))

    replay(step, q, new, lambda: values().view(-1, 1, 256).chunk(2, -1), window)


@pytest.mark.parametrize("kind", ["auto", "fp8"])
def test_latent_attention(plugin, kind):
    absent = dict.fromkeys(["alibi_slopes", "sliding_window", "logits_soft_cap"])
    impl = plugin.mla.GfxforgeMLAImpl(**absent, attn_type="decoder", kv_lora_rank=512, scale=0.05)
    cache, layer, values = cache_of(kind, PAGE, 576)
    q, new = (torch.empty(ROWS, heads, 576, dtype=torch.bfloat16, device="cuda") for heads in (HEADS, 1))

    def step(batch, slots):
        impl.do_kv_cache_update(new[:, 0, :512], new[..., 512:], cache, slots, kind, layer._k_scale)
        typed = cache.view(torch.float8_e4m3fn) if kind == "fp8" else cache
        return impl.forward_mqa(q.split([512, 64], -1), typed, SimpleNamespace(decode=batch, causal=True), layer)[0]

    replay(step, q, new, lambda: (latent := values().view(-1, 1, 576), latent[..., :512]))
