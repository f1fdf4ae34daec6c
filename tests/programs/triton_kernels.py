"""Triton kernels that other projects wrote, each with a reference in plain torch.

A case calls a package as its users do, and names the kernels that must be launched. Packages learn of the GPU when
they are imported, so each architecture gets a process: `python -m tests.programs.triton_kernels ARCH CASE...`.
"""

# needs: fla liger models torch triton vllm

import json
import math
import os
import subprocess
import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path

import torch
import torch.nn.functional as F

ARCHS = ("gfx942", "gfx950", "gfx1100", "gfx1201")
# On the norm of the error, over that of the result. A 16-bit kernel rounds its intermediate values too.
LIMITS = {torch.float32: 2e-5, torch.float16: 4e-3, torch.bfloat16: 2e-2}


@dataclass(frozen=True)
class Case:
    kernels: str
    function: str | Callable  # a dotted name
    inputs: Callable
    reference: Callable  # of the same inputs, in float64
    gradients: int = 0  # how many of the first inputs have theirs checked


def normal(*shape, dtype=torch.float32):
    return torch.randn(shape, device="cuda").to(dtype)


half, bfloat = partial(normal, dtype=torch.float16), partial(normal, dtype=torch.bfloat16)


def integers(*values, dtype=torch.int32):
    return torch.tensor(values, dtype=dtype, device="cuda")


def labels(count, classes):
    return torch.randint(classes, (count,), device="cuda")


def named(dotted):
    module, _, name = dotted.partition(":")
    found = getattr(import_module(module), name)
    return getattr(found, "apply", found)


def first(dotted, **options):
    return lambda *args: named(dotted)(*args, **options)[0]


def rms_norm(x, weight, eps):
    return x * (x.square().mean(-1, keepdim=True) + eps).rsqrt() * weight


def layer_norm(x, weight, bias, eps=1e-5):
    return F.layer_norm(x, x.shape[-1:], weight, bias, eps)


def rotated(x, cos, sin):
    low, high = x.chunk(2, -1)
    return x * cos + torch.cat([-high, low], -1) * sin


def rope_inputs():
    angles = normal(1, 5, 32).repeat(1, 1, 2)
    return normal(2, 8, 5, 64), normal(2, 4, 5, 64), angles.cos(), angles.sin()


def jensen_shannon(log_q, log_p):
    mean = ((log_p.exp() + log_q.exp()) / 2).log()
    return sum((each.exp() * (each - mean)).sum() for each in (log_p, log_q)) / 2 / len(log_p)


def sparsemax(x, dim):
    """The threshold is the largest of the means that the k largest values give."""
    counts = torch.arange(1, x.shape[dim] + 1)
    return (x - ((x.sort(dim, descending=True)[0].cumsum(dim) - 1) / counts).amax(dim, keepdim=True)).relu()


