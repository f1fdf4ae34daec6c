"""Autograd on a real GPU: what the emulator's tests ask, at a model's size, under Inductor, and in a captured graph."""

from functools import partial

import pytest
import torch

from gfxforge import ops
from tests.ops.autograd_behaviour import (
    DROPOUT,
    STARTS,
    AutogradBehaviour,
    Layer,
    compiled,
    packed,
    seeded,
    with_tables,
)
from tests.ops.torch_gradients import assert_gradients, assert_same_bits, attend, gradients, normal

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU that torch can use")

DEVICE = "cuda:0"


@pytest.fixture
def device():
    return DEVICE


@pytest.fixture
def place():
    return "cuda"


class TestOnGpu(AutogradBehaviour):
    pass


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_long_sequences_give_the_same_right_bits_every_time(dtype):
    inputs = normal(2, 8, 2000, 128, dtype=dtype, place="cuda"), *normal(2, 2, 2, 2000, 128, dtype=dtype, place="cuda")
    causal = partial(ops.attention, causal="top_left")
    first = assert_gradients(causal, partial(attend, causal=True), inputs)
    for _ in range(5):  # later calls are launched from addresses alone
        assert_same_bits(gradients(causal, inputs), first)


def test_inductor():
    inputs, layer = with_tables("cuda"), Layer(DEVICE)
    assert_same_bits(gradients(compiled(layer, backend="inductor"), inputs), gradients(layer, inputs))
    dropped = compiled(Layer(DEVICE, dropout=DROPOUT), backend="inductor")  # it has a generator of its own
    assert_same_bits(seeded(dropped, inputs, 1), seeded(dropped, inputs, 1))
    assert not torch.equal(seeded(dropped, inputs, 1)[0], seeded(dropped, inputs, 2)[0])


def training_step(function, inputs):
    """It reads `inputs` where they are, and copies nothing from the host."""
    d_out = normal(*inputs[0].shape, place="cuda")

    def step():
        leaves = [each.detach().requires_grad_() for each in inputs]
        return torch.autograd.grad(function(*leaves), leaves, d_out)

    return step


def dense_step():
    inputs = with_tables("cuda")
    return inputs, training_step(Layer(DEVICE, dropout=DROPOUT, return_lse=False), inputs)


def packed_step():
    inputs, starts = normal(3, 2, 20, 64, place="cuda").unbind(), torch.tensor(STARTS, device="cuda")
    return inputs, training_step(partial(packed, starts=starts, dropout=DROPOUT), inputs)


@pytest.mark.parametrize("make", [dense_step, packed_step])
def test_nothing_is_read_back(make):
    _, step = make()
    torch.manual_seed(0)
    want = step()
    torch.manual_seed(0)
    torch.cuda.set_sync_debug_mode("error")
    try:
        got = step()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert_same_bits(got, want)


@pytest.mark.parametrize("make", [dense_step, packed_step])
def test_a_captured_step_draws_a_new_seed_at_each_replay(make):
    (inputs, step), graph, side = make(), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):  # loads the kernels, which a capture may not do
        step()
    torch.cuda.current_stream().wait_stream(side)
    with torch.cuda.graph(graph):
        results = step()
    inputs[0].normal_()
    torch.manual_seed(3)
    wanted = step(), step()
    assert not torch.equal(wanted[0][0], wanted[1][0])
    torch.manual_seed(3)
    for want in wanted:
        graph.replay()
        assert_same_bits(results, want)
