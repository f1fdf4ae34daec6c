"""Transformers' stock configs, their true sizes, and what the planner makes of them."""

import io
import json
from contextlib import redirect_stderr, redirect_stdout, suppress

import pytest
import torch
import transformers

from gfxforge.cli.main import main
from gfxforge.planner.layout_table import EXPERT_SIZES, LAYOUTS, MULTIMODAL, ONLY_VALUES, OTHER_NAMES, SIZES
from gfxforge.planner.model_config import read_model_config
from gfxforge.planner.sections import find_language_model
from tests.planner.models import no_transformers

INSTALL = "`pip install torch transformers`"
CAUSAL_LAYOUTS = sorted(name for name in LAYOUTS if name == "gemma3_text" or not name.endswith("_text"))

_LARGE_CARD = ["--arch", "gfx942", "--vram-gb", "100000", "--seq-len", "128"]
_KEYS_READ = {*SIZES, *EXPERT_SIZES, *ONLY_VALUES, "head_dim", "num_key_value_heads", "n_inner", "ffn_dim"}.union(
    *OTHER_NAMES.values()
)


def stock_config(model_type):
    return transformers.AutoConfig.for_model(model_type)


def true_params(config):
    """The elements that a checkpoint stores, buffers apart. It shares no code with the planner's count."""
    config = getattr(config, "thinker_config", config)
    is_causal = type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    loader = transformers.AutoModelForCausalLM if is_causal else transformers.AutoModelForImageTextToText
    with torch.device("meta"):
        model = loader.from_config(config, attn_implementation="eager")  # some defaults are kernels on the Hub
    left_out = {*model.all_tied_weights_keys, *dict(model.named_buffers(remove_duplicate=False))}
    return sum(tensor.numel() for name, tensor in model.state_dict().items() if name not in left_out)


def save_stock(model_type, folder, **changes):
    """Saves config.json as a checkpoint holds it. Returns the size of the model that Transformers builds from it."""
    transformers.AutoConfig.for_model(model_type, **changes).save_pretrained(folder)
    return true_params(transformers.AutoConfig.from_pretrained(folder))


def plan(folder, *arguments):
    """The exit status of `gfxforge plan`, and all that it printed."""
    printed = io.StringIO()
    with redirect_stdout(printed), redirect_stderr(printed):
        status = main(["plan", "--config", str(folder), *_LARGE_CARD, *arguments])
    return status, printed.getvalue()


def planned_params(folder):
    status, printed = plan(folder, "--json")
    assert status == 0, printed
    return json.loads(printed)["base_params"]


def check_plan(folder, params):
    """Exact with Transformers. Without it, returns the error, or None for a refusal that says what to install."""
    assert planned_params(folder) == params
    with no_transformers():
        status, printed = plan(folder, "--json")
    if status:
        assert INSTALL in printed
        return None
    error = json.loads(printed)["base_params"] / params - 1
    assert abs(error) < 0.05
    return error


def shallow_config(model_type, **changes):
    """Stock values, with few enough layers to build quickly and few enough words that the layers matter."""
    values = stock_config(model_type).to_dict()
    text = find_language_model(values).values
    text |= {"n_layer" if "n_layer" in text else "num_hidden_layers": 2, "vocab_size": 4096, **changes}
    for key in [key for key in text if key in ("layer_types", "no_rope_layers") or key.endswith("_token_id")]:
        text[key] = None
    return values


def check_option(values):
    """Says whether the layout and Transformers both count these values. If so, they must agree."""
    params = None
    try:
        with no_transformers():
            counted = read_model_config(values).params
    except ValueError:
        return False
    with suppress(Exception):  # a constructor can raise anything
        params = true_params(transformers.AutoConfig.for_model(**json.loads(json.dumps(values))))
    assert params is None or counted == pytest.approx(params, rel=0.05), values
    return params is not None


def options(model_type):
    """The config with each flag flipped, each size doubled, each of those null or absent, and foreign keys added."""
    values = shallow_config(model_type)
    for key, value in values.items():
        if type(value) in (bool, int) or value is None:
            changed = [not value] if type(value) is bool else [2 * (value or 128)]
            yield from (values | {key: each} for each in (*changed, None))
            yield {name: each for name, each in values.items() if name != key}
    yield from (values | {key: 4} for key in sorted(_KEYS_READ - values.keys()))


def tie_options(model_type):
    """A small language model beside the stock towers, with tie_word_embeddings given in each way at both levels."""
    assert model_type in MULTIMODAL
    sizes = {"hidden_size": 1024, "num_attention_heads": 8, "num_key_value_heads": 8, "vocab_size": 200_000}
    for outer in (None, False, True):
        for inner in (None, False, True):
            values = shallow_config(model_type, **sizes)
            language = find_language_model(values)
            for section, tied in ((language.parent, outer), (language.values, inner)):
                section.pop("tie_word_embeddings", None)
                section |= {} if tied is None else {"tie_word_embeddings": tied}
            for tower in language.towers.values():
                tower |= dict.fromkeys(tower.keys() & {"out_hidden_size", "output_dim"}, 1024)
                tower |= {"hidden_size": 1024} if "embed_dim" in tower else {}  # Qwen2-VL's name for its output
            yield values
