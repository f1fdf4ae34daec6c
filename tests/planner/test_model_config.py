"""Reading a model's size from `--params` and from config.json."""

import json

import pytest

from gfxforge.planner.model_config import MAX_CONFIG_BYTES, read_model_config
from gfxforge.planner.model_shape import parse_params, typical_shape
from tests.planner.models import MODELS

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
    assert (shape.hidden, shape.heads, shape.head_dim) == (2560, 8, 256)
    assert "missing num_hidden_layers, num_attention_heads" in shape.assumptions[0]


def test_optional_keys_may_be_missing_or_null():
    shape = read_model_config(QWEN | {"num_key_value_heads": None, "head_dim": None, "tie_word_embeddings": None})
    assert (shape.kv_heads, shape.head_dim, shape.tied_embeddings) == (12, 128, False)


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
        ('{"text_config": {}}', "text_config in .* has no hidden_size"),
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


def test_an_unknown_model_type_is_pointed_out():
    assert (
        "'novel' is not one that the estimate knows" in read_model_config(QWEN | {"model_type": "novel"}).assumptions[0]
    )
