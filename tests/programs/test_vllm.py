"""vLLM's engine with tiny models against Transformers, and our back end against vLLM's own Triton kernels."""

import gc
import os
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import transformers

from gfxforge import ops
from gfxforge.integrations import report
from gfxforge.runtime import open_device
from tests.docs.pages import snippets
from tests.programs import vllm_host

# vLLM reads these as it is imported.
FOLDER = Path(tempfile.mkdtemp())
os.environ |= vllm_host.environment(FOLDER) | {"VLLM_ENABLE_V1_MULTIPROCESSING": "0"}
sys.path.append(str(FOLDER))

from vllm import LLM, SamplingParams  # noqa: E402
from vllm.distributed import cleanup_dist_env_and_memory  # noqa: E402
from vllm.platforms.cpu import CpuPlatform  # noqa: E402
from vllm.plugins import load_general_plugins  # noqa: E402
from vllm.v1.attention.backends import triton_attn  # noqa: E402
from vllm.v1.attention.backends.registry import AttentionBackendEnum  # noqa: E402
from vllm.v1.attention.selector import AttentionSelectorConfig  # noqa: E402

load_general_plugins()

SIZES = {
    "vocab_size": 64,
    "hidden_size": 128,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
}
SIZES |= {"initializer_range": 0.15, "max_position_embeddings": 128}
LATENT = {"kv_lora_rank": 512, "qk_rope_head_dim": 64, "qk_nope_head_dim": 128, "v_head_dim": 128, "q_lora_rank": None}
RANDOM = torch.Generator().manual_seed(0)
PROMPTS = [torch.randint(3, 64, (length,), generator=RANDOM).tolist() for length in (37, 5, 18)]
LIMIT = 0.02  # the conformance sweep's, for float16


@pytest.fixture
def engine(tmp_path):
    """Gives a tiny model, and vLLM's engine with its weights."""
    engines = []

    def start(config, backend="GFXFORGE", auto=transformers.AutoModelForCausalLM, **options):
        torch.manual_seed(0)
        model = auto.from_config(config, attn_implementation="eager").half().eval()
        model.save_pretrained(tmp_path)
        small = {"max_model_len": 64, "max_num_batched_tokens": 24, "max_num_seqs": 4, "block_size": 16}
        host = {"enforce_eager": True, "kv_cache_memory_bytes": 4 << 20, "skip_tokenizer_init": True}
        host["compilation_config"] = {"custom_ops": ["none"]}  # none of them is built
        logits = {"max_logprobs": -1, "logprobs_mode": "raw_logits", "dtype": "float16"}
        engines.append(LLM(str(tmp_path), attention_backend=backend, **small | host | logits | options))
        return model.float(), engines[0]

    yield start
    for each in engines:
        each.llm_engine.engine_core.shutdown()
    engines.clear()
    gc.collect()
    cleanup_dist_env_and_memory()


def generate(llm, prompts=PROMPTS):
    """Each sequence's tokens, and the logits from which its new ones were chosen."""
    before = report.counts()
    sampling = SamplingParams(temperature=0, max_tokens=6, ignore_eos=True, logprobs=-1, detokenize=False)
    results = llm.generate([{"prompt_token_ids": each} for each in prompts], sampling, use_tqdm=False)
    assert list(report.counts() - before) == [("vLLM", None)]
    outputs = [result.outputs[0] for result in results]
    logits = [
        torch.tensor([[step[token].logprob for token in range(64)] for step in each.logprobs]) for each in outputs
    ]
    return [[*prompt, *each.token_ids] for prompt, each in zip(prompts, outputs, strict=True)], torch.cat(logits)


def error_of(model, sequences, logits):
    from gfxforge.integrations.transformers.conformance import logit_error

    with torch.no_grad():
        want = torch.cat([model(torch.tensor([each])).logits[0, -7:-1] for each in sequences])
    return logit_error(logits, want)


def test_a_sliding_window_and_a_soft_cap(engine):
    options = {"num_key_value_heads": 1, "head_dim": 64, "query_pre_attn_scalar": 64, "attn_logit_softcapping": 2.0}
    model, llm = engine(transformers.Gemma2Config(**SIZES, **options, sliding_window=7), dtype="bfloat16")
    generated = generate(llm)
    assert error_of(model.bfloat16().float(), *generated) < 8 * LIMIT  # vLLM refuses it float16
    model.config.sliding_window = 64
    assert error_of(model, *generated) > 0.5


def test_an_fp8_cache(engine):
    def rounding(module, query, key, value, *arguments, **options):
        rounded = (each.half().to(torch.float8_e4m3fn).float() for each in (key, value))
        return transformers.models.llama.modeling_llama.eager_attention_forward(
            module, query, *rounded, *arguments, **options
        )

    config = transformers.LlamaConfig(**SIZES | {"num_hidden_layers": 1}, head_dim=128)
    model, llm = engine(config, kv_cache_dtype="fp8")
    generated = generate(llm)
    unrounded = error_of(model, *generated)
    transformers.AttentionInterface.register("rounding", rounding)
    transformers.AttentionMaskInterface.register("rounding", transformers.masking_utils.eager_mask)
    model.set_attn_implementation("rounding")
    assert error_of(model, *generated) < 3 * LIMIT < unrounded  # a few values round the other way


