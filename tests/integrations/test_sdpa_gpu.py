"""`enable()` on a real GPU."""

import pytest
import torch

from gfxforge.ops import scaled_dot_product_attention
from gfxforge.runtime import open_device
from tests.integrations.sdpa_behaviour import EnableBehaviour
from tests.integrations.sdpa_judge import Judge, assert_right, enabled, sdpa
from tests.integrations.sdpa_layers import LayersBehaviour
from tests.integrations.sdpa_samples import TorchsSamples
from tests.integrations.sdpa_training import STEP, TrainingBehaviour
from tests.ops.autograd_behaviour import by_backward
from tests.ops.torch_gradients import assert_same_bits

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU that torch can use")


@pytest.fixture
def judge():
    return Judge(open_device("cuda:0"), "cuda")


class TestOnGpu(EnableBehaviour, LayersBehaviour, TrainingBehaviour, TorchsSamples):
    pass


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_inductor_follows_the_switch(judge, mode):
    compiled = torch.compile(lambda *qkv: sdpa(*qkv) * 2, fullgraph=True)
    for _ in range(2):
        with mode():
            with judge.launching(0):
                compiled(*judge.qkv())
            assert_right(judge.served(compiled, *judge.qkv()) / 2, *judge.qkv())


def test_a_captured_graph(judge):
    qkv, graph = judge.qkv(), torch.cuda.CUDAGraph()
    with enabled(), judge.launching(2):
        sdpa(*qkv)
        with torch.cuda.graph(graph):
            out = sdpa(*qkv)
    qkv[0].normal_()
    graph.replay()
    assert_right(out, *qkv)


def test_inductor_trains(judge):
    want = by_backward(scaled_dot_product_attention, judge.qkv())
    with enabled(), judge.launching(STEP):
        assert_same_bits(by_backward(torch.compile(lambda *qkv: sdpa(*qkv), fullgraph=True), judge.qkv()), want)


def test_graphed_callables_train(judge):
    qkv = tuple(each.clone().requires_grad_() for each in judge.qkv())
    with enabled():
        graphed = torch.cuda.make_graphed_callables(lambda *qkv: sdpa(*qkv), qkv)
    inputs = [each * 2 for each in judge.qkv()]
    assert_same_bits(by_backward(graphed, inputs), by_backward(scaled_dot_product_attention, inputs))


def test_the_fast_path_of_multihead_attention(judge):
    """It calls SDPA from C++, and reshapes the result."""
    layer, x = torch.nn.MultiheadAttention(128, 2, batch_first=True).cuda().half().eval(), judge.normal(2, 5, 128)
    with torch.no_grad():
        want, _ = layer(x, x, x, need_weights=False)
        with enabled():
            torch.testing.assert_close(layer(x, x, x, need_weights=False)[0], want, atol=4e-3, rtol=0)
