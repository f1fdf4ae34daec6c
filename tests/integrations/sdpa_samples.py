"""torch's own SDPA samples, with `enable()` and without. A subclass's file gives the fixture `judge`."""

import pytest
import torch
from torch.autograd import forward_ad
from torch.nn.attention import SDPBackend, sdpa_kernel

from tests.integrations.sdpa_judge import assert_right, assert_same, enabled, outcome, sdpa

HALVES = [torch.float16, torch.bfloat16]


def samples(judge, dtype, requires_grad=False):
    from torch.testing._internal.common_methods_invocations import op_db  # takes seconds

    (info,) = (each for each in op_db if each.name == "nn.functional.scaled_dot_product_attention")
    torch.manual_seed(0)
    found = list(info.sample_inputs(judge.place, dtype, requires_grad=requires_grad))
    assert len(found) >= 25
    return [((each.input, *each.args), each.kwargs) for each in found]


def hold_to_torch(judge, calls, run):
    """`run` gives the result of each call. We serve those in 16 bits with no dropout."""
    ours = [inputs[0].dtype in HALVES and not options["dropout_p"] for inputs, options in calls]
    assert sum(ours) >= 13 or calls[0][0][0].dtype not in HALVES
    torch.manual_seed(0)
    wanted = run()
    torch.manual_seed(0)
    with enabled(), judge.launching(sum(ours)):
        results = run()
    for (inputs, options), served, got, want in zip(calls, ours, results, wanted, strict=True):
        if served:
            assert_right(got, *inputs, **options)
        else:
            assert_same(got, want)


class TorchsSamples:
    @pytest.mark.parametrize("dtype", [*HALVES, torch.float32, torch.float64], ids=str)
    @pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
    def test_samples_in_eager_mode(self, judge, dtype, mode):
        calls = samples(judge, dtype)
        with mode():
            hold_to_torch(judge, calls, lambda: [outcome(sdpa, *inputs, **options) for inputs, options in calls])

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
        def gradients(inputs, options):
            return torch.autograd.grad(sdpa(*inputs, **options).sum(), inputs)

        for call in samples(judge, dtype, requires_grad=True):
            assert len(judge.left_to_torch(gradients, *call)) == 3
