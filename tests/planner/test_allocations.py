"""The estimate against what torch's CPU allocator gives out during a real training step."""

# needs: objects

import itertools
from dataclasses import replace

import pytest
import torch
import transformers
from transformers.loss.loss_utils import ForCausalLMLoss

from gfxforge.hardware import capabilities_of
from gfxforge.integrations.transformers.loss import ROWS_AT_ONCE, chunked_loss
from gfxforge.planner import TrainingConfig, memory, resolve
from gfxforge.planner.model_config import read_model_config


@pytest.mark.parametrize("keywords", [{}, {"num_items_in_batch": torch.tensor(77)}, {"ignore_index": 3}])
def test_the_chunked_loss_is_transformers_own(keywords):
    torch.manual_seed(0)
    logits, labels = torch.randn(3, ROWS_AT_ONCE - 9, 11).half().requires_grad_(), torch.randint(11, (3, 247))
    labels[1, 100:] = keywords.get("ignore_index", -100)
    ours, theirs = (loss(logits, labels, 11, use_cache=False, **keywords) for loss in (chunked_loss, ForCausalLMLoss))
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad(1024 * loss, logits) for loss in (ours, theirs)))
    assert memory.LOSS_ROWS == ROWS_AT_ONCE


def peak_beyond_the_weights(config, seq_len, **choices):
    """Measured, then estimated. The model is loaded by the plan's own code."""
    transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(**config)).save_pretrained("model")
    request = TrainingConfig(batch_size=1, lora_dropout=0)  # on a CPU, dropout keeps its mask as floats
    plan = resolve(request, capabilities_of("gfx1100", 24), seq_len=seq_len, model_config=config)
    plan, script = replace(plan, **choices, backend=plan.backend.CPU), {}
    exec(plan.to_python(), script)
    script["training_arguments"].max_steps, script["training_arguments"].save_strategy = 1, "no"
    torch.manual_seed(0)
    tokens = torch.randint(config["vocab_size"], (seq_len,))
    rows = [{"input_ids": tokens, "labels": tokens}]
    trainer = transformers.Trainer(script["load_model"]("model"), script["training_arguments"], train_dataset=rows)
    with torch.profiler.profile(profile_memory=True) as profile:
        trainer.train()
    events = [event for event in profile.profiler.kineto_results.events() if event.name() == "[memory]"]
    peak = max(itertools.accumulate(event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())))

    kernel = "gfxforge" if plan.attn_implementation == "gfxforge" else "fused"
    step = memory.Step(plan.precision, kernel, seq_len, 1, plan.gradient_checkpointing, plan.chunked_loss)
    estimate = memory.estimate_memory(read_model_config(config), request, step)
    return peak, estimate.peak - estimate.weights - estimate.adapter - memory.BLAS_WORKSPACE


def test_what_our_back_end_keeps_for_the_backward_pass(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GFXFORGE_DEVICE", "emulator:gfx1100")
    sizes = {"hidden_size": 128, "num_attention_heads": 2, "num_key_value_heads": 1, "intermediate_size": 16}
    config = {"model_type": "mistral", "vocab_size": 1000, "num_hidden_layers": 2, "sliding_window": 64, **sizes}
    for _ in range(2):  # planning a first call leaves garbage that holds tensors for a while
        measured, estimated = peak_beyond_the_weights(config, 256, gradient_checkpointing=False)
    assert estimated == pytest.approx(measured, rel=0.035)


@pytest.mark.parametrize(("seq_len", "chunked"), [(512, False), (512, True), (2048, True)])
def test_the_logits(tmp_path, monkeypatch, seq_len, chunked):
    monkeypatch.chdir(tmp_path)
    sizes = {"hidden_size": 16, "num_attention_heads": 1, "intermediate_size": 16, "num_hidden_layers": 1}
    config = {"model_type": "llama", "vocab_size": 4000, **sizes}
    choices = {"attn_implementation": "sdpa", "gradient_checkpointing": True, "chunked_loss": chunked}
    measured, estimated = peak_beyond_the_weights(config, seq_len, **choices)
    assert estimated == pytest.approx(measured, rel=0.035)
