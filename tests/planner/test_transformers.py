"""What the plan assumes about Transformers and PEFT, checked against them."""

import peft
import pytest
import torch
import transformers

from gfxforge.hardware import Backend, capabilities_of
from gfxforge.hardware.detect.capabilities import derive_capabilities
from gfxforge.planner import TrainingConfig, resolve
from tests.planner.models import MODELS

SIZES = {"hidden_size": 256, "num_attention_heads": 4, "intermediate_size": 1024, "vocab_size": 1000}
OTHER_TYPES = {
    "opt": {"hidden_size": 256, "num_attention_heads": 4, "ffn_dim": 512, "vocab_size": 200_000},
    "bloom": {"hidden_size": 256, "n_head": 4, "vocab_size": 1000},
    "gpt_bigcode": {"n_embd": 256, "n_head": 4, "vocab_size": 200_000},
    "phi": SIZES,
    "mixtral": SIZES | {"num_key_value_heads": 2, "num_local_experts": 8, "num_experts_per_tok": 2},
    **dict.fromkeys(("gemma", "granite", "olmo2", "starcoder2"), SIZES | {"num_key_value_heads": 2}),
}
CONFIGS = MODELS | {name: {"model_type": name, **sizes} for name, sizes in OTHER_TYPES.items()}


@pytest.mark.parametrize("name", CONFIGS)
def test_the_sizes_of_a_model_and_its_adapter(name):
    config = {key: value for key, value in CONFIGS[name].items() if key != "n_layer"} | {"num_hidden_layers": 2}
    plan = resolve(TrainingConfig(), capabilities_of("gfx942", 192), seq_len=64, model_config=config)
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(**config))
        params = model.num_parameters()
        adapted = peft.get_peft_model(model, peft.LoraConfig(**plan.lora_arguments()))
    assert plan.base_params == params
    assert plan.memory.adapter == 16 * adapted.get_nb_trainable_parameters()[0]


def test_the_printed_plan_trains_a_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = transformers.LlamaConfig(
        hidden_size=32, num_attention_heads=2, intermediate_size=64, num_hidden_layers=2, vocab_size=50
    )
    transformers.LlamaForCausalLM(config).save_pretrained("model")
    cpu = derive_capabilities(Backend.CPU, "CPU")
    plan = resolve(TrainingConfig(batch_size=2), cpu, seq_len=8, model_config="model")
    script = {}
    exec(plan.to_python(), script)

    model, arguments = script["load_model"]("model"), script["training_arguments"]
    rows = [{"input_ids": row, "labels": row} for row in torch.arange(16).view(2, 8)]
    transformers.Trainer(model, arguments, train_dataset=rows).train()
    assert (arguments.per_device_train_batch_size, arguments.gradient_accumulation_steps) == (1, 2)
    assert model.is_gradient_checkpointing
    trained = [weight.any() for name, weight in model.named_parameters() if "lora_B" in name]  # they start at zero
    assert len(trained) == 2 * 7
    assert all(trained)
