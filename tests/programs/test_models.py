"""Transformers, with its attention in the emulator."""

# needs: network objects

import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import transformers

from gfxforge.integrations import report
from gfxforge.integrations.transformers import NAME, attention_forward, batching, masks
from gfxforge.integrations.transformers.conformance.tiny import build, tiny_config
from tests.docs.pages import snippets

DEVICE = "emulator:gfx942"


@pytest.fixture(autouse=True)
def on_the_emulator(monkeypatch):
    monkeypatch.setenv("GFXFORGE_DEVICE", DEVICE)
    torch.manual_seed(0)


def test_smollm2_generates_the_same_tokens(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples/generate_text.py"))["main"](
        ["emulator:gfx1032", "emulator:gfx1250"]
    )
    assert capsys.readouterr().out.count(f"{30 * 16} launches") == 2


PROMPTS = ["One, two, three,", "The three primary colours of light are red, green and", "Paris is"]
GREEDY = {"max_new_tokens": 4, "do_sample": False}


def served_by(function):
    """Its result, and how many calls we served. None may be handed back."""
    before = report.counts()
    result = function()
    ((row, calls),) = (report.counts() - before).items()
    assert row == ("Transformers", None)
    return result, calls


def generate_batch(model, prompts, **options):
    """Prompts go in chunks of 8 tokens."""
    config = transformers.ContinuousBatchingConfig(page_size=16, num_blocks=16, max_batch_tokens=8)
    results = model.generate_batch(prompts, transformers.GenerationConfig(**GREEDY, eos_token_id=-1), config, **options)
    return [each.generated_tokens for each in results.values()]


def alone(model, prompt):
    return model.generate(torch.tensor([prompt]), **GREEDY, eos_token_id=-1)[0, len(prompt) :].tolist()


def test_the_readmes_model_generates_eagers_tokens_from_padded_and_continuous_batches(monkeypatch):
    (block,), names = snippets("transformers"), {}
    exec(block.text, names)
    model, tokenizer = names["model"], transformers.AutoTokenizer.from_pretrained(names["name"], padding_side="left")
    prompts, padded = tokenizer(PROMPTS).input_ids, tokenizer(PROMPTS, padding=True, return_tensors="pt")
    eager = transformers.AutoModelForCausalLM.from_pretrained(
        names["name"], dtype="float32", attn_implementation="eager"
    )
    want = [alone(eager, each) for each in prompts]

    monkeypatch.setattr(masks, "eager_mask", None)
    tokens, calls = served_by(lambda: model.generate(**padded, **GREEDY, eos_token_id=-1))
    assert (tokens[:, -4:].tolist(), calls) == (want, 30 * 4)

    paged, attend = [], batching.unified_attention
    monkeypatch.setattr(batching, "unified_attention", lambda *each, **named: paged.append(attend(*each, **named)))
    assert served_by(lambda: generate_batch(model, prompts))[0] == want
    assert paged and model.config._attn_implementation == NAME


@pytest.mark.parametrize("model_type", ["gemma2", "gpt_oss", "deepseek_v3", "phimoe"])
def test_a_continuous_batch_with_windows_sinks_or_a_latent_cache(model_type):
    config, prompts = tiny_config(model_type), [torch.randint(8, 128, (length,)).tolist() for length in (13, 3)]
    if model_type == "phimoe":  # its layers do not pass their window
        config.sliding_window = 4
    eager = build(config, "eager").float()
    assert served_by(lambda: generate_batch(build(config, NAME), prompts))[0] == [
        alone(eager, each) for each in prompts
    ]


def test_a_continuous_batch_refuses_a_layers_own_mask():
    q, starts = torch.ones(1, 1, 2, 64).half(), torch.tensor([0, 2])
    batch = {"write_index": [], "cu_seq_lens_q": starts, "cu_seq_lens_k": starts}
    with pytest.raises(ValueError, match="no dropout, bias or mask"):
        attention_forward(SimpleNamespace(config=None), q, q, q, torch.zeros(1, 1, 2, 2), **batch)


def test_a_continuous_batch_in_float32_is_torchs():
    config, prompts = tiny_config("llama"), [[9, 10, 11], [12]]
    model, before = build(config, NAME).float(), report.counts()
    assert generate_batch(model, prompts) == [alone(build(config, "eager").float(), each) for each in prompts]
    assert [row.reason for row in report.counts() - before] == [
        "there is no kernel for torch.float32, only for float16 and bfloat16"
    ]
    assert model.config._attn_implementation == NAME


@pytest.mark.parametrize("packed", [False, True], ids=["padded", "packed"])
def test_trainer_steps_under_autocast_follow_eagers(packed, tmp_path, monkeypatch):
    rows = [torch.randint(8, 128, (length,)).tolist() for length in (12, 5, 9, 3)]

    def padded(batch):
        tokens = torch.nn.utils.rnn.pad_sequence([torch.tensor(row["input_ids"]) for row in batch], batch_first=True)
        return {"input_ids": tokens, "attention_mask": tokens > 0, "labels": tokens.where(tokens > 0, -100)}

    def train(implementation):
        model = build(tiny_config("gemma2"), implementation).float()
        start = torch.nn.utils.parameters_to_vector(model.parameters()).detach()
        steps = {"max_steps": 3, "per_device_train_batch_size": 4, "optim": "sgd", "learning_rate": 0.05}
        quiet = {"logging_steps": 1, "save_strategy": "no", "report_to": [], "disable_tqdm": True}
        arguments = transformers.TrainingArguments(
            tmp_path, use_cpu=True, bf16=True, gradient_checkpointing=True, **steps, **quiet
        )
        collate = transformers.DataCollatorWithFlattening() if packed else padded
        trainer = transformers.Trainer(model, arguments, collate, [{"input_ids": row} for row in rows])
        trainer.train()
        losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
        return torch.tensor(losses), torch.nn.utils.parameters_to_vector(model.parameters()).detach() - start

    want_losses, want_change = train("eager")
    monkeypatch.setattr(masks, "eager_mask", None)
    (losses, change), calls = served_by(lambda: train(NAME))
    assert calls == 3 * 2 * 2  # each layer again for its checkpoint
    assert losses[-1] < losses[0]
    torch.testing.assert_close(losses, want_losses, rtol=0.01, atol=0)
    assert (change - want_change).norm() <= 0.05 * want_change.norm()  # eager is in bfloat16 too
