"""CPU torch tensors on the emulator."""

import gc

import ml_dtypes
import numpy as np
import pytest
import torch

from gfxforge.runtime import open_device
from gfxforge.runtime.arrays import address_of, host_array
from tests.runtime.programs import gather_block, kernel


@pytest.mark.parametrize(
    ("dtype", "want"),
    [
        (torch.bfloat16, ml_dtypes.bfloat16),
        (torch.float8_e4m3fn, ml_dtypes.float8_e4m3fn),
        (torch.float8_e5m2fnuz, ml_dtypes.float8_e5m2fnuz),
        (torch.float16, np.float16),
        (torch.int64, np.int64),
        (torch.bool, np.bool_),
    ],
)
def test_a_tensor_is_seen_without_a_copy(dtype, want):
    tensor = (torch.arange(24) % 5).to(dtype).reshape(4, 6)[1:, ::2].T[None].expand(2, 3, 3)
    array = host_array(tensor)
    assert array.dtype == want
    assert address_of(array) == tensor.data_ptr()
    assert array.strides == tuple(stride * tensor.element_size() for stride in tensor.stride())
    assert array.astype(np.float32).tolist() == tensor.float().tolist()


def test_tensors_change_in_place():
    device = open_device("emulator:gfx1100")
    source, out = torch.nn.Parameter(torch.arange(128.0)), torch.zeros(64)
    kernel(device, "gather").launch(1, 64, [out, source[::2], gather_block(8, 2.0, 64)])
    address = np.uint64(device.buffer(out[:]).address)
    gc.collect()
    kernel(device, "bump").launch(1, 64, [address, np.float32(1)])
    assert torch.equal(out, 4 * torch.arange(64.0) + 1)


@pytest.mark.parametrize(
    ("tensor", "message"),
    [
        (torch.zeros(2, device="meta"), "tensor on meta"),
        (torch.eye(2).to_sparse(), "sparse"),
        (torch.ones(2, dtype=torch.complex64).conj().imag, "negated"),
    ],
)
def test_a_tensor_whose_memory_is_not_its_values_is_refused(tensor, message):
    with pytest.raises(ValueError, match=message):
        host_array(tensor)
