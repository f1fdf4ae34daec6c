"""`emulate`: what Triton kernels pass, the state that it keeps apart, and what it refuses."""

import math
import os
import subprocess
import sys
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

from gfxforge.emulator import Fault
from gfxforge.integrations.triton import emulate

Pair = namedtuple("Pair", "source scale")


@triton.jit
def scale(source, out, n, factor, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(source + at, at < n) * factor, at < n)


def doubled(x):
    out = torch.full_like(x, math.nan)
    compiled = scale[(triton.cdiv(len(x), 256),)](x, out, len(x), 2.0, 256)
    assert torch.equal(out, 2 * x)
    return compiled


@pytest.fixture
def gfx942():
    with emulate("gfx942") as emulation:
        yield emulation


def test_blocks_nest_and_each_has_its_own_machine_code():
    x, drivers = torch.randn(300), triton.runtime.driver
    before = drivers._active
    with emulate("gfx942") as outer:
        first = doubled(x)
        with emulate("gfx1100") as inner:
            assert doubled(x).metadata.target.arch == "gfx1100"
        drivers.reset_active()
        assert doubled(x) is first
        assert ThreadPoolExecutor(1).submit(doubled, x).result() is first
    assert drivers._active is before
    assert [(each.kernel, each.grid, each.threads) for each in inner.launches] == [("scale", (2, 1, 1), 128)]
    assert [each.threads for each in outer.launches] == [256] * 3
    with pytest.raises(ValueError, match="only inside `emulate`"):
        first.run(1, 1, 1, 0, first.function, None, None, None, None, x, x, 300, 2.0, 256)


def test_a_view_may_reach_its_whole_storage(gfx942):
    whole, out = torch.randn(600), torch.empty(300)
    scale[(2,)](whole[4:5], out, 300, 2.0, 256)
    assert torch.equal(out, 2 * whole[4:304])
    scale[(2,)](whole, whole[300:], 300, 2.0, 256)
    assert torch.equal(whole[300:], 2 * whole[:300])
    whole.resize_(1000)


def test_an_empty_grid_runs_nothing(gfx942):
    scale[(0,)](torch.empty(0), torch.empty(0), 300, 2.0, 256)
    assert not gfx942.launches
    with pytest.raises(Fault, match="argument source, which has 0"):
        scale[(1,)](torch.empty(0), torch.empty(300), 300, 2.0, 256)
    with pytest.raises(ValueError, match="negative"):
        scale[(-1,)](torch.empty(0), torch.empty(0), 300, 2.0, 256)


@triton.jit
def keep_scalars(
    integers, floats, flag, i8: tl.int8, i16: tl.int16, i32, i64, u8: tl.uint8, u16: tl.uint16, u32: tl.uint32, u64,
    f16: tl.float16, bf16: tl.bfloat16, f32, f64: tl.float64,
):  # fmt: skip
    whole, real = (flag, i8, i16, i32, i64, u8, u16, u32, u64), (f16, bf16, f32, f64)
    for i in tl.static_range(9):
        tl.store(integers + i, whole[i].to(tl.int64))
    for i in tl.static_range(4):
        tl.store(floats + i, real[i].to(tl.float64))


def test_every_scalar_type(gfx942):
    integers, floats = torch.zeros(9, dtype=torch.int64), torch.zeros(4, dtype=torch.float64)
    given = [True, -3, -300, -70000, -(2**40), 200, 60000, 2**32 - 5]
    keep_scalars[(1,)](integers, floats, *given, 2**64 - 7, 0.1, 1 + 3 / 256, 0.1, 0.1)
    assert integers.tolist() == [*given, -7]
    # Triton's launcher truncates a bfloat16.
    assert floats.tolist() == [torch.tensor(0.1).half().item(), 1 + 2 / 256, torch.tensor(0.1).item(), 0.1]
    with pytest.raises(ValueError, match=r"argument f16 has the type fp16, which cannot hold '1'"):
        keep_scalars[(1,)](integers, floats, *given, 2**64 - 7, "1", 1.0, 0.1, 0.1)


@triton.jit
def combine(out, pair, rest, bias):
    at = tl.arange(0, 64)
    total = tl.load(pair.source + at) * pair.scale + tl.load(rest[0][0] + at * rest[0][1]) * rest[1]
    if bias is not None:
        total += tl.load(bias + at)
    tl.store(out + at, total)