def attention(q, k, v, causal=True):
    """Over [..., tokens, heads, D], with the last query at the last key."""
    k, v = (each.repeat_interleave(q.shape[-2] // k.shape[-2], -2) for each in (k, v))
    scores = torch.einsum("...qhd,...khd->...hqk", q, k) / math.sqrt(q.shape[-1])
    seen = torch.ones(scores.shape[-2:], dtype=torch.bool).tril(k.shape[-3] - q.shape[-3] if causal else k.shape[-3])
    return torch.einsum("...hqk,...khd->...qhd", scores.masked_fill(~seen, -math.inf).softmax(-1), v)


def linear_attention(q, k, v, decay=None, beta=None):
    """Token by token. `decay` is a logarithm for each head or each of its columns, and `beta` gives the delta rule."""
    state, outputs = q.new_zeros(len(q), *k.shape[2:], v.shape[-1]), []
    for t in range(q.shape[1]):
        value = v[:, t]
        if decay is not None:
            state = state * decay[:, t].exp().reshape(*state.shape[:2], -1, 1)
        if beta is not None:
            value = (value - torch.einsum("bhk,bhkv->bhv", k[:, t], state)) * beta[:, t, :, None]
        state = state + k[:, t, :, :, None] * value[:, :, None]
        outputs.append(torch.einsum("bhk,bhkv->bhv", q[:, t], state) / math.sqrt(q.shape[-1]))
    return torch.stack(outputs, 1)


def gated_sum(x, gate):
    sums = [x[:, 0]]
    for t in range(1, x.shape[1]):
        sums.append(sums[-1] * gate[:, t].exp() + x[:, t])
    return torch.stack(sums, 1)


def qkv(tokens, make=half, width=32):
    return make(1, tokens, 2, width), F.normalize(make(1, tokens, 2, width), dim=-1), make(1, tokens, 2, width)


VLLM = "vllm.v1.attention.ops.triton_"


def vllm_merge(*parts):
    named(f"{VLLM}merge_attn_states:merge_attn_states")(out := torch.full_like(parts[0], math.nan), *parts)
    return out


def merged(a, a_lse, b, b_lse):
    share = (a_lse - b_lse).sigmoid().T[..., None]
    return a * share + b * (1 - share)


def vllm_append(k, v, slots):
    caches, one = k.new_zeros(2, 3, 16, *k.shape[1:]), torch.ones((), device="cuda")
    named(f"{VLLM}reshape_and_cache_flash:triton_reshape_and_cache_flash")(k, v, *caches, slots, "auto", one, one)
    return caches.flatten(1, 2)


def vllm_prefill(q, k, v):
    out = torch.full_like(q, math.nan)
    named(f"{VLLM}prefill_attention:context_attention_fwd")(q, k, v, out, integers(0, 30), integers(30, 20), 30)
    return out


def vllm_unified(q, k, v, table):
    out, run = torch.full_like(q, math.nan), named(f"{VLLM}unified_attention:unified_attention")
    run(q, k, v, out, integers(0, 9), 9, integers(40), 40, 1 / 8, True, (-1, -1), table[None], 0, None, None, None)
    return out


def vllm_decode(q, k, v, table):
    out, lse, partial_results = torch.full_like(q, math.nan), normal(*q.shape[:2]), normal(*q.shape[:2], 2, 65)
    run = named(f"{VLLM}decode_attention:decode_attention_fwd")
    run(q, k, v, out, lse, table[None], integers(40), partial_results, 2, 1 / 8, 16)
    return out


def paged(queries, kv_heads):
    """The 40 keys take three pages. vLLM reads the table unmasked, to the end of a tile of 32 keys."""
    return half(queries, 4, 64), half(4, 16, kv_heads, 64), half(4, 16, kv_heads, 64), integers(2, 0, 3, 1)


def paged_attention(q, k, v, table):
    return attention(q, *(each[table].flatten(0, 1)[:40] for each in (k, v)))


def compiled(kernels, function, inputs, gradients=0):
    return Case(kernels, lambda *args: torch.compile(function)(*args), inputs, function, gradients)


def liger(kernels, function, *rest):
    return Case(kernels, f"liger_kernel.ops.{function}", *rest)


CASES = {
    "liger-rms_norm": liger(
        "_rms_norm_forward_kernel _rms_norm_backward_kernel", "rms_norm:LigerRMSNormFunction",
        lambda: (bfloat(6, 300), bfloat(300), 1e-6), rms_norm, 2),
    "liger-layer_norm": liger(
        "_layer_norm_forward_kernel _layer_norm_backward_kernel", "layer_norm:LigerLayerNormFunction",
        lambda: (normal(6, 300), normal(300), normal(300), 1e-5), layer_norm, 3),
    "liger-add_rms_norm": liger(
        "_fused_add_rms_norm_forward_kernel _fused_add_rms_norm_backward_kernel",
        "fused_add_rms_norm:LigerFusedAddRMSNormFunction", lambda: (normal(6, 300), normal(6, 300), normal(300), 1e-6),
        lambda x, rest, weight, eps: (rms_norm(x + rest, weight, eps), x + rest), 3),
    "liger-group_norm": liger(
        "_group_norm_forward_kernel _group_norm_backward_kernel", "group_norm:LigerGroupNormFunction",
        lambda: (normal(2, 4, 300), normal(4), normal(4), 4, 2, 1e-5),
        lambda x, weight, bias, _, groups, eps: F.group_norm(x, groups, weight, bias, eps), 3),
    "liger-swiglu": liger(
        "_swiglu_forward_kernel _swiglu_backward_kernel", "swiglu:LigerSiLUMulFunction",
        lambda: (bfloat(5, 300), bfloat(5, 300)), lambda a, b: F.silu(a) * b, 2),
    "liger-geglu": liger(
        "_geglu_tanh_forward_kernel _geglu_tanh_backward_kernel", "geglu:LigerGELUMulFunction",
        lambda: (normal(5, 300), normal(5, 300)), lambda a, b: F.gelu(a, approximate="tanh") * b, 2),
    "liger-rope": liger(
        "_triton_rope", "rope:LigerRopeFunction", rope_inputs,
        lambda q, k, cos, sin: (rotated(q, cos, sin), rotated(k, cos, sin)), 2),
    "liger-cross_entropy": Case(
        "liger_cross_entropy_kernel", first("liger_kernel.ops.cross_entropy:LigerCrossEntropyFunction"),
        lambda: (normal(5, 3000), labels(5, 3000), None), F.cross_entropy, 1),
    "liger-softmax": liger(
        "_softmax_single_block_forward_kernel _softmax_single_block_backward_kernel", "softmax:LigerSoftmaxFunction",
        lambda: (normal(5, 300),), lambda x: x.softmax(-1), 1),
    "liger-sparsemax": liger(
        "_sparsemax_forward_kernel _sparsemax_backward_kernel", "sparsemax:LigerSparsemaxFunction",
        lambda: (normal(5, 300), -1), sparsemax, 1),
    "liger-kl_div": liger(
        "_kldiv_kernel_forward _kldiv_kernel_backward", "kl_div:LigerKLDivLossFunction",
        lambda: (normal(5, 300).log_softmax(-1), normal(5, 300).softmax(-1)),
        partial(F.kl_div, reduction="batchmean"), 1),
    "liger-jsd": liger(
        "_jsd_kernel", "jsd:LigerJSDFunction", lambda: tuple(normal(2, 5, 300).log_softmax(-1)), jensen_shannon, 1),
    "liger-tvd": liger(
        "_tv_distance_kernel", "tvd:LigerTVDLossFunction", lambda: tuple(normal(2, 5, 300).softmax(-1)),
        lambda p, q: (p - q).abs().sum() / 2 / len(p), 1),
    "liger-dyt": liger(
        "_dyt_fwd_kernel _dyt_bwd_kernel", "dyt:LigerDyTFunction",
        lambda: (normal(5, 300), normal(1), normal(300), normal(300)),
        lambda x, alpha, gamma, beta: (alpha * x).tanh() * gamma + beta, 4),
    "liger-embedding": liger(
        "embedding_forward_kernel embedding_backward_kernel", "experimental.embedding:LigerEmbeddingFunction",
        lambda: (normal(10, 48), labels(30, 10)), lambda table, rows: table[rows], 1),
    "fla-l2norm": Case(
        "l2norm_fwd_kernel l2norm_bwd_kernel", "fla.modules.norm.l2norm:l2norm", lambda: (normal(20, 100),),
        partial(F.normalize, dim=-1), 1),
    "fla-layer_norm": Case(
        "layer_norm_fwd_kernel layer_norm_bwd_kernel", "fla.modules.norm.layernorm:layer_norm",
        lambda: (normal(20, 100), normal(100), normal(100)), layer_norm, 3),
    "fla-softmax": Case(
        "softmax_fwd_kernel", "fla.ops.utils.softmax:softmax_fwd", lambda: (normal(5, 100),), lambda x: x.softmax(-1)),
    "fla-cumsum": Case(
        "chunk_global_cumsum_vector_kernel", "fla.ops.utils.cumsum:chunk_global_cumsum",
        lambda: (normal(1, 70, 2, 20),), lambda x: x.cumsum(1)),
    "fla-hgrn": Case(
        "fused_recurrent_hgrn_fwd_kernel fused_recurrent_hgrn_bwd_kernel", first("fla.ops.hgrn:fused_recurrent_hgrn"),
        lambda: (normal(2, 12, 70), F.logsigmoid(normal(2, 12, 70))), gated_sum, 2),
    "fla-recurrent_gla": Case(
        "fused_recurrent_fwd_kernel fused_recurrent_bwd_kernel", first("fla.ops.gla:fused_recurrent_gla"),
        lambda: (*qkv(10, normal), F.logsigmoid(normal(1, 10, 2, 32))), linear_attention, 4),
    "fla-chunk_gla": Case(
        "chunk_fwd_kernel_h chunk_fwd_kernel_o chunk_bwd_kernel_dh chunk_bwd_kernel_dqkwg chunk_bwd_kernel_dv",
        first("fla.ops.simple_gla:chunk_simple_gla"),
        lambda: (*qkv(80), F.logsigmoid(normal(1, 80, 2) + 2)), linear_attention, 3),
    "fla-delta_rule": Case(
        "recompute_w_u_fwd_kernel chunk_gated_delta_rule_fwd_kernel_h_blockdim64",
        first("fla.ops.delta_rule:chunk_delta_rule"), lambda: (*qkv(80, bfloat), bfloat(1, 80, 2).sigmoid()),
        lambda q, k, v, beta: linear_attention(q, k, v, beta=beta)),
    "fla-attention": Case(
        "parallel_attn_fwd_kernel parallel_attn_bwd_kernel_dq parallel_attn_bwd_kernel_dkv",
        "fla.ops.attn:parallel_attn", lambda: qkv(50), attention, 3),
    "vllm-merge": Case(
        "merge_attn_states_kernel", vllm_merge, lambda: (half(5, 4, 64), normal(4, 5), half(5, 4, 64), normal(4, 5)),
        merged),
    "vllm-append": Case(
        "reshape_and_cache_kernel_flash", vllm_append,
        lambda: (half(3, 2, 64), half(3, 2, 64), integers(40, 3, 17, dtype=torch.int64)),
        lambda k, v, slots: k.new_zeros(2, 48, 2, 64).index_copy(1, slots, torch.stack([k, v]))),
    "vllm-prefill": Case(
        "_fwd_kernel", vllm_prefill, lambda: (half(50, 2, 64), half(50, 1, 64), half(50, 1, 64)),
        lambda *all: torch.cat([attention(*each) for each in zip(*(x.split([30, 20]) for x in all), strict=True)])),
    "vllm-unified": Case("kernel_unified_attention", vllm_unified, lambda: paged(9, 2), paged_attention),
    "vllm-decode": Case("_fwd_kernel_stage1 _fwd_kernel_stage2", vllm_decode, lambda: paged(1, 4), paged_attention),
    "vllm-grouped_decode": Case("_fwd_grouped_kernel_stage1", vllm_decode, lambda: paged(1, 1), paged_attention),
    "inductor-pointwise": compiled(
        "triton_poi", lambda x, y: F.gelu(x) * y.T.sin(), lambda: (normal(20, 70), normal(70, 20))),
    "inductor-layer_norm": compiled(
        "triton_per", layer_norm, lambda: (normal(20, 60), normal(60), normal(60)), 3),
    "inductor-cross_entropy": compiled(
        "triton_red", F.cross_entropy, lambda: (normal(5, 3000), labels(5, 3000)), 1),
    "inductor-embedding": compiled(
        "triton_poi", lambda table, rows: table[rows].tanh(), lambda: (normal(10, 48), labels(30, 10)), 1),
}  # fmt: skip


def results(function, inputs, gradients, dtype=None):
    """The outputs, and then the gradients of a sum with fixed weights."""
    copies = [x.to(dtype if x.is_floating_point() else None, copy=True) if torch.is_tensor(x) else x for x in inputs]
    leaves = [x.requires_grad_() for x in copies[:gradients]]
    outputs = function(*(x.clone() for x in leaves), *copies[gradients:])
    outputs = outputs if isinstance(outputs, tuple) else (outputs,)
    kept = [each.detach().clone() for each in outputs]
    weights = [(torch.arange(each.numel(), device="cuda") * 5 % 7 - 2).view(each.shape).to(each) for each in outputs]
    return kept + list(torch.autograd.grad(outputs, leaves, weights) if leaves else ())


def check(case, emulation):
    """Returns the kernels that were launched."""
    torch.manual_seed(0)
    inputs, start = case.inputs(), len(emulation.launches)
    got = results(named(case.function) if isinstance(case.function, str) else case.function, inputs, case.gradients)
    launched = sorted({launch.kernel for launch in emulation.launches[start:]})
    for kernel in case.kernels.split():
        assert any(name.startswith(kernel) for name in launched), f"{kernel} is not among {launched}"
    wanted = results(case.reference, inputs, case.gradients, torch.float64)
    for index, (ours, true) in enumerate(zip(got, wanted, strict=True)):
        assert ours.shape == true.shape
        error = float((ours - true).norm() / true.norm())
        assert error < LIMITS[inputs[0].dtype], f"result {index} is off by {error:.2g}"
    return launched


def run(arch, names):
    """The launched kernels of each case, which has passed."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(Path(__file__).parents[2]), *sys.path])}
    environment.pop("TRITON_INTERPRET", None)  # which vLLM's other tests are given
    command = [sys.executable, "-m", __name__, arch, *names]
    output = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True).stdout
    return json.loads(output.splitlines()[-1])


def main(arch, *names):
    from gfxforge.integrations.triton import emulate

    passed = {}
    with emulate(arch, cuda=True) as emulation:
        for name in names:
            try:
                passed[name] = check(CASES[name], emulation)
            except Exception:
                print(f"{name} failed on {arch}:\n{traceback.format_exc(-4)}", file=sys.stderr)
    print(json.dumps(passed))
    return len(passed) < len(names)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
