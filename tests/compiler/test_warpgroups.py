"""What can be told of warpgroup products with no GPU. test_language_gpu.py multiplies."""

import pytest

from gfxforge.compiler import language as gl
from gfxforge.hardware.arch import nvidia_arch
from tests.compiler.tracing import assert_refused
from tests.compiler.warpgroup_kernels import chained_by_warpgroups

HOPPER = nvidia_arch(9, 0)


def test_writes_are_fenced_before_the_barrier_and_each_product_is_waited_for():
    ptx = chained_by_warpgroups.compile(HOPPER, rows=16, held=True, asynchronous=True).binary.decode()
    assert ptx.index("cp.async.wait_all") < ptx.index("fence.proxy.async") < ptx.rindex("bar.sync")
    assert ptx.count("wgmma.fence") == ptx.count("wgmma.wait_group") == 2


@pytest.mark.parametrize(
    ("arch", "shape", "message"),
    [
        ("gfx942", (64, 64), "needs NVIDIA's wgmma"),
        (nvidia_arch(12, 0), (64, 64), "needs NVIDIA's wgmma"),
        (HOPPER, (64, 96), "16 n × 64 m"),
        (HOPPER, (64, 64), "1 waves are no whole number of warpgroups"),
    ],
    ids=str,
)
def test_what_cannot_be_multiplied_together_is_refused(arch, shape, message):
    def wrong(p, n):
        gl.shared_for_warpgroups(shape, gl.f16)  # here

    assert_refused(wrong, message, arch)
