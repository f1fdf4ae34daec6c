"""`flex_attention` on a real GPU: what the emulator's tests ask, at a model's size, and in a captured graph."""

import pytest
import torch
from torch.nn.attention.flex_attention import create_block_mask

from gfxforge.ops import flex_attention
from gfxforge.runtime import open_device
from tests.ops import flex_elementwise, flex_gym
from tests.ops import test_flex_derivatives as derivatives
from tests.ops import test_flex_lowering as lowering
from tests.ops.flex_behaviour import FlexBehaviour, causal, compilations  # noqa: F401
from tests.ops.flex_reference import assert_right, check, check_gradients, inputs

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU that torch can use")


@pytest.fixture
def device():
    return "cuda:0"


@pytest.fixture
def place():
    return "cuda"


class TestOnGpu(FlexBehaviour):
    pass


@pytest.mark.parametrize("name", flex_gym.NAMES)
def test_attn_gym(name):
    tensors = inputs(flex_gym.BATCH, flex_gym.HEADS, q_len=flex_gym.LENGTH, device="cuda")
    check(*tensors, **flex_gym.options(name, "cuda"))
    check_gradients(*tensors, **flex_gym.options(name, "cuda"))


def test_exact_operations(monkeypatch):
    monkeypatch.setattr(flex_elementwise, "device_for", lambda arch: (open_device("cuda:0"), "cuda"))
    for dtype in (torch.bool, *lowering.INTEGERS, *lowering.FLOATS):
        lowering.test_exact_operations(dtype)
    lowering.test_edges_that_a_mask_depends_on_are_exact()
    lowering.test_indexing_and_small_tensors()
    lowering.test_random_expressions(0)


def test_derivatives(monkeypatch):
    monkeypatch.setattr(flex_elementwise, "device_for", lambda arch: (open_device("cuda:0"), "cuda"))
    derivatives.test_functions_of_one_operand()
    derivatives.test_functions_of_several()


def documents_and_alibi(length, heads):
    """The functions, and the tensors that they capture."""
    document, slopes = torch.arange(length, device="cuda") // 700, torch.rand(heads, device="cuda") / 50

    def mask_mod(b, h, q, k):
        return causal(b, h, q, k) & (document[q] == document[k])

    def score_mod(score, b, h, q, k):
        return torch.maximum(score + slopes[h] * (k - q), torch.tensor(-3.0, device="cuda"))

    return score_mod, mask_mod, document, slopes


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_long_sequences(dtype):
    score_mod, mask_mod, _, _ = documents_and_alibi(4000, 8)
    mask = create_block_mask(mask_mod, None, None, 4000, 4000, "cuda")
    check(*inputs(2, 8, 2, 4000, dtype=dtype, device="cuda"), score_mod, mask)


def test_nothing_is_read_back():
    tensors, (score_mod, mask_mod, _, _) = inputs(q_len=1000, device="cuda"), documents_and_alibi(1000, 2)
    first, second = (create_block_mask(mask_mod, None, None, 1000, 1000, "cuda") for _ in range(2))
    flex_attention(*tensors, score_mod, first)
    torch.cuda.set_sync_debug_mode("error")
    try:
        result = flex_attention(*tensors, score_mod, second, return_lse=True)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert_right(result, *tensors, score_mod, mask_mod)


def test_a_captured_graph_sees_new_tensors_and_lists():
    tensors, (score_mod, mask_mod, document, slopes) = inputs(q_len=1000, device="cuda"), documents_and_alibi(1000, 2)
    mask = create_block_mask(mask_mod, None, None, 1000, 1000, "cuda")
    flex_attention(*tensors, score_mod, mask, return_lse=True)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = flex_attention(*tensors, score_mod, mask, return_lse=True)
    for length in (1000, 300):
        document.copy_(torch.arange(1000) // length)
        slopes.mul_(2)
        tensors[0].normal_()
        fresh = create_block_mask(mask_mod, None, None, 1000, 1000, "cuda")
        for name in ("kv_num_blocks", "kv_indices", "full_kv_num_blocks", "full_kv_indices"):
            getattr(mask, name).copy_(getattr(fresh, name))
        graph.replay()
        assert_right(result, *tensors, score_mod, mask_mod)
