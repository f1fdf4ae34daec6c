"""Reads and writes a number of parameters."""

import re
from decimal import Decimal

MAX_PARAMS = 10**14

_SUFFIXES = {"": 0, "k": 3, "m": 6, "b": 9, "t": 12}
_COUNT = re.compile(
    r"(?P<digits>\d{1,3}(?P<separator>[,_\s])\d{3}(?:(?P=separator)\d{3})*(?!\s*[kmbt])|\d*\.?\d+(?:e\+?\d{1,2})?)"
    r"\s*(?P<suffix>[kmbt]?)"
)


def parse_params(text: str) -> int:
    """Reads `1.5B`, `1.5e9` and `1,500,000,000`. `1,5B` and `1,500B` are refused: their comma could be a point."""
    if match := _COUNT.fullmatch(text.strip().lower()):
        count = Decimal(re.sub(r"[,_\s]", "", match["digits"])).scaleb(_SUFFIXES[match["suffix"]])
        if 1000 <= count <= MAX_PARAMS and count == int(count):
            return int(count)
    raise ValueError(
        f"{text!r} is not a number of parameters from 1K to {format_params(MAX_PARAMS)}; "
        "write it like 135M, 1.5B, 1.5e9 or 1,500,000,000"
    )


def format_params(params: int) -> str:
    suffix, exponent = next(item for item in reversed(_SUFFIXES.items()) if params >= 10 ** item[1])
    return f"{float(f'{params / 10**exponent:.3g}'):g}{suffix.upper()}"
