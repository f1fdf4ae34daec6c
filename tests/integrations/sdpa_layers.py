"""`enable()` under torch's own layers, and with float32 inputs. A subclass's file gives the fixture `judge`."""

import copy

import pytest
import torch
from torch import nn

from gfxforge import ops
from tests.integrations.sdpa_judge import assert_right, assert_same, enabled, sdpa

PADDING = torch.arange(7) >= torch.tensor([[7], [3]])
CAUSAL = torch.ones(7, 7, dtype=torch.bool).triu(1)
MASKS = {"none": (None, None), "padding": (None, PADDING), "causal": (CAUSAL, None), "both": (CAUSAL, PADDING)}


def encoder_layer():
    return nn.TransformerEncoderLayer(64, 2, 32, batch_first=True)


def self_attention(layer, x, mask, padding):
    return layer(x, x, x, key_padding_mask=padding, attn_mask=mask, need_weights=False)[0]


LAYERS = {
    "MultiheadAttention": (lambda: nn.MultiheadAttention(64, 2, batch_first=True), self_attention, 1),
    "TransformerEncoderLayer": (encoder_layer, nn.Module.__call__, 1),
    "scripted": (lambda: torch.jit.script(encoder_layer()), nn.Module.__call__, 1),
    "TransformerEncoder": (lambda: nn.TransformerEncoder(encoder_layer(), 2), nn.Module.__call__, 2),  # nests padding
}


class LayersBehaviour:
    @pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
    @pytest.mark.parametrize("masks", MASKS)
    @pytest.mark.parametrize("name", LAYERS)
    def test_the_fast_path_of_torchs_layers_is_served(self, judge, name, masks, mode):
        make, call, layers = LAYERS[name]
        torch.manual_seed(0)
        layer, x = make().eval().to(judge.place).half(), 2 * judge.normal(2, 7, 64)
        given = [each if each is None else each.to(judge.place) for each in MASKS[masks]]
        with mode():
            want = call(copy.deepcopy(layer).float(), x.float(), *given)
            with enabled(), judge.launching(layers), torch.profiler.profile() as profile:
                got = call(layer, x, *given)
        assert "aten::_native_multi_head_attention" in {event.name for event in profile.events()}
        assert (got - want).norm() <= 3e-3 * want.norm()

    def test_the_fast_path_is_torchs_for_float32_weights_and_a_bad_mask(self, judge):
        layer, x = nn.MultiheadAttention(64, 2, batch_first=True).eval().to(judge.place), judge.normal(2, 7, 64)
        with torch.no_grad():
            judge.left_to_torch(self_attention, layer, x.float(), None, None)
            judge.left_to_torch(layer.half(), x, x, x)
            assert isinstance(judge.left_to_torch(self_attention, layer, x, None, PADDING[:1].to(x.device)), Exception)

    @pytest.mark.parametrize("compiled", [False, True])
    @pytest.mark.parametrize("half", ["float16", torch.bfloat16], ids=str)
    def test_float32_is_rounded_only_on_request(self, judge, half, compiled):
        qkv, dtype = judge.qkv(torch.float32), getattr(torch, str(half).removeprefix("torch."))
        function = torch.compile(lambda *each: sdpa(*each), backend="aot_eager") if compiled else sdpa
        want = function(*qkv)
        try:
            ops.enable(float32_as=half)
            with judge.launching(1):
                got = function(*qkv)
            assert got.dtype == torch.float32
            assert_right(got.to(dtype), *(each.to(dtype) for each in qkv))
            ops.enable()
            with judge.launching(0):
                assert_same(function(*qkv), want)
        finally:
            ops.disable()

    def test_rounded_float32_has_float32_gradients(self, judge):
        qkv = [each.clone().requires_grad_() for each in judge.qkv(torch.float32)]
        want = torch.autograd.grad(sdpa(*qkv).square().sum(), qkv)
        try:
            ops.enable(float32_as="float16")
            with judge.launching(3):
                got = torch.autograd.grad(sdpa(*qkv).square().sum(), qkv)
        finally:
            ops.disable()
        assert all((ours - theirs).norm() <= 4e-3 * theirs.norm() for ours, theirs in zip(got, want, strict=True))

    def test_another_type_for_float32_is_refused(self):
        with pytest.raises(ValueError, match="float32_as must be"):
            ops.enable(float32_as="fp8")
