"""C's printf, for the messages that kernels send."""

import math
import re
import struct

from .faults import Trap

_CONVERSION = re.compile(rb"%([-+ #0]*)(\*|\d*)(?:\.(\*|\d*))?(hh|h|ll|l|j|z|t|L|)(.?)", re.DOTALL)
_BITS = {b"hh": 8, b"h": 16, b"": 32}
_WIDEST = 1 << 16


class _Message:
    """Numbers take eight bytes. A string ends with a zero, and is padded to a multiple of eight."""

    def __init__(self, data: bytes) -> None:
        self._data = data

    def string(self) -> bytes:
        text = self._take(0).partition(b"\0")[0]
        self._take(len(text) // 8 * 8 + 8)
        return text

    def integer(self, bits: int, *, signed: bool) -> int:
        return int.from_bytes(self._take(8)[: bits // 8], "little", signed=signed)

    def double(self) -> float:
        return float(struct.unpack_from("<d", self._take(8))[0])

    def _take(self, size: int) -> bytes:
        if not self._data:
            raise Trap("trap", "printf's format needs more arguments than it was given")
        data, self._data = self._data, self._data[size:]
        return data


def formatted(data: bytes) -> bytes:
    """The text of a format that its arguments follow."""
    message = _Message(data)
    return _CONVERSION.sub(lambda match: _converted(message, *match.groups()), message.string())


def _converted(message: _Message, flags: bytes, width: bytes, digits: bytes | None, size: bytes, kind: bytes) -> bytes:
    if kind == b"%":
        return kind
    columns, precision = (
        message.integer(32, signed=True) if text == b"*" else -1 if text is None else int(text or 0)
        for text in (width, digits)
    )
    if max(abs(columns), precision) > _WIDEST:
        raise Trap("trap", f"printf's widths and precisions go up to {_WIDEST}")
    sign = b"+" if b"+" in flags else b" " if b" " in flags else b""
    prefix, zeros = b"", b"0" in flags
    if kind and kind in b"diuoxXp":
        number = message.integer(64 if kind == b"p" else _BITS.get(size, 64), signed=kind in b"di")
        prefix, body = _integer(number, kind, precision, sign, b"#" in flags)
        zeros &= precision < 0
    elif kind and kind in b"fFeEgGaA":
        value = message.double()
        prefix, body = _float(abs(value), kind, precision, b"#" in flags)
        prefix, zeros = (b"-" if math.copysign(1, value) < 0 else sign) + prefix, zeros and math.isfinite(value)
    elif kind == b"c":
        body, zeros = bytes([message.integer(8, signed=False)]), False
    elif kind == b"s":
        body, zeros = message.string()[: None if precision < 0 else precision], False
    else:
        raise Trap("trap", f"printf has no conversion {'%' + kind.decode('latin-1')!r}")
    if b"-" in flags or columns < 0:
        return (prefix + body).ljust(abs(columns))
    return prefix + body.zfill(columns - len(prefix)) if zeros else (prefix + body).rjust(columns)


def _integer(number: int, kind: bytes, precision: int, sign: bytes, alternate: bool) -> tuple[bytes, bytes]:
    """The sign or the base's mark, and the digits."""
    if kind == b"p":
        return (b"0x", b"%x" % number) if number else (b"", b"(nil)")
    body = ((b"%" + kind) % abs(number) if number or precision else b"").zfill(precision)
    if kind in b"di":
        return b"-" if number < 0 else sign, body
    if kind == b"o":
        return b"", b"0" + body if alternate and not body.startswith(b"0") else body
    return b"0" + kind if alternate and number and kind != b"u" else b"", body


def _float(size: float, kind: bytes, precision: int, alternate: bool) -> tuple[bytes, bytes]:
    if kind not in b"aA" or not math.isfinite(size):
        letter = kind.replace(b"a", b"f").replace(b"A", b"F")
        return b"", (b"%" + b"#" * alternate + b".*" + letter) % (6 if precision < 0 else precision, size)
    fraction, _, power = size.hex()[2:].partition("p")
    whole = int(fraction.replace(".", ""), 16)
    places = len(fraction[2:].rstrip("0")) if precision < 0 else precision
    text = f"{round(math.ldexp(whole, 4 * (min(places, 13) - 13))):0{min(places, 13) + 1}x}".ljust(places + 1, "0")
    body = f"{text[0]}{'.' * (places > 0 or alternate)}{text[1:]}p{power}".encode()
    return (b"0X", body.upper()) if kind == b"A" else (b"0x", body)
