"""Vector moves and integer arithmetic."""

from functools import reduce

import numpy as np

from ..arrays import Array
from ..decode.instruction import Instruction, Step
from ..faults import unsupported
from ..floats import WIDTHS, bits
from ..state.waves import Waves
from . import bitwise
from .bitwise import LOGIC, long, saturated
from .operands import Function, combine, halves, operation, result, source
from .registry import decodes

SUMS: dict[str, Function] = {"add": np.add, "sub": np.subtract, "subrev": lambda a, b: b - a}
_left, _right = bitwise.shift("lshl"), bitwise.shift("lshr")


def clamped(i: Instruction, kind: str, function: Function) -> Function:
    """With `clamp`, the function saturates instead of wrapping."""
    if not i.flag("clamp"):
        return function
    if WIDTHS[kind] == 64:
        raise unsupported("clamp on 64-bit integers")
    return lambda *values: saturated(function(*map(long, values)), kind)


@decodes(r"v_(?:mov|accvgpr_read|accvgpr_write|accvgpr_mov)_b(16|32|64)")
def _move(i: Instruction, width: str) -> Step:
    if i.mode.indexed:
        return _move_indexed(i, bool(i.mode.indexed & 8), bool(i.mode.indexed & 1))
    kind = "f16" if width == "16" and "." in i.operands[1].rstrip(".lh") else f"u{width}"
    *chosen, half = halves(i, [kind, kind])
    return combine(result(i, f"u{width}", half), bits, [source(i, 1, kind, 0, chosen[0])])


@decodes(r"v_movrel(s?)(d?)_b32")
def _move_relative(i: Instruction, from_indexed: str, to_indexed: str) -> Step:
    return _move_indexed(i, bool(to_indexed), bool(from_indexed))


def _move_indexed(i: Instruction, to_indexed: bool, from_indexed: bool) -> Step:
    target, origin = i.registers(0, written=True).first, i.operand(1).first
    read, index = i.source(1), i.source("m0")
    if from_indexed and i.name == "v_accvgpr_read_b32":
        i.registers(1, count=i.target.registers - origin)  # it may be any accumulator from there on

    def step(w: Waves) -> None:
        rows, lanes = np.nonzero(w.exec)
        offset = long(index(w))[rows, 0] & (255 if i.mode.indexed else 1023)
        # As on the hardware, a source out of range is v0 and a write out of range is dropped.
        origins, targets = origin + offset, target + offset * to_indexed
        values = w.v[origins * (origins < len(w.v)), rows, lanes] if from_indexed else w.spread(read(w))[rows, lanes]
        kept = targets < len(w.v)
        w.v[targets[kept], rows[kept], lanes[kept]] = values[kept]

    return step


@decodes(r"v_swap_b(16|32)")
def _swap(i: Instruction, width: str) -> Step:
    kind = f"u{width}"
    a, b, write_a, write_b = i.source(0, kind), i.source(1, kind), i.dest(0, kind), i.dest(1, kind)

    def step(w: Waves) -> None:
        saved = a(w).copy()
        write_a(w, b(w))
        write_b(w, saved)

    return step


@decodes(r"v_cndmask_b(16|32)")
def _select(i: Instruction, width: str) -> Step:
    kind = f"u{width}"
    *chosen, half = halves(i, [kind] * 3)
    mask = i.mask_source(3 if len(i.operands) > 3 else "vcc")
    readers = [mask, source(i, 2, kind, 1, chosen[1]), source(i, 1, kind, 0, chosen[0])]
    return combine(result(i, kind, half), np.where, readers)


@decodes(r"v_(add|sub|subrev)(?:_nc)?_([iu](?:16|32|64))")
def _sum(i: Instruction, name: str, kind: str) -> Step:
    return operation(i, kind, [kind] * 2, clamped(i, kind, SUMS[name]))


