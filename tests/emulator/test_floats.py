"""The float32 multiply-add, against exact fractions."""

from fractions import Fraction

import numpy as np
import pytest

from gfxforge.emulator import floats


def rounded(exact):
    near = np.float32(float(exact))
    around = near, *(np.nextafter(near, np.float32(way)) for way in (-np.inf, np.inf))
    return min(around, key=lambda each: (abs(Fraction(float(each)) - exact), each.view(np.uint32) & 1))


@pytest.mark.parametrize("bits", [8, 12, 13, 24])
@pytest.mark.parametrize("scale", [1.0, 2.0**-66], ids=["normal", "subnormal"])
def test_it_rounds_once(bits, scale):
    """Odd factors of 13 bits make ties, which an addend too small for float64 must still decide."""
    random = np.random.default_rng(bits)
    a, b = ((random.integers(1 << bits - 1, 1 << bits, (2, 300)) | 1) * 2.0**-bits * scale).astype(np.float32)
    c = (random.standard_normal(300) * 2.0 ** random.choice([0, -24, -70], 300) * scale**2).astype(np.float32)
    want = [rounded(Fraction(x) * Fraction(y) + Fraction(z)) for x, y, z in np.stack([a, b, c], 1).tolist()]
    assert floats.fma(a, b, c).astype(np.float32).tolist() == want
