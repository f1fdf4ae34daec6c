"""Times calls in a row by the host's clock, which needs neither torch nor a graph."""

import itertools
import math
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import NamedTuple, TypeVar

from ..toolchain.integers import cdiv
from .cases import Case

CACHE_BYTES = 256 << 20  # more than any last-level cache holds

_REPEATS = 7
_REPEAT_SECONDS = 0.03  # beside which the wait at its end is small
_MOST_CALLS = 200  # of a repeat; with more, the driver's queue could fill and hold the host up
_WARM_UP_SECONDS = 0.3  # an idle card takes a while to raise its clock

_C = TypeVar("_C", bound=Case)
Call = Callable[[], object]


class Times(NamedTuple):
    """Each is the mean of a repeat's calls, in microseconds."""

    total: list[float]
    host: list[float]  # until the last was submitted
    calls: int
    last: int  # which of the calls ran last


def copies_for(size: int, room: int) -> int:
    """How many sets of tensors to take in turn, so that each has left the caches when its turn comes again."""
    return max(1, min(cdiv(2 * CACHE_BYTES, size), room // size, _MOST_CALLS))


def seconds_of(call: Call, wait: Call) -> float:
    """A rough time. The first call may also load code."""
    return min(_in_a_row([call], wait)[0] for _ in range(2))


def time_in_turn(calls: Sequence[Call], wait: Call) -> Times:
    """`calls` do the same work on different memory, and `wait` returns when the GPU is idle."""
    _in_a_row(calls, wait)  # a first call may load or compile code, which would use up the warm-up
    turns, until = itertools.cycle(range(len(calls))), perf_counter() + _WARM_UP_SECONDS
    seconds = _in_a_row(calls, wait)[0]
    while perf_counter() < until:
        seconds = _in_a_row(calls, wait)[0]
    count = min(math.ceil(_REPEAT_SECONDS / seconds), _MOST_CALLS)
    orders = [list(itertools.islice(turns, count)) for _ in range(_REPEATS)]
    repeats = [_in_a_row([calls[turn] for turn in order], wait) for order in orders]
    total, host = ([round(1e6 * each, 3) for each in column] for column in zip(*repeats, strict=True))
    return Times(total, host, count, orders[-1][-1])


def largest_within(limit: float, sizes: Sequence[_C], seconds: Callable[[_C], float]) -> _C:
    """Climbs from the smallest size, to those that the last one's time, scaled by the work, puts within the limit.

    That errs on the safe side, because a small launch leaves part of the GPU idle.
    """
    reached = sizes[0]
    while reached != sizes[-1]:
        affordable = limit / seconds(reached) * reached.flops
        larger = [size for size in sizes if reached.flops < size.flops <= affordable]
        if not larger:
            break
        reached = larger[-1]
    return reached


def _in_a_row(calls: Sequence[Call], wait: Call) -> tuple[float, float]:
    wait()
    start = perf_counter()
    for call in calls:
        call()
    submitted = perf_counter()
    wait()
    return (perf_counter() - start) / len(calls), (submitted - start) / len(calls)
