"""A traced function's tensors. Each is a rule for the element at given indices, so that nothing is ever stored."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import reduce
from itertools import accumulate

import numpy as np

from .expression import FLOATS, Node, Unsupported, constant, derived, number, supported, where

Indices = tuple[Node, ...]
Shape = tuple[int, ...]

_ZERO = constant(0)


@dataclass(frozen=True, eq=False)
class Array:
    shape: Shape
    dtype: str
    rule: Callable[[Indices], Node]
    slot: int | None = None  # its place among the captured tensors, if it is one
    _elements: dict[Indices, Node] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        supported(self.dtype)
        if not self.shape:
            self.at(())  # now, so that a long chain of scalar operations needs no deep recursion later

    @classmethod
    def scalar(cls, node: Node) -> "Array":
        return cls((), node.dtype, lambda _: node)

    @classmethod
    def captured(cls, slot: int, shape: Shape, dtype: str) -> "Array":
        return cls(shape, dtype, lambda at: Node("load", dtype, at, slot), slot)

    def at(self, indices: Indices) -> Node:
        if indices not in self._elements:
            self._elements[indices] = self.rule(indices)
        return self._elements[indices]

    def broadcast_at(self, indices: Indices, shape: Shape) -> Node:
        """Its element at those indices of a larger shape."""
        extra = len(shape) - len(self.shape)
        axes = zip(indices[extra:], self.shape, shape[extra:], strict=True)
        return self.at(tuple(index if own == size else _ZERO for index, own, size in axes))

    def size(self, axis: int) -> Node:
        """As a value that is only known at run time, so that another shape needs no other kernel."""
        if self.slot is None:
            return Node("length", "int64", detail=self.shape[axis])
        return Node("size", "int64", (constant(axis),), self.slot)

    def axis(self, axis: int, extra: int = 0) -> int:
        rank = max(1, len(self.shape) + extra)
        if not -rank <= axis < rank:
            raise IndexError(f"a tensor of shape {self.shape} has no dimension {axis}")
        return axis % rank

    def moved(self, shape: Sequence[int], source: Callable[[Indices], Sequence[Node]]) -> "Array":
        """A view, given the indices that each of its elements has here."""
        return Array(tuple(shape), self.dtype, lambda at: self.at(tuple(source(at))))

    def to(self, dtype: str) -> "Array":
        return Array(self.shape, dtype, lambda at: self.at(at).to(dtype))

    def detached(self, rules: str = "flat") -> "Array":
        if self.slot is not None:
            return self
        return Array(self.shape, self.dtype, lambda at: derived(rules, self.at(at)))


def broadcast(rule: Callable[..., Node], dtype: str, *arrays: Array) -> Array:
    shape = np.broadcast_shapes(*(each.shape for each in arrays))
    return Array(shape, dtype, lambda at: rule(*(each.broadcast_at(at, shape) for each in arrays)).to(dtype))


def _wrapped(array: Array, axis: int, index: Node) -> Node:
    """A negative index counts from the end."""
    if index.dtype not in ("int32", "int64", "int16", "int8"):
        raise Unsupported(f"an index of {index.dtype}")
    return index if index.op == "input" else Node("wrap", "int64", (index.to("int64"), array.size(axis)))


def take(array: Array, axis: int, index: Node) -> Array:
    """Removes an axis by a scalar index."""
    place = _wrapped(array, axis, index)
    return array.moved(array.shape[:axis] + array.shape[axis + 1 :], lambda at: (*at[:axis], place, *at[axis:]))


def index(array: Array, indices: Sequence[Array | None]) -> Array:
    """Advanced indexing. The indices' axes replace those that they index if these are neighbours, or else go first."""
    given = {axis: each for axis, each in enumerate(indices) if each is not None}
    if max(given) >= len(array.shape):
        raise IndexError(f"too many indices for a tensor of shape {array.shape}")
    inner = np.broadcast_shapes(*(each.shape for each in given.values()))
    kept = [size for axis, size in enumerate(array.shape) if axis not in given]
    start = min(given) if max(given) - min(given) < len(given) else 0
    stop = start + len(inner)

    def source(at: Indices) -> list[Node]:
        others = iter(at[:start] + at[stop:])
        return [
            _wrapped(array, axis, given[axis].broadcast_at(at[start:stop], inner)) if axis in given else next(others)
            for axis in range(len(array.shape))
        ]

    return array.moved((*kept[:start], *inner, *kept[start:]), source)


def _select(array: Array, axis: int, place: int) -> Array:
    axis = array.axis(axis)
    if not -array.shape[axis] <= place < array.shape[axis]:
        raise IndexError(f"index {place} is out of range for dimension {axis} of a tensor of shape {array.shape}")
    return take(array, axis, number(place))


def _slice(array: Array, axis: int = 0, start: int | None = None, stop: int | None = None, step: int = 1) -> Array:
    axis = array.axis(axis)
    kept = range(array.shape[axis])[start:stop:step]
    first, stride = number(kept.start), number(step)
    shape = (*array.shape[:axis], len(kept), *array.shape[axis + 1 :])
    return array.moved(shape, lambda at: (*at[:axis], at[axis] * stride + first, *at[axis + 1 :]))


def _unsqueeze(array: Array, axis: int) -> Array:
    axis = array.axis(axis, extra=1)
    return array.moved((*array.shape[:axis], 1, *array.shape[axis:]), lambda at: at[:axis] + at[axis + 1 :])


def _squeeze(array: Array, axes: int | Sequence[int] | None = None) -> Array:
    return _view(array, [n for axis, n in enumerate(array.shape) if n != 1 or axis not in _axes(array, axes)])


