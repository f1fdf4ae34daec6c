"""Gives Triton's autotuners simulated times, and keeps their choices apart from those for any other card."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

import triton.testing
from triton.runtime.autotuner import Autotuner

from .emulation import current, is_active


def trial_time(call: Callable[[], object]) -> float:
    """What an autotuner takes as the milliseconds of one config."""
    emulation = current()
    estimates = emulation.trial(call, execute=emulation.autotune == "all", simulate=emulation.autotune != "first")
    return 1000 * sum(estimate.seconds for estimate in estimates)


def do_bench(
    fn: Callable[[], object],
    warmup: float = 25,
    rep: float = 100,
    grad_to_none: Sequence[Any] | None = None,
    quantiles: Sequence[float] | None = None,
    return_mode: str = "mean",
) -> float | list[float]:
    """`triton.testing.do_bench`: the simulated milliseconds of the Triton launches in one call, which never vary."""
    if return_mode not in ("min", "max", "mean", "median", "all"):
        raise ValueError(f"unknown return_mode {return_mode!r}")
    for tensor in grad_to_none or ():
        tensor.grad = None
    if not (estimates := current().trial(fn, execute=True, simulate=True)):
        raise ValueError("the function launched no Triton kernel, and only those have a simulated time")
    time = 1000 * sum(estimate.seconds for estimate in estimates)
    if quantiles is not None:
        return [time] * len(quantiles) if len(quantiles) > 1 else time
    return [time] if return_mode == "all" else time


@contextmanager
def emulated_autotuning() -> Iterator[None]:
    prune_configs = Autotuner.prune_configs
    settled: set[int] = set()  # the autotuners that have found their first config, in the search at hand

    def start_search(tuner: Any, kwargs: dict[str, object]) -> Any:
        settled.discard(id(tuner))
        return prune_configs(tuner, kwargs)

    def bench(tuner: Any, call: Callable[[], object], quantiles: Sequence[float]) -> list[float]:
        time = math.inf if id(tuner) in settled else trial_time(call)
        if current().autotune == "first":
            settled.add(id(tuner))
        return [time] * len(quantiles)

    # A property of the class hides the attribute of every instance, and leaves that as it was.
    replacements = {
        "prune_configs": start_search,
        "do_bench": _hiding("do_bench", lambda tuner: partial(bench, tuner)),
        "cache": _hiding("cache", _choices),
        "cache_results": _hiding("cache_results", lambda _: False),  # a real card would read them from the disk
    }
    with ExitStack() as stack:
        for name, replacement in replacements.items():
            stack.enter_context(patch.object(Autotuner, name, replacement, create=True))
        stack.enter_context(patch.object(triton.testing, "do_bench", _while_emulating(triton.testing.do_bench)))
        yield


def _while_emulating(original: Callable[..., object]) -> Callable[..., object]:
    """A module that imports `do_bench` by name keeps this one after the block."""

    def chosen(*args: Any, **kwargs: Any) -> object:
        return do_bench(*args, **kwargs) if is_active() else original(*args, **kwargs)

    return chosen


def _choices(tuner: Any) -> Any:
    emulation = current()
    return vars(tuner).setdefault("_emulated_caches", {}).setdefault((emulation.card.name, emulation.autotune), {})


def _hiding(name: str, get: Callable[[Any], object]) -> property:
    def assign(tuner: Any, value: object) -> None:
        if name == "cache" and name in vars(tuner):  # after `__init__`, this is how some clear it
            _choices(tuner).clear()
            _choices(tuner).update(value)
        else:
            vars(tuner)[name] = value

    return property(get, assign)
