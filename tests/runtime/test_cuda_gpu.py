"""The CUDA device on a real NVIDIA GPU."""

import struct
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from gfxforge.runtime import open_device, select_device
from tests.runtime.behaviour import STEP, GpuBehaviour
from tests.runtime.programs import PTX, gather_block, kernel

HEADER = ".version 7.8\n.target sm_75\n.address_size 64\n"
# Each of 8 x 4 lanes samples the texture at ((x, y) + 0.5) * scale + shift, and stores four floats to the surface.
RESAMPLE = """
.visible .entry resample(.param .align 8 .b8 block[32]) {
  .reg .u64 texture, surface; .reg .u32 x, y; .reg .f32 u, v, su, sv, du, dv, r, g, b, a;
  ld.param.u64 texture, [block]; ld.param.u64 surface, [block+8];
  ld.param.f32 su, [block+16]; ld.param.f32 sv, [block+20]; ld.param.f32 du, [block+24]; ld.param.f32 dv, [block+28];
  mov.u32 x, %tid.x; mov.u32 y, %tid.y; cvt.rn.f32.u32 u, x; cvt.rn.f32.u32 v, y;
  add.f32 u, u, 0.5; add.f32 v, v, 0.5; fma.rn.f32 u, u, su, du; fma.rn.f32 v, v, sv, dv;
  FETCH.2d.v4.f32.f32 {r, g, b, a}, [texture, {u, v}];
  shl.b32 x, x, 4; sust.b.2d.v4.b32.trap [surface, {x, y}], {r, g, b, a};
  ret;
}
"""
LONG_ENOUGH = 200_000_000  # GPU clocks


@pytest.fixture
def device():
    return open_device("cuda:0")


def resample(device, texels, *, fetch="tex", scale=(1, 1), shift=(0, 0), **sampler):
    out = np.full((4, 8, 4), np.nan, np.float32)
    with device.texture(texels, **sampler) as texture, device.surface(out) as surface:
        block = struct.pack("<QQ4f", texture.handle, surface.handle, *scale, *shift)
        device.load(HEADER + RESAMPLE.replace("FETCH", fetch)).kernel("resample").launch(1, (8, 4), [block])
    return out


def picture(dtype):
    return np.arange(128).reshape(4, 8, 4).astype(dtype)


class TestCuda(GpuBehaviour):
    pass


def test_the_device_is_the_one_that_torch_sees(device):
    properties = torch.cuda.get_device_properties(0)
    assert device.arch.name == f"sm_{properties.major}{properties.minor}"
    assert (device.arch.card, device.arch.cus) == (properties.name, properties.multi_processor_count)
    assert select_device(None, np.zeros(1), torch.zeros(1, device="cuda")) is device


def test_bad_ptx_is_refused_with_the_drivers_log(device):
    with pytest.raises(ValueError, match="frobnicate"):
        device.load(HEADER + ".entry k() { frobnicate; }")


def test_a_launch_queues_on_torchs_stream_without_waiting(device):
    bump, side = kernel(device, "bump"), torch.cuda.Stream()
    data = torch.zeros(64, device="cuda")
    data.fill_(0).mul_(2)  # loading torch's own kernels may wait
    bump.launch(1, 64, [data, STEP])
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        torch.cuda._sleep(LONG_ENOUGH)
        data.fill_(5)
        bump.launch(1, 64, [data, STEP])
        data.mul_(2)
        assert not side.query()
    side.synchronize()
    assert data.tolist() == [12] * 64


def test_loading_launching_and_workspaces_can_be_captured(device):
    source, out = torch.arange(64.0, device="cuda"), torch.zeros(64, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        gather = device.load(PTX + "// never loaded before").kernel("gather")
        workspace = device.workspace(256)
        gather.launch(1, 64, [workspace, source, gather_block(4, 2.0, 64)])
        gather.launch(1, 64, [out, workspace, gather_block(4, 3.0, 64)])
        with pytest.raises(ValueError, match="captured graph"):
            gather.launch(1, 64, [out, np.zeros(64, np.float32), gather_block(4, 1.0, 64)])
        del workspace
    assert not out.any()
    later = device.workspace(256).fill_(7)
    source += 1
    graph.replay()
    assert torch.equal(out, 6 * source)
    assert later.tolist() == [7] * 256


def test_a_workspace_in_use_is_not_given_to_another_stream(device):
    addresses = set()
    for _ in range(2):
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(LONG_ENOUGH)
            (reused,) = {device.workspace(1 << 16).data_ptr() for _ in range(100)}
            addresses.add(reused)
    torch.cuda.synchronize()
    assert len(addresses) == 2


def test_threads_launch_on_their_own_streams(device):
    bump = kernel(device, "bump")

    def work(step):
        with torch.cuda.stream(torch.cuda.Stream()):
            data = torch.zeros(64, device="cuda")
            for _ in range(2000):
                bump.launch(1, 64, [data, np.float32(step)])
            return data.tolist()

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(8))) == [[2000 * step] * 64 for step in range(8)]


def test_cpu_and_gpu_tensors_mix(device):
    out = torch.zeros(64)
    source = torch.nn.Parameter(torch.arange(64.0, device="cuda"))
    kernel(device, "gather").launch(1, 64, [out, source, gather_block(4, 2.0, 64)])
    assert torch.equal(out, 2 * torch.arange(64.0))
    assert device.buffer(source).address == source.data_ptr()


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_a_texture_is_copied_to_a_surface(device, dtype):
    assert_array_equal(resample(device, picture(dtype)), picture(np.float32))


def test_integers_are_read_as_fractions(device):
    assert_allclose(resample(device, picture(np.uint8), normalized_read=True), picture(np.float32) / 255, rtol=1e-6)


@pytest.mark.parametrize(
    ("address", "mode"), [("clamp", "edge"), ("wrap", "wrap"), ("mirror", "symmetric"), ("border", "constant")]
)
def test_address_modes(device, address, mode):
    texels = picture(np.float32)
    got = resample(device, texels, scale=(1 / 8, 1 / 4), shift=(3 / 8, 0), address=address, normalized_coords=True)
    assert_array_equal(got, np.pad(texels, ((0, 0), (0, 3), (0, 0)), mode)[:, 3:])


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_linear_filtering(device, dtype):
    got = resample(device, picture(dtype), shift=(0.5, 0), filter="linear")
    assert_array_equal(got[:, :7], picture(np.float32)[:, :7] + 2)


def test_a_gather_gives_four_neighbours(device):
    texels = np.arange(32, dtype=np.float32).reshape(4, 8)
    assert resample(device, texels, fetch="tld4.r", shift=(0.5, 0.5))[0, 0].tolist() == [8, 9, 1, 0]
