"""Faults that are planted in Triton kernels are reported at their lines, and correct atomics are not reported."""

import linecache

import pytest
import torch
import triton
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from gfxforge.emulator import Fault
from gfxforge.integrations.triton import emulate


@pytest.fixture(params=["gfx942", "gfx1201"], autouse=True)
def arch(request):
    with emulate(request.param, step_limit=20_000) as emulation:
        yield emulation.arch


def fault_of(kind, kernel, grid, *args, **options):
    with pytest.raises(Fault) as caught:
        kernel[(grid,)](*args, **options)
    assert caught.value.kind == kind, caught.value
    return caught.value


def mark(site):
    """The comment on the line that a fault names."""
    return linecache.getline(site.file, site.line).partition("# ")[2].strip()


@triton.jit
def add(left, right, out, n):
    at = tl.program_id(0) * 128 + tl.arange(0, 128)
    a = tl.load(left + at, at < n)
    b = tl.load(right + at, at <= n)  # one too many
    tl.store(out + at, a + b, at < n)


def test_an_overrun():
    fault = fault_of("bounds", add, 2, torch.ones(200), torch.ones(200), torch.ones(200), 200)
    assert "4 bytes at offset 800 of argument right, which has 800" in str(fault)
    assert (mark(fault), fault.workgroup) == ("one too many", (1, 0, 0))


@gluon.jit
def reverse(out, WAVE: gl.constexpr, BARRIER: gl.constexpr, READ: gl.constexpr):
    """Triton puts barriers between the LDS accesses that it knows of, but does not see into assembly."""
    thread = gl.arange(0, 2 * WAVE, gl.BlockedLayout([1], [WAVE], [2], [0]))
    shared = gl.allocate_shared_memory(gl.int32, [2 * WAVE], gl.SwizzledSharedLayout(1, 1, 1, [0]))
    shared.store(thread)  # the store
    if BARRIER:
        gl.barrier()
    address = 4 * (2 * WAVE - 1 - thread)
    value = gl.inline_asm_elementwise(READ, "=v,v,~{memory}", [address], gl.int32, False, 1)  # the load
    gl.store(out + thread, value)


def test_an_lds_race(arch):
    read = "ds_read_b32 $0, $1\ns_waitcnt lgkmcnt(0)" if arch.isa == "gfx9" else "ds_load_b32 $0, $1\ns_wait_dscnt 0"
    out = torch.zeros(2 * arch.wave_size, dtype=torch.int32)
    reverse[(1,)](out, arch.wave_size, True, read, num_warps=2)
    assert out.tolist() == list(reversed(range(len(out))))
    fault = fault_of("race", reverse, 1, out, arch.wave_size, False, read, num_warps=2)
    assert {mark(fault), mark(fault.other)} == {"the store", "the load"}
    assert fault.wave != fault.other.wave


@gluon.jit
def second_buffer(out, written, WAVE: gl.constexpr):
    layout: gl.constexpr = gl.BlockedLayout([1], [WAVE], [1], [0])
    thread = gl.arange(0, WAVE, layout)
    buffers = gl.allocate_shared_memory(gl.int32, [4, WAVE], gl.SwizzledSharedLayout(1, 1, 1, [0]))
    buffers.index(written).store(thread)
    value = buffers.index(2).load(layout)  # the read
    gl.store(out + thread, value)  # the use


def test_a_read_of_unwritten_lds(arch):
    out = torch.zeros(arch.wave_size, dtype=torch.int32)
    second_buffer[(1,)](out, 2, arch.wave_size, num_warps=1)
    assert out.tolist() == list(range(len(out)))
    fault = fault_of("unwritten", second_buffer, 1, out, 3, arch.wave_size, num_warps=1)
    assert (mark(fault), mark(fault.other)) == ("the use", "the read")


@triton.jit
def sum_rows(rows, total, lock, LOCKED: tl.constexpr):
    at = tl.arange(0, 256)
    row = tl.load(rows + tl.program_id(0) * 256 + at)
    if LOCKED:
        while tl.atomic_cas(lock, 0, 1) == 1:  # the spin
            pass
    so_far = tl.load(total + at)  # the sum
    tl.store(total + at, so_far + row)  # the sum
    if LOCKED:
        tl.debug_barrier()
        tl.atomic_xchg(lock, 0)


def sum_arguments(lock=0):
    return torch.randint(1, 99, (6, 256)).float(), torch.zeros(256), torch.tensor([lock], dtype=torch.int32)


def test_a_global_race(arch):
    fault = fault_of("race", sum_rows, 6, *sum_arguments(), False)
    assert "argument total" in str(fault)
    assert mark(fault) == mark(fault.other) == "the sum"
    assert fault.workgroup != fault.other.workgroup
    with emulate(arch, global_races=False):
        sum_rows[(6,)](*sum_arguments(), False)


def test_a_spin_lock_is_no_race():
    rows, total, lock = sum_arguments()
    sum_rows[(6,)](rows, total, lock, True)
    assert torch.equal(total, rows.sum(0))


def test_an_endless_loop(arch):
    with emulate(arch, step_limit=500):
        assert mark(fault_of("steps", sum_rows, 1, *sum_arguments(lock=1), True)) == "the spin"


@triton.jit
def split_k(a, b, c, K: tl.constexpr):
    edge, depth = tl.arange(0, 32), tl.program_id(0) * 32 + tl.arange(0, 32)
    product = tl.dot(tl.load(a + edge[:, None] * K + depth), tl.load(b + depth[:, None] * 32 + edge))
    tl.atomic_add(c + edge[:, None] * 32 + edge, product, sem="relaxed")


def test_split_k_is_no_race():
    a, b, c = torch.randint(-4, 5, (32, 128)).half(), torch.randint(-4, 5, (128, 32)).half(), torch.zeros(32, 32)
    split_k[(4,)](a, b, c, 128)
    assert torch.equal(c, a.float() @ b.float())


@triton.jit
def add_one(total):
    tl.atomic_add(total + 2, 1.0)


def test_an_atomic_on_the_last_half_of_a_tensor_is_no_overrun():
    total = torch.zeros(3, dtype=torch.float16)
    add_one[(5,)](total)
    assert total.tolist() == [0, 0, 5]
