"""The small arguments of an operation: numbers, windows, and tables with an entry for each head or sequence."""

import math
import operator
import sys
from collections.abc import Iterable, Sequence
from typing import SupportsFloat, SupportsIndex

import numpy as np

from ..compiler.ir.dtypes import DType
from ..kernels.arguments import Encoding, Indices, PerHead
from ..runtime.arrays import Array, is_tensor, type_name
from .tensors import Operand, Signature, Table, Tensor, View, not_dense, on_host, wants_gradient

_LARGEST_F32 = float(np.finfo(np.float32).max)
_SMALLEST_F32 = float(np.finfo(np.float32).smallest_normal)


def number(name: str, value: SupportsFloat, least: float = -_LARGEST_F32) -> float:
    if type(value) is float and least <= value <= _LARGEST_F32:
        return value
    if wants_gradient(value):
        raise ValueError(f"{name} needs a gradient, and gets none: it is read as a plain number")
    try:
        result = math.nan if isinstance(value, str) else float(value)
    except (TypeError, ValueError, OverflowError):
        result = math.nan
    if not least <= result <= _LARGEST_F32:
        bound = " of at least 0" if least == 0 else ""
        raise ValueError(f"{name} must be a finite number{bound}, not {value!r}")
    return result


def softcap(value: float | None) -> float:
    cap = number("softcap", value or 0.0, 0)
    if 0 < cap < _SMALLEST_F32:
        raise ValueError(f"softcap must be 0, for none, or at least {_SMALLEST_F32:.3g}; not {value!r}")
    return cap


def require_divisor(name: str, value: object) -> None:
    """Kernels multiply by its reciprocal, so both must be normal float32 numbers. A table on a GPU is not read."""
    if (values := value if type(value) is float else on_host(value)) is None:
        return
    for each in (values,) if type(values) is float else np.ravel(values).tolist():
        if not _SMALLEST_F32 <= abs(each) <= 1 / _SMALLEST_F32:
            bounds = f"its magnitude must lie between {_SMALLEST_F32:.3g} and {1 / _SMALLEST_F32:.3g}"
            raise ValueError(f"{name} must not be {each or 'zero'}: values are divided by it, so {bounds}")


def whole(name: str, value: SupportsIndex) -> int:
    if type(value) is int:  # under torch.compile, operator.index would compile anew for each value
        return value
    try:
        return operator.index(value)
    except TypeError:
        raise ValueError(f"{name} must be an integer, not {value!r}") from None


def window_pair(name: str, value: Iterable[SupportsIndex] | None) -> tuple[int, int]:
    try:
        left, right = (-1, -1) if value is None else value
        left, right = operator.index(left), operator.index(right)
    except (TypeError, ValueError):
        left = right = -2
    if left < -1 or right < -1:
        raise ValueError(f"{name} must be two integers (left, right), -1 being unbounded; not {value!r}")
    return left, right


def block_size(value: object) -> tuple[int, int]:
    sizes = [whole("a block size", each) for each in value] if isinstance(value, tuple | list) else []
    if len(sizes) != 2 or not all(0 < size <= 1 << 30 for size in sizes):
        raise ValueError(f"a block mask's block_size must be two integers from 1 to 2³⁰, not {value!r}")
    return sizes[0], sizes[1]


def table(name: str, value: Table | None, like: Tensor | None = None) -> Tensor | float | None:
    """Floats or booleans as a kernel can read them: float32, or the 16-bit type of `like`. Others are converted."""
    if value is None or type(value) is float:
        return value
    values: Tensor
    if is_tensor(value):
        if foreign := not_dense(value):
            raise ValueError(f"{name} must be a NumPy array or a torch tensor, not {foreign}")
        values = value
    elif isinstance(value, int | np.number):
        return float(value)
    else:
        values = _array(name, value)
        if not isinstance(value, np.ndarray) and values.dtype.kind in "iu":
            return values.astype(np.float32)
    kind = type_name(values.dtype)
    if kind == "float32" or "float" not in kind:
        return values
    if values.dtype.itemsize == 2 and kind == _half_of(like):
        return values
    if values.dtype.itemsize > 4:
        values = _within_float32(name, values)
    return values.astype(np.float32) if isinstance(values, np.ndarray) else values.float()


