"""Plans, and refusals for memory."""

import json
import random
import re
from dataclasses import replace

import pytest

from gfxforge.hardware import capabilities_of
from gfxforge.hardware.detect.capabilities import GIB
from gfxforge.planner import ResolutionError, TrainingConfig, check_refusals, resolve
from gfxforge.planner.param_count import parse_params
from tests.hardware.machines import KFD_VERSIONS
from tests.planner.models import MODELS

LORA = TrainingConfig()


def plan(arch="gfx942", gib=80, model="Llama-3.2-1B", seq_len=2048, helpers=(), **config):
    caps = capabilities_of(arch, gib, helpers)
    return resolve(TrainingConfig(**config), caps, seq_len=seq_len, model_config=MODELS[model])


@pytest.mark.parametrize(
    ("field", "values"),
    [
        ("adapter", ["full", "", None]),
        ("lora_r", [0, -8, 1.5, "8", True, float("nan"), 2**17]),
        ("lora_alpha", [0, -1, "16", float("inf"), float("nan")]),
        ("lora_dropout", [-0.1, 1, None, float("nan")]),
        ("batch_size", [0, 2.5]),
    ],
)
def test_a_bad_config_names_its_field(field, values):
    for value in values:
        with pytest.raises(ValueError, match=field):
            TrainingConfig(**{field: value})


def test_the_adapter_takes_any_letter_case():
    assert TrainingConfig(adapter="QLoRA").adapter == "qlora"


@pytest.mark.parametrize("arguments", [{"seq_len": 0}, {"seq_len": 2**25}, {"base_params": -1}, {"base_params": None}])
def test_bad_sizes_are_named(arguments):
    with pytest.raises(ValueError, match=next(iter(arguments))):
        resolve(LORA, capabilities_of("gfx942", 192), **{"base_params": 1.5e9, "seq_len": 64} | arguments)


@pytest.mark.parametrize(
    ("gib", "micro_batch", "checkpointing"), [(192, 16, False), (40, 4, False), (12, 1, False), (8, 1, True)]
)
def test_less_memory_lowers_the_micro_batch_and_then_turns_checkpointing_on(gib, micro_batch, checkpointing):
    result = plan(gib=gib)
    assert (result.micro_batch_size, result.gradient_checkpointing) == (micro_batch, checkpointing)
    assert result.gradient_accumulation_steps == 16 // micro_batch


def test_every_choice_has_a_reason():
    result = plan("gfx1032", 8, seq_len=1024)
    assert set(result.reasons) == {
        *("precision", "attn_implementation", "use_qlora"),
        *("micro_batch_size", "gradient_accumulation_steps", "gradient_checkpointing"),
    }
    assert "gfx1032 has no full-rate bf16" in result.reasons["precision"]
    assert "stores the score matrix" in result.reasons["attn_implementation"]


@pytest.mark.parametrize(
    ("arch", "model", "helpers", "stored"),
    [
        ("gfx942", "Llama-3.2-1B", (), False),
        ("gfx1032", "Llama-3.2-1B", ["flash_attn"], False),
        ("gfx1151", "Llama-3.2-1B", (), False),
        ("gfx1151", "Llama-3.2-1B", ["flash_attn"], False),
        ("sm_75", "Llama-3.2-1B", (), True),
        ("sm_75", "Pythia-410M", (), False),
    ],
)
def test_the_score_matrix_counts_where_no_kernel_is_fused(arch, model, helpers, stored):
    scores = plan(arch, model=model, helpers=helpers, batch_size=1).memory.scores
    assert scores >= 16 * 32 * 2048 * 2048 * 4 if stored else scores == 0


def test_experimental_attention_counts_only_where_it_exists(monkeypatch):
    monkeypatch.setenv("TORCH_ROCM_AOTRITON_ENABLE_EXPERIMENTAL", "1")
    assert plan("gfx1151").attn_implementation == "sdpa"
    assert plan("gfx1032").attn_implementation == "gfxforge"


@pytest.mark.parametrize("arch", KFD_VERSIONS)
def test_no_card_stores_the_score_matrix(arch):
    assert resolve(LORA, capabilities_of(arch, 32), base_params=7e9, seq_len=8192).memory.scores == 0


@pytest.mark.parametrize(
    "model",
    [
        {"model_type": "bloom", "hidden_size": 256, "n_head": 4, "n_layer": 2, "vocab_size": 1000},
        MODELS["Llama-3.2-1B"] | {"head_dim": 640},
    ],
)
def test_a_model_that_our_kernels_cannot_serve_is_planned_with_its_scores(model):
    result = resolve(LORA, capabilities_of("gfx906", 64), seq_len=512, model_config=model)
    assert result.attn_implementation != "gfxforge"
    assert result.memory.scores > 0


def test_a_model_that_cannot_fit_is_refused_with_the_figures_even_when_forced():
    with pytest.raises(
        ResolutionError, match=r"needs 1[34].\d GiB \(weights 13.0.* 8.0 GiB free.*What would fit: a mo"
    ):
        check_refusals(LORA, capabilities_of("gfx1032", 8), 7_000_000_000, force=True)


def test_qlora_is_offered_only_on_cuda():
    with pytest.raises(ResolutionError, match="QLoRA, with bitsandbytes installed"):
        plan("sm_86", 12, "Mistral-7B")
    with pytest.raises(ResolutionError) as refusal:
        plan("gfx1101", 12, "Mistral-7B")
    assert "QLoRA" not in str(refusal.value)


def test_unknown_memory_gives_the_leanest_plan():
    caps = replace(capabilities_of("gfx942", 1), free_memory_bytes=None)
    result = resolve(LORA, caps, base_params=7e9, seq_len=512)
    assert (result.micro_batch_size, result.gradient_checkpointing, result.budget_bytes) == (1, True, None)


@pytest.mark.parametrize("seed", range(150))
def test_a_plan_fits_and_so_does_whatever_a_refusal_offers(seed):
    draw = random.Random(seed)
    arch, gib = draw.choice([*KFD_VERSIONS, "sm_75", "sm_89"]), draw.choice([2, 4, 8, 12, 24, 64])
    config = TrainingConfig(
        draw.choice(["lora", "dora"]), draw.choice([8, 256]), batch_size=draw.choice([1, 7, 16, 24])
    )
    request = {"base_params": int(10 ** draw.uniform(7, 10.5)), "seq_len": int(2 ** draw.uniform(0, 14))}

    def assert_fits(gib=gib, **changes):
        result = resolve(config, capabilities_of(arch, gib), **request | changes)
        assert 2 * result.base_params < result.estimated_peak_bytes < gib * GIB
        assert result.micro_batch_size * result.gradient_accumulation_steps == config.batch_size
        json.dumps(result.to_dict())

    try:
        assert_fits()
    except ResolutionError as refusal:
        offers = str(refusal).partition("What would fit: ")[2]
        assert_fits(gib=float(re.search(r"a device with ([\d.]+) GiB", offers)[1]))
        if length := re.match(r"sequence length (\d+)", offers):
            assert_fits(seq_len=int(length[1]))
        for size, length in re.findall(r"about (\S+) parameters(?: at sequence length (\d+))?", offers):
            assert_fits(base_params=parse_params(size), seq_len=int(length or request["seq_len"]))
