"""Values that act as NumPy arrays do, and emit LLVM IR for what is done to them."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import ml_dtypes
import numpy as np
from llvmlite import ir
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike

_FLOAT_TYPES = {np.dtype(np.float32): ir.FloatType(), np.dtype(np.float64): ir.DoubleType()}
# These are held as their bits, and converted with integer code, which gives the same on every host.
_F16, _BF16 = np.dtype(np.float16), np.dtype(ml_dtypes.bfloat16)
_COMPARISONS = {
    "less": "<",
    "less_equal": "<=",
    "equal": "==",
    "not_equal": "!=",
    "greater": ">",
    "greater_equal": ">=",
}
_FLOAT_BINARY = {"add": "fadd", "subtract": "fsub", "multiply": "fmul", "divide": "fdiv"}
_BITWISE = {"bitwise_and": "and_", "bitwise_or": "or_", "bitwise_xor": "xor"}
_INTEGER_BINARY = {"add": "add", "subtract": "sub", "multiply": "mul", **_BITWISE}
_BOOLEAN_BINARY = {"add": "or_", "multiply": "and_", **_BITWISE}
_TABLES: dict[int, object] = {}  # whose addresses compiled code holds


class UntraceableError(Exception):
    """The code needs its values, or does what has no translation."""


def llvm_type(dtype: np.dtype[Any], width: int) -> ir.Type:
    if dtype.kind not in "biu" and dtype not in (*_FLOAT_TYPES, _F16, _BF16):
        raise UntraceableError(dtype)
    element = _FLOAT_TYPES.get(dtype) or ir.IntType(1 if dtype.kind == "b" else 8 * dtype.itemsize)
    return element if width == 1 else ir.VectorType(element, width)


def intrinsic(builder: ir.IRBuilder, name: str, *values: ir.Value) -> ir.Value:
    """Calls one that returns the type of its arguments."""
    kind = values[0].type
    vector = isinstance(kind, ir.VectorType)
    full_name = f"llvm.{name}.{f'v{kind.count}{kind.element.intrinsic_name}' if vector else kind.intrinsic_name}"
    declared = builder.module.globals.get(full_name)
    return builder.call(
        declared or ir.Function(builder.module, ir.FunctionType(kind, [kind] * len(values)), full_name), values
    )


class Symbol(NDArrayOperatorsMixin):
    """One number, or one for each of `width` lanes."""

    def __init__(self, builder: ir.IRBuilder, value: ir.Value, dtype: DTypeLike) -> None:
        self.builder = builder
        self.value = value
        self.dtype = np.dtype(dtype)
        self.itemsize = self.dtype.itemsize
        self.width: int = getattr(value.type, "count", 1)

    def _new(self, value: ir.Value, dtype: DTypeLike | None = None) -> "Symbol":
        return Symbol(self.builder, value, self.dtype if dtype is None else dtype)

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise UntraceableError

    __array__ = __bool__ = __index__ = __getitem__ = __getattr__ = _refuse

    def copy(self) -> "Symbol":
        return self

    def view(self, dtype: DTypeLike) -> "Symbol":
        if (new := np.dtype(dtype)).itemsize != self.itemsize or "b" in (new.kind, self.dtype.kind):
            raise UntraceableError(new)
        return self._new(self.builder.bitcast(self.value, llvm_type(new, self.width)), new)

    def astype(self, dtype: DTypeLike) -> "Symbol":
        old, new, b = self.dtype, np.dtype(dtype), self.builder
        kind = llvm_type(new, self.width)
        if new == old:
            return self
        if new.kind == "b":
            return self != 0  # type: ignore[no-any-return]
        if old in (_F16, _BF16):
            bits = self.view(np.uint16).astype(np.uint32)
            return (_from_f16(bits) if old == _F16 else bits << 16).view(np.float32).astype(new)  # type: ignore[no-any-return]
        if new in (_F16, _BF16):
            source = self.astype(np.float32 if new == _BF16 or old == np.float32 else np.float64)
            return (_to_f16 if new == _F16 else _to_bf16)(source).astype(np.uint16).view(new)
        if old.kind == "f" and new.kind != "f" and new != np.uint64:
            return self._new(b.fptosi(self.value, llvm_type(np.dtype(np.int64), self.width)), np.int64).astype(new)
        if old.kind == "f":
            convert = b.fptoui if new.kind != "f" else b.fpext if new.itemsize > old.itemsize else b.fptrunc
        elif new.kind == "f":
            convert = b.sitofp if old.kind == "i" else b.uitofp
        else:
            convert = b.trunc if new.itemsize < old.itemsize else b.sext if old.kind == "i" else b.zext
        return self._new(convert(self.value, kind), new)

    def spread(self, width: int) -> "Symbol":
        if width == self.width:
            return self
        if isinstance(self.value, ir.Constant):
            return self._new(ir.Constant(llvm_type(self.dtype, width), [self.value] * width))
        empty, index = ir.Constant(llvm_type(self.dtype, width), None), ir.IntType(32)
        first = self.builder.insert_element(empty, self.value, index(0))
        return self._new(self.builder.shuffle_vector(first, empty, ir.Constant(ir.VectorType(index, width), None)))

    def fma(self, factor: "Symbol", addend: "Symbol", name: str = "fma") -> "Symbol":
        values = [x.value for x in _alike(self.builder, (self, factor, addend), [self.dtype] * 3)]
        return self._new(intrinsic(self.builder, name, *values))

    def packed(self) -> "Symbol":
        """Flags as the bits of a number."""
        return self._new(self.builder.bitcast(self.value, ir.IntType(self.width)), f"u{self.width // 8}")

    def unpacked(self) -> "Symbol":
        """The bits of a number as flags."""
        return self._new(self.builder.bitcast(self.value, llvm_type(np.dtype(bool), 8 * self.itemsize)), bool)

    def index_into(self, table: np.ndarray[Any, Any]) -> "Symbol":
        """`table[self]`. Every index must be in range."""
        _TABLES[id(table)] = table
        b, element = self.builder, llvm_type(table.dtype, 1)
        addresses = (self.astype(np.int64) * table.itemsize + table.ctypes.data).value
        if self.width == 1:
            return self._new(b.load(b.inttoptr(addresses, element.as_pointer())), table.dtype)
        values = ir.Constant(llvm_type(table.dtype, self.width), None)
        for lane in map(ir.IntType(32), range(self.width)):
            value = b.load(b.inttoptr(b.extract_element(addresses, lane), element.as_pointer()))
            values = b.insert_element(values, value, lane)
        return self._new(values, table.dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> "Symbol":
        options.pop("out", None)  # `x += y` names a new value
        if method != "__call__" or options.keys() - {"dtype"} or ufunc in (np.frexp, np.ldexp, np.divmod):
            raise UntraceableError(ufunc)
        common = options.get("dtype") or _common_type(inputs)
        *types, result = ufunc.resolve_dtypes((np.dtype(common),) * ufunc.nin + (None,))
        if len(set(types)) > 1:
            raise UntraceableError(ufunc)
        operands = _alike(self.builder, inputs, types)
        if types[0] in (_F16, _BF16) and ufunc not in (np.absolute, np.negative, np.signbit, np.copysign):
            operands = [x.astype(np.float32) for x in operands]
        return _apply(ufunc.__name__, *operands).astype(result)

    def __array_function__(self, function: object, types: object, args: Sequence[Any], options: object) -> Any:
        if options or function not in _FUNCTIONS:
            raise UntraceableError(function)
        return _FUNCTIONS[function](*args)


def constant(builder: ir.IRBuilder, value: Any, dtype: DTypeLike) -> Symbol:
    number = np.array(value, dtype)
    if number.ndim:
        raise UntraceableError("an array")
    held = number.view(np.uint16) if number.dtype in (_F16, _BF16) else number
    return Symbol(builder, ir.Constant(llvm_type(number.dtype, 1), held.item()), number.dtype)


def _common_type(values: Sequence[Any]) -> np.dtype[Any]:
    return np.result_type(*(getattr(x, "dtype", x) for x in values))


def _alike(builder: ir.IRBuilder, values: Sequence[Any], types: Sequence[DTypeLike]) -> list[Symbol]:
    """Symbols of the given types, and of one width."""
    width = max(x.width for x in values if isinstance(x, Symbol))
    pairs = zip(values, types, strict=True)
    return [(x.astype(t) if isinstance(x, Symbol) else constant(builder, x, t)).spread(width) for x, t in pairs]


def where(condition: Any, yes: Any, no: Any) -> Any:
    """`np.where`, of symbols."""
    builder, dtype = next(x.builder for x in (condition, yes, no) if isinstance(x, Symbol)), _common_type((yes, no))
    operands = _alike(builder, (condition, yes, no), (bool, dtype, dtype))
    return Symbol(builder, builder.select(*(x.value for x in operands)), dtype)


def _select(conditions: Sequence[Any], choices: Sequence[Any], default: Any = 0) -> Any:
    for condition, choice in reversed(list(zip(conditions, choices, strict=True))):
        default = where(condition, choice, default)
    return default


_FUNCTIONS: dict[object, Callable[..., Any]] = {
    np.where: where,
    np.select: _select,
    np.clip: lambda x, low, high: np.minimum(np.maximum(x, low), high),
    np.zeros_like: lambda x: constant(x.builder, 0, x.dtype),
}


def _apply(name: str, x: Any, y: Any = None) -> Symbol:
    """A ufunc, of operands that have one type and width."""
    b, kind = x.builder, x.dtype.kind if x.dtype != _BF16 else "f"
    if name in _COMPARISONS:
        floats = b.fcmp_unordered if name == "not_equal" else b.fcmp_ordered
        compare = floats if kind == "f" else b.icmp_signed if kind == "i" else b.icmp_unsigned
        return Symbol(b, compare(_COMPARISONS[name], x.value, y.value), bool)
    if binary := {"f": _FLOAT_BINARY, "b": _BOOLEAN_BINARY}.get(kind, _INTEGER_BINARY).get(name):
        return Symbol(b, getattr(b, binary)(x.value, y.value), x.dtype)
    if name in ("minimum", "maximum"):
        wins = x < y if name == "minimum" else x > y
        return where(wins | (x != x) if kind == "f" else wins, x, y)  # type: ignore[no-any-return]
    if name == "logical_not":
        return x == 0  # type: ignore[no-any-return]
    return (_apply_to_floats if kind == "f" else _apply_to_integers)(name, x, y)  # type: ignore[no-any-return]


def _apply_to_floats(name: str, x: Any, y: Any) -> Any:
    if name in ("floor", "ceil", "trunc", "rint", "sqrt"):
        return Symbol(x.builder, intrinsic(x.builder, name, x.value), x.dtype)
    bits, sign = x.view(f"u{x.itemsize}"), 1 << 8 * x.itemsize - 1
    functions: dict[str, Callable[[], Any]] = {
        "negative": lambda: (bits ^ sign).view(x.dtype),
        "absolute": lambda: (bits & sign - 1).view(x.dtype),
        "copysign": lambda: (bits & sign - 1 | y.view(bits.dtype) & sign).view(x.dtype),
        "signbit": lambda: bits >= sign,
        "reciprocal": lambda: 1 / x,
        "isinf": lambda: abs(x) == np.inf,
        "isfinite": lambda: abs(x) < np.inf,
    }
    if name not in functions:
        raise UntraceableError(name)
    return functions[name]()


def _apply_to_integers(name: str, x: Any, y: Any) -> Any:
    b, size = x.builder, 8 * x.itemsize
    if name in ("left_shift", "right_shift"):
        # NumPy shifts everything out where LLVM leaves the result undefined.
        count = np.minimum(y.view(f"u{x.itemsize}"), size - 1)
        shift = b.shl if name == "left_shift" else b.ashr if x.dtype.kind == "i" else b.lshr
        shifted = Symbol(b, shift(x.value, count.value), x.dtype)
        return shifted if shift == b.ashr else where(y.view(count.dtype) < size, shifted, 0)
    functions: dict[str, Callable[[], Any]] = {
        "invert": lambda: x ^ ~np.zeros((), x.dtype),
        "negative": lambda: 0 - x,
        "absolute": lambda: where(x < 0, -x, x),
        "bitwise_count": lambda: Symbol(b, intrinsic(b, "ctpop", abs(x).value), x.dtype),
    }
    if name not in functions:
        raise UntraceableError(name)
    return functions[name]()


def _from_f16(bits: Any) -> Any:
    """The float32 bits of f16 bits."""
    size = bits & 0x7FFF
    denormal = (size.view(np.int32).astype(np.float32) * 2.0**-24).view(np.uint32)
    normal = (size << 13) + where(size >= 0x7C00, np.uint32(224 << 23), np.uint32(112 << 23))
    return where(size < 0x400, denormal, normal) | (bits ^ size) << 16


def _to_f16(x: Any) -> Symbol:
    """The f16 bits nearest to a float32 or float64."""
    info, unsigned = np.finfo(x.dtype), f"u{x.itemsize}"
    dropped, bias = info.nmant - 10, info.maxexp - 1
    size = abs(x).view(unsigned)
    normal = size + (size >> dropped & 1) + ((1 << dropped - 1) - 1) - (bias - 15 << info.nmant) >> dropped
    # Beside this power of two, the last place is f16's smallest denormal, so the addition rounds to that.
    power = x.dtype.type(2.0 ** (info.nmant - 24))
    denormal = (abs(x) + power).view(unsigned) - power.view(unsigned)
    finite = where(abs(x) < 2.0**-14, denormal, np.minimum(normal, 0x7C00))
    sign = (x.view(unsigned) ^ size) >> 8 * x.itemsize - 16
    return where(x != x, size >> dropped & 0x3FF | 0x7E00, finite) | sign  # type: ignore[no-any-return]


def _to_bf16(x: Any) -> Symbol:
    """The bf16 bits nearest to a float32."""
    bits = x.view(np.uint32)
    return where(x != x, bits >> 16 & 0x8000 | 0x7FC0, bits + (bits >> 16 & 1) + 0x7FFF >> 16)  # type: ignore[no-any-return]
