"""What `enable()` must do for gradients and dropout. A subclass's file gives the fixture `judge`."""

from functools import partial

import pytest
import torch
from torch.autograd import forward_ad
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

from gfxforge import ops
from tests.integrations.sdpa_judge import enabled, sdpa
from tests.ops.autograd_behaviour import (
    DROPOUT,
    assert_compiled_checkpoint_keeps_its_mask,
    by_backward,
    compiled,
    saving_our_op,
)
from tests.ops.torch_gradients import assert_close, assert_gradients, assert_same_bits, gradients

STEP = 3  # launches: the forward pass, dQ, and dK with dV


def penalty(out, q):
    (first,) = torch.autograd.grad(out, q, torch.ones_like(out), create_graph=True)
    return torch.autograd.grad((first * first).sum(), q)


def batched(out, q):
    return torch.autograd.grad(out, q, torch.stack([q, q * q]).detach(), is_grads_batched=True)


def forward_over_reverse(out, q):
    with forward_ad.dual_level():
        (first,) = torch.autograd.grad(out, q, forward_ad.make_dual(torch.ones_like(out), q.detach()))
        return tuple(forward_ad.unpack_dual(first))


def counted(function):
    """The mode covers only the forward pass."""

    def run(*inputs):
        with FlopCounterMode(display=False):
            return function(*inputs)

    return run


class TrainingBehaviour:
    def test_flops_are_counted_as_for_a_fused_back_end(self, judge):
        inputs = judge.normal(2, 3, 5, 64), judge.normal(2, 3, 7, 64), judge.normal(2, 3, 7, 64)
        with enabled(), judge.launching(STEP), FlopCounterMode(display=False) as counter:
            gradients(sdpa, inputs)
        assert counter.get_total_flops() == (2 + 5) * 2 * (2 * 3 * 5 * 7 * 64)

    def test_the_output_may_be_changed_in_place(self, judge):
        def doubled(*qkv):
            return sdpa(*qkv).mul_(2)

        with sdpa_kernel(SDPBackend.MATH), enabled(), judge.launching(1):
            assert_gradients(doubled, doubled, judge.qkv())

    def test_gradients_of_broadcast_inputs_and_a_mask(self, judge):
        inputs = judge.normal(2, 3, 2, 4, 64), judge.normal(3, 1, 9, 64), judge.normal(9, 64), judge.normal(3, 1, 4, 9)
        with enabled(), judge.launching(STEP + 1, marks=STEP):
            assert_gradients(sdpa, sdpa, inputs)

    def test_gradients_under_autocast(self, judge):
        def mixed(*qkv):
            with torch.autocast(judge.place, torch.float16):
                return sdpa(*qkv)

        inputs = [each.float() for each in judge.qkv()]
        with enabled(), judge.launching(STEP):
            got = gradients(mixed, inputs)
        assert got[0].dtype == torch.float32
        assert_close(got, gradients(sdpa, inputs, torch.float64), torch.float16)

    def test_gradients_of_a_subclass(self, judge):
        class Watched(torch.Tensor):
            @classmethod
            def __torch_function__(cls, function, types, args=(), kwargs=None):
                return super().__torch_function__(function, types, args, kwargs)

        with enabled(), judge.launching(STEP):
            got = gradients(lambda q, k, v: sdpa(q.as_subclass(Watched), k, v).as_subclass(torch.Tensor), judge.qkv())
        assert_close(got, gradients(sdpa, judge.qkv(), torch.float64), torch.float16)

    @pytest.mark.parametrize(
        ("wrap", "launches"),
        [
            (lambda f: f, STEP),
            (lambda f: partial(checkpoint, f, use_reentrant=True), STEP + 1),
            (lambda f: partial(checkpoint, f, use_reentrant=False), STEP + 1),
            (lambda f: partial(checkpoint, f, use_reentrant=False, context_fn=saving_our_op), STEP),
            (lambda f: counted(partial(checkpoint, f, use_reentrant=False)), STEP + 1),
            (compiled, STEP),
            (partial(compiled, backend="eager"), STEP),
        ],
        ids=["eager", "reentrant", "not reentrant", "selective", "mode", "compiled", "Dynamo alone"],
    )
    @pytest.mark.parametrize("dropout", [0.0, 0.25])
    def test_a_step_is_that_of_the_direct_call(self, judge, wrap, launches, dropout):
        want = by_backward(partial(ops.scaled_dot_product_attention, dropout_p=dropout), judge.qkv())
        with enabled(), judge.launching(launches):
            assert_same_bits(by_backward(wrap(lambda *qkv: sdpa(*qkv, dropout_p=dropout)), judge.qkv()), want)

    def test_a_compiled_checkpoint(self, judge):
        want = by_backward(ops.scaled_dot_product_attention, judge.qkv())
        with enabled(), judge.launching(2 * (STEP + 1)):
            run = compiled(lambda *qkv: checkpoint(sdpa, *qkv, use_reentrant=False))
            assert_same_bits(by_backward(run, judge.qkv()), want)
            assert_compiled_checkpoint_keeps_its_mask(partial(sdpa, dropout_p=DROPOUT), judge.place)

    @pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
    def test_a_compiled_call_draws_a_new_seed_each_time(self, judge, mode):
        dropped = compiled(lambda *qkv: sdpa(*qkv, dropout_p=0.5))
        with enabled(), judge.launching(2), mode():
            assert not torch.equal(dropped(*judge.qkv()), dropped(*judge.qkv()))

    @pytest.mark.parametrize("derivative", [penalty, batched, forward_over_reverse])
    def test_a_backward_pass_that_we_cannot_run_is_torchs(self, judge, derivative):
        def run():
            q = judge.qkv()[0].requires_grad_()
            return derivative(sdpa(q, q, q * 2), q)

        with sdpa_kernel(SDPBackend.MATH):
            want = run()
            with enabled(), judge.launching(1):
                assert_same_bits(run(), want)

    def test_a_double_backward_with_dropout_is_refused(self, judge):
        q, k, v = judge.qkv()
        with enabled(), pytest.raises(ValueError, match="double backward"):
            penalty(sdpa(q.requires_grad_(), k, v, dropout_p=0.5), q)
