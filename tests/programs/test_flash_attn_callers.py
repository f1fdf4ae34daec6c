"""flash-attn's Python layer over our kernels, as torch.compile and Transformers call it."""

import copy
import sys
from functools import partial

import pytest
import torch
import transformers
from torch.utils.checkpoint import checkpoint

from tests.programs import upstream


@pytest.fixture(autouse=True)
def flash_attn(monkeypatch):
    monkeypatch.setenv("GFXFORGE_DEVICE", "emulator:gfx942")
    torch.manual_seed(0)
    return upstream.flash_attn("cpu")


def with_gradients(function, *inputs):
    torch.manual_seed(1)
    out = function(*inputs)
    return out, *torch.autograd.grad(out, inputs, torch.randn_like(out))


@pytest.mark.parametrize("packed", [False, True])
def test_a_compiled_call_is_one_graph_with_the_same_bits(flash_attn, packed):
    function = partial(flash_attn.flash_attn_func, dropout_p=0.25, causal=True)
    inputs = [torch.randn(2, 20, 2, 64).half().requires_grad_() for _ in range(3)]
    if packed:
        starts, inputs = (
            torch.tensor([0, 7, 20], dtype=torch.int32),
            [each[0].detach().requires_grad_() for each in inputs],
        )
        # Dynamo cannot trace an autograd.Function that gets one tensor twice.
        lengths = {"cu_seqlens_q": starts, "cu_seqlens_k": starts.clone(), "max_seqlen_q": 13, "max_seqlen_k": 13}
        function = partial(flash_attn.flash_attn_varlen_func, **function.keywords, **lengths)
    compiled = torch.compile(lambda *qkv: function(*qkv), backend="aot_eager", fullgraph=True)
    assert all(map(torch.equal, with_gradients(compiled, *inputs), with_gradients(function, *inputs)))


def test_a_compiled_checkpoint_drops_the_same_weights_twice(flash_attn):
    """allenai/OLMo-core#828. With V the identity, O shows the mask."""
    (q, k, d_out), v = torch.randn(3, 1, 64, 1, 64).half(), torch.eye(64).half()[None, :, None].requires_grad_()

    def layer(v):
        return flash_attn.flash_attn_func(q, k, v, 0.5) * 1

    out = torch.compile(lambda v: checkpoint(layer, v, use_reentrant=False), backend="aot_eager", fullgraph=True)(v)
    got, want = torch.autograd.grad(out, v, d_out)[0][0, :, 0], out[0, :, 0].double().T @ d_out[0, :, 0].double()
    assert (got - want).norm() <= 4e-3 * want.norm()
    assert torch.library.custom_op.__module__.startswith("torch.")


def test_a_compiled_step_appends_to_its_cache(flash_attn):
    (q, k, v), caches = torch.randn(3, 1, 1, 2, 64).half(), torch.randn(2, 1, 8, 2, 64).half()

    def step(caches):
        return flash_attn.flash_attn_with_kvcache(q, caches[0], caches[1], k, v, cache_seqlens=3) * 2

    other = caches.clone()
    assert torch.compile(step, backend="aot_eager")(caches).equal(step(other))
    assert caches.equal(other) and caches[0, :, 3:4].equal(k)


@pytest.mark.parametrize("order", [(0, 1, 2), (1, 0, 2), (0, 2, 1)])
def test_results_match_what_flash_attn_tells_the_compiler(order):
    """Inductor checks the real shapes and strides against those of flash-attn's fake kernels."""
    sizes = [(2, 9, 3)[axis] for axis in order]
    q, k, v, dout = torch.randn(4, *sizes, 64).half().permute(0, *(axis + 1 for axis in order), 4)
    ops, scores = torch.ops.flash_attn, (0.25, 0.125, True, -1, -1, 0.0, None)
    check = partial(torch.library.opcheck, test_utils=("test_schema", "test_faketensor"))
    check(ops._flash_attn_forward.default, (q, k, v, *scores, True))
    out, lse, _, state = ops._flash_attn_forward(q, k, v, *scores, False)
    assert out.stride() == torch.empty_like(q).stride()
    check(
        ops._flash_attn_backward.default,
        (dout, q, k, v, out, lse, *map(torch.zeros_like, (q, k, v)), *scores, False, state),
    )

    starts = torch.tensor([0, 4, 9], dtype=torch.int32)
    q, k, v, dout, batch = q[0], k[0], v[0], dout[0], (starts, starts, 5, 5)
    check(ops._flash_attn_varlen_forward.default, (q, k, v, *batch, *scores, True))
    out, lse, _, state = ops._flash_attn_varlen_forward(q, k, v, *batch, *scores, False)
    saved = dout, q, k, v, out, lse, *map(torch.zeros_like, (q, k, v))
    check(ops._flash_attn_varlen_backward.default, (*saved, *batch, *scores, False, state))


@pytest.mark.parametrize("padding", [0, 5])
def test_transformers_trains_with_flash_attention_2(flash_attn, monkeypatch, padding):
    """Transformers looks for the distribution and for a GPU. Only the GPU is pretended. Padding makes it pack."""
    monkeypatch.setattr(sys, "path", [*sys.path, str(upstream.sdist())])
    sizes = {"hidden_size": 256, "intermediate_size": 64, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.LlamaConfig(vocab_size=50, num_hidden_layers=2, initializer_range=0.05, **sizes)
    eager = transformers.AutoModelForCausalLM.from_config(copy.deepcopy(config), attn_implementation="eager").half()
    with monkeypatch.context() as patch:
        patch.setattr("transformers.utils.import_utils.is_torch_cuda_available", lambda: True)
        transformers.utils.import_utils._package_distribution_mapping.cache_clear()
        transformers.utils.is_flash_attn_2_available.cache_clear()
        assert transformers.utils.is_flash_attn_2_available()
        keywords = {"attn_implementation": "flash_attention_2", "dtype": torch.float16}
        model = transformers.AutoModelForCausalLM.from_config(config, **keywords)
    model.load_state_dict(eager.state_dict())

    calls, backend = [], flash_attn.flash_attn_interface.flash_attn_gpu
    for name in ("fwd", "bwd", "varlen_fwd", "varlen_bwd"):
        monkeypatch.setattr(backend, name, partial(_logged, calls, name, getattr(backend, name)))
    tokens, mask = torch.randint(50, (2, 20)), torch.ones(2, 20, dtype=torch.long)
    mask[1, 20 - padding :] = 0
    results = []
    for each in (model, eager.float()):
        output = each(tokens, attention_mask=mask, labels=tokens.masked_fill(mask == 0, -100))
        output.loss.backward()
        results.append((output.logits[mask.bool()], each.model.layers[0].self_attn.k_proj.weight.grad))
    assert calls == [f"{'varlen_' if padding else ''}{name}" for name in ("fwd", "fwd", "bwd", "bwd")]
    for got, want in zip(*results, strict=True):
        assert (got - want).norm() <= 1e-2 * want.norm()


def _logged(calls, name, function, *arguments):
    calls.append(name)
    return function(*arguments)
