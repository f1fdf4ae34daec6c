"""The planner's count of parameters, against Transformers'. test_sizes_sweep.py has every stock config."""

import json
import random
import re
import socket
import sys

import pytest
import transformers

from gfxforge.hardware import capabilities_of
from gfxforge.planner import ResolutionError, TrainingConfig, resolve
from gfxforge.planner.layout_table import LAYOUTS, MULTIMODAL
from gfxforge.planner.memory import Step, estimate_memory
from gfxforge.planner.model_config import read_model_config
from tests.planner import stock
from tests.planner.models import MODELS, no_transformers

QWEN = MODELS["Qwen2.5-1.5B"]
# Latent attention, shared experts, state spaces, hybrids, reused layers, a decoder alone, and towers.
UNLIKE_LLAMA = [
    "deepseek_v2",
    "falcon",
    "mamba2",
    "jamba",
    "zamba2",
    "rwkv",
    "gptj",
    "bart",
    "llama4",
    "phi4_multimodal",
]


def saved(folder, config):
    (folder / "config.json").write_text(json.dumps(config))
    return folder


@pytest.fixture(params=["with Transformers", "without"])
def either_way(request):
    if request.param == "without":
        request.getfixturevalue("without_transformers")


@pytest.mark.parametrize("model_type", UNLIKE_LLAMA)
def test_a_stock_config_is_exact_with_transformers_and_refused_without(tmp_path, model_type):
    assert stock.check_plan(tmp_path, stock.save_stock(model_type, tmp_path)) is None


def test_ernie4_5_moe_has_21_8_billion_parameters(tmp_path):
    assert stock.check_plan(tmp_path, stock.save_stock("ernie4_5_moe", tmp_path)) is None
    assert "on 21.8B parameters" in stock.plan(tmp_path)[1]
    with pytest.raises(ResolutionError, match="does not fit"):
        resolve(TrainingConfig(), capabilities_of("gfx1100", 24), seq_len=128, model_config=tmp_path)


# The elements in each model's model.safetensors on the Hugging Face Hub, less GPT-2's stored causal masks.
@pytest.mark.parametrize(("name", "params"), [("GPT-2", 124_439_808), ("SmolLM2-135M", 134_515_008)])
def test_the_count_is_that_of_the_published_weights(name, params):
    assert read_model_config(MODELS[name]).params == params


@pytest.mark.parametrize("model_type", stock.CAUSAL_LAYOUTS)
def test_a_layout_describes_the_built_model(model_type):
    config = stock.shallow_config(model_type)
    built = read_model_config(config)
    with no_transformers():
        layout = read_model_config(config)
    assert not any("layout" in each for each in built.assumptions)
    assert layout.params == pytest.approx(built.params, rel=0.01)  # it leaves out biases and norms
    back_ends = "has_flash_attention", "has_sdpa", "takes_gfxforge", "has_loss_function"
    for field in ("adapted", "target_modules", *back_ends, "sliding_window", "max_positions"):
        assert getattr(layout, field) == getattr(built, field), field
    step, request = Step("bf16", "math", 2048, 4, checkpointing=False), TrainingConfig("qlora")
    peaks = [estimate_memory(shape, request, step).peak for shape in (layout, built)]
    assert peaks[0] == pytest.approx(peaks[1], rel=0.005)


@pytest.mark.parametrize("model_type", stock.CAUSAL_LAYOUTS)
def test_some_options_of_a_layout_are_right_or_refused(model_type):
    assert sum(map(stock.check_option, random.Random(0).sample(list(stock.options(model_type)), 6)))


@pytest.mark.parametrize("model_type", MULTIMODAL)
def test_a_multimodal_layout_is_right(model_type):
    assert stock.check_option(next(stock.tie_options(model_type)))


def test_every_layout_is_tested():
    assert LAYOUTS.keys() == {*stock.CAUSAL_LAYOUTS, *MULTIMODAL.values()}


@pytest.mark.parametrize("model_type", [name for name, layout in LAYOUTS.items() if layout.sizes])
def test_the_defaults_of_a_nested_config(model_type):
    with no_transformers():
        nested = read_model_config({"text_config": {"model_type": model_type}})
        whole = read_model_config(stock.stock_config(model_type).to_dict())
    assert (nested.params, nested.layer) == (whole.params, whole.layer)


