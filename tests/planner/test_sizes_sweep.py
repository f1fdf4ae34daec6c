"""Every stock causal-LM config in Transformers, and every option of every layout. test_sizes.py runs a sample."""

# needs: manual

import pytest
import transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from gfxforge.planner.layout_table import MULTIMODAL
from tests.planner import stock

# The values that some types lack, whose defaults alone describe no model.
COMPLETIONS = {
    "dots1": {"n_routed_experts": 128, "n_shared_experts": 2, "num_experts_per_tok": 6},
    "hunyuan_v1_dense": {"head_dim": 128},
    "hunyuan_v1_moe": {"head_dim": 128, "num_experts": 64, "moe_topk": 8},
    "lfm2_moe": {"layer_types": ["conv", "conv", "full_attention", "conv"] * 8},
    "ministral": {"head_dim": 128},
    "nemotron": {"num_key_value_heads": 8},
    "reformer": {"is_decoder": True},
}


def test_every_stock_config(tmp_path, capsys):
    errors, unbuilt = {}, []
    for model_type in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES:
        folder = tmp_path / model_type
        try:
            params = stock.save_stock(model_type, folder)
        except Exception:  # a constructor can raise anything
            unbuilt.append(model_type)
            assert stock.plan(folder)[0] == 2, model_type
        else:
            errors[model_type] = stock.check_plan(folder, params)
    counted = {name: abs(error) for name, error in errors.items() if error is not None}
    worst = max(counted, key=counted.get)
    with capsys.disabled():
        print(f"\nTransformers {transformers.__version__} cannot build {len(unbuilt)}: {', '.join(unbuilt)}")
        print(f"With it, the other {len(errors)} are exact")
        print(f"Without it, {len(errors) - len(counted)} are refused and {len(counted)} are counted")
        print(f"The worst of those is {worst}, {counted[worst]:.2%} off")
    assert len(errors) > 10 * len(unbuilt)


@pytest.mark.parametrize("model_type", COMPLETIONS)
def test_a_completed_config_is_exact_with_transformers_and_refused_without(tmp_path, model_type):
    assert stock.check_plan(tmp_path, stock.save_stock(model_type, tmp_path, **COMPLETIONS[model_type])) is None


@pytest.mark.parametrize("model_type", stock.CAUSAL_LAYOUTS)
def test_every_option_of_a_layout_is_right_or_refused(model_type):
    assert sum(map(stock.check_option, stock.options(model_type))) > 20


@pytest.mark.parametrize("model_type", MULTIMODAL)
def test_every_way_to_tie_a_multimodal_model_is_right(model_type):
    assert all(map(stock.check_option, stock.tie_options(model_type)))
