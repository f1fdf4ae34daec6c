"""Transformers and Diffusers, with their attention in the emulator."""

# needs: network

import runpy
from pathlib import Path

import pytest
import torch
from diffusers import UNet2DConditionModel
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM

import gfxforge.integrations.transformers  # noqa: F401
from gfxforge import ops
from gfxforge.runtime import open_device

DEVICE = "emulator:gfx942"
SIZES = {"vocab_size": 50, "hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
DECODERS = {
    "llama": {},
    "gemma2": {"sliding_window": 4, "attn_logit_softcapping": 1.0, "query_pre_attn_scalar": 1},
    "gpt_oss": {"sliding_window": 4, "num_local_experts": 1, "num_experts_per_tok": 1},
}


@pytest.fixture(autouse=True)
def on_the_emulator(monkeypatch):
    monkeypatch.setenv("GFXFORGE_DEVICE", DEVICE)
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def both(model, run):
    results, before = [], open_device(DEVICE).launches
    for implementation in ("eager", "gfxforge"):
        model.set_attn_implementation(implementation)
        results.append(run())
    assert open_device(DEVICE).launches > before
    return results


@pytest.mark.parametrize("padding", [0, 3])
@pytest.mark.parametrize("kind", DECODERS)
def test_prefill_and_cached_decoding(kind, padding):
    config = AutoConfig.for_model(
        kind, **SIZES, **DECODERS[kind], num_key_value_heads=2, head_dim=16, initializer_range=0.2
    )
    model = AutoModelForCausalLM.from_config(config, dtype=torch.float16).eval()
    tokens, mask = torch.randint(3, 50, (2, 10)), torch.ones(2, 10, dtype=torch.long)
    mask[0, :padding] = 0

    def run():
        logits, cache = [], None
        for start, stop in ((0, 7), (7, 9), (9, 10)):
            step = model(tokens[:, start:stop], attention_mask=mask[:, :stop], past_key_values=cache, use_cache=True)
            logits, cache = [*logits, step.logits], step.past_key_values
        return torch.cat(logits, 1)[mask.bool()]

    torch.testing.assert_close(*both(model, run), atol=0.06, rtol=0)


def test_an_encoder_is_not_made_causal():
    model = AutoModel.from_config(
        AutoConfig.for_model("bert", **SIZES, initializer_range=0.2), dtype=torch.float16
    ).eval()
    tokens = torch.randint(3, 50, (1, 9))
    torch.testing.assert_close(*both(model, lambda: model(tokens).last_hidden_state), atol=0.03, rtol=0)


def test_smollm2_generates_the_same_tokens(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples/generate_text.py"))["main"](
        ["emulator:gfx1032", "emulator:gfx1250"]
    )
    assert capsys.readouterr().out.count(f"{30 * 16} launches") == 2


def test_a_unet_gives_the_same_output():
    blocks = {"down_block_types": ["CrossAttnDownBlock2D"], "up_block_types": ["CrossAttnUpBlock2D"]}
    sizes = {"block_out_channels": [80], "norm_num_groups": 8, "attention_head_dim": 2, "cross_attention_dim": 16}
    unet = UNet2DConditionModel(**blocks, **sizes, layers_per_block=1).half().eval()
    inputs = torch.randn(1, 4, 6, 6).half(), 10, torch.randn(1, 7, 16).half()
    want, before = unet(*inputs).sample, open_device(DEVICE).launches
    ops.enable()
    try:
        torch.testing.assert_close(unet(*inputs).sample, want, atol=4e-3, rtol=0)
    finally:
        ops.disable()
    assert open_device(DEVICE).launches == before + 8
