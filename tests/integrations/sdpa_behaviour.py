"""What `enable()` must do on every device. A subclass's file gives the fixture `judge`."""

import io
import random
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch
from functorch.compile import make_boxed_func
from torch._dynamo.backends.common import aot_autograd
from torch.autograd import forward_ad
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.bias import causal_lower_right, causal_upper_left
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils.flop_counter import FlopCounterMode

from tests.integrations.sdpa_judge import assert_right, assert_same, enabled, outcome, sdpa


class Attend(torch.nn.Module):
    def forward(self, q, k, v):
        return torch.nn.functional.scaled_dot_product_attention(q, k, v)


def tangent_of(q, k, v, mask):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(sdpa(q, k, v, forward_ad.make_dual(mask, mask))).tangent


def counted(q, k, v):
    with FlopCounterMode(display=False) as counter:
        return sdpa(q, k, v), counter.get_total_flops()


def through_two(q, k, v):
    out = sdpa(*(TwoTensor(x.clone(), -x) for x in (q, k, v)))
    return out.a, out.b


def jagged(*qkv):
    rows = (torch.nested.nested_tensor([x[0].transpose(0, 1)] * 2, layout=torch.jagged) for x in qkv)
    return sdpa(*(x.transpose(1, 2) for x in rows), dropout_p=0.5).values()


def without_cudnn(*qkv, **options):
    """In torch 2.11, a call that cuDNN has refused crashes the process the second time, with or without us."""
    with sdpa_kernel(SDPBackend.MATH):
        return sdpa(*qkv, **options)


def scores(q, k):
    return q[0, 0, :, : k.shape[2]].contiguous()


RESULTS_OF_TORCH = {
    "float32": lambda q, k, v: sdpa(q.float(), k.float(), v.float()),
    "dropping everything": partial(without_cudnn, dropout_p=1.0),
    "wide heads": lambda q, k, v: sdpa(q, k, v.repeat(1, 1, 1, 9)),
    "no keys": lambda q, k, v: sdpa(q, k[:, :, :0], v[:, :, :0]),
    "a dual mask": lambda q, k, v: tangent_of(q, k, v, scores(q, k)),
    "a negated view": lambda q, k, v: sdpa(q, k, torch._neg_view(v)),
    "vmap": lambda q, k, v: torch.vmap(sdpa)(q, k, v),
    "jvp": lambda q, k, v: torch.func.jvp(sdpa, (q, k, v), (q, v, k)),
    "grad": lambda q, k, v: torch.func.grad(lambda x: sdpa(x, k, v).sum())(q),
    "a dispatch mode": counted,
    "a dispatch subclass": through_two,
    "jagged": jagged,
    "strided nested": lambda *qkv: sdpa(*(torch.nested.nested_tensor([x[0], x[0]]) for x in qkv)).unbind(),
    "meta": lambda *qkv: sdpa(*(x.to("meta") for x in qkv)).shape,
}

# Most of these are errors, and which ones depends on torch's version and back end.
ODD_CALLS = {
    "a mask and is_causal": lambda q, k, v: sdpa(q[0], k[0], v[0], scores(q, k), is_causal=True),
    "a float64 mask": lambda q, k, v: sdpa(q, k, v, scores(q, k).double()),
    "a mask of the other half": lambda q, k, v: sdpa(q, k, v, scores(q, k).bfloat16()),
    "an integer mask": lambda q, k, v: sdpa(q, k, v, scores(q, k).int()),
    "a mask of one axis": lambda q, k, v: sdpa(q, k, v, scores(q, k)[0]),
    "a mask with an axis too many": lambda q, k, v: sdpa(q[0], k[0], v[0], scores(q, k)[None, None]),
    "a mask that only v's batch fits": lambda q, k, v: sdpa(q[0], k[0], v[[0, 0]], scores(q, k).expand(2, 2, 4, 9)),
    "mixed types": lambda q, k, v: sdpa(q, k, v.bfloat16()),
    "mixed devices": lambda q, k, v: sdpa(q, k, v.to("meta")),
    "one axis": lambda q, k, v: sdpa(q[0, 0, 0], k, v),
    "fewer values than keys": lambda q, k, v: sdpa(q[0, 0], k[0, 0], v[0, 0, :5]),
    "shared heads without enable_gqa": lambda q, k, v: sdpa(q.repeat(1, 2, 1, 1), k, v),
    "enable_gqa without heads": lambda q, k, v: sdpa(q[0, 0], k[0, 0], v[0, 0], enable_gqa=True),
    "enable_gqa with fewer query heads": lambda q, k, v: sdpa(q[:, :1], k, v, enable_gqa=True),
    "a scale that is not a number": lambda q, k, v: sdpa(q, k, v, scale=float("nan")),
    "a negative dropout_p": partial(without_cudnn, dropout_p=-0.5),
    "sparse": lambda q, k, v: sdpa(q[0, 0].to_sparse(), k[0, 0], v[0, 0]),
}


