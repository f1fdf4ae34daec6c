"""The LoRA example, which exits with an error unless its losses fall and follow eager attention's."""

# needs: integrations models network objects

import re
import runpy
from pathlib import Path

DEVICE = "emulator:gfx1032"
LAYERS = 30
LAUNCHES = 3  # in a layer's step: the forward pass, dQ, and dK with dV


def test_smollm2_learns_as_under_eager_attention(capsys, monkeypatch):
    monkeypatch.setenv("GFXFORGE_DEVICE", DEVICE)
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples/finetune_lora.py"))
    example["main"](DEVICE)
    printed = capsys.readouterr().out
    assert int(re.search(r"(\d+) launches", printed)[1]) == LAYERS * example["STEPS"] * LAUNCHES
    assert printed.count("eager") == example["STEPS"]
