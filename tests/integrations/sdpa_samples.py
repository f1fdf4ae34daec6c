"""torch's own SDPA samples, with `enable()` and without. A subclass's file gives the fixture `judge`."""

import pytest
import torch
from torch.autograd import forward_ad
from torch.nn.attention import SDPBackend, sdpa_kernel

from gfxforge.golden.reference.backward import attention_backward
from gfxforge.golden.reference.compare import GRADIENT_LIMITS, gradient_error
from gfxforge.ops import dropout_mask
from gfxforge.ops.torch_ops import draw_seed
from gfxforge.runtime.arrays import host_array, type_name
from tests.integrations.sdpa_judge import assert_right, assert_same, enabled, sdpa

HALVES = [torch.float16, torch.bfloat16]


def samples(judge, dtype, requires_grad=False):
    from torch.testing._internal.common_methods_invocations import op_db  # takes seconds

    (info,) = (each for each in op_db if each.name == "nn.functional.scaled_dot_product_attention")
    torch.manual_seed(0)
    found = list(info.sample_inputs(judge.place, dtype, requires_grad=requires_grad))
    assert len(found) >= 25
    return [((each.input, *each.args), each.kwargs) for each in found]


def as_batch(tensor):
    return tensor[(None,) * (4 - tensor.ndim)]


def hold_to_torch(judge, calls, run):
    """`run` gives the result of each call. We serve those in 16 bits."""
    served = calls[0][0][0].dtype in HALVES
    torch.manual_seed(0)
    wanted = run()
    torch.manual_seed(0)
    with enabled(), judge.launching(len(calls) * served):
        results = run()
    if not served:
        assert_same(results, wanted)
        return
    torch.manual_seed(0)
    for ((q, k, v), options), got in zip(calls, results, strict=True):
        kept = 1.0
        if share := options["dropout_p"]:
            shape = (*as_batch(got).shape[:3], k.shape[-2])
            kept = dropout_mask(shape, share, draw_seed(q)).view(*got.shape[:-1], -1) / (1 - share)
        assert_right(got, q, k, v, kept=kept, **options | {"dropout_p": 0.0})


def on_host(tensor):
    return host_array(as_batch(tensor).detach().cpu())


def reference_gradients(d_out, q, k, v, seed, is_causal, dropout_p, attn_mask=None):
    inputs = [on_host(each) for each in (q.expand_as(d_out), k, v)]
    options = {"causal": "top_left" if is_causal else None, "dropout": dropout_p, "seed": seed}
    options["mask"] = None if attn_mask is None else on_host(attn_mask)
    want = attention_backward(on_host(d_out), *inputs, **options)
    return want.view(lambda name, each: each.sum(0, keepdims=True) if name == "dq" and q.ndim < k.ndim else each)


class TorchsSamples:
    @pytest.mark.parametrize("dtype", [*HALVES, torch.float32, torch.float64], ids=str)
    @pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
    def test_samples_in_eager_mode(self, judge, dtype, mode):
        calls = samples(judge, dtype)
        with mode():
            hold_to_torch(judge, calls, lambda: [sdpa(*inputs, **options) for inputs, options in calls])

    @pytest.mark.parametrize("dtype", HALVES, ids=str)
    def test_samples_compiled(self, judge, dtype):
        calls = samples(judge, dtype)

        @torch.compile(backend="aot_eager", fullgraph=True)
        def run():
            return [sdpa(*inputs, **options) for inputs, options in calls]

        hold_to_torch(judge, calls, run)

    @pytest.mark.filterwarnings("ignore::DeprecationWarning")
    @pytest.mark.parametrize("dtype", HALVES, ids=str)
    def test_samples_traced(self, judge, dtype):
        calls = samples(judge, dtype)

        def trace(inputs, options):
            zeros = tuple(map(torch.zeros_like, inputs))  # so that a recorded constant is wrong
            return torch.jit.trace(lambda *qkv: sdpa(*qkv, **options), zeros, check_trace=False)

        with enabled():
            traces = [trace(*call) for call in calls]
        hold_to_torch(judge, calls, lambda: [each(*inputs) for each, (inputs, _) in zip(traces, calls, strict=True)])

    @pytest.mark.parametrize("dtype", HALVES, ids=str)
    def test_samples_with_forward_ad(self, judge, dtype):
        def derivative(inputs, options, which):
            with forward_ad.dual_level():
                duals = [forward_ad.make_dual(x, x.flip(-1)) if at == which else x for at, x in enumerate(inputs)]
                return tuple(forward_ad.unpack_dual(sdpa(*duals, **options)))

        moved = []
        for index, call in enumerate(samples(judge, dtype)):
            judge.left_to_torch(derivative, *call, index % 3)  # an error, where torch picks a fused back end
            with sdpa_kernel(SDPBackend.MATH):
                _, tangent = judge.left_to_torch(derivative, *call, index % 3)
            moved.append(bool(tangent.any()))
        assert sum(moved) > 0.8 * len(moved)  # a saturated softmax has no slope

    @pytest.mark.parametrize("dtype", HALVES, ids=str)
    def test_samples_with_gradients(self, judge, dtype):
        for index, (inputs, options) in enumerate(samples(judge, dtype, requires_grad=True)):
            torch.manual_seed(index)
            with enabled(), judge.launching(3, marks=3 if "attn_mask" in options else 0):
                out = sdpa(*inputs, **options)
                got = torch.autograd.grad(out, inputs, d_out := judge.normal(*out.shape, dtype=dtype))
            torch.manual_seed(index)
            want = reference_gradients(d_out, *inputs, int(draw_seed(out)), **options)
            for name, each in zip(("dq", "dk", "dv"), got, strict=True):
                miss = gradient_error(on_host(each), want, name)
                assert miss.error <= GRADIENT_LIMITS[type_name(dtype)], (index, name, miss)
            if not options["dropout_p"]:  # and the reference is torch's
                *wide, mask = (x if x is None else x.double() for x in (*inputs, options.get("attn_mask")))
                exact = torch.autograd.grad(sdpa(*wide, mask, is_causal=options["is_causal"]), wide, d_out.double())
                want = reference_gradients(d_out, *inputs, None, **options)
                ours = [torch.from_numpy(each) for each in (want.dq, want.dk, want.dv)]
                torch.testing.assert_close(ours, [as_batch(each).cpu() for each in exact])

    def test_samples_with_gradients_in_float32(self, judge):
        def gradients(inputs, options):
            with sdpa_kernel(SDPBackend.MATH):  # a fused back end's bits may vary
                return torch.autograd.grad(sdpa(*inputs, **options).sum(), inputs)

        for call in samples(judge, torch.float32, requires_grad=True):
            assert len(judge.left_to_torch(gradients, *call)) == 3
