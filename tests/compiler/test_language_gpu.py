"""The language on a real GPU."""

from functools import partial

import numpy as np
import pytest
import torch

from gfxforge.ops import launch
from gfxforge.runtime import open_device
from tests.compiler.element_behaviour import ElementBehaviour
from tests.compiler.stream_behaviour import StreamBehaviour, aligned_product, exact, integers
from tests.compiler.view_behaviour import ViewBehaviour
from tests.compiler.warpgroup_kernels import chained_by_warpgroups

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU that torch can use")


@pytest.fixture(scope="module")
def device():
    return open_device("cuda:0")


@pytest.fixture
def run(device):
    return partial(launch, device=device)


class TestOnGpu(ElementBehaviour, StreamBehaviour, ViewBehaviour):
    pass


@pytest.mark.parametrize("rows", [16, 32])
@pytest.mark.parametrize("held", [False, True])
@pytest.mark.parametrize("asynchronous", [False, True])
def test_warpgroups_read_a_tile_both_ways(run, device, rows, held, asynchronous):
    if not device.arch.has("warpgroup_mma"):
        pytest.skip("needs an sm_90")
    x, t = integers(8 * rows, 128, np.float16), integers(150, 128, np.float16)
    out = np.zeros((8 * rows, 128), np.float32)
    run(chained_by_warpgroups, 1, x=x, t=t, out=out, rows=rows, held=held, asynchronous=asynchronous)
    np.testing.assert_array_equal(out, exact(x) @ exact(t).T @ exact(t))


def test_tensors_on_the_gpu_choose_it():
    torch.manual_seed(0)
    a, b = (torch.randint(-3, 4, shape, device="cuda").half() for shape in [(500, 1000), (1000, 328)])
    c = torch.full((500, 328), torch.nan, device="cuda")
    launch(aligned_product, (16, 11), a=a, b=b, c=c)
    assert torch.equal(c.double(), a.double() @ b.double())
