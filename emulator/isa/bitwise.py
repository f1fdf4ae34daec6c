"""Bit arithmetic that scalar and vector instructions share."""

from collections.abc import Sequence

import numpy as np

from ..arrays import Array
from ..floats import DTYPES, bits
from .operands import Function

LOGIC: dict[str, Function] = {
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "nand": lambda a, b: ~(a & b),
    "nor": lambda a, b: ~(a | b),
    "xnor": lambda a, b: ~(a ^ b),
    **dict.fromkeys(("andn1", "and_not0"), lambda a, b: ~a & b),
    **dict.fromkeys(("andn2", "and_not1"), lambda a, b: a & ~b),
    **dict.fromkeys(("orn1", "or_not0"), lambda a, b: ~a | b),
    **dict.fromkeys(("orn2", "or_not1"), lambda a, b: a | ~b),
}


def long(x: Array) -> Array:
    return x.astype(np.int64)


def shift(name: str) -> Function:
    """`lshl`, `lshr` or `ashr` of a value by a count, of which only the low bits matter."""
    direction = np.left_shift if name == "lshl" else np.right_shift
    return lambda value, count: direction(value, (count & 8 * value.itemsize - 1).astype(value.dtype))


def high_product(a: Array, b: Array) -> Array:
    return np.multiply(a, b, dtype=np.int64 if a.dtype == np.int32 else np.uint64) >> 32


def field(value: Array, offset: Array, width: Array) -> Array:
    """`width` bits from `offset` on, sign-extended if the value is signed."""
    size = 8 * value.itemsize
    spare = (size - np.minimum(width, size)).astype(value.dtype)
    return np.where(width == 0, value.dtype.type(0), value >> offset.astype(value.dtype) << spare >> spare)  # type: ignore[no-any-return]


def fields(words: Sequence[Array], width: int) -> list[Array]:
    """The numbers of `width` bits that are packed in consecutive words."""
    found = []
    for index, shift in (divmod(start, 32) for start in range(0, 32 * len(words), width)):
        low = words[index] >> shift
        found.append((low | words[index + 1] << 32 - shift if shift + width > 32 else low) & (1 << width) - 1)
    return found


def ones(width: Array, offset: Array, dtype: type) -> Array:
    one, limit = dtype(1), 8 * np.dtype(dtype).itemsize - 1
    mask: Array = (one << (width & limit).astype(dtype)) - one << (offset & limit).astype(dtype)
    return mask


def reverse(x: Array) -> Array:
    """Swaps neighbouring bits, then pairs, and so on up to halves."""
    pattern, size = bits(x), 8 * x.itemsize
    for shift in (1 << k for k in range(size.bit_length() - 1)):
        lower = ((1 << size) - 1) // ((1 << shift) + 1)
        pattern = (pattern & lower) << shift | pattern >> shift & lower
    return pattern.view(x.dtype)


def trailing_zeros(x: Array) -> Array:
    """Returns -1 for zero, as the next two functions do."""
    return np.where(x == 0, -1, long(np.bitwise_count(~x & x - 1)))


def leading_zeros(x: Array) -> Array:
    return trailing_zeros(reverse(x))


def leading_signs(x: Array) -> Array:
    return leading_zeros(bits(x ^ x >> 8 * x.itemsize - 1))


def saturated(x: Array, kind: str) -> Array:
    limits = np.iinfo(DTYPES[kind])
    return np.clip(x, limits.min, limits.max)
