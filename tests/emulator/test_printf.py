"""The formatting of kernels' messages, against the C library's."""

import ctypes
import itertools
import struct

import pytest

from gfxforge.emulator.faults import Trap
from gfxforge.emulator.printf import formatted

FLOATS = [0.0, -0.0, 1.5, -1234.5678, 1e-7, 1e21, 255.999, 5e-324, float("inf"), float("nan")]
VALUES = {
    **dict.fromkeys(["d", "u", "o", "x", "X", "hhd", "hu", "lld", "zu"], (0, 7, -1, 300, -(2**40) + 5)),
    **dict.fromkeys("fFeEgGaA", FLOATS),
    "s": (b"", b"exactly8", "naïve %d".encode()),
    "c": (65,),
}


def message(*parts):
    def packed(part):
        if isinstance(part, bytes):
            return part + bytes(8 - len(part) % 8)
        return struct.pack("<d" if isinstance(part, float) else "<q", part)

    return b"".join(map(packed, parts))


def by_libc(*parts):
    kinds, text = (
        {bytes: ctypes.c_char_p, float: ctypes.c_double, int: ctypes.c_int64},
        ctypes.create_string_buffer(999),
    )
    ctypes.CDLL(None).snprintf(text, ctypes.c_size_t(999), *(kinds[type(part)](part) for part in parts))
    return text.value


@pytest.mark.parametrize("conversion", VALUES)
def test_every_flag_width_and_precision(conversion):
    flags = ["", "-"] if conversion in "sc" else ["", "-", "+", " ", "#", "0", "+0", "-#"]
    for *spec, value in itertools.product(flags, ["", "12"], ["", ".0", ".3", ".15"], VALUES[conversion]):
        parts = f"[%{''.join(spec)}{conversion}] %d%%".encode(), value, 42
        assert formatted(message(*parts)) == by_libc(*parts), parts


def test_pointers_and_widths_from_arguments():
    parts = b"%p %p %*d|%*.*f|", 0x1234, 0, -6, 3, 9, 2, 2.345
    assert formatted(message(*parts)) == by_libc(*parts)


@pytest.mark.parametrize(
    ("parts", "reason"),
    [((b"%d %d", 1), "more arguments"), ((b"%n", 1), "no conversion '%n'"), ((b"%999999999d", 1), "go up to")],
)
def test_a_bad_format_is_refused(parts, reason):
    with pytest.raises(Trap, match=reason):
        formatted(message(*parts))
