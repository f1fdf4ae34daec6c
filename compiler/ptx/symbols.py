"""A module's variables as LLVM globals, with their initializers."""

import struct
from collections.abc import Callable, Iterator
from dataclasses import replace
from math import prod

from .constants import as_float
from .syntax import Initializer, Name, Real, RefusalError, Variable
from .types import Type, alignment_of, size_of, type_of

SPACES = {"generic": 0, "global": 1, "shared": 3, "const": 4, "local": 5}
MOST_VARIABLE_BYTES = 16 << 20
_CODES = {16: "<e", 32: "<f", 64: "<d"}


def pointer_type(space: str) -> str:
    return f"ptr addrspace({SPACES[space]})" if SPACES[space] else "ptr"


def literal_bits(value: int | Real, kind: Type) -> int:
    """A float literal of another width is converted. An integer stands for its bits only in an integer type."""
    if isinstance(value, Real) and value.width == kind.width:
        return value.bits
    if isinstance(value, Real) and kind.llvm == "double":
        return value.bits  # NVIDIA does not widen a literal that is written as the bits of an f32
    if kind.llvm[0] == "i":
        if isinstance(value, Real):
            raise RefusalError(f"a floating-point literal cannot stand for {kind}")
        return int(value != 0) if kind.width == 1 else value % (1 << kind.width)
    number = as_float(value) if isinstance(value, Real) else float(value)
    try:
        return int.from_bytes(struct.pack(_CODES[kind.width], number), "little")
    except OverflowError:
        return int.from_bytes(struct.pack(_CODES[kind.width], number * float("inf")), "little")


def definition(variable: Variable, symbol: str, address: Callable[[Name], str]) -> str:
    """`address` gives the constant for a name in the initializer."""
    size, tail = size_of(variable), f"align {alignment_of(variable)}"
    if variable.space == "shared":
        if variable.initializer is not None:
            raise RefusalError("shared memory cannot be initialized", variable.line)
        if variable.external:
            return f"{symbol} = external addrspace(3) global [0 x i8], {tail}"
        return f"{symbol} = internal addrspace(3) global [{max(size, 1)} x i8] poison, {tail}"
    if variable.space not in ("global", "const") or variable.external or variable.managed:
        which = (
            "external" if variable.external else "managed" if variable.managed else f"module-level .{variable.space}"
        )
        raise RefusalError(f"{variable.name} is {which}, and such variables are not supported", variable.line)
    if size > MOST_VARIABLE_BYTES:
        raise RefusalError(f"{variable.name} has {size} bytes, and the limit is {MOST_VARIABLE_BYTES}", variable.line)
    fields = list(_fields(variable, max(size, 1), address))
    contents = f"<{{{', '.join(kind for kind, _ in fields)}}}> <{{{', '.join(map(' '.join, fields))}}}>"
    # The host may change it between launches, so its first contents must not be folded into the code.
    return f"{symbol} = protected addrspace({SPACES[variable.space]}) externally_initialized global {contents}, {tail}"


def _placed(initializer: Initializer, extents: list[int], start: int) -> Iterator[tuple[int, Initializer]]:
    """Each element with its index. A flat list may stand for several dimensions."""
    if not isinstance(initializer, list):
        yield start, initializer
        return
    nested = any(isinstance(item, list) for item in initializer)
    stride = prod(extents[1:]) if nested else 1
    if len(initializer) * stride > prod(extents) or (nested and len(extents) < 2):
        raise RefusalError("the initializer does not fit its variable")
    for index, item in enumerate(initializer):
        yield from _placed(item, extents[1:], start + index * stride)


def _fields(variable: Variable, size: int, address: Callable[[Name], str]) -> Iterator[tuple[str, str]]:
    kind, data, addresses = type_of(variable), bytearray(size), dict[int, Name]()
    width = max(kind.width // 8, 1)
    listed = len(variable.initializer) if isinstance(variable.initializer, list) else 0
    extents = [listed if extent is None else extent for extent in variable.extents] + [variable.lanes] * (
        variable.lanes > 1
    )
    for index, item in () if variable.initializer is None else _placed(variable.initializer, extents, 0):
        if isinstance(item, Name):
            addresses[index * width] = item
        elif isinstance(item, int | Real):
            data[index * width : (index + 1) * width] = literal_bits(item, kind).to_bytes(width, "little")
        else:
            raise RefusalError(f"the initializer of {variable.name} is no constant", variable.line)
    done = 0
    for at, name in addresses.items():
        if at < done:
            continue
        whole = replace(name, byte=None)
        by_bytes = width == 1 and all(addresses.get(at + k) == replace(name, byte=k) for k in range(8))
        if not by_bytes and (width != 8 or name != whole):
            raise RefusalError(f"the initializer of {variable.name} holds only a part of an address", variable.line)
        yield _bytes(data[done:at])
        yield "i64", address(whole)
        done = at + 8
    yield _bytes(data[done:size])


def _bytes(data: bytearray) -> tuple[str, str]:
    escaped = "\\" + data.hex("\\")
    return f"[{len(data)} x i8]", f'c"{escaped}"' if any(data) else "zeroinitializer"