def test_tuples_none_and_reinterpreted_tensors(gfx942):
    a, b, out = torch.randn(64), torch.randn(64), torch.empty(64)
    combine[(1,)](out, Pair(a, 2.0), ((triton.reinterpret(b.view(torch.int32), tl.float32), 1), 4), None)
    assert torch.equal(out, 2 * a + 4 * b)
    with pytest.raises(Fault, match=r"argument pair\.source"):
        combine[(1,)](out, Pair(a[:60].clone(), 2.0), ((b, 1), 4), None)


@triton.jit
def transpose(source, out, rows, columns):
    target = tl.make_tensor_descriptor(out, [columns, rows], [rows, 1], [16, 16])
    row, column = tl.program_id(0) * 16, tl.program_id(1) * 16
    target.store([column, row], source.load([row, column]).T)


def test_descriptors_from_the_host_and_from_the_kernel(gfx942):
    x, out = torch.randn(20, 24), torch.full((24, 20), math.nan)
    transpose[(2, 2)](TensorDescriptor.from_tensor(x, [16, 16]), out, 20, 24)
    assert torch.equal(out, x.T)


def test_scratch_memory_comes_from_the_allocator(gfx942, tmp_path):
    (source := tmp_path / "scratch.ttgir").write_text("""
module attributes {"ttg.num-ctas" = 1 : i32, "ttg.num-warps" = 1 : i32, "ttg.threads-per-warp" = 64 : i32} {
  tt.func public @mark(%value: i8) {
    %scratch = ttg.global_scratch_alloc {alignment = 16 : i32, nbytes = 32 : i32} : !tt.ptr<i8>
    tt.store %scratch, %value : !tt.ptr<i8>
    tt.return
  }
}""")
    given = []

    def launch():
        triton.set_allocator(lambda size, *_: given.append(torch.zeros(size, dtype=torch.int8)) or given[-1])
        triton.compile(str(source))[3, 1, 1](7)

    ThreadPoolExecutor(1).submit(launch).result()  # the allocator ends with its thread
    assert given[0].view(3, 32).tolist() == [[7] + [0] * 31] * 3


@triton.jit
def add_one_to_each(table, n):
    row = tl.load(table + tl.program_id(0)).to(tl.pointer_type(tl.float32)) + tl.arange(0, 64)
    tl.store(row, tl.load(row, tl.arange(0, 64) < n) + 1, tl.arange(0, 64) < n)


def test_a_table_of_pointers(gfx942):
    rows = [torch.zeros(40), torch.ones(50)[10:]]
    add_one_to_each[(2,)](torch.tensor([row.data_ptr() for row in rows]), 40, num_warps=1)
    assert torch.stack(rows).tolist() == [[1] * 40, [2] * 40]
    with pytest.raises(Fault, match="no buffer is at 0x40"):
        add_one_to_each[(1,)](torch.tensor([64]), 40, num_warps=1)


@triton.jit
def checked(x):
    value = tl.load(x)
    tl.device_print("value", value)
    tl.device_assert(value < 10, "too large")


def test_printing_and_assertions(capfd):
    with emulate("gfx942"):
        checked[(1,)](torch.tensor([7]), num_warps=1)
        assert "value: 7" in capfd.readouterr().out
        with emulate("gfx942", asserts=False):
            checked[(1,)](torch.tensor([12]), num_warps=1)
        with pytest.raises(Fault, match="too large"):
            checked[(1,)](torch.tensor([12]), num_warps=1)


def test_a_kernel_with_no_assertion_keeps_its_machine_code():
    """Triton's `debug` would check this one's products for overflow, and its descriptor for alignment."""
    x, objects = torch.randn(20, 24), []
    for asserts, debug in ((True, False), (False, False), (False, True)):
        with emulate("gfx942", asserts=asserts):
            descriptor = TensorDescriptor.from_tensor(x, [16, 16])
            objects.append(transpose.warmup(descriptor, x, 20, 24, grid=(1,), debug=debug).asm["hsaco"])
    assert objects[0] == objects[1] != objects[2]


def tuned(configs, **options):
    @triton.autotune([triton.Config(config, num_warps=1) for config in configs], ["n"], **options)
    @triton.heuristics({"EVEN": lambda args: args["n"] % args["BLOCK"] == 0})
    @triton.jit
    def accumulate(out, n, BLOCK: tl.constexpr, SHIFT: tl.constexpr, EVEN: tl.constexpr):
        tl.static_assert(EVEN)
        for start in range(0, n, BLOCK):
            at = out + SHIFT + start + tl.arange(0, BLOCK)
            tl.store(at, tl.load(at) + 1)

    return accumulate


