"""Measures the peak memory of real fine-tunes, beside what `gfxforge plan` estimates.

Needs a GPU, Transformers, PEFT and, for QLoRA, bitsandbytes. Prints one line of JSON for each run:

    python -m gfxforge.planner.measure_peaks MODELS.json CASES.jsonl > peaks.jsonl

MODELS.json maps names to the contents of a `config.json`. A case has the fields of `Case`; a line of output is a case
too, so a recording can be measured again.
"""

import argparse
import contextlib
import dataclasses
import gc
import json
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import accelerate
import peft
import torch
import transformers
from torch.nn.attention import SDPBackend, sdpa_kernel

from ..hardware import probe
from ..hardware.detect.capabilities import GIB, Capabilities
from ..integrations.transformers.loss import chunked_loss
from . import TrainingConfig, TrainingPlan, resolve
from .memory import Attention, Step, estimate_memory
from .model_config import read_model_config

DEVICE = "cuda"  # ROCm builds of torch call it that too
STEPS = 2  # the second is the first to run beside the optimiser's state
ACCUMULATION = 2  # likewise for the gradients

# The kernels of torch's SDPA that each kind of GPU has.
SDPA_KERNELS = {
    "fused": [SDPBackend.FLASH_ATTENTION, SDPBackend.CUDNN_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH],
    "math": [SDPBackend.MATH],
    "eager": [SDPBackend.MATH],
    "gfxforge": [SDPBackend.MATH],
}
KINDS: dict[str, Attention] = {"fused": "fused", "math": "math", "eager": "math", "gfxforge": "gfxforge"}


@dataclass(frozen=True)
class Case:
    model: str
    seq_len: int
    micro_batch: int = 1
    checkpointing: bool = False
    precision: str = "bf16"
    attention: str = "fused"
    adapter: str = "lora"
    lora_r: int = 8
    lora_dropout: float = 0.05
    chunked_loss: bool = False
    memory_limit_gb: float | None = None  # if set, `resolve` picks micro-batch and checkpointing for a card this large


def plan_for(case: Case, model_config: dict[str, object], caps: Capabilities) -> TrainingPlan:
    config = TrainingConfig(case.adapter, case.lora_r, lora_dropout=case.lora_dropout)
    caps = replace(
        caps,
        free_memory_bytes=int(case.memory_limit_gb * GIB) if case.memory_limit_gb else None,
        has_fused_sdpa=case.attention == "fused",
    )
    if case.attention in ("math", "eager"):  # on a chip that has our kernels, the plan would choose them
        caps = replace(caps, sm=caps.sm and (7, 5), rocm_arch=None)
    plan = resolve(config, caps, seq_len=case.seq_len, model_config=model_config, force=True)
    if not case.memory_limit_gb:
        plan = replace(plan, micro_batch_size=case.micro_batch, gradient_checkpointing=case.checkpointing)
        plan = replace(plan, chunked_loss=case.chunked_loss)
    return replace(
        plan,
        precision=case.precision,
        attn_implementation=case.attention if case.attention in ("eager", "gfxforge") else "sdpa",
        gradient_accumulation_steps=ACCUMULATION,
    )


def random_model(model_config: dict[str, object], plan: TrainingPlan, folder: str) -> peft.PeftModel:
    arguments = plan.model_arguments()
    with torch.device(DEVICE):
        model = transformers.AutoModelForCausalLM.from_config(
            transformers.AutoConfig.for_model(**model_config),
            **arguments | {"dtype": getattr(torch, arguments["dtype"])},
        )
    if quantization := plan.quantization_arguments():  # weights are quantised only as they are loaded
        model.save_pretrained(folder)
        model = transformers.AutoModelForCausalLM.from_pretrained(
            folder, quantization_config=transformers.BitsAndBytesConfig(**quantization), **arguments
        )
    if plan.chunked_loss:
        model.loss_function = chunked_loss
    return peft.get_peft_model(model, peft.LoraConfig(**plan.lora_arguments()))


def train(model_config: dict[str, object], plan: TrainingPlan) -> dict[str, int]:
    with tempfile.TemporaryDirectory() as folder:
        model = random_model(model_config, plan, folder)
        sequences = STEPS * ACCUMULATION * plan.micro_batch_size
        tokens = torch.randint(model.config.vocab_size, (sequences, plan.seq_len))
        trainer = transformers.Trainer(
            model,
            transformers.TrainingArguments(folder, max_steps=STEPS, save_strategy="no", **plan.training_arguments()),
            train_dataset=[{"input_ids": row, "labels": row} for row in tokens],
        )
        release_memory()
        loaded = torch.cuda.memory_allocated()
        torch.cuda.reset_peak_memory_stats()
        trainer.train()
    return {"loaded": loaded, "peak": torch.cuda.max_memory_allocated(), "reserved": torch.cuda.max_memory_reserved()}


def release_memory() -> None:
    gc.collect()
    torch.cuda.empty_cache()


def measure(case: Case, model_config: dict[str, object], caps: Capabilities) -> dict[str, object]:
    plan = plan_for(case, model_config, caps)
    case = replace(
        case,
        micro_batch=plan.micro_batch_size,
        checkpointing=plan.gradient_checkpointing,
        chunked_loss=plan.chunked_loss,
    )
    kernel = KINDS[case.attention]
    step = Step(case.precision, kernel, case.seq_len, case.micro_batch, case.checkpointing, case.chunked_loss)
    estimate = estimate_memory(read_model_config(model_config), plan.config, step)

    release_memory()
    total = torch.cuda.mem_get_info()[1]
    torch.cuda.set_per_process_memory_fraction(case.memory_limit_gb * GIB / total if case.memory_limit_gb else 1.0)
    # Accelerate keeps its precision in a singleton, which would carry over from the last run.
    accelerate.state.AcceleratorState._reset_state(reset_partial_state=True)
    with sdpa_kernel(SDPA_KERNELS[case.attention]), contextlib.redirect_stdout(sys.stderr):
        try:
            result: dict[str, object] = dict(train(model_config, plan))
        except torch.OutOfMemoryError:
            result = {"peak": None}
    return dataclasses.asdict(case) | result | {"estimate": estimate.peak}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", type=Path)
    parser.add_argument("cases", type=Path)
    options = parser.parse_args()
    models = json.loads(options.models.read_bytes())
    caps = probe()
    print(caps, file=sys.stderr)
    fields = {field.name for field in dataclasses.fields(Case)}
    for line in options.cases.read_text(encoding="utf-8").splitlines():
        case = Case(**{name: value for name, value in json.loads(line).items() if name in fields})
        print(json.dumps(measure(case, models[case.model], caps)), flush=True)


if __name__ == "__main__":
    main()
