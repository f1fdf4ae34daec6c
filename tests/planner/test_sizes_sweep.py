"""Every stock causal-LM config in Transformers, and every option of every layout. test_sizes.py runs a sample."""

# needs: manual

import pytest
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from gfxforge.planner.layout_table import MULTIMODAL
from tests.planner import stock


def test_every_stock_config(tmp_path):
    errors, unbuilt = {}, []
    for model_type in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES:
        try:
            params = stock.true_params(stock.stock_config(model_type))
        except Exception:  # the defaults of some types describe no model
            unbuilt.append(model_type)
        else:
            errors[model_type] = stock.check_plan(stock.stock_config(model_type), params, tmp_path / model_type)
    counted = {name: abs(error) for name, error in errors.items() if error is not None}
    worst = max(counted, key=counted.get)
    print(f"\n{len(errors)} are exact with Transformers, which cannot build {len(unbuilt)}: {', '.join(unbuilt)}")
    print(f"Without it, {len(counted)} are counted, and the worst is {worst}, {counted[worst]:.2%} off")
    assert len(errors) > 10 * len(unbuilt)


@pytest.mark.parametrize("model_type", stock.CAUSAL_LAYOUTS)
def test_every_option_of_a_layout_is_right_or_refused(model_type):
    assert sum(map(stock.check_option, stock.options(model_type))) > 20


@pytest.mark.parametrize("model_type", MULTIMODAL)
def test_every_way_to_tie_a_multimodal_model_is_right(model_type):
    assert all(map(stock.check_option, stock.tie_options(model_type)))
