"""Transformers and Diffusers, with their attention in the emulator."""

# needs: integrations network

import runpy
from pathlib import Path

import pytest
import torch
from diffusers import UNet2DConditionModel

from gfxforge import ops
from gfxforge.runtime import open_device

DEVICE = "emulator:gfx942"


@pytest.fixture(autouse=True)
def on_the_emulator(monkeypatch):
    monkeypatch.setenv("GFXFORGE_DEVICE", DEVICE)
    torch.manual_seed(0)
    with torch.no_grad():
        yield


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
