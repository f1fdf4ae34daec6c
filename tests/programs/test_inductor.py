"""`torch.compile` inside `emulate`."""

import torch
import triton
import triton.language as tl

from gfxforge.integrations.triton import emulate
from gfxforge.toolchain.code_object import CodeObject


@triton.jit
def add_one(x, out):
    at = tl.arange(0, 512)
    tl.store(out + at, tl.load(x + at) + 1)


@torch.compile(fullgraph=True)
def mixed(x):
    out = torch.empty_like(x)
    add_one[(1,)](x * 3, out)
    return out


def test_one_function_with_a_kernel_of_its_own_compiles_for_each_architecture():
    x = torch.arange(512.0)
    for arch, options in (("gfx942", {"autotune": "simulate"}), ("gfx1100", {"cuda": True})):
        with emulate(arch, **options) as emulation:
            assert torch.equal(mixed(x), 3 * x + 1)
        assert [launch.kernel[:7] for launch in emulation.launches] == ["triton_", "add_one"]
        assert {CodeObject.parse(launch.hsaco).arch for launch in emulation.launches} == {arch}
    assert torch._inductor.config.cpu_backend == "cpp"
