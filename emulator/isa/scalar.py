"""Scalar integer arithmetic. Scalar floats share the vector instructions' decoders."""

import operator
from collections.abc import Sequence

import numpy as np

from ..arrays import Array
from ..decode.instruction import Instruction, Reader, Step
from ..floats import DTYPES
from ..state.registers import EXEC, SCALARS
from ..state.waves import Waves
from . import bitwise
from .bitwise import LOGIC, long
from .operands import Function, combine, mapped
from .registry import decodes

_LOGIC = "|".join(LOGIC)
_RELATIONS = {"eq": "eq", "lg": "ne", "gt": "gt", "ge": "ge", "lt": "lt", "le": "le"}


def _sources(i: Instruction, kinds: Sequence[str]) -> list[Reader]:
    return [i.source(k + 1, kind) for k, kind in enumerate(kinds)]


def _plain(i: Instruction, kind: str, kinds: Sequence[str], function: Function) -> Step:
    return combine(i.dest(0, kind), function, _sources(i, kinds))


def _flagged(
    i: Instruction, kind: str, readers: Sequence[Reader], function: Function, flag: Function = lambda x: x != 0
) -> Step:
    """Also sets SCC to `flag` of the result: by default, whether it is not zero."""
    write, write_scc = i.dest(0, kind), i.dest("scc")

    def write_both(w: Waves, value: Array) -> None:
        write_scc(w, flag(value))
        write(w, value)

    return combine(write_both, function, readers)


@decodes(r"s_mov_b(32|64)", "salu")
def _move(i: Instruction, width: str) -> Step:
    return _plain(i, f"u{width}", [f"u{width}"], lambda x: x)


@decodes(r"s_(c?)movk_i32", "salu")
def _move_immediate(i: Instruction, conditional: str) -> Step:
    if conditional:
        return combine(i.dest(0, "i32"), np.where, [i.source("scc"), i.immediate("i32"), i.source(0, "i32")])
    return combine(i.dest(0, "i32"), lambda x: x, [i.immediate("i32")])


@decodes(r"s_(cselect|cmov)_b(32|64)", "salu")
def _select(i: Instruction, name: str, width: str) -> Step:
    kind = f"u{width}"
    otherwise = i.source(2 if name == "cselect" else 0, kind)
    return combine(i.dest(0, kind), np.where, [i.source("scc"), i.source(1, kind), otherwise])


@decodes(r"s_(add|sub)(c|b|_co_ci|_co|k|k_co|)_([iu]32)", "salu")
def _add(i: Instruction, name: str, form: str, kind: str) -> Step:
    readers = [i.source(0, kind), i.immediate(kind)] if form.startswith("k") else _sources(i, [kind] * 2)
    function = np.add if name == "add" else np.subtract
    overflowed = (lambda x: x >> 32 != 0) if kind == "u32" else (lambda x: x != x.astype(np.int32))
    if form in ("c", "b", "_co_ci"):
        readers.append(i.source("scc"))
        return _flagged(i, kind, readers, lambda a, b, c: function(function(long(a), b), c), overflowed)
    return _flagged(i, kind, readers, lambda a, b: function(a, b, dtype=np.int64), overflowed)


@decodes(r"s_lshl([1-4])_add_u32", "salu")
def _shift_add(i: Instruction, count: str) -> Step:
    return _flagged(
        i, "u32", _sources(i, ["u32"] * 2), lambda a, b: (long(a) << int(count)) + b, lambda x: x >> 32 != 0
    )


@decodes(r"s_(add_nc|sub_nc|mul)_(u64|i32)", "salu")
def _wrapping(i: Instruction, name: str, kind: str) -> Step:
    return _plain(i, kind, [kind] * 2, {"add_nc": np.add, "sub_nc": np.subtract, "mul": np.multiply}[name])


@decodes(r"s_mulk_i32", "salu")
def _multiply_immediate(i: Instruction) -> Step:
    return combine(i.dest(0, "i32"), np.multiply, [i.source(0, "i32"), i.immediate("i32")])


@decodes(r"s_mul_hi_([iu]32)", "salu")
def _high_product(i: Instruction, kind: str) -> Step:
    return _plain(i, kind, [kind] * 2, bitwise.high_product)


@decodes(r"s_(min|max)_([iu]32)", "salu")
def _extreme(i: Instruction, name: str, kind: str) -> Step:
    (a, b), write, write_scc = _sources(i, [kind] * 2), i.dest(0, kind), i.dest("scc")
    # A tie sets SCC for the maximum only, as the manuals say since RDNA3 and CDNA3. Earlier ones write `>`.
    wins = np.less if name == "min" else np.greater_equal

    def step(w: Waves) -> None:
        first = wins(a(w), b(w))
        write(w, np.where(first, a(w), b(w)))
        write_scc(w, first)

    return step


@decodes(r"s_abs(diff|)_i32", "salu")
def _absolute(i: Instruction, difference: str) -> Step:
    return _flagged(i, "i32", _sources(i, ["i32"] * (2 if difference else 1)), lambda a, b=0: abs(a - b))


@decodes(rf"s_({_LOGIC})_b(32|64)", "salu")
def _logic(i: Instruction, name: str, width: str) -> Step:
    return _flagged(i, f"u{width}", _sources(i, [f"u{width}"] * 2), LOGIC[name])


@decodes(rf"s_({_LOGIC})_(save|wr)exec_b(32|64)", "salu")
def _change_exec(i: Instruction, name: str, form: str, width: str) -> Step:
    kind, register = f"u{width}", "exec" if width == "64" else "exec_lo"
    read, read_exec, function = i.source(1, kind), i.source(register, kind), LOGIC[name]
    write, write_exec, write_scc = i.dest(0, kind), i.dest(register, kind), i.dest("scc")

    def step(w: Waves) -> None:
        old = read_exec(w).copy()
        new = function(read(w), old)
        write(w, old if form == "save" else new)
        write_exec(w, new)
        write_scc(w, new != 0)

    return step


