"""Compiled gathers and scatters between memory and the lanes of waves.

`index` and `active` are [waves or rows, lanes], and `data` is [waves or rows, lanes, bytes or words] with any stride
between words. Twins use their waves' indices, `twin_distance` bytes further on. Nothing here checks a bound.
"""

from collections.abc import Callable
from functools import cache

import numpy as np

from ..arrays import Array
from .routine import Routine
from .symbols import where


def gather(memory: int, index: Array, active: Array, data: Array, twin_distance: int = 0) -> bool:
    """Fills the active lanes of `data`. Returns whether any twin read something else than its wave."""
    return bool(_copy(True, memory, index, active, data, twin_distance))


def scatter(memory: int, index: Array, active: Array, data: Array, twin_distance: int = 0) -> None:
    """Of lanes that name one address, the last wins."""
    _copy(False, memory, index, active, data, twin_distance)


def _copy(inward: bool, memory: int, index: Array, active: Array, data: Array, twin_distance: int) -> int:
    index, active = np.ascontiguousarray(index, np.int64), np.ascontiguousarray(active)
    (rows, lanes, count), (_, lane_stride, stride), size = data.shape, data.strides, data.itemsize
    if lanes == 1:
        lane_stride = data.strides[0]
    assert active.size >= rows * lanes and (rows == 1 or data.strides[0] == lanes * lane_stride)
    routine = _copier(inward, count * size, rows // len(index))
    strides = lane_stride, stride if size == 4 else 4
    return routine(memory, twin_distance, id(index), id(active), index.size, id(data), *strides)


@cache
def _copier(inward: bool, size: int, copies: int) -> Callable[..., int]:
    r = Routine(8)
    memory, twin_distance, index, active, count, data, lane_stride, word_stride = r.arguments
    index, active, data = map(r.data_of, (index, active, data))
    unit, differ = np.dtype(f"u{min(size, 4)}"), r.local(4)
    r.store(differ, r.number(0, unit))
    with r.loop(count) as lane:
        start = memory + r.load(index + 8 * lane)
        for copy in range(copies):
            with r.when(r.load(active + lane + copy * count, np.uint8) != 0):
                place, seen = data + (lane + copy * count) * lane_stride, r.load(differ, unit)
                for offset in range(0, size, 4):
                    far, near = start + copy * twin_distance + offset, place + offset // 4 * word_stride
                    value = r.load(far if inward else near, unit)
                    r.store(near if inward else far, value)
                    if inward and copy:
                        seen |= value ^ r.load(start + offset, unit)
                if inward and copy:
                    r.store(differ, seen)
    r.finish(r.load(differ, unit))
    return r.callable()


def span(index: Array, active: Array) -> tuple[int, int]:
    """The least and the greatest active index. With none, the first is the greater."""
    index, active = np.ascontiguousarray(index, np.int64), np.ascontiguousarray(active)
    ends = np.empty(2, np.int64)
    _spanner()(id(index), id(active), index.size, id(ends))
    low, high = ends.tolist()
    return low, high


@cache
def _spanner() -> Callable[..., int]:
    r = Routine(4)
    index, active, count, result = r.arguments
    index, active, result = map(r.data_of, (index, active, result))
    with r.accumulating(count, [r.number(2**63 - 1), r.number(-(2**63))]) as (lane, ends):
        value, used = r.load(index + 8 * lane), r.load(active + lane, np.uint8) != 0
        ends[:] = where(used & (value < ends[0]), value, ends[0]), where(used & (value > ends[1]), value, ends[1])
    r.store(result, ends[0])
    r.store(result + 8, ends[1])
    r.finish()
    return r.callable()
