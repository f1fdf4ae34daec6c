"""Global, flat and scratch instructions, and scalar loads."""

import numpy as np

from ..arrays import Array
from ..decode.instruction import Access, Instruction, Reader, Step
from ..state.waves import Waves
from . import spaces
from .atomics import Atomic
from .registry import decodes
from .transfer import SIZED, collect, deliver, deliver_transposed, size_of


def take_cache_policy(i: Instruction) -> None:
    """The emulator has no caches. But only by going past them do atomic and volatile accesses differ from others."""
    i.coherent = not i.modifiers.keys().isdisjoint(("glc", "sc0", "sc1", "scope"))
    i.ignore("glc", "slc", "dlc", "scc", "sc0", "sc1", "nt", "nv", "th", "scope")


def _address(i: Instruction, space: str, kind: str, vector: int, scalar: int, size: int) -> Reader:
    with i.addressing():
        read = _address_reader(i, space, vector, scalar, size)
    i.access = Access(space, kind, size, lambda w: (None if space == "scratch" else read(w), w.exec))
    return read


def _address_reader(i: Instruction, space: str, vector: int, scalar: int, size: int) -> Reader:
    """Reads [rows, lanes] addresses from a vector part, a scalar part and an offset, of which any may be missing."""
    take_cache_policy(i)
    offset, scale = i.number("offset"), size if i.flag("scale_offset") else 1
    has_base = scalar < len(i.operands) and i.operand(scalar).file != "null"
    if space == "scratch":
        base, lanes = i.source(scalar, "i32"), i.source(vector, "i32")
        return lambda w: w.spread(np.asarray(lanes(w) * scale + base(w) + offset, np.int64))
    if has_base:
        base, lanes = i.source(scalar, "i64"), i.source(vector, "i32" if i.target.generation == 12.5 else "u32")
    else:
        whole = i.source(vector, "i64")
        return lambda w: whole(w) + offset
    return lambda w: w.spread(np.multiply(lanes(w), scale, dtype=np.int64) + (base(w) + offset))


@decodes(rf"(global|flat|scratch)_load_{SIZED}", "vmem")
def _load(i: Instruction, space: str, before: str, name: str, after: str) -> Step:
    size, deliver_to = size_of(name), deliver(i, name, before + after)
    address = _address(i, space, "load", 1, 2, size)
    i.queues = ("load", "lds") if space == "flat" else ("load",)
    if space == "flat":
        return lambda w: deliver_to(w, spaces.load_flat(w, i, address(w), size))
    load = spaces.load_global if space == "global" else spaces.load_scratch
    return lambda w: deliver_to(w, load(w, i, address(w), w.exec, size))


@decodes(r"global_load_tr(\d*)_(b64|b128)", "vmem")
def _load_transposed(i: Instruction, width: str, name: str) -> Step:
    i.queues = ("load",)
    size = size_of(name)
    address, deliver_to = _address(i, "global", "load", 1, 2, size), deliver_transposed(i, int(width or size), size)
    return lambda w: deliver_to(w, spaces.load_global(w, i, address(w), w.exec, size))


@decodes(rf"(global|flat|scratch)_store_{SIZED}", "vmem")
def _store(i: Instruction, space: str, before: str, name: str, after: str) -> Step:
    address, data = _address(i, space, "store", 0, 2, size_of(name)), collect(i, 1, name, before + after)
    i.queues = ("store", "lds_store") if space == "flat" else ("store",)
    if space == "flat":
        return lambda w: spaces.store_flat(w, i, address(w), data(w))
    store = spaces.store_global if space == "global" else spaces.store_scratch
    return lambda w: store(w, i, address(w), w.exec, data(w))


def returns_old_value(i: Instruction) -> bool:
    return "glc" in i.modifiers or "sc0" in i.modifiers or "RETURN" in i.modifiers.get("th", "")


@decodes(r"(global|flat)_atomic_(\w+)", "vmem")
def _atomic(i: Instruction, space: str, mnemonic: str) -> Step:
    atomic, returns = Atomic(mnemonic), int(returns_old_value(i))
    address = _address(i, space, "atomic", returns, returns + 2, atomic.size)
    data = collect(i, returns + 1, f"b{32 * i.operand(returns + 1).size}")
    deliver_to = deliver(i, f"b{8 * atomic.size}", "") if returns else lambda w, found: None
    i.queues = ("load" if returns else "store", *(["lds_store"] if space == "flat" else []))
    if space == "flat":
        return lambda w: deliver_to(w, spaces.atomic_flat(w, i, atomic, address(w), data(w)))
    return lambda w: deliver_to(w, spaces.atomic_global(w, i, atomic, address(w), w.exec, data(w)))