def test_an_omni_model_is_counted_as_its_thinker(tmp_path):
    assert abs(stock.check_plan(tmp_path, stock.save_stock("qwen2_5_omni", tmp_path))) < 0.005
    assert "Qwen2_5OmniThinkerForConditionalGeneration.from_pretrained" in stock.plan(tmp_path, "--python")[1]


@pytest.mark.parametrize("model_type", [None, "novel_omni", "qwen2_5_omni"])
def test_a_language_model_under_thinker_config_is_read(either_way, tmp_path, model_type):
    config = {"model_type": model_type, "thinker_config": {"text_config": QWEN}}
    assert stock.planned_params(saved(tmp_path, config)) == pytest.approx(1.544e9, rel=0.001)


@pytest.mark.parametrize("model_type", ["novel", "qwen2"])
def test_a_models_own_code_is_never_run(tmp_path, monkeypatch, model_type):
    monkeypatch.setattr("builtins.input", lambda _: "y")  # the answer to Transformers' question
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    code = {"auto_map": {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}, "trust_remote_code": True}
    status, printed = stock.plan(saved(tmp_path, QWEN | code | {"model_type": model_type}))
    assert (status, "(auto_map) is never run" in printed) == ((2, True) if model_type == "novel" else (0, False))
    assert "auto_map" in printed
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "config",
    [
        QWEN | {"attn_implementation": "someone/kernel"},
        {"model_type": "llava", "text_config": QWEN, "vision_config": {"model_type": "edgetam_vision_model"}},
        {"model_type": "dpt", "backbone": "someone/backbone"},
    ],
)
def test_nothing_is_fetched(tmp_path, monkeypatch, config):
    attempts = []

    def refuse(*arguments, **_):
        attempts.append(arguments)
        raise OSError("no network")

    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(socket.socket, "connect", refuse)
    stock.plan(saved(tmp_path, config))
    assert attempts == []


@pytest.mark.parametrize("arguments", [(), ("--params", "2B"), ("--params", "2B", "--json"), ("--params", "90T")])
@pytest.mark.parametrize("nested", [False, True])
def test_control_characters_in_a_model_type_are_escaped(either_way, tmp_path, arguments, nested):
    config = QWEN | {"model_type": "x\x1b[2j\nforged"}
    _, printed = stock.plan(saved(tmp_path, {"text_config": config} if nested else config), *arguments)
    assert "nforged" in printed
    assert "\x1b" not in printed
    assert "\nforged" not in printed


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        (QWEN | {"model_type": "novel"}, "does not know model_type 'novel'.*pip install -U transformers"),
        ({"model_type": "vit"}, "no causal language model of model_type 'vit'"),
        ({"model_type": "t5", "is_encoder_decoder": True}, "encoder-decoder"),
        ({"model_type": "falcon", "hidden_size": "wide"}, "cannot build it.*hidden_size"),
        ({"model_type": "mamba2", "hidden_act": "SiLU"}, "cannot build it.*'SiLU', its hidden_act"),
        ({"model_type": "falcon", "num_hidden_layers": 10**9}, "num_hidden_layers must be a whole number"),
        ({"model_type": "falcon", "text_config": QWEN, "vision_config": {}}, "does not read the text_config"),
    ],
)
def test_what_transformers_cannot_count_is_refused(config, cause):
    with pytest.raises(ValueError, match=cause):
        read_model_config(config)


def test_the_types_defaults_are_pointed_out():
    shape = read_model_config({"model_type": "falcon", "hidden_size": 568})
    assert "missing num_hidden_layers, num_attention_heads, vocab_size" in shape.assumptions[-1]


@pytest.mark.parametrize("change", [{"hidden_act": "SiLU"}, {"hidden_size": 1536.0}, {"attention_dropout": "n/a"}])
def test_a_layout_that_transformers_rejects_is_counted_and_the_key_is_named(tmp_path, change):
    status, printed = stock.plan(saved(tmp_path, QWEN | change))
    assert status == 0
    assert "on 1.54B parameters" in printed
    assert re.search(f"Assumed: Transformers cannot build it.*{next(iter(change))}.*counted from its layout", printed)


def test_a_broken_transformers_leaves_the_layouts(monkeypatch):
    monkeypatch.setitem(sys.modules, "gfxforge.planner.meta_model", None)
    assert "so it is counted from its layout" in read_model_config(QWEN).assumptions[-1]
    with pytest.raises(ValueError, match=r"cannot build it \(ModuleNotFoundError"):
        read_model_config(transformers.FalconConfig().to_dict())