def _expand(array: Array, sizes: Sequence[int]) -> Array:
    own = (1,) * (len(sizes) - len(array.shape)) + array.shape
    shape = tuple(old if new == -1 else new for old, new in zip(own, sizes, strict=True))
    if np.broadcast_shapes(own, shape) != shape:
        raise ValueError(f"a tensor of shape {array.shape} does not expand to {shape}")
    return Array(shape, array.dtype, lambda at: array.broadcast_at(at, shape))


def _permute(array: Array, axes: Sequence[int]) -> Array:
    order = [array.axis(each) for each in axes]
    return array.moved([array.shape[a] for a in order], lambda at: [at[order.index(a)] for a in range(len(order))])


def _transpose(array: Array, one: int = 0, other: int = -1) -> Array:
    swap = {array.axis(one): array.axis(other), array.axis(other): array.axis(one)}
    return _permute(array, [swap.get(axis, axis) for axis in range(len(array.shape))])


def _view(array: Array, sizes: Sequence[int]) -> Array:
    shape = np.broadcast_to(0, array.shape).reshape(sizes).shape

    def source(at: Indices) -> list[Node]:
        flat = _ZERO
        places: list[Node] = []
        for place, size in zip(at, shape, strict=True):
            flat = place if flat is _ZERO else flat * Node("length", "int64", detail=size) + place
        for axis in range(len(array.shape) - 1, 0, -1):
            size = array.size(axis)
            flat, places = flat // size, [flat % size, *places]
        return [flat, *places] if array.shape else []

    return array.moved(shape, source)


def cat(arrays: Sequence[Array], axis: int = 0) -> Array:
    """Of arrays of one type."""
    first, axis = arrays[0], arrays[0].axis(axis)
    if len({each.shape[:axis] + each.shape[axis + 1 :] for each in arrays}) > 1:
        raise ValueError(f"cannot join tensors of shapes {', '.join(str(each.shape) for each in arrays)}")

    def element(at: Indices) -> Node:
        places = [at[axis] - number(start) for start in starts]
        parts = [each.at((*at[:axis], place, *at[axis + 1 :])) for each, place in zip(arrays, places, strict=True)]
        result = parts[0]
        for place, part in zip(places[1:], parts[1:], strict=True):
            result = where(place < 0, result, part)
        return result

    *starts, total = accumulate((each.shape[axis] for each in arrays), initial=0)
    return Array((*first.shape[:axis], total, *first.shape[axis + 1 :]), first.dtype, element)


def stack(arrays: Sequence[Array], axis: int = 0) -> Array:
    return cat([_unsqueeze(each, axis) for each in arrays], axis)


def literal(values: Sequence[bool | int | float], shape: Shape, dtype: str) -> Array:
    """A tensor whose elements are written out, and so are chosen among without a load."""
    if not values:
        raise Unsupported("an empty tensor")
    first, *others = (number(value, dtype) for value in values)

    def element(at: Indices) -> Node:
        return reduce(lambda rest, each: where(at[0].equals(each[0]), each[1], rest), enumerate(others, 1), first)

    return _view(Array((len(values),), dtype, element), shape) if shape else Array.scalar(first)


def _axes(array: Array, axes: int | Sequence[int] | None) -> set[int]:
    if isinstance(axes, int):
        axes = [axes]
    return {array.axis(each) for each in axes} if axes else set(range(len(array.shape)))


def reduced(op: str, array: Array, axes: int | Sequence[int] | None = None, keepdim: bool = False) -> Array:
    """By `add`, `mul`, `min` or `max`, in a loop for each axis."""
    for axis in sorted(_axes(array, axes) if array.shape else (), reverse=True):
        array = _reduced_axis(op, array, axis)
        array = _unsqueeze(array, axis) if keepdim else array
    return array


def _reduced_axis(op: str, array: Array, axis: int) -> Array:
    def element(at: Indices) -> Node:
        counter = Node("counter", "int64")
        return Node("reduce", array.dtype, (counter, array.size(axis), array.at((*at[:axis], counter, *at[axis:]))), op)

    return Array(array.shape[:axis] + array.shape[axis + 1 :], array.dtype, element)


def mean(array: Array, axes: int | Sequence[int] | None = None, keepdim: bool = False) -> Array:
    total = reduced("add", array, axes, keepdim)
    count = Node("length", "int64", detail=math.prod(array.shape) // max(1, math.prod(total.shape)))
    return broadcast(lambda each: each / count.to(array.dtype), array.dtype, total)


def matmul(left: Array, right: Array) -> Array:
    """Of vectors, matrices or batches of matrices. Floats are summed in float32."""
    if len(right.shape) > 1:
        left, right = _unsqueeze(left, -2), _unsqueeze(_transpose(right, -2, -1), -3)
    if left.shape[-1:] != right.shape[-1:] or left.dtype != right.dtype:
        raise ValueError(f"cannot multiply {left.dtype} {left.shape} by {right.dtype} {right.shape}")
    wide = "float32" if left.dtype in FLOATS else left.dtype
    return reduced("add", broadcast(lambda x, y: x.to(wide) * y.to(wide), wide, left, right), -1).to(left.dtype)


# Operations whose result shares its source's memory in torch, by their names in ATen.
VIEWS: dict[str, Callable[..., Array]] = {
    "alias": lambda array: array,
    "detach": Array.detached,
    **dict.fromkeys(("view", "_unsafe_view"), _view),
    **dict.fromkeys(("t", "transpose"), _transpose),
    "select": _select,
    "slice": _slice,
    "unsqueeze": _unsqueeze,
    "squeeze": _squeeze,
    "expand": _expand,
    "permute": _permute,
}
