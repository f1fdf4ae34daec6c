"""`emulate(cuda=True)`: what a program that was written for a GPU sees of torch."""

import numpy as np
import pytest
import torch
import triton

from gfxforge.integrations.triton import emulate


@pytest.fixture
def card():
    with emulate("gfx942", cuda=True):
        yield


def test_the_innermost_card_is_shown_and_then_none():
    before = torch.cuda.is_available, torch.version.hip, torch.Generator
    with emulate("gfx90a", cuda=True):
        with emulate("gfx1201", cuda=True):
            properties = torch.cuda.get_device_properties("cuda")
            assert (properties.gcnArchName, properties.warp_size, properties.major) == ("gfx1201", 32, 12)
        assert torch.cuda.is_available() and torch.version.hip and torch.cuda.get_device_capability() == (9, 0)
        assert torch.ones(1, device="cuda").device == triton.runtime.driver.active.get_active_torch_device()
    assert (torch.cuda.is_available, torch.version.hip, torch.Generator) == before
    assert not torch.ones(1).is_cuda


@pytest.mark.parametrize(
    "move",
    [
        lambda x: x.cuda(),
        lambda x: x.to("cuda:0"),
        lambda x: x.to(0, torch.float32),
        lambda x: x.to(device=torch.device("cuda")),
        lambda x: x.to(torch.zeros(1, device="cuda")),
        lambda x: torch.as_tensor(x, device="cuda"),
    ],
)
def test_only_a_move_between_the_sides_copies(card, move):
    for host in (torch.zeros(4), (torch.zeros(8) * 2)[:4], torch.from_numpy(np.zeros(4, np.float32))):
        moved = move(host)
        assert move(moved) is moved and host.cpu() is host
        back = moved.cpu()
        moved += 1
        assert (host.tolist(), back.tolist()) == ([0] * 4, [0] * 4)
        assert [x.device.type for x in (host, moved, moved[1:] * 2, back)] == ["cpu", "cuda", "cuda", "cpu"]


def test_a_backward_pass_may_name_the_card(card):
    class Twice(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return 2 * x

        @staticmethod
        def backward(ctx, gradient):
            assert gradient.is_cuda
            return gradient * torch.full((), 2.0, device=gradient.device)

    x = torch.ones(3, device="cuda", requires_grad=True)
    Twice.apply(x).sum().backward()
    assert x.grad.is_cuda and x.grad.tolist() == [2] * 3


def test_modules_default_devices_generators_and_autocast(card):
    layer = torch.nn.Linear(4, 4)
    assert not layer.weight.is_cuda and layer.to("cuda").weight.is_cuda and layer.weight.is_leaf
    with torch.device("cuda"):
        x = torch.randn(4, generator=torch.Generator("cuda").manual_seed(1))
    assert x.is_cuda and isinstance(torch.default_generator, torch.Generator)
    with torch.autocast("cuda"), torch.cuda.device(x.device), torch.cuda.stream(torch.cuda.Stream()):
        assert layer(x).dtype == torch.get_autocast_dtype("cuda") == torch.float16


def test_layer_norm_sums_its_gradients_in_float32(card):
    norm = torch.nn.LayerNorm(8, device="cuda", dtype=torch.bfloat16)
    norm(torch.randn(1024, 8, device="cuda", dtype=torch.bfloat16)).sum().backward()
    assert norm.bias.grad.tolist() == [1024] * 8  # in bfloat16, a sum of ones stops at 256


def test_what_would_mislead_is_refused(card):
    with pytest.raises(ValueError, match="no device cuda:1"):
        torch.ones(1, device="cuda:1")
    with pytest.raises(ValueError, match="would time the emulator"):
        torch.cuda.Event().elapsed_time(torch.cuda.Event())
