"""What a plan may know of an array or a tensor, in a form that is quick to make and to hash."""

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..compiler.dtypes import DType
from ..compiler.memory import WIDEST_ACCESS
from ..kernels.spec import DTYPES
from ..runtime.arrays import Array, address_of, host_array, is_tensor, numpy_type, type_name

# None for a missing argument, a float for a plain number, and else a tuple that `View.of` reads.
Signature = Any

_BY_NUMPY_NAME = {dtype.numpy: dtype for dtype in DTYPES.values()}


def signature(value: Any) -> Signature:
    if value is None or type(value) is float:
        return value
    if isinstance(value, np.ndarray):
        return value.shape, value.strides, value.dtype, address_of(value) % WIDEST_ACCESS, -1, value.flags.writeable
    try:
        gpu, negated = value.get_device(), value.is_neg()
        needs_gradient = value.requires_grad and sys.modules["torch"].is_grad_enabled()
        return value.shape, value.stride(), value.dtype, value.data_ptr() % WIDEST_ACCESS, gpu, needs_gradient, negated
    except (AttributeError, RuntimeError):
        return f"a sparse or nested {type(value).__name__}" if is_tensor(value) else f"a {type(value).__name__}"


def index_signature(value: Any) -> Signature:
    """The same for integers, of which less needs to be known."""
    try:
        return value.shape, value.stride(), value.dtype, 0, value.get_device(), False, False
    except (AttributeError, RuntimeError):
        return signature(value)


def gpu_of(described: Signature) -> int:
    """-1 for the host."""
    return int(described[4])


@dataclass(frozen=True)
class View:
    name: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in elements; 0 along an axis of one
    type_name: str  # as NumPy has it
    itemsize: int
    misalignment: int
    writable: bool

    @classmethod
    def of(cls, name: str, described: Signature, *axes: str) -> "View":
        if not isinstance(described, tuple):
            raise ValueError(f"{name} must be a NumPy array or a torch tensor, not {described}")
        shape, strides, dtype, misalignment, _, *flags = described
        from_torch = len(flags) == 2
        if from_torch and flags[0]:
            raise ValueError(f"{name} needs a gradient, and gfxforge's kernels are forward-only; use torch.no_grad()")
        if from_torch and flags[1]:
            raise ValueError(f"{name} is a lazily negated view; pass {name}.resolve_neg()")
        if axes and len(shape) != len(axes):
            raise ValueError(f"{name} must have the axes [{', '.join(axes)}], not the shape {tuple(shape)}")
        strides = [stride if size > 1 else 0 for stride, size in zip(strides, shape, strict=True)]
        if not from_torch:
            if not dtype.isnative or any(step % max(dtype.itemsize, 1) for step in (*strides, misalignment)):
                raise ValueError(f"the elements of {name} are byte-swapped or unaligned; pass a native copy")
            strides = [stride // max(dtype.itemsize, 1) for stride in strides]
        writable = from_torch or flags[0]
        return cls(name, tuple(shape), tuple(strides), type_name(dtype), dtype.itemsize, misalignment, writable)

    @property
    def byte_strides(self) -> tuple[int, ...]:
        return tuple(stride * self.itemsize for stride in self.strides)

    @property
    def aligned(self) -> bool:
        """Whether its rows are runs of neighbours that start on 16-byte boundaries."""
        starts = (self.misalignment, *self.byte_strides[:-1])
        return 0 in self.shape or (self.strides[-1] == 1 and not any(start % WIDEST_ACCESS for start in starts))

    def dtype(self, allowed: Sequence[DType] = tuple(DTYPES.values())) -> DType:
        if (dtype := _BY_NUMPY_NAME.get(self.type_name)) not in allowed or dtype is None:
            raise ValueError(f"{self.name} must be {', '.join(each.numpy for each in allowed)}; not {self.type_name}")
        return dtype

    def require_shape(self, shape: Sequence[int], to_match: str) -> None:
        if self.shape != tuple(shape):
            raise ValueError(f"{self.name} must have the shape {tuple(shape)} to match {to_match}, not {self.shape}")

    def require_writable(self) -> None:
        if not self.writable:
            raise ValueError(f"{self.name} is read-only")
        if 0 not in self.shape and any(n > 1 and not step for n, step in zip(self.shape, self.strides, strict=True)):
            raise ValueError(f"{self.name} is a broadcast view, whose elements share memory")

    def broadcast_strides(self, shape: Sequence[int]) -> tuple[int, ...]:
        """In bytes."""
        missing = len(shape) - len(self.shape)
        if missing < 0 or any(own not in (1, size) for own, size in zip(self.shape, shape[missing:], strict=True)):
            raise ValueError(f"{self.name} has the shape {self.shape}, which does not broadcast to {tuple(shape)}")
        return (0,) * missing + self.byte_strides


@dataclass(frozen=True)
class Result:
    """A tensor that an operation makes."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    type_name: str

    def new(self, like: Any) -> Any:
        """Of the same kind as `like`. On the host it starts as NaN, so that an element that no kernel wrote shows."""
        if isinstance(like, np.ndarray):
            memory = np.full(math.prod(self.shape), np.nan, numpy_type(self.type_name))
            return np.ndarray(self.shape, memory.dtype, memory, 0, [step * memory.itemsize for step in self.strides])
        dtype = getattr(sys.modules["torch"], self.type_name)
        result = like.new_empty_strided(self.shape, self.strides, dtype=dtype)
        return result if result.is_cuda else result.fill_(math.nan)


def contiguous_strides(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.prod(max(size, 1) for size in shape[axis + 1 :]) for axis in range(len(shape)))


def on_host(value: Any) -> Array | None:
    """The values, if they can be read without asking a GPU."""
    return host_array(value) if isinstance(value, np.ndarray) or getattr(value, "is_cpu", False) else None


def compiling() -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and torch.compiler.is_compiling()