@decodes(r"v_(add|sub)[cb]?(rev|)_co(?:_ci)?_u32")
def _sum_with_carry(i: Instruction, name: str, reverse: str) -> Step:
    a, b = [source(i, 2 + k, "u32", k) for k in range(2)][:: -1 if reverse else 1]
    carry = i.mask_source(4) if len(i.operands) > 4 else None
    function, clamp = SUMS[name], i.flag("clamp")
    write, write_carry = result(i, "u32"), i.mask_dest(1)

    def step(w: Waves) -> None:
        total = function(a(w), b(w), dtype=np.int64)
        if carry:
            total = function(total, carry(w))
        write(w, saturated(total, "u32") if clamp else total)
        write_carry(w, total >> 32 != 0)

    return step


@decodes(r"v_mul(?:_lo)?_([iu](?:16|32|64))")
def _product(i: Instruction, kind: str) -> Step:
    return operation(i, kind, [kind] * 2, np.multiply)


@decodes(r"v_mul_hi_([iu]32)")
def _high_product(i: Instruction, kind: str) -> Step:
    return operation(i, kind, [kind] * 2, bitwise.high_product)


@decodes(r"v_(mul|mul_hi|mad)_([iu]32)_[iu]24")
def _product_of_24_bits(i: Instruction, name: str, kind: str) -> Step:
    clamp = i.flag("clamp")

    def function(a: Array, b: Array, c: Array | int = 0) -> Array:
        total = np.multiply(a << 8 >> 8, b << 8 >> 8, dtype=np.int64) + c
        return total >> 32 if name == "mul_hi" else saturated(total, kind) if clamp else total

    return operation(i, kind, [kind] * (3 if name == "mad" else 2), function)


@decodes(r"v_mad(?:_legacy|_nc)?_([iu](?:16|32|64))(?:_([iu](?:16|32)))?")
def _multiply_add(i: Instruction, kind: str, factors: str) -> Step:
    function = clamped(i, kind, lambda a, b, c: a.astype(c.dtype) * b.astype(c.dtype) + c)
    if len(i.operands) == 4:
        return operation(i, kind, [factors or kind, factors or kind, kind], function)
    return _multiply_add_with_carry(i, kind, factors)


@decodes(r"v_mad_co_([iu]64)_([iu]32)")
def _multiply_add_with_carry(i: Instruction, kind: str, factors: str) -> Step:
    a, b, c = i.source(2, factors), i.source(3, factors), i.source(4, kind)
    write, write_carry = i.dest(0, kind), i.mask_dest(1)

    def step(w: Waves) -> None:
        addend = c(w)
        product = np.multiply(a(w), b(w), dtype=addend.dtype)
        total = product + addend
        write(w, total)
        # The carry is bit 64 of the exact sum, which for signed numbers is its sign.
        write_carry(w, total < addend if kind == "u64" else product & addend | (product ^ addend) & ~total < 0)

    return step


@decodes(r"v_(and|or|xor|xnor)_b(16|32)")
def _logic(i: Instruction, name: str, width: str) -> Step:
    return operation(i, f"u{width}", [f"u{width}"] * 2, LOGIC[name])


@decodes(r"v_(lshl|lshr|ashr)rev_[bi](16|32|64)")
def _shift(i: Instruction, name: str, width: str) -> Step:
    kind, shift = f"{'i' if name == 'ashr' else 'u'}{width}", bitwise.shift(name)
    return operation(i, kind, ["u16" if width == "16" else "u32", kind], lambda count, value: shift(value, count))


@decodes(r"v_bitop3_b(16|32)|v_bitop2_b32")
def _truth_table(i: Instruction, width: str) -> Step:
    table, kind = i.number("bitop3"), f"u{width or 32}"

    def function(a: Array, b: Array, c: Array | None = None) -> Array:
        inputs = (np.zeros_like(a) if c is None else c, b, a)
        terms = [
            reduce(np.bitwise_and, (x if row >> k & 1 else ~x for k, x in enumerate(inputs)))
            for row in range(8)
            if table >> row & 1
        ]
        return reduce(np.bitwise_or, terms, np.zeros_like(a))

    return operation(i, kind, [kind] * (len(i.operands) - 1), function)