def _quads(x: Array) -> Array:
    """Bit 4k is set where any of the bits 4k to 4k + 3 is."""
    return (x | x >> 1 | x >> 2 | x >> 3) & np.iinfo(x.dtype).max // 15  # type: ignore[no-any-return]


@decodes(r"s_(not|wqm|quadmask|bcnt0_i32|bcnt1_i32)_b(32|64)", "salu")
def _unary_flagged(i: Instruction, name: str, width: str) -> Step:
    functions: dict[str, Function] = {
        "not": np.invert,
        "wqm": lambda x: _quads(x) * 15,
        "quadmask": lambda x: sum((_quads(x) >> 4 * k & 1) << k for k in range(int(width) // 4)),
        "bcnt0_i32": lambda x: np.bitwise_count(~x),
        "bcnt1_i32": np.bitwise_count,
    }
    return _flagged(i, "u32" if "_" in name else f"u{width}", _sources(i, [f"u{width}"]), functions[name])


@decodes(r"s_(lshl|lshr|ashr)_[bi](32|64)", "salu")
def _shift(i: Instruction, name: str, width: str) -> Step:
    kind = f"{'i' if name == 'ashr' else 'u'}{width}"
    return _flagged(i, kind, _sources(i, [kind, "u32"]), bitwise.shift(name))


@decodes(r"s_bfe_([iu](32|64))", "salu")
def _extract(i: Instruction, kind: str, width: str) -> Step:
    readers = _sources(i, [kind, "u32"])
    return _flagged(i, kind, readers, lambda x, where: bitwise.field(x, where & int(width) - 1, where >> 16 & 127))


@decodes(r"s_bfm_b(32|64)", "salu")
def _mask(i: Instruction, width: str) -> Step:
    return _plain(i, f"u{width}", ["u32"] * 2, lambda count, offset: bitwise.ones(count, offset, DTYPES[f"u{width}"]))


@decodes(r"s_brev_b(32|64)", "salu")
def _reverse(i: Instruction, width: str) -> Step:
    return _plain(i, f"u{width}", [f"u{width}"], bitwise.reverse)


@decodes(r"s_(ff0|ff1|ctz|flbit|clz|cls)_i32(?:_([bui])(32|64))?", "salu")
def _find_bit(i: Instruction, name: str, letter: str, width: str) -> Step:
    if letter in ("", "i"):
        return _plain(i, "i32", [f"i{width or 32}"], bitwise.leading_signs)
    count = bitwise.leading_zeros if name in ("flbit", "clz") else bitwise.trailing_zeros
    return _plain(i, "i32", [f"u{width}"], lambda x: count(~x if name == "ff0" else x))


@decodes(r"s_sext_i32_(i8|i16)", "salu")
def _extend(i: Instruction, kind: str) -> Step:
    return _plain(i, "i32", [kind], lambda x: x)


@decodes(r"s_bitset([01])_b(32|64)", "salu")
def _set_bit(i: Instruction, value: str, width: str) -> Step:
    kind = f"u{width}"
    bit = mapped(i.source(1), lambda offset: DTYPES[kind](1) << (offset & int(width) - 1))
    return combine(i.dest(0, kind), LOGIC["or" if value == "1" else "andn2"], [i.source(0, kind), bit])


@decodes(r"s_bitreplicate_b64_b32", "salu")
def _replicate(i: Instruction) -> Step:
    return _plain(i, "u64", ["u32"], lambda x: sum((x.astype(np.uint64) >> k & 1) * 3 << 2 * k for k in range(32)))


@decodes(r"s_pack_([lh])([lh])_b32_b16", "salu")
def _pack(i: Instruction, first: str, second: str) -> Step:
    readers = [i.source(k + 1, "u16", "lh".index(half), like="u32") for k, half in enumerate((first, second))]
    return combine(i.dest(0), lambda low, high: high.astype(np.uint32) << 16 | low, readers)


@decodes(r"s_cmp(k?)_(eq|lg|gt|ge|lt|le)_([iu](?:32|64))", "salu")
def _compare(i: Instruction, immediate: str, relation: str, kind: str) -> Step:
    readers = [i.source(0, kind), i.immediate(kind) if immediate else i.source(1, kind)]
    return combine(i.dest("scc"), getattr(operator, _RELATIONS[relation]), readers)


@decodes(r"s_bitcmp([01])_b(32|64)", "salu")
def _test_bit(i: Instruction, value: str, width: str) -> Step:
    readers, shift = [i.source(0, f"u{width}"), i.source(1)], bitwise.shift("lshr")
    return combine(i.dest("scc"), lambda x, offset: shift(x, offset) & 1 == int(value), readers)


@decodes(r"s_movrel([sd])_b(32|64)", "salu")
def _move_relative(i: Instruction, side: str, width: str) -> Step:
    first, count, offset = i.operand(1 if side == "s" else 0).first, int(width) // 32, i.source("m0")
    fixed = i.registers(0 if side == "s" else 1, written=side == "s")

    def step(w: Waves) -> None:
        rows = np.flatnonzero(w.running)
        indexed = np.minimum(first + long(offset(w))[rows, 0], SCALARS)
        for k in range(count):
            if side == "s":
                w.s[fixed.first + k, rows] = w.s[np.minimum(indexed + k, EXEC - 1), rows]
            elif (indexed + k >= EXEC).any():
                raise w.trap("bounds", "an indexed register is out of bounds", w.running)
            else:
                w.s[indexed + k, rows] = w.s[fixed.first + k, rows] if fixed.file == "s" else fixed.value

    return step