def test_latent_attention_with_a_chunked_prefill(engine, monkeypatch):
    check = CpuPlatform.check_and_update_config

    def with_chunks(config):
        """The CPU platform turns them off for MLA."""
        check(config)
        config.scheduler_config.enable_chunked_prefill, config.scheduler_config.max_num_batched_tokens = True, 24

    monkeypatch.setattr(CpuPlatform, "check_and_update_config", staticmethod(with_chunks))
    calls, varlen = [], ops.varlen_attention
    spy = lambda *arguments, **options: calls.append(options["causal"]) or varlen(*arguments, **options)  # noqa: E731
    monkeypatch.setattr("gfxforge.integrations.vllm.mla.varlen_attention", spy)
    config = transformers.DeepseekV3Config(
        **SIZES | {"initializer_range": 0.08}, **LATENT, num_key_value_heads=2, first_k_dense_replace=2
    )
    model, llm = engine(config, "GFXFORGE_MLA")
    assert error_of(model, *generate(llm)) < LIMIT
    assert set(calls) == {"bottom_right", None}  # new tokens, and chunks of the context


def test_speculative_tokens(engine, monkeypatch, tmp_path):
    longest, unified = [], ops.unified_attention
    spy = lambda *arguments, **options: longest.append(options["max_seqlen_q"]) or unified(*arguments, **options)  # noqa: E731
    monkeypatch.setattr("gfxforge.integrations.vllm.attention.unified_attention", spy)
    drafts = {"method": "draft_model", "model": str(tmp_path), "num_speculative_tokens": 3}  # its own drafts
    model, llm = engine(transformers.LlamaConfig(**SIZES, head_dim=64), speculative_config=drafts)
    assert error_of(model, *generate(llm, PROMPTS[1:2])) < LIMIT
    assert 4 in longest


def test_an_encoder(engine, tmp_path):
    transformers.BertTokenizer().save_pretrained(tmp_path)  # pooling wants one, even for tokens
    config = transformers.BertConfig(**SIZES)
    options = {"runner": "pooling", "max_num_batched_tokens": 64, "pooler_config": {"pooling_type": "MEAN"}}
    model, llm = engine(config, auto=transformers.AutoModel, skip_tokenizer_init=False, **options)
    before = open_device("emulator:gfx942").launches
    got = torch.tensor([each.outputs.embedding for each in llm.embed([{"prompt_token_ids": each} for each in PROMPTS])])
    with torch.no_grad():
        want = torch.cat([model(torch.tensor([each])).last_hidden_state.mean(1) for each in PROMPTS])
    assert (got - torch.nn.functional.normalize(want)).norm(dim=1).max() < LIMIT
    assert open_device("emulator:gfx942").launches > before


@pytest.mark.parametrize("backend", ["GFXFORGE", "GFXFORGE_MLA"])
def test_queries_that_a_model_quantises_itself_are_descaled(backend):
    """As Kimi-K3 and MiniMax-M3's draft do."""
    layer = SimpleNamespace(_q_scale=torch.tensor(0.125), _k_scale=torch.tensor(0.5), _v_scale=torch.tensor(0.5))
    tables = {"query_start_loc": [0, 1], "seq_lens": [9], "block_table": [[0]]}
    batch = SimpleNamespace(**tables, num_actual_tokens=1, max_query_len=1, max_seq_len=9, causal=True)
    kind, columns = AttentionBackendEnum[backend].get_class().get_impl_cls(), 64 if backend == "GFXFORGE" else 576
    q = (8 * torch.randn(1, 2, columns, generator=RANDOM)).to(torch.float8_e4m3fn)
    cache = torch.randn(1, 16, 128 if backend == "GFXFORGE" else 576, generator=RANDOM).to(torch.float8_e4m3fn)
    if backend == "GFXFORGE":
        out = torch.empty(1, 2, 64).bfloat16()
        kind(2, 64, 0.1, 1, None, None, "fp8").forward(layer, q, None, None, cache[:, None], batch, out)
    else:
        impl = SimpleNamespace(kv_lora_rank=512, scale=0.1, _dtype=torch.bfloat16)
        out, _ = kind.forward_mqa(impl, q, cache, SimpleNamespace(decode=batch, causal=True), layer)
    stored = cache[0, :9].float() * 0.5
    values = stored[:, 64:] if backend == "GFXFORGE" else stored[:, :512]
    want = (q.float() * 0.125 @ stored[:, :columns].T * 0.1).softmax(-1) @ values
    assert out.dtype == torch.bfloat16
    assert (out - want).norm() <= 1.5e-2 * want.norm()


