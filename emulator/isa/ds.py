"""Loads, stores and atomics on LDS."""

import numpy as np

from ..arrays import Array, flags_to_bits
from ..decode.instruction import Access, Instruction, Reader, Step
from ..state.waves import Waves
from .atomics import Atomic
from .registry import decodes
from .transfer import SIZED, Deliver, collect, deliver, deliver_transposed, size_of

_PAIR = r"(?:2|_2addr)(st64|_stride64|)_(b32|b64)"


def _address(i: Instruction, index: int, kind: str, size: int, parts: int = 1) -> Reader:
    """The offset moves every lane alike, so it changes no conflict."""
    with i.addressing():
        read = i.source(index)
    i.access = Access("lds", kind, size, lambda w: (read(w), w.exec), parts)
    return read


def _load(i: Instruction, size: int, deliver_to: Deliver) -> Step:
    i.queues = ("lds",)
    address, offset = _address(i, 1, "load", size), i.number("offset")
    return lambda w: deliver_to(w, w.lds.load(w, i, w.lds.pattern(w, address(w)), offset, size))


def _load_words(i: Instruction, size: int, offsets: list[int]) -> Step:
    """Straight into the registers, since kernels do little else as often."""
    i.queues = ("lds",)
    address, first = _address(i, 1, "load", size, len(offsets)), i.registers(0, written=True).first

    def step(w: Waves) -> None:
        pattern = w.lds.pattern(w, address(w))
        for part, offset in enumerate(offsets):
            w.lds.load(w, i, pattern, offset, size, w.vectors(first + part * size // 4, size // 4))

    return step


@decodes(rf"ds_(?:read|load)_{SIZED}", "lds")
def _load_plain(i: Instruction, before: str, name: str, after: str) -> Step:
    if (size := size_of(name)) >= 4:
        return _load_words(i, size, [i.number("offset")])
    return _load(i, size, deliver(i, name, before + after))


@decodes(r"ds_read_(b\d+)_tr_b(\d+)|ds_load_tr(\d+)_(b\d+)", "lds")
def _load_transposed(i: Instruction, name: str, width: str, newer_width: str, newer_name: str) -> Step:
    size = size_of(name or newer_name)
    return _load(i, size, deliver_transposed(i, int(width or newer_width), size))


def _offsets(i: Instruction, size: int, far: str) -> list[int]:
    return [i.number(f"offset{k}") * size * (64 if far else 1) for k in range(2)]


@decodes(rf"ds_(?:read|load){_PAIR}", "lds")
def _load_pair(i: Instruction, far: str, name: str) -> Step:
    return _load_words(i, size_of(name), _offsets(i, size_of(name), far))


@decodes(rf"ds_(?:write|store)_{SIZED}", "lds")
def _store(i: Instruction, before: str, name: str, after: str) -> Step:
    i.queues = ("lds_store",)
    address, offset = _address(i, 0, "store", size_of(name)), i.number("offset")
    data = collect(i, 1, name, before + after)
    return lambda w: w.lds.store(w, i, w.lds.pattern(w, address(w)), offset, data(w))


@decodes(rf"ds_(?:write|store){_PAIR}", "lds")
def _store_pair(i: Instruction, far: str, name: str) -> Step:
    i.queues = ("lds_store",)
    address, offsets = _address(i, 0, "store", size_of(name), 2), _offsets(i, size_of(name), far)
    first, second = (collect(i, 1 + k, name) for k in range(2))

    def step(w: Waves) -> None:
        pattern = w.lds.pattern(w, address(w))
        w.lds.store(w, i, pattern, offsets[0], first(w))
        w.lds.store(w, i, pattern, offsets[1], second(w), continues=True)

    return step


def lds_atomic(w: Waves, i: Instruction, atomic: Atomic, addresses: Array, active: Array, data: Array) -> Array:
    """Returns the [rows, lanes, size] bytes that each lane read."""
    pattern = w.lds.pattern(w, addresses, active)
    found = w.lds.peek(w, pattern, atomic.size)
    final = found.copy()
    if not pattern.empty:
        used, places = pattern.active, pattern.addresses + (w.row_numbers // w.lds.waves_per_group << 32)
        found[used], final[used] = atomic.apply(places[used], found[used], data[used])
    w.lds.store(w, i, pattern, 0, final, "exchange" if atomic.replaces and i.writes else "atomic")
    if w.lds.races and i.writes and not pattern.empty:  # it may be taking a lock
        groups = pattern.active[: w.count].reshape(-1, w.lds.waves_per_group * w.lanes)
        waves = np.repeat(groups.any(axis=1), w.lds.waves_per_group)
        w.lds.races.acquire(flags_to_bits(waves))
        if w.races:
            w.races.order(waves)
    return found


@decodes(r"ds_((?!b?permute|swizzle|read|load|write_|store_)\w+_(?:[biuf]|bf)(?:16|32|64))", "lds")
def _atomic(i: Instruction, mnemonic: str) -> Step:
    i.queues = ("lds_store",)
    atomic, returns = Atomic(mnemonic), int("_rtn" in mnemonic)
    name = f"b{8 * atomic.size}"
    address, offset = _address(i, returns, "atomic", atomic.size), i.number("offset")
    operands = [collect(i, index, name) for index in range(returns + 1, len(i.operands))]
    deliver_to = deliver(i, name, "") if returns else None

    def step(w: Waves) -> None:
        data = np.concatenate([read(w) for read in operands], axis=2)
        found = lds_atomic(w, i, atomic, address(w) + offset, w.exec, data)
        if deliver_to:
            deliver_to(w, found)

    return step
