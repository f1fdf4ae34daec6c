"""torch tensors, the drop-in SDPA, `enable` and `torch.compile`, on the emulator."""

import logging

import pytest
import torch
from torch.nn import functional

from gfxforge import ops
from gfxforge.runtime import open_device

DEVICE = "emulator:gfx942"
TORCHS_OWN = functional.scaled_dot_product_attention


def normal(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).half()


@pytest.fixture
def launches(monkeypatch):
    monkeypatch.setenv("GFXFORGE_DEVICE", DEVICE)
    before = open_device(DEVICE).launches
    ops.enable()
    ops.enable()
    yield lambda: open_device(DEVICE).launches - before
    ops.disable()
    assert functional.scaled_dot_product_attention is TORCHS_OWN


@pytest.mark.parametrize(
    ("q", "kv", "options"),
    [
        ((5, 64), (9, 64), {}),
        ((3, 5, 64), (3, 9, 64), {"is_causal": True, "scale": 0.3}),
        ((2, 3, 5, 64), (1, 1, 9, 64), {"attn_mask": normal(3, 1, 9)}),
        ((2, 4, 5, 64), (2, 2, 9, 64), {"enable_gqa": True, "attn_mask": normal(2, 1, 5, 9) > -1}),
        ((2, 3, 2, 5, 64), (2, 1, 2, 9, 64), {"attn_mask": normal(3, 1, 5, 9)}),
        ((1, 5, 64), (2, 2, 9, 64), {}),
    ],
)
def test_sdpa_means_what_torchs_does(q, kv, options):
    q, (k, v) = normal(*q), normal(2, *kv)
    wide = {
        key: each.double() if torch.is_tensor(each) and each.is_floating_point() else each
        for key, each in options.items()
    }
    want = TORCHS_OWN(q.double(), k.double(), v.double(), **wide)
    got = ops.scaled_dot_product_attention(q, k, v, **options, device=DEVICE)
    torch.testing.assert_close(got, want.half(), atol=2e-3, rtol=2e-3)


def test_the_result_keeps_the_queries_order_of_axes():
    q = normal(1, 5, 3, 64).transpose(1, 2)
    assert ops.attention(q, q, q, device=DEVICE).transpose(1, 2).is_contiguous()


def test_dropout_gradients_and_unshared_heads_are_refused():
    q = normal(1, 4, 5, 64)
    with pytest.raises(ValueError, match="no dropout"):
        ops.scaled_dot_product_attention(q, q, q, dropout_p=0.1, device=DEVICE)
    with pytest.raises(ValueError, match="enable_gqa"):
        ops.scaled_dot_product_attention(q, q[:, :2], q[:, :2], device=DEVICE)
    trained = q.clone().requires_grad_()
    with pytest.raises(ValueError, match="k needs a gradient"):
        ops.attention(q, trained, q, device=DEVICE)
    with torch.no_grad():
        assert ops.attention(q, trained, q, device=DEVICE).shape == q.shape


def test_enable_takes_what_it_serves_and_hands_back_the_rest(launches, caplog, monkeypatch):
    q = normal(1, 2, 5, 64)
    sdpa, wide, trained = functional.scaled_dot_product_attention, q.float(), q.clone().requires_grad_()
    torch.testing.assert_close(sdpa(q, q, q), TORCHS_OWN(q, q, q), atol=2e-3, rtol=2e-3)
    with torch.autocast("cpu", torch.float16):
        assert sdpa(wide, wide, wide).dtype == torch.float16
    with caplog.at_level(logging.WARNING, "gfxforge"):
        for _ in range(2):
            assert torch.equal(sdpa(wide, wide, wide), TORCHS_OWN(wide, wide, wide))
            assert sdpa(trained, q, q).requires_grad
            sdpa(q, q, q, dropout_p=0.5)
        monkeypatch.delenv("GFXFORGE_DEVICE")
        sdpa(q, q, q)
    assert launches() == 2
    assert [message.partition("where ")[2] for message in caplog.messages] == [
        "the inputs are torch.float32",
        "an input needs a gradient",
        "dropout is on",
        "the tensors are on cpu and GFXFORGE_DEVICE is not set",
    ]


def layer(q, new, caches, slots, starts, lengths, table, sinks):
    ops.append_kv(*new, *caches, slots, k_scale=2.0)
    out = torch.empty_like(q)
    settings = 16, 0.125, True, (-1, -1), table, 0, None, None, None
    ops.unified_attention(q, *caches, out, starts, 1, lengths, *settings, sinks=sinks, segments=2)
    heads = out.transpose(0, 1)[None]
    dense, lse = ops.attention(heads, heads, heads, causal="top_left", sinks=sinks, return_lse=True)
    return functional.scaled_dot_product_attention(dense, dense, dense) + lse


@pytest.mark.parametrize("dynamic", [False, True])
def test_torch_compile_sees_one_graph(launches, dynamic):
    def inputs():
        indices = (torch.tensor(each) for each in ([3, 20], [0, 1, 2], [4, 5], [[0], [1]]))
        return normal(2, 4, 64), normal(2, 2, 2, 64), normal(2, 2, 16, 2, 64), *indices, normal(4)

    torch.compiler.reset()
    eager, compiled = inputs(), inputs()
    want = layer(*eager)
    assert torch.equal(torch.compile(layer, backend="aot_eager", fullgraph=True, dynamic=dynamic)(*compiled), want)
    assert torch.equal(compiled[2], eager[2])
    assert launches() == 10


def test_the_fake_implementation_predicts_the_result():
    from gfxforge.ops import torch_ops

    q = normal(1, 5, 3, 64).transpose(1, 2)
    arguments = q, q, q, *torch_ops._split([None] * 8), None, [-1, -1], None, 0.0, True, DEVICE, None
    checks = "test_schema", "test_faketensor"
    assert set(torch.library.opcheck(torch.ops.gfxforge.attention, arguments, test_utils=checks).values()) == {
        "SUCCESS"
    }
