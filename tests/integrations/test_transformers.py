"""The Transformers back end against Transformers' own eager attention, and the command that compares the two."""

# needs: objects

import json
import logging
import math

import pytest
import torch
from transformers import AttentionInterface, AutoModel, AutoModelForCausalLM
from transformers.masking_utils import AttentionMaskInterface, sdpa_mask

from gfxforge.cli.main import main
from gfxforge.integrations.transformers import NAME, UnsupportedModelError, attention_forward, messages
from gfxforge.integrations.transformers.conformance import LIMIT, Status, check, logit_error
from gfxforge.integrations.transformers.conformance.tiny import build, tiny_config
from gfxforge.runtime import open_device

DEVICE = "emulator:gfx942"
TOKENS = torch.randint(8, 128, (2, 10), generator=torch.Generator().manual_seed(0))
PADDING = torch.tensor([[0] * 3 + [1] * 7, [1] * 10])

SAMPLE = {
    "llama": Status.SERVED,
    "gemma2": Status.SERVED,  # a window and a soft cap
    "gpt_oss": Status.SERVED,  # s_aux
    "inkling2_text": Status.SERVED,  # sinks for each query, a bias, and a layer in float32
    "deepseek_v32": Status.SERVED,  # adds its sparse indices to our mask
    "kolibri1_1": Status.SERVED,  # makes its own mask, from the keys that it selects
    "gemma4_assistant": Status.SERVED,  # passes no mask to a layer flagged causal
    "bloom": Status.BYPASSED,
    "xglm": Status.BYPASSED,
    "gpt_neo": Status.REFUSED,
    "minimax_m3_vl_text": Status.REFUSED,
}


@pytest.fixture(autouse=True)
def on_the_emulator(monkeypatch):
    monkeypatch.setenv("GFXFORGE_DEVICE", DEVICE)
    torch.manual_seed(0)
    with torch.no_grad():
        yield


@pytest.fixture
def warnings(caplog):
    messages._warn.cache_clear()
    with caplog.at_level(logging.WARNING, "gfxforge"):
        yield lambda: [each.message for each in caplog.records if each.name == "gfxforge"]


def tiny(model_type, implementation=NAME, auto=AutoModelForCausalLM):
    return build(tiny_config(model_type), implementation, auto)


def assert_served_as_eager(model, run, limit=LIMIT):
    model.set_attn_implementation("eager")
    want, before = run(), open_device(DEVICE).launches
    model.set_attn_implementation(NAME)
    assert logit_error(run(), want) < limit
    assert open_device(DEVICE).launches > before


def qkv():
    return torch.randn(3, 1, 2, 6, 16).half()


@pytest.mark.parametrize("model_type", SAMPLE)
def test_a_sample_of_the_sweep(model_type):
    result = check(model_type)
    assert result.status == SAMPLE[model_type], result
    assert (result.launches > 0) == (result.status == Status.SERVED)


@pytest.mark.parametrize("model_type", ["bloom", "xglm"])
def test_a_model_with_its_own_attention_stays_causal_and_says_so(model_type, warnings):
    model, changed = tiny(model_type), torch.cat([TOKENS[:, :-1], TOKENS[:, :1]], 1)
    assert torch.equal(model(TOKENS).logits[:, :-1], model(changed).logits[:, :-1])
    assert ["without gfxforge's kernels" in each for each in warnings()] == [True]


def test_a_checkpoint_is_refused_as_it_loads(tmp_path):
    tiny("minimax_m3_vl_text", "eager").save_pretrained(tmp_path)
    with pytest.raises(UnsupportedModelError, match="MiniMaxM3VLIndexer"):
        AutoModelForCausalLM.from_pretrained(tmp_path, attn_implementation=NAME)


def test_a_refused_switch_leaves_the_model_as_it_was():
    model = tiny("minimax_m3_vl_text", "eager")
    want = model(TOKENS).logits
    with pytest.raises(UnsupportedModelError):
        model.set_attn_implementation(NAME)
    assert torch.equal(model(TOKENS).logits, want)


@pytest.mark.parametrize(
    "keyword",
    [
        {"block_indices": torch.zeros(1, 6, 2)},
        {"head_mask": torch.ones(2)},
        {"not_yet_invented": 0},
        {"cache": object()},
        {"sliding_window": 4},
        {"indices": torch.zeros(1, 6, 2)},
        {"cu_seq_lens_k": torch.tensor([0, 2, 6])},
    ],
    ids=lambda keyword: next(iter(keyword)),
)
def test_a_keyword_that_we_would_not_apply_is_refused(keyword):
    with pytest.raises(ValueError, match=next(iter(keyword))):
        attention_forward(None, *qkv(), None, **keyword)


@pytest.mark.parametrize("name", ["sinks", "s_aux"])
def test_sinks_take_their_share(name):
    q, k, v = qkv()
    sinks = torch.tensor([0.0, math.log(2)])
    out, _ = attention_forward(None, 0 * q, k, torch.ones_like(v), None, is_causal=False, **{name: sinks})
    torch.testing.assert_close(out.float(), torch.tensor([[6 / 7], [6 / 8]]).expand(1, 6, 2, 16), atol=1e-3, rtol=0)


def test_a_direct_call_with_no_mask_is_causal():
    q, k, v = qkv()
    want = torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2)
    torch.testing.assert_close(attention_forward(None, q, k, v, None, use_cache=True)[0], want, atol=3e-3, rtol=0)