def _half_of(tensor: Tensor | None) -> str:
    """The 16-bit type that kernels compute in, given these queries."""
    kind = type_name(getattr(tensor, "dtype", None))
    return "float16" if kind.startswith("float8") else kind


def mask(value: Table | None, like: Tensor) -> Tensor | float | None:
    """A list of integers is not converted, so it is refused later: it could be a boolean mask or a bias."""
    return table("mask", _array("mask", value) if isinstance(value, list | tuple) else value, like)


def _within_float32(name: str, value: Tensor) -> Tensor:
    """Clamps finite numbers to float32's range, so that a row masked with float64's minimum is not empty."""
    if (values := on_host(value)) is not None:
        beyond = np.unique(values[np.isfinite(values) & (abs(values) >= _LARGEST_F32)])
        if (same := beyond[beyond < 0]).size > 1 or (same := beyond[beyond > 0]).size > 1:
            raise ValueError(f"{name} holds {same[0]} and {same[1]}, which float32 cannot tell apart")
    where = sys.modules["torch"].where if is_tensor(value) else np.where
    clamped: Tensor = where(abs(value) == math.inf, value, value.clip(-_LARGEST_F32, _LARGEST_F32))
    return clamped


def integers(name: str, value: Table | None) -> Table | None:
    if value is None or hasattr(value, "data_ptr"):
        return value
    array = _array(name, value)
    if not array.size or (array.dtype.kind in "iu" and array.dtype != np.int32):
        return np.require(array, np.int64, ["ALIGNED"])
    return array


def _array(name: str, value: Table) -> Array:
    if np.ma.isMaskedArray(value):
        raise ValueError(f"{name} is a MaskedArray, whose mask a kernel would ignore")
    try:
        return np.asarray(value)
    except ValueError:
        raise ValueError(f"{name} must be an array, a tensor or a rectangular list of numbers") from None


def pointer(value: Table | None) -> Table | None:
    """A plain number travels in the argument block instead."""
    return None if type(value) is float else value


def encoding(view: View, half: DType | None, *, booleans: bool = False) -> Encoding:
    known = {"float32": Encoding.F32} | ({half.numpy: Encoding.HALF} if half else {})
    known |= {"bool": Encoding.BOOLEAN} if booleans else {}
    if view.type_name not in known:
        allowed = "floats or booleans" if booleans else "floats"
        raise ValueError(f"{view.name} must hold {allowed}, not {view.type_name}")
    return known[view.type_name]


def operand(name: str, described: Signature) -> Operand:
    if described is None:
        return None
    return number(name, described) if isinstance(described, float) else View.of(name, described)


def per_head(
    table: Operand, shape: Sequence[int], half: DType | None = None, otherwise: float = 1.0
) -> dict[str, float]:
    """The fields of a `PerHead`, for one number or for a table that broadcasts to [sequences, heads]."""
    if not isinstance(table, View):
        return PerHead.of(otherwise=otherwise if table is None else table)
    strides = (0, 0) if math.prod(table.shape) == 1 else table.broadcast_strides(shape)
    return PerHead.of(strides, encoding(table, half))


def index_view(name: str, described: Signature, *axes: str) -> View:
    view = View.of(name, described, *axes)
    if view.type_name not in ("int32", "int64"):
        raise ValueError(f"{name} must be int32 or int64, not {view.type_name}")
    return view


def index_vector(name: str, described: Signature, length: int, to_match: str) -> View | None:
    if described is None:
        return None
    view = index_view(name, described)
    view.require_shape((length,), to_match)
    return view


def indices(vector: View | None) -> dict[str, int]:
    """The fields of an `Indices`."""
    return Indices.of(vector.byte_strides[0], vector.itemsize) if vector else Indices.of(0, 4)


def require_within(name: str, values: Array | None, least: int, most: int) -> None:
    if values is not None and (outside := (values < least) | (values > most)).any():
        raise ValueError(f"{name} must lie between {least} and {most}, but holds {values[outside].flat[0]}")
