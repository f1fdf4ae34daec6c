"""Correct uses of atomics and fences give the right result, and no report."""

import numpy as np
import pytest

from tests.hip_source.running import ARCHS, compiled, load

pytestmark = pytest.mark.parametrize("arch", ARCHS)


def launch(arch, name, grid, block, *args):
    load(compiled("synchronised.hip", arch), name).launch(grid, block, args)


def numbers(count, dtype=np.int32):
    return np.random.default_rng(0).integers(1, 256, count).astype(dtype)


def zeros(count=1, dtype=np.int32):
    return np.zeros(count, dtype)


def test_the_last_block_sums_the_others(arch):
    x, total = numbers(70 * 128), zeros()
    launch(arch, "last_block", 70, 128, x, zeros(70), zeros(), total)
    assert total == x.sum()


def test_a_spin_lock(arch):
    total = zeros()
    launch(arch, "spin_lock", 5, 128, zeros(), total)
    assert total == 2 * (1 + 2 + 3 + 4 + 5)


def test_a_flag_with_release_and_acquire(arch):
    out = zeros((2, 128))
    launch(arch, "flag", 3, 128, zeros(128), zeros(), out)
    assert (out == 3 * np.arange(128)[::-1]).all()


def test_a_compare_and_swap_loop(arch):
    x, product = numbers(3 * 128, np.uint32) | 1, np.ones(1, np.uint32)
    launch(arch, "cas_loop", 3, 128, x, product)
    assert product == x[::16].prod(dtype=np.uint32)


def test_a_compare_and_swap_loop_in_lds(arch):
    x, least = numbers(3 * 128, np.float32), np.full(1, np.inf, np.float32)
    launch(arch, "cas_loop_in_lds", 3, 128, x, least)
    assert least == x.min()


def test_a_histogram(arch):
    x, bins = numbers(3000, np.uint8), zeros(256)
    launch(arch, "histogram", 4, 128, x, np.int32(len(x)), bins)
    assert (bins == np.bincount(x, minlength=256)).all()


def test_a_barrier_across_a_grid_of_more_than_128_waves(arch):
    x = numbers(40 * 256)
    data = x.copy()
    launch(arch, "reverse_in_place", 40, 256, data, zeros())
    assert (data == 2 * x[::-1]).all()
