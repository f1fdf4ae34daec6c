"""The unit of a gfx9 or gfx10 instruction, and the registers that it reads and writes."""

import re
from dataclasses import dataclass
from functools import lru_cache, reduce
from operator import or_

# Sets of registers are bits, numbered as instructions encode them.
VCC, M0, EXEC = 3 << 106, 1 << 124, 3 << 126
SCALARS = (1 << 128) - 1
VECTORS = (1 << 256) - 1 << 256

_NAMED = {"vcc": VCC, "vcc_lo": 1 << 106, "vcc_hi": 1 << 107, "m0": M0}
_NAMED |= {"exec": EXEC, "exec_lo": 1 << 126, "exec_hi": 1 << 127}
_REGISTER = re.compile(rf"\b(?:([sv])(?:(\d+)\b|\[(\d+):(\d+)\])|({'|'.join(_NAMED)})\b)")
# The first match counts.
_UNITS = {
    "valu": re.compile("v_"),
    "lds": re.compile("ds_"),
    "flat": re.compile("flat_"),
    "vmem": re.compile("(global|scratch|t?buffer|image)_"),
    "smem": re.compile("s_((buffer_|scratch_)?(load|store|atomic)|dcache|mem(real)?time|gl1_inv)"),
    "control": re.compile(
        "s_(nop|wait|c?branch|endpgm|barrier|sleep|setprio|sendmsg|trap|clause|inst_prefetch|code_end|version"
        "|(round|denorm)_mode|setvskip|icache_inv|set_gpr_idx_(off|mode))"
    ),
    "salu": re.compile("s_"),
    "other": re.compile(""),
}
_NO_RESULT = re.compile(r"s_(cmp|bitcmp|setpc|setreg|set_gpr_idx|.*store)|v_nop")
_TWO_RESULTS = re.compile(r"v_(\w+_co_|div_scale|mad_[iu]64|swap)")


@dataclass(frozen=True)
class Op:
    text: str
    name: str
    unit: str
    operands: tuple[int, ...]
    reads: int
    writes: int  # but for what a vector memory or LDS instruction returns


@lru_cache(maxsize=1 << 16)
def parse(text: str) -> Op:
    name, _, rest = text.partition(" ")
    unit = next(unit for unit, pattern in _UNITS.items() if pattern.match(name))
    operands = tuple(map(_registers, re.split(r",(?![^\[]*\])", rest)))
    if unit not in ("valu", "salu", "smem") or _NO_RESULT.match(name):
        results = 0
    elif name.startswith("v_cmpx"):
        results = len(operands) - 2  # gfx10's write only EXEC
    else:
        results = 2 if _TWO_RESULTS.match(name) else 1
    reads, writes = reduce(or_, operands[results:], 0), reduce(or_, operands[:results], 0)
    changes_exec = name.startswith("v_cmpx") or "saveexec" in name or "wrexec" in name
    is_access = unit in ("lds", "flat", "vmem") and rest != ""  # what invalidates a cache has no lanes
    reads |= EXEC * (changes_exec or is_access or name.startswith("s_cbranch_exec"))
    reads |= VCC * name.startswith("v_div_fmas")
    return Op(text, name, unit, operands, reads, writes | EXEC * changes_exec)


def _registers(operand: str) -> int:
    bits = 0
    for file, single, first, last, named in _REGISTER.findall(operand):
        bits |= _NAMED.get(named) or (2 << int(single or last)) - (1 << int(single or first)) << 256 * (file == "v")
    return bits
