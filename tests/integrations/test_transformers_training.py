"""Gradients of tiny Transformers models against those of their eager attention, in float32."""

# needs: objects

import copy
import operator
from functools import partial

import pytest
import torch
from torch.utils.checkpoint import checkpoint
from transformers import AutoModelForCausalLM, AutoModelForSeq2SeqLM

from gfxforge.integrations.transformers import NAME, attention_forward
from gfxforge.integrations.transformers.conformance.tiny import build, tiny_config
from gfxforge.integrations.transformers.masks import make_mask
from gfxforge.ops import dropout_mask, torch_ops
from gfxforge.runtime import open_device

DEVICE = "emulator:gfx942"
TOKENS = torch.randint(8, 128, (2, 10), generator=torch.Generator().manual_seed(0))
PADDING = torch.tensor([[1] * 7 + [0] * 3, [0] * 2 + [1] * 8])
# Float16's rounding would move some values across ReLU's kink.
T5 = {"dropout_rate": 0.0, "decoder_start_token_id": 0, "dense_act_fn": "gelu_new"}
LIMIT = 0.02  # the conformance sweep's, for logits


@pytest.fixture(autouse=True)
def on_the_emulator(monkeypatch):
    monkeypatch.setenv("GFXFORGE_DEVICE", DEVICE)


def models(model_type, auto=AutoModelForCausalLM, **settings):
    """Ours in float16, and eager's with the same weights."""
    config = tiny_config(model_type)
    config.update(settings)
    return build(config, NAME, auto).train(), build(config, "eager", auto).float().train()


def gradients(model, mask=None):
    """No label is predicted for padding, or from it."""
    torch.manual_seed(0)
    model.zero_grad()
    labels = TOKENS if mask is None else TOKENS.masked_fill(mask * mask.roll(1, 1) == 0, -100)
    (model(TOKENS, attention_mask=mask, labels=labels, use_cache=False).loss * 64).backward()
    return {name: each.grad.float() for name, each in model.named_parameters() if each.grad is not None}


def assert_as_eager(got, want):
    """But for biases before a softmax, whose gradients cancel to float16's rounding under eager too."""
    assert got.keys() == want.keys()
    judged = [name for name in want if not name.endswith(("key.bias", "router.bias"))]
    errors = {name: (got[name] - want[name]).norm() / want[name].norm() for name in judged}
    assert not {name: error for name, error in errors.items() if not error < LIMIT}


@pytest.mark.parametrize(
    ("model_type", "auto", "settings", "learned"),
    [
        ("llama", AutoModelForCausalLM, {}, "q_proj"),
        ("gemma2", AutoModelForCausalLM, {"attn_logit_softcapping": 1.0}, "q_proj"),
        ("gpt_oss", AutoModelForCausalLM, {}, "sinks"),
        ("t5", AutoModelForSeq2SeqLM, T5, "relative_attention_bias"),
    ],
    ids=["llama", "gemma2's soft cap", "gpt_oss's sinks", "t5's position bias"],
)
@pytest.mark.parametrize("mask", [None, PADDING], ids=["whole", "padded"])
def test_gradients_are_eagers(model_type, auto, settings, learned, mask):
    (ours, eager), before = models(model_type, auto, **settings), open_device(DEVICE).launches
    got = gradients(ours, mask)
    assert open_device(DEVICE).launches >= before + 6
    assert any(learned in name for name in got)
    assert_as_eager(got, gradients(eager, mask))


def test_berts_dropout_is_eagers_with_the_same_mask(monkeypatch):
    def dropout(weights, p=0.5, training=True, inplace=False):
        if not (p and training):
            return weights
        return weights * dropout_mask(weights.shape, p, torch_ops.draw_seed(weights)) / (1 - p)

    ours, eager = models("bert", attention_probs_dropout_prob=0.25, hidden_dropout_prob=0.0)
    got = gradients(ours, PADDING)
    monkeypatch.setattr(torch.nn.functional, "dropout", dropout)
    assert_as_eager(got, gradients(eager, PADDING))


@pytest.mark.parametrize("reentrant", [False, True])
def test_gradient_checkpointing_drops_the_same_weights(reentrant):
    plain, _ = models("llama", attention_dropout=0.25)
    checkpointed = copy.deepcopy(plain)
    checkpointed.gradient_checkpointing_enable({"use_reentrant": reentrant})
    torch.testing.assert_close(gradients(checkpointed), gradients(plain), rtol=0, atol=0)


@pytest.mark.parametrize("is_read", [False, True], ids=["unread", "read after the forward pass"])
def test_a_checkpoint_drops_the_same_weights_of_a_left_padded_batch(is_read):
    def gradient(call):
        torch.manual_seed(0)
        q, k, v = torch.randn(3, 2, 1, 10, 16).half()
        padding = torch.arange(10) >= torch.tensor([[0], [3]])
        mask = make_mask(batch_size=2, q_length=10, kv_length=10, attention_mask=padding, dtype=torch.float16)
        out = call(lambda v, mask: attention_forward(None, q, k, v, mask, dropout=0.5)[0], v.requires_grad_(), mask)
        assert not is_read or mask.amax() == 0
        out.sum().backward()
        assert (mask.dense is not None) == is_read
        return v.grad

    assert torch.equal(gradient(partial(checkpoint, use_reentrant=True)), gradient(operator.call))


def test_a_layer_in_eval_mode_drops_nothing():
    layer, qkv = torch.nn.Identity(), torch.randn(3, 1, 2, 6, 16).half()
    want, _ = attention_forward(layer, *qkv, None)
    assert not torch.equal(attention_forward(layer.train(), *qkv, None, dropout=0.5)[0], want)
    assert torch.equal(attention_forward(layer.eval(), *qkv, None, dropout=0.5)[0], want)


def test_a_float32_layer_keeps_its_dropout():
    ours, eager = models("llama", attention_dropout=0.25)
    torch.testing.assert_close(gradients(ours.float()), gradients(eager), rtol=0, atol=0)
