"""Fine-tunes with LoRA, with every attention call run by gfxforge, and compares the losses with eager attention's.

python examples/finetune_lora.py emulator:gfx1032
"""

import os
import sys
import time

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer, BatchEncoding

import gfxforge.integrations.transformers  # noqa: F401 (it registers attn_implementation="gfxforge")
from gfxforge.runtime import open_device

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXTS = [
    "The lighthouse keeper of Port Ansel is called Mirabel, and she owns eleven geese.",
    "In Port Ansel the ferry leaves at noon, unless it snows.",
]
STEPS = 5
AGREEMENT = 0.01  # of each loss with eager's
LEAST_PROGRESS = 0.1  # of the first loss. With less, agreement would say little about the gradients


def train(batch: BatchEncoding, implementation: str) -> list[float]:
    """The loss before each step. The model is float16, and the adapters and their optimiser are float32."""
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float16, attn_implementation=implementation)
    # With only these adapters, every gradient comes out of attention's backward pass.
    model = get_peft_model(model, LoraConfig(r=8, lora_alpha=16, target_modules=["q_proj", "k_proj", "v_proj"])).train()
    optimiser = torch.optim.AdamW([each for each in model.parameters() if each.requires_grad], lr=1e-3)
    scaler = torch.amp.GradScaler("cpu", init_scale=256.0)  # keeps float16's gradients from underflowing
    labels, losses = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100), []
    for _ in range(STEPS):
        loss = model(**batch, labels=labels, use_cache=False).loss
        optimiser.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimiser)
        scaler.update()
        losses.append(loss.item())
    return losses


def main(device: str = "emulator:gfx1032") -> None:
    os.environ["GFXFORGE_DEVICE"] = device  # where tensors on the CPU go
    batch = AutoTokenizer.from_pretrained(MODEL)(TEXTS, padding=True, padding_side="right", return_tensors="pt")
    before, start = open_device(device).launches, time.perf_counter()
    losses = train(batch, "gfxforge")
    print(f"{device}: {open_device(device).launches - before} launches in {time.perf_counter() - start:.0f} s")
    pairs = list(zip(losses, train(batch, "eager"), strict=True))
    for step, (ours, eager) in enumerate(pairs):
        print(f"step {step}: loss {ours:.4f}, eager {eager:.4f}")
    if not all(abs(ours - eager) <= AGREEMENT * eager for ours, eager in pairs):
        sys.exit(f"the losses differ by more than {AGREEMENT:.0%}")
    if not losses[-1] <= (1 - LEAST_PROGRESS) * losses[0]:
        sys.exit(f"the loss fell by less than {LEAST_PROGRESS:.0%}")


if __name__ == "__main__":
    main(*sys.argv[1:])