def _pair(high: Array, low: Array) -> Array:
    return high.astype(np.uint64) << 32 | low  # type: ignore[no-any-return]


def _permute_bytes(high: Array, low: Array, selector: Array) -> Array:
    pool = _pair(high, low)
    word: Array = np.array(0, np.uint64)
    for shift in range(0, 32, 8):
        choice = (selector >> shift & 255).astype(np.uint64)
        byte = pool >> (choice & 7) * 8 & 255
        filled = np.where(choice < 12, pool >> (choice & 3) * 16 + 15 & 1, choice > 12)
        word = word | np.where(choice > 7, filled * 255, byte) << shift
    return word


def _parts(x: Array, width: int) -> list[Array]:
    return [long(x) >> shift & (1 << width) - 1 for shift in range(0, 32, width)]


def _differences(a: Array, b: Array, width: int) -> Array:
    return sum(abs(x - y) for x, y in zip(_parts(a, width), _parts(b, width), strict=True))  # type: ignore[return-value]


def _averages(a: Array, b: Array, up: Array) -> Array:
    triples = zip(_parts(a, 8), _parts(b, 8), _parts(up, 8), strict=True)
    return sum(x + y + (z & 1) >> 1 << 8 * k for k, (x, y, z) in enumerate(triples))  # type: ignore[return-value]


def _narrow_pair(a: Array, b: Array, kind: str) -> Array:
    return saturated(a, kind) & 255 | (saturated(b, kind) & 255) << 8


# The result's type, then each source's.
_OTHERS: dict[str, tuple[str, Function]] = {
    "not_b16": ("u16 u16", np.invert),
    "not_b32": ("u32 u32", np.invert),
    "bfrev_b32": ("u32 u32", bitwise.reverse),
    **dict.fromkeys(("ffbh_u32", "clz_i32_u32"), ("i32 u32", bitwise.leading_zeros)),
    **dict.fromkeys(("ffbl_b32", "ctz_i32_b32"), ("i32 u32", bitwise.trailing_zeros)),
    **dict.fromkeys(("ffbh_i32", "cls_i32"), ("i32 i32", bitwise.leading_signs)),
    "bcnt_u32_b32": ("u32 u32 u32", lambda a, b: np.bitwise_count(a) + b),
    "bfm_b32": ("u32 u32 u32", lambda width, offset: bitwise.ones(width, offset, np.uint32)),
    "bfe_u32": ("u32 u32 u32 u32", lambda x, offset, width: x >> (offset & 31) & (1 << (width & 31)) - 1),
    "bfe_i32": ("i32 i32 u32 u32", lambda x, offset, width: bitwise.field(x, offset & 31, width & 31)),
    "bfi_b32": ("u32 u32 u32 u32", lambda mask, a, b: mask & a | ~mask & b),
    "alignbit_b32": ("u32 u32 u32 u16", lambda high, low, count: _pair(high, low) >> (count & 31)),
    "alignbyte_b32": ("u32 u32 u32 u16", lambda high, low, count: _pair(high, low) >> (count & 3) * 8),
    "perm_b32": ("u32 u32 u32 u32", _permute_bytes),
    "add3_u32": ("u32 u32 u32 u32", lambda a, b, c: a + b + c),
    "xad_u32": ("u32 u32 u32 u32", lambda a, b, c: (a ^ b) + c),
    "or3_b32": ("u32 u32 u32 u32", lambda a, b, c: a | b | c),
    "xor3_b32": ("u32 u32 u32 u32", lambda a, b, c: a ^ b ^ c),
    "and_or_b32": ("u32 u32 u32 u32", lambda a, b, c: a & b | c),
    "lshl_or_b32": ("u32 u32 u32 u32", lambda a, b, c: _left(a, b) | c),
    "lshl_add_u32": ("u32 u32 u32 u32", lambda a, b, c: _left(a, b) + c),
    "lshl_add_u64": ("u64 u64 u32 u64", lambda a, b, c: _left(a, b & 7) + c),
    "add_lshl_u32": ("u32 u32 u32 u32", lambda a, b, c: _left(a + b, c)),
    "lerp_u8": ("u32 u32 u32 u32", _averages),
    "sat_pk_u8_i16": ("u16 i32", lambda x: _narrow_pair(x << 16 >> 16, x >> 16, "u8")),
    "ashr_pk_i8_i32": ("u16 i32 i32 u32", lambda a, b, n: _narrow_pair(_right(a, n), _right(b, n), "i8")),
    "ashr_pk_u8_i32": ("u16 i32 i32 u32", lambda a, b, n: _narrow_pair(_right(a, n), _right(b, n), "u8")),
    "cvt_u32_u16": ("u32 u16", lambda x: x),
    "cvt_i32_i16": ("i32 i16", lambda x: x),
}