def copy_to_consecutive_lds(i: Instruction, load: Reader, name: str, offset: int) -> Step:
    """The gfx9 copy, in which lane l's data lands at M0 + offset + l · (4 or 16)."""
    i.queues = ("copy",)
    with i.addressing():
        size, base = size_of(name), i.source("m0")
    places = np.arange(i.target.lanes, dtype=np.uint32) * (4 if size <= 4 else 16)

    def step(w: Waves) -> None:
        data = w.twinned(load(w))
        if size < 4:
            data = data.view(f"{'i' if name[0] in 'si' else 'u'}{size}").astype(np.uint32).view(np.uint8)
        w.lds.store(w, i, w.lds.pattern(w, (base(w) & 0x3FFFF) + places), offset, data, "copy")

    return step


@decodes(r"global_load_lds_(\w+)", "vmem")
def _copy(i: Instruction, name: str) -> Step:
    offset, size = int(i.modifiers.get("offset", "0")), size_of(name)
    address = _address(i, "global", "load", 0, 1, size)
    return copy_to_consecutive_lds(i, lambda w: spaces.load_global(w, i, address(w), w.exec, size), name, offset)


@decodes(r"global_(load_async_to|store_async_from)_lds_(b\d+)", "vmem")
def _copy_asynchronously(i: Instruction, direction: str, name: str) -> Step:
    inward = direction == "load_async_to"
    i.queues = ("copy" if inward else "copy_out",)
    offset, size = int(i.modifiers.get("offset", "0")), size_of(name)
    address = _address(i, "global", "load" if inward else "store", int(inward), 2, size)
    with i.addressing():
        place = i.source(int(not inward))

    def copy_in(w: Waves) -> None:
        pattern = w.lds.pattern(w, place(w))
        w.lds.store(
            w, i, pattern, offset, w.twinned(spaces.load_global(w, i, address(w), pattern.active, size)), "copy"
        )

    def copy_out(w: Waves) -> None:
        spaces.store_global(w, i, address(w), w.exec, w.lds.load(w, i, w.lds.pattern(w, place(w)), offset, size))

    return copy_in if inward else copy_out


@decodes(
    r"(?:buffer|global)_(?:gl[01]_inv|inv|invl2|wb|wbl2|wbinv|wbinvl1|wbinvl1_vol)|(?:global|flat)_prefetch_b8", "vmem"
)
def _maintain_caches(i: Instruction) -> None:
    """The emulator has no caches."""
    i.modifiers.clear()


@decodes(rf"s_(buffer_|)load_{SIZED}", "smem")
def _load_scalars(i: Instruction, buffer: str, _before: str, name: str, _after: str) -> Step:
    take_cache_policy(i)
    i.queues = ("smem",)
    size, first = size_of(name), i.registers(0, written=True).first
    with i.addressing():
        base, offset = i.source(1, "i64"), i.number("offset")
        index = i.source(2, "u32" if i.operand(2).file == "s" else "i32")
        limit = i.source(1, "u32", 2) if buffer else None
    scale = size if i.flag("scale_offset") else 1

    def distance_of(w: Waves) -> Array:
        return np.multiply(index(w), scale, dtype=np.int64) + offset

    i.access = Access("global", "load", size, lambda w: ((base(w) & (1 << 48) - 1) + distance_of(w), w.running))

    def load(w: Waves, distance: Array) -> Array:
        if limit:  # each word past the descriptor's range reads zero
            at = distance + np.arange(0, size, 4)
            words = spaces.load_global(w, i, (base(w) & (1 << 48) - 1) + at, w.running & (at < limit(w)), min(size, 4))
            return words.reshape(w.count, -1)
        return spaces.load_global(w, i, base(w) + distance & -min(size, 4), w.running, size)[:, 0]

    def step(w: Waves) -> None:
        data = w.twinned(load(w, distance_of(w)))
        w.set_scalars(first, data.view(np.uint32) if size >= 4 else data.view(f"{name[0]}{size}").astype(np.uint32))

    return step
