"""Reading a model's size from `--params`, and from config.json where Transformers is not installed."""

import json

import pytest

from gfxforge.planner.model_config import MAX_CONFIG_BYTES, read_model_config
from gfxforge.planner.param_count import parse_params
from gfxforge.planner.typical import typical_shape
from tests.planner.models import MODELS

pytestmark = pytest.mark.usefixtures("without_transformers")

QWEN = MODELS["Qwen2.5-1.5B"]


@pytest.mark.parametrize(
    "text", ["1.5B", "1.5e9", "1,500,000,000", "1.5b", " 1.5 B ", "1500M", "1.5E+09", "1_500_000_000", "1500000000"]
)
def test_spellings_of_a_size(text):
    assert parse_params(text) == 1_500_000_000


@pytest.mark.parametrize(
    "text", ["", "7", "1.5", "-1B", "0B", "1,5B", "1,500B", "15,00,000", "nan", "1e99", "8x7B", "7GB"]
)
def test_an_unclear_size_is_refused(text):
    with pytest.raises(ValueError, match=r"write it like 135M, 1\.5B"):
        parse_params(text)


@pytest.mark.parametrize("params", [1000, 135_000_000, 1_500_000_000, 405_000_000_000])
def test_a_typical_shape_has_the_size_asked_for_and_says_that_it_is_a_guess(params):
    shape = typical_shape(params)
    assert shape.params == params
    assert "only the size is known" in shape.assumptions[0]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_encodings_and_line_ends(tmp_path, encoding):
    text = json.dumps(QWEN | {"_name_or_path": "modèle"}, indent=2, ensure_ascii=False)
    (tmp_path / "config.json").write_text(text, encoding=encoding, newline="\r\n")
    assert read_model_config(tmp_path / "config.json") == read_model_config(tmp_path) == read_model_config(QWEN)


def test_a_nested_text_config_is_read_and_not_its_neighbours():
    vision = {"hidden_size": 1024, "num_hidden_layers": 24, "intermediate_size": 4096}
    nested = read_model_config({"model_type": "llava", "hidden_size": 7, "text_config": QWEN, "vision_config": vision})
    assert (nested.hidden, nested.layers, nested.vocab) == (1536, 28, 151936)
    assert nested.params - read_model_config(QWEN).params == 24 * 12 * 1024 * 1024


def test_a_nested_config_takes_its_defaults_and_says_so():
    shape = read_model_config({"text_config": {"model_type": "gemma3_text", "hidden_size": 2560}})
    assert (shape.hidden, shape.layer.heads, shape.layer.head_dim) == (2560, 8, 256)
    assert "missing num_hidden_layers, num_attention_heads" in shape.assumptions[0]


def test_optional_keys_may_be_missing_or_null():
    shape = read_model_config(QWEN | {"num_key_value_heads": None, "head_dim": None, "tie_word_embeddings": None})
    assert shape == read_model_config(QWEN | {"num_key_value_heads": 12, "head_dim": 128, "tie_word_embeddings": False})


@pytest.mark.parametrize(
    "key", ["hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size", "vocab_size"]
)
def test_a_missing_or_bad_key_is_named(key):
    with pytest.raises(ValueError, match=f"has no {key}"):
        read_model_config({name: value for name, value in QWEN.items() if name != key})
    for value in (-1, 1.5, "many", [1], True, 10**30):
        with pytest.raises(ValueError, match=f"{key} must be a whole number"):
            read_model_config(QWEN | {key: value})


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        ("", "not valid JSON"),
        ('{"hidden_size": 1,', "not valid JSON.*line 1"),
        ("[" * 100_000, "not valid JSON"),
        ("[]", "one JSON object"),
        ('{"peft_type": "LORA", "base_model_name_or_path": "org/base"}', "config.json of org/base"),
        ('{"is_encoder_decoder": true}', "encoder-decoder"),
        ('{"text_config": {}}', "config.json: text_config has no hidden_size"),
        (" " * (MAX_CONFIG_BYTES + 1), "larger than 16 MiB"),
        (None, "cannot read .*No such file"),
    ],
    ids=range(9),
)
def test_a_bad_file_names_the_cause(tmp_path, contents, cause):
    if contents is not None:
        (tmp_path / "config.json").write_text(contents)
    with pytest.raises(ValueError, match=cause):
        read_model_config(tmp_path)


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        (QWEN | {"model_type": "ernie4_5_moe"}, "'ernie4_5_moe' is not one of the built-in layouts"),
        (MODELS["Small MoE"] | {"mlp_only_layers": [0, 1]}, "has its mlp_only_layers"),
        (MODELS["Small MoE"] | {"decoder_sparse_step": "1"}, "has its decoder_sparse_step of '1'"),
        (MODELS["Small MoE"] | {"num_experts": None}, "has no num_experts"),
        (MODELS["Small MoE"] | {"num_local_experts": 8}, "num_experts and num_local_experts differ"),
        ({"model_type": "novel", "text_config": QWEN, "audio_config": {}}, "has its audio_config"),
        ({"model_type": "llava", "text_config": QWEN, "vision_config": {}}, "vision_config does not give its size"),
        ({"model_type": "bart", "is_encoder_decoder": True}, "encoder-decoder"),
    ],
)
def test_an_unknown_layout_is_refused_with_what_to_install(config, cause):
    with pytest.raises(ValueError, match=f"{cause}.*`pip install torch transformers`"):
        read_model_config(config)


def test_an_unknown_layout_is_planned_from_its_widths_if_its_size_is_given():
    shape = read_model_config(QWEN | {"model_type": "novel"}, params=3 * 10**9)
    assert (shape.params, shape.hidden, shape.vocab) == (3 * 10**9, 1536, 151936)
    assert "a Llama of its widths stands in" in shape.assumptions[0]


@pytest.mark.parametrize("outer", [{}, {"model_type": "qwen2_5_omni", "talker_config": {"hidden_size": 896}}])
def test_a_language_model_under_thinker_config_is_read(outer):
    shape = read_model_config(outer | {"thinker_config": {"text_config": QWEN}})
    assert shape.params == pytest.approx(1.544e9, rel=0.001)


def test_a_section_that_a_tool_added_is_no_part_of_the_model():
    added = {"transformers.js_config": {"kv_cache_dtype": {"q4f16": "float16"}}, "generation_config": {"top_k": 5}}
    assert read_model_config(QWEN | added) == read_model_config(QWEN)