@decodes(rf"v_({'|'.join(_OTHERS)})")
def _other(i: Instruction, name: str) -> Step:
    signature, function = _OTHERS[name]
    kind, *kinds = signature.split()
    return operation(i, kind, kinds, function)


@decodes(r"v_sad(_hi|)_u(8|16|32)")
def _sum_of_differences(i: Instruction, high: str, width: str) -> Step:
    function = clamped(i, "u32", lambda a, b, c: (_differences(a, b, int(width)) << (16 if high else 0)) + c)
    return operation(i, "u32", ["u32"] * 3, function)


@decodes(r"v_msad_u8")
def _sum_of_masked_differences(i: Instruction) -> Step:
    """Bytes that are zero in the second source do not count."""

    def function(a: Array, b: Array, c: Array) -> Array:
        return sum(abs(x - y) * (y != 0) for x, y in zip(_parts(a, 8), _parts(b, 8), strict=True)) + c

    return operation(i, "u32", ["u32"] * 3, clamped(i, "u32", function))


@decodes(r"v_mbcnt_(lo|hi)_u32_b32")
def _count_lower_lanes(i: Instruction, half: str) -> Step:
    below = np.array([(1 << lane) - 1 >> (32 if half == "hi" else 0) & 0xFFFFFFFF for lane in range(i.target.lanes)])
    return operation(i, "u32", ["u32"] * 2, lambda mask, start: np.bitwise_count(mask & below) + start)


def selection(name: str, low: Function, high: Function) -> tuple[int, Function]:
    """The number of sources and the function of min, max, med3 and their combinations."""
    functions: dict[str, tuple[int, Function]] = {
        "min": (2, low),
        "max": (2, high),
        "min3": (3, lambda a, b, c: low(low(a, b), c)),
        "max3": (3, lambda a, b, c: high(high(a, b), c)),
        "minmax": (3, lambda a, b, c: high(low(a, b), c)),
        "maxmin": (3, lambda a, b, c: low(high(a, b), c)),
        "med3": (3, lambda a, b, c: high(low(a, b), low(high(a, b), c))),
    }
    return functions[name]


@decodes(r"v_(min3?|max3?|minmax|maxmin|med3)_([iu](?:16|32|64))")
def _extreme(i: Instruction, name: str, kind: str) -> Step:
    count, function = selection(name, np.minimum, np.maximum)
    return operation(i, kind, [kind] * count, function)


@decodes(r"v_add_(min|max)_([iu]32)")
def _extreme_of_sum(i: Instruction, name: str, kind: str) -> Step:
    _, function = selection(name, np.minimum, np.maximum)
    return operation(i, kind, [kind] * 3, lambda a, b, c: function(saturated(long(a) + b, kind), c))