UNFIT, SLOW, FAST = ({"BLOCK": block, "SHIFT": 0} for block in (4096, 64, 512))


def test_autotuners_choose_apart_and_leave_nothing_for_a_real_card(tmp_path):
    kernel = tuned([UNFIT, SLOW, FAST], reset_to_zero=["out"], cache_results=True)
    for arch, mode, best in (("gfx942", "first", SLOW), ("gfx942", "simulate", FAST), ("gfx1100", "first", SLOW)):
        with emulate(arch, autotune=mode) as emulation:
            assert not kernel.cache
            kernel[(1,)](out := torch.zeros(2048), 2048)
            assert kernel.best_config.kwargs == best
            assert out.tolist() == [1] * 2048
            assert len(emulation.launches) == len(kernel.cache) == 1
    assert not kernel.cache and kernel.cache_results


def test_autotuning_all_finds_a_fault_in_a_config_that_would_lose():
    kernel = tuned([FAST, SLOW | {"SHIFT": 1}], reset_to_zero=["out"])
    with emulate("gfx942"):
        kernel[(1,)](torch.zeros(2048), 2048)
    with emulate("gfx942", autotune="all"), pytest.raises(Fault, match="argument out"):
        kernel[(1,)](torch.zeros(2048), 2048)


def test_estimates_and_do_bench():
    small, large = torch.randn(300), torch.zeros((1 << 24) + 4)
    with emulate("gfx942", profile=True, execute=False, card="MI300X") as emulation:
        for x in (small, large):
            scale[(triton.cdiv(len(x), 256),)](x, out := torch.zeros(len(x)), len(x), 2.0, 256)
            assert not out.any()
        short, long = (launch.estimate for launch in emulation.launches)
        assert long.seconds > 2 * large.nbytes / (long.card.bandwidth_gbs * 1e9) > short.seconds
        assert triton.testing.do_bench(lambda: doubled(small)) == pytest.approx(1000 * short.seconds, rel=0.05)
        with pytest.raises(ValueError, match="no Triton kernel"):
            triton.testing.do_bench(lambda: small + 1)


@pytest.mark.parametrize(
    ("arch", "options", "error", "message"),
    [
        ("gfx942", {"check": False}, TypeError, "check"),
        ("gfx942", {"checks": "no"}, ValueError, "True or False"),
        ("gfx942", {"autotune": "best"}, ValueError, "first, simulate, all"),
        ("gfx942", {"step_limit": 0}, ValueError, "step_limit"),
        ("gfx942", {"execute": False}, ValueError, "profile=True"),
        ("gfx1100", {"card": "MI300X"}, ValueError, "is a gfx942"),
        ("gfx1", {}, ValueError, "gfx1"),
        ("gfx1030", {}, ValueError, r"Triton 3\.9\.0 cannot compile for gfx1030 .* 3\.6\.0"),
    ],
)
def test_refusals(arch, options, error, message):
    with pytest.raises(error, match=message):
        emulate(arch, **options)


@pytest.mark.parametrize(("knob", "value"), [("interpret", True), ("override_arch", "gfx90a")])
def test_knobs_that_would_run_something_else_are_refused(knob, value):
    with triton.knobs.runtime.scope(), pytest.raises(ValueError, match=f"TRITON_{knob.upper()}"):
        setattr(triton.knobs.runtime, knob, value)
        emulate("gfx942")


def test_a_tensor_on_another_device_is_refused(gfx942):
    with pytest.raises(ValueError, match="argument out is on the device meta"):
        scale[(2,)](torch.zeros(300), torch.empty(300, device="meta"), 300, 2.0, 256)


def test_triton_3_6_runs_rdna2():
    program = f"""
import runpy, torch, triton
tests = runpy.run_path({__file__!r})
assert triton.__version__ == "3.6.0"
with tests["emulate"]("gfx1030") as emulation:
    for name in ("test_every_scalar_type", "test_descriptors_from_the_host_and_from_the_kernel"):
        tests[name](emulation)
    kernel = tests["tuned"]([tests["UNFIT"], tests["SLOW"], tests["FAST"]])
    kernel[(1,)](out := torch.zeros(2048), 2048)
    assert out.tolist() == [1] * 2048
    with tests["pytest"].raises(tests["Fault"], match="too large"):
        tests["checked"][(1,)](torch.tensor([12]), num_warps=1)
"""
    path = os.pathsep.join([os.environ["GFXFORGE_TEST_TRITON36"], *sys.path])
    subprocess.run([sys.executable, "-c", program], env=os.environ | {"PYTHONPATH": path}, check=True)