class EnableBehaviour:
    @pytest.mark.parametrize("call", RESULTS_OF_TORCH.values(), ids=RESULTS_OF_TORCH)
    def test_what_we_do_not_serve_is_torchs_result(self, judge, call):
        judge.left_to_torch(call, *judge.qkv())
        with sdpa_kernel(SDPBackend.MATH):
            assert not isinstance(judge.left_to_torch(call, *judge.qkv()), Exception)

    @pytest.mark.parametrize("name", ["float32", "dropping everything", "a dispatch mode", "meta", "strided nested"])
    def test_what_we_do_not_serve_in_inference_mode(self, judge, name):
        with torch.inference_mode():
            assert not isinstance(judge.left_to_torch(RESULTS_OF_TORCH[name], *judge.qkv()), Exception)

    @pytest.mark.parametrize("call", ODD_CALLS.values(), ids=ODD_CALLS)
    def test_odd_calls_end_as_without_us(self, judge, call):
        judge.left_to_torch(call, *judge.qkv())

    def test_any_shapes_are_served_rightly_or_refused_by_torch(self, judge):
        choose, served = random.Random(0).choice, 0
        for _ in range(150):
            q, k, v, mask = (
                judge.normal(*(choose([1, 2]), choose([1, 2, 2, 4]), *last)[-choose([2, 3, 4, 4]) :])
                for last in ((3, 64), (5, 64), (5, 64), (choose([1, 3]), 5))
            )
            options = {"attn_mask": choose([None, mask, mask > 0]), "enable_gqa": choose([False, True])}
            with sdpa_kernel(SDPBackend.MATH):  # a fused back end may not check the shapes
                if isinstance(outcome(sdpa, q, k, v, **options), Exception):
                    judge.left_to_torch(sdpa, q, k, v, **options)
                else:
                    assert_right(judge.served(sdpa, q, k, v, **options), q, k, v, **options)
                    served += 1
        assert 30 < served < 120

    @pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
    def test_masks_that_hide_a_whole_row(self, judge, dtype):
        qkv, keep = judge.qkv(dtype), judge.normal(4, 9) > 0
        keep[1] = False
        for hidden, kind in ((-torch.inf, dtype), (torch.finfo(dtype).min, dtype), (-3e38, torch.float32)):
            mask = torch.zeros_like(keep, dtype=kind).masked_fill(~keep, hidden)
            got = judge.served(sdpa, *qkv, mask)
            with sdpa_kernel(SDPBackend.MATH):
                torch.testing.assert_close(got, sdpa(*qkv, mask), atol=2e-2, rtol=0)

    @pytest.mark.parametrize("scale", [0.0, -0.2])
    def test_a_scale_that_is_not_positive(self, judge, scale):
        assert_right(judge.served(sdpa, *judge.qkv(), scale=scale), *judge.qkv(), scale=scale)

    def test_8_query_4_key_and_2_value_heads(self, judge):
        qkv = judge.normal(1, 8, 4, 64), judge.normal(1, 4, 9, 64), judge.normal(1, 2, 9, 64)
        assert_right(judge.served(sdpa, *qkv, enable_gqa=True), *qkv, enable_gqa=True)

    @pytest.mark.parametrize(("bias", "diagonal"), [(causal_lower_right, 5), (causal_upper_left, 0)])
    def test_a_causal_bias_on_a_card_with_no_fused_back_end(self, judge, bias, diagonal):
        keep = torch.ones(4, 9, dtype=torch.bool, device=judge.place).tril(diagonal)
        with sdpa_kernel(SDPBackend.MATH):
            assert_right(judge.served(sdpa, *judge.qkv(), bias(4, 9)), *judge.qkv(), keep)
        with enabled():
            assert_right(sdpa(*judge.qkv(), bias(4, 9)), *judge.qkv(), keep)
        assert judge.left_to_torch(sdpa, *judge.qkv(torch.float32), bias(4, 9)).isfinite().all()

    def test_a_subclass_is_served_after_its_handler_has_run_once(self, judge):
        seen = []

        class Watched(torch.Tensor):
            @classmethod
            def __torch_function__(cls, function, types, args=(), kwargs=None):
                seen.append(function)
                return super().__torch_function__(function, types, args, kwargs)

        q, k, v = judge.qkv()
        out = judge.served(sdpa, q.as_subclass(Watched), k, v)
        assert (seen, type(out)) == ([sdpa], Watched)
        assert_right(out.as_subclass(torch.Tensor), q, k, v)

    def test_functionalize(self, judge):
        assert_right(judge.served(torch.func.functionalize(sdpa), *judge.qkv()), *judge.qkv())

    def test_autocast(self, judge):
        with torch.autocast(judge.place, torch.bfloat16):
            out = judge.served(sdpa, *judge.qkv(torch.float32))
        assert_right(out, *judge.qkv(torch.bfloat16))

    def test_inputs_whose_gradient_nobody_asks_for(self, judge):
        q, k, v = judge.qkv()
        for mode in (torch.no_grad, torch.inference_mode):
            with mode():
                assert_right(judge.served(sdpa, torch.nn.Parameter(q), k, v), q, k, v)
        with torch.inference_mode():
            frozen = q.clone()
        with forward_ad.dual_level():
            assert_right(judge.served(sdpa, frozen, k, v), q, k, v)
        with torch._C._AutoDispatchBelowAutograd():  # as inside someone's custom op
            assert_right(judge.served(sdpa, q, k, v), q, k, v)

    def test_another_thread_is_served(self, judge):
        with ThreadPoolExecutor(1) as pool:
            assert_right(judge.served(lambda: pool.submit(sdpa, *judge.qkv()).result()), *judge.qkv())

    def test_multihead_attention(self, judge):
        torch.manual_seed(0)
        layer, x = torch.nn.MultiheadAttention(128, 2).to(judge.place).half().eval(), judge.normal(5, 2, 128)
        with torch.no_grad():
            want, _ = layer(x, x, x, need_weights=False)
            torch.testing.assert_close(judge.served(layer, x, x, x, need_weights=False)[0], want, atol=4e-3, rtol=0)

    @pytest.mark.filterwarnings("ignore::DeprecationWarning")
    def test_a_script_holds_torchs_op_and_is_served(self, judge):
        with enabled():
            torch.jit.save(torch.jit.script(Attend()), saved := io.BytesIO())
        script = torch.jit.load(io.BytesIO(saved.getvalue()))
        assert "aten::scaled_dot_product_attention" in str(script.graph)
        assert_right(judge.served(script, *judge.qkv()), *judge.qkv())

    @pytest.mark.parametrize("strict", [False, True])
    def test_an_export_is_as_without_us_and_is_served(self, judge, strict):
        def export():
            program = torch.export.export(Attend(), tuple(x.clone() for x in judge.qkv()), strict=strict)
            return program, [[node.target for node in x.graph.nodes] for x in (program, program.run_decompositions())]

        with enabled():
            program, targets = export()
        assert targets == export()[1]
        assert_right(judge.served(program.module(), *judge.qkv()), *judge.qkv())

    @pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
    @pytest.mark.parametrize("backend", ["eager", "aot_eager"])
    def test_a_compiled_function_follows_the_switch(self, judge, backend, mode):
        compiled = torch.compile(lambda *qkv: sdpa(*qkv), backend=backend, fullgraph=True)
        with mode():
            want = compiled(*judge.qkv())
            assert_right(judge.served(compiled, *judge.qkv()), *judge.qkv())
            with judge.launching(0):
                assert_same(compiled(*judge.qkv()), want)

    @pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
    def test_dynamo_predicts_the_strides_on_both_sides_of_the_switch(self, judge, mode):
        compiled = torch.compile(lambda *qkv: (out := sdpa(*qkv), out.stride()), backend="eager", fullgraph=True)
        qkv = judge.normal(1, 4, 2, 64).transpose(1, 2), *judge.qkv()[1:]
        with mode(), sdpa_kernel(SDPBackend.MATH):
            results = compiled(*qkv), judge.served(compiled, *qkv), compiled(*qkv)
        assert [predicted for _, predicted in results] == [out.stride() for out, _ in results]
        assert [out.is_contiguous() for out, _ in results] == [True, False, True]

    def test_one_graph_serves_every_length(self, judge):
        compiled = torch.compile(lambda *x: sdpa(*x, enable_gqa=True), backend="aot_eager", dynamic=True)
        with enabled(), judge.launching(2), torch._dynamo.config.patch(error_on_recompile=True):
            for q_len, kv_len in ((5, 9), (7, 11)):
                q, mask = judge.normal(1, q_len, 4, 64).transpose(1, 2), judge.normal(q_len, kv_len)
                k, v = (judge.normal(1, 2, kv_len, 64) * factor for factor in (1, -2))
                out = compiled(q, k, v, mask)
                assert_right(out, q, k, v, mask, enable_gqa=True)
                assert out.transpose(1, 2).is_contiguous()

    def test_a_compiled_tangent_is_torchs(self, judge):
        compiled, (q, k, v) = torch.compile(tangent_of, backend="aot_eager", fullgraph=True), judge.qkv()
        with sdpa_kernel(SDPBackend.MATH):
            assert judge.left_to_torch(compiled, q, k, v, scores(q, k)).any()

    def test_a_graph_that_was_compiled_without_tangents_keeps_them(self, judge):
        compiled = torch.compile(lambda *qkv: sdpa(*qkv), backend="aot_eager", fullgraph=True)
        q, k, v = (x.clone() for x in judge.qkv())
        with sdpa_kernel(SDPBackend.MATH), forward_ad.dual_level():
            dual = forward_ad.make_dual(v.clone(), k)
            want = forward_ad.unpack_dual(sdpa(q, k, dual))
            with enabled(), judge.launching(1):
                compiled(q, k, v)
                assert_same(forward_ad.unpack_dual(compiled(q, k, dual)), want)

    def test_what_we_do_not_serve_compiles_to_the_same_graph(self, judge):
        def graph():
            keep = aot_autograd(fw_compiler=lambda module, _: codes.append(module.code) or make_boxed_func(module))
            with torch.inference_mode():
                torch.compile(lambda *qkv: sdpa(*qkv), backend=keep, fullgraph=True)(*judge.qkv(torch.float32))

        codes = []
        graph()
        with enabled():
            graph()
        assert codes == [codes[0]] * 2

    def test_an_uncompiled_frame_below_a_compiled_one(self, judge):
        graphs = []
        skipped = torch.compiler.disable(lambda *qkv: sdpa(*qkv), recursive=False)
        compiled = torch.compile(lambda *qkv: skipped(*qkv), backend=lambda graph, _: graphs.append(graph) or graph)
        assert_right(judge.served(compiled, *judge.qkv()), *judge.qkv())
        assert not graphs