def test_an_encoder_is_not_made_causal():
    config = tiny_config("bert")
    config.is_decoder = False
    model = build(config, NAME, AutoModel)
    assert_served_as_eager(model, lambda: model(TOKENS).last_hidden_state)


@pytest.mark.parametrize(("dtype", "limit"), [(torch.float16, LIMIT), (torch.bfloat16, 8 * LIMIT)])
def test_even_padding_has_eagers_logits(dtype, limit):
    """Its rows are wholly masked, and BLT reads such rows. bfloat16 has three bits fewer."""
    model = tiny("llama").to(dtype)
    assert_served_as_eager(model, lambda: model(TOKENS, attention_mask=PADDING).logits, limit)


@pytest.mark.parametrize("mask", [torch.ones_like(PADDING), PADDING], ids=["whole", "padded"])
def test_a_prompt_in_chunks(mask):
    model = tiny("gemma2")

    def run():
        logits, cache = [], None
        for start, stop in ((0, 7), (7, 9), (9, 10)):
            step = model(TOKENS[:, start:stop], attention_mask=mask[:, :stop], past_key_values=cache, use_cache=True)
            logits, cache = [*logits, step.logits], step.past_key_values
        return torch.cat(logits, 1)[mask.bool()]

    assert_served_as_eager(model, run)


@pytest.mark.parametrize("prompt", [1, 6])
def test_a_static_cache_hides_its_empty_slots(prompt):
    model = tiny("llama")
    options = {"max_new_tokens": 3, "output_logits": True, "return_dict_in_generate": True}
    assert_served_as_eager(
        model, lambda: torch.cat(model.generate(TOKENS[:, :prompt], cache_implementation="static", **options).logits)
    )


def test_packed_sequences_do_not_see_each_other():
    model, positions = tiny("llama"), torch.tensor([[*range(4), *range(6)]])
    packed = model(TOKENS[:1], position_ids=positions, use_cache=False).logits
    assert logit_error(packed[:, 4:], tiny("llama", "eager")(TOKENS[:1, 4:]).logits) < LIMIT


def test_an_unpadded_batch_builds_no_mask(monkeypatch):
    masks = []

    def spy(*arguments, **options):
        masks.append(arguments[4])
        return attention_forward(*arguments, **options)

    monkeypatch.setitem(AttentionInterface._global_mapping, NAME, spy)
    tiny("llama")(TOKENS)
    assert [mask.dense for mask in masks] == [None, None]


def test_a_model_compiles_as_one_graph():
    model = tiny("llama")
    compiled = torch.compile(model, backend="eager", fullgraph=True)
    want, before = tiny("llama", "eager")(TOKENS).logits, open_device(DEVICE).launches
    assert logit_error(compiled(TOKENS, use_cache=False).logits, want) < LIMIT
    assert open_device(DEVICE).launches == before + 2


def test_a_float32_model_is_served_under_autocast():
    model = tiny("llama").float()
    with torch.autocast("cpu", torch.float16):
        assert_served_as_eager(model, lambda: model(TOKENS).logits)


def test_float32_runs_eager_attention_and_says_so(warnings):
    assert torch.equal(tiny("gemma2").float()(TOKENS).logits, tiny("gemma2", "eager").float()(TOKENS).logits)
    assert ["no kernel for torch.float32" in each for each in warnings()] == [True]


def test_a_direct_call_in_float32_goes_to_torch(warnings):
    q, k, v = qkv().float()
    want = torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2)
    assert all(torch.equal(attention_forward(None, q, k, v, None)[0], want) for _ in range(2))
    assert len(warnings()) == 1
    with pytest.raises(ValueError, match="float32"):
        attention_forward(None, q, k, v, None, softcap=1.0)


@pytest.mark.parametrize(
    ("model_type", "dropped"), [("gemma2", "softcap"), ("gpt_oss", "s_aux"), ("inkling2_text", "sinks")]
)
def test_the_sweep_notices_a_dropped_keyword(model_type, dropped, monkeypatch):
    def faulty(*arguments, **options):
        return attention_forward(*arguments, **options | {dropped: None})

    monkeypatch.setitem(AttentionInterface._global_mapping, NAME, faulty)
    result = check(model_type)
    assert result.status == Status.WRONG
    assert result.error > LIMIT


def test_right_logits_with_no_launch_are_not_served(monkeypatch):
    monkeypatch.setitem(AttentionInterface._global_mapping, NAME, AttentionInterface()["sdpa"])
    result = check("llama")
    assert result.error < LIMIT
    assert result.status != Status.SERVED


def test_the_command_fails_when_bloom_gets_sdpas_mask(monkeypatch, capsys):
    monkeypatch.setitem(AttentionMaskInterface._global_mapping, NAME, sdpa_mask)
    assert main(["conformance", "bloom"]) == 1
    assert capsys.readouterr().out.split()[:2] == ["wrong", "bloom:"]


def test_the_command_prints_only_json(capsys):
    assert main(["conformance", "Reformer", "git", "--json"]) == 0  # Reformer prints as it generates
    report = json.loads(capsys.readouterr().out)
    assert report["passed"]
    assert {each["model_type"]: each["status"] for each in report["models"]} == {
        "reformer": "bypassed",
        "git": "refused",
    }


@pytest.mark.parametrize(("model_type", "cause"), [("lama", "Did you mean 'llama'"), ("gemma3n", "timm")])
def test_the_command_refuses_when_it_can_compare_nothing(model_type, cause, capsys):
    assert main(["conformance", model_type]) == 2
    assert cause in capsys.readouterr().err
