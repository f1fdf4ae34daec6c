"""Finds what a Transformers mask function keeps, by calling it with symbols in place of indices.

That needs none of Transformers' names, and `torch.compile` can trace it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from torch import Tensor
from torch.overrides import TorchFunctionMode

UNBOUNDED = -1


class _Symbol:
    """What it does not define is a TypeError or an AttributeError, which makes the function unreadable."""

    def _unreadable(self, *arguments: object, **options: object) -> NoReturn:
        raise TypeError("no window or offsets can express this")

    __bool__ = __floordiv__ = __or__ = new_zeros = _unreadable


@dataclass(frozen=True, eq=False)
class Kept(_Symbol):
    """The keys within a window around the query, and in its sequence."""

    left: int = UNBOUNDED
    right: int = UNBOUNDED
    sequence_ids: Tensor | None = None  # [batch, tokens]
    positions: Tensor | None = None  # [batch, tokens], by which the window is measured
    device = None

    def to(self, device: object) -> "Kept":
        return self

    def __and__(self, other: "Kept") -> "Kept":
        tables = _same(self.sequence_ids, other.sequence_ids), _same(self.positions, other.positions)
        return Kept(_tighter(self.left, other.left), _tighter(self.right, other.right), *tables)


@dataclass(frozen=True, eq=False)
class _Index(_Symbol):
    """An axis's index plus `shift`. With a `table`, the entry for the batch and that index."""

    axis: str
    shift: int = 0
    table: Tensor | None = None

    def new_ones(self, shape: object, dtype: object) -> Kept:
        return Kept()

    def __sub__(self, other: Any) -> "_Index":
        if isinstance(other, int):
            return _Index(self.axis, self.shift - other, self.table)
        return self._unreadable() if self._lag(other) else _Index("difference", table=self.table)

    def __abs__(self) -> "_Index":
        is_plain = self.axis == "difference" and not self.shift
        return _Index("distance", table=self.table) if is_plain else self._unreadable()

    def __le__(self, other: Any) -> Kept:
        if self.axis == "distance" and isinstance(other, int):
            return self._window(other - self.shift, left=True, right=True)
        return self._window(self._lag(other), left=self.axis == "query", right=self.axis == "key")

    def __gt__(self, other: Any) -> Kept:
        return self._window(-self._lag(other) - 1, left=self.axis == "key", right=self.axis == "query")

    def __ge__(self, other: object) -> Kept:
        is_plain = self.axis == "query" and not self.shift
        return Kept(positions=self.table) if is_plain and isinstance(other, int) and other == 0 else self._unreadable()

    def __eq__(self, other: object) -> Kept:  # type: ignore[override]
        return self._unreadable() if self._lag(other) or self.table is None else Kept(sequence_ids=self.table)

    def _lag(self, other: object) -> int:
        """By how much the other is shifted more. One must be the query and one the key, in the same table."""
        if not isinstance(other, _Index) or sorted([self.axis, other.axis]) != ["key", "query"]:
            self._unreadable()
        return other.shift - self.shift if self.table is other.table else self._unreadable()

    def _window(self, size: int, left: bool, right: bool) -> Kept:
        if size < 0:
            self._unreadable()
        return Kept(size if left else UNBOUNDED, size if right else UNBOUNDED, positions=self.table)


class _Lookups(TorchFunctionMode):
    """Turns `table[batch, query]` and `table[batch, key]` into symbols."""

    def __torch_function__(
        self, func: Callable[..., object], types: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> object:
        if func is not Tensor.__getitem__:
            return func(*args, **kwargs or {})
        table, indices = args
        is_pair = table.ndim == 2 and isinstance(indices, tuple) and len(indices) == 2
        is_plain = is_pair and all(
            isinstance(each, _Index) and not each.shift and each.table is None for each in indices
        )
        if not is_plain or indices[0].axis != "batch":
            raise TypeError("it is not indexed by the batch and a token")
        return _Index(indices[1].axis, table=table)


def kept_by(function: Callable[..., object]) -> Kept | None:
    """None if the function does anything else."""
    try:
        with _Lookups():
            kept = function(_Index("batch"), _Index("head"), _Index("query"), _Index("key"))
    except Exception:  # the dense mask will show whether the function itself is at fault
        return None
    return kept if isinstance(kept, Kept) else None


def _tighter(one: int, other: int) -> int:
    return max(one, other) if UNBOUNDED in (one, other) else min(one, other)


def _same(one: Tensor | None, other: Tensor | None) -> Tensor | None:
    if one is not None and other is not None and one is not other:
        raise TypeError("there are two tables")
    return other if one is None else one