def selected(backend, **needs):
    config = AttentionSelectorConfig(head_size=64, dtype=torch.float16, kv_cache_dtype="auto", block_size=None)
    return CpuPlatform.get_attn_backend_cls(backend and AttentionBackendEnum[backend], config._replace(**needs))


def test_nothing_changes_until_the_user_selects_us():
    assert selected(None) == AttentionBackendEnum.CPU_ATTN.value
    assert not [each for each in AttentionBackendEnum if each.is_overridden()]


@pytest.mark.parametrize(
    ("backend", "needs", "cause"),
    [
        ("GFXFORGE", {"use_mla": True}, "select GFXFORGE_MLA"),
        ("GFXFORGE_MLA", {}, "select GFXFORGE$"),
        ("GFXFORGE", {"use_mm_prefix": True}, "multimodal"),
        ("GFXFORGE", {"use_rswa": True}, "R-SWA"),
        ("GFXFORGE", {"use_batch_invariant": True}, "batch invariance"),
        ("GFXFORGE", {"kv_cache_dtype": "int8_per_token_head"}, "kv_cache_dtype"),
        ("GFXFORGE", {"dtype": torch.float32}, "dtype"),
    ],
)
def test_what_we_cannot_serve_is_refused_at_load(backend, needs, cause):
    with pytest.raises(ValueError, match=cause):
        selected(backend, **needs)


LAYERS = {
    "sinks": {"sinks": torch.nn.Parameter(torch.tensor([2.0, -1, 0, 3]).half(), requires_grad=False)},
    "alibi": {"alibi_slopes": [0.5, 0.25, 0.1, 0.0]},
    "square-root alibi": {"alibi_slopes": [0.5, 0.25, 0.1, 0.0], "use_alibi_sqrt": True},
    # With no causal mask, vLLM's kernel wrongly drops the values beyond its block's first query's window.
    "window": {"sliding_window": 5, "logits_soft_cap": 1.5},
    "fp8": {"kv_cache_dtype": "fp8"},
}


@pytest.mark.parametrize(("name", "causal"), [*((name, True) for name in LAYERS), ("window", False)])
def test_a_layer_is_vllms_own(name, causal, monkeypatch):
    """Its Triton kernels, interpreted, are the reference: for our back end, and for the manual's drop-in call."""
    settings = {"alibi_slopes": None, "sliding_window": None, "kv_cache_dtype": "auto"} | LAYERS[name]
    layer = SimpleNamespace(_k_scale=torch.tensor(0.5), _v_scale=torch.tensor(2.0))
    q, (k, v) = torch.randn(8, 4, 64, generator=RANDOM).half(), torch.randn(2, 8, 2, 64, generator=RANDOM).half()
    cache = torch.randn(4, 2, 16, 128, generator=RANDOM).half()
    cache = cache.to(torch.float8_e4m3fn).view(torch.uint8) if name == "fp8" else cache
    scratch = dict.fromkeys(["seq_threshold_3D", "num_par_softmax_segments", "softmax_segm_output", "softmax_segm_max"])
    tables = [torch.tensor(each, dtype=torch.int32) for each in ([0, 5, 6], [18, 3], [[3, 1], [2, 0]])]
    batch = triton_attn.TritonAttentionMetadata(
        6, 5, tables[0], 18, *tables[1:], **scratch, softmax_segm_expsum=None, causal=causal
    )

    ours = AttentionBackendEnum["GFXFORGE"].get_class().get_impl_cls()(4, 64, 0.125, 2, **settings)
    ours.do_kv_cache_update(layer, k, v, cache, torch.tensor([61, 62, 63, 16, 17, 34]))  # two rows are padding
    stored = (cache.view(torch.float8_e4m3fn) if name == "fp8" else cache)[2, :, 2].float()
    scaled = (
        torch.cat([k[5] / 0.5, v[5] / 2], 1).to(torch.float8_e4m3fn) if name == "fp8" else torch.cat([k[5], v[5]], 1)
    )
    assert torch.equal(stored, scaled.float())

    def attend(impl):
        return impl.forward(layer, q, k, v, cache, batch, torch.zeros_like(q)).float()

    theirs = triton_attn.TritonAttentionImpl(4, 64, 0.125, 2, **settings)
    want, before = attend(theirs), open_device("emulator:gfx942").launches
    monkeypatch.setattr(triton_attn, "unified_attention", triton_attn.unified_attention)  # to put it back
    (block,) = snippets("vllm_triton")
    exec(block.text, {})
    for got in (attend(ours), attend(theirs)):
        assert ((got - want).norm(dim=-1) <= 4e-3 * want.norm(dim=-1)).all()  # twice our limit: both round
    assert open_device("emulator:gfx942").launches == before + 2
