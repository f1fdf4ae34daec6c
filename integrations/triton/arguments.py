"""Turns the arguments of a Triton call into those of its machine code, as Triton's HIP launcher does."""

import operator
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from triton.runtime.jit import TensorWrapper

_INTEGER_BYTES = {f"{sign}{bits}": max(bits // 8, 1) for sign in "iu" for bits in (1, 8, 16, 32, 64)}
_FLOATS = {"fp16": np.float16, "fp32": np.float32, "f32": np.float32, "fp64": np.float64}


class Argument(NamedTuple):
    name: str
    value: torch.Tensor | bytes


def flattened(name: str, kind: str | tuple[Any, ...], value: Any) -> Iterator[Argument]:
    """`kind` is the parameter's entry in the compiled kernel's signature."""
    if isinstance(kind, tuple):
        fields = getattr(value, "_fields", None)
        for index, (each, item) in enumerate(zip(kind, value, strict=True)):
            yield from flattened(f"{name}.{fields[index]}" if fields else f"{name}[{index}]", each, item)
    elif kind.startswith("*"):
        yield Argument(name, _pointer(name, value))
    elif kind.startswith("tensordesc"):
        yield from _descriptor(name, value)
    elif kind != "constexpr":
        yield Argument(name, _scalar(name, kind, value))


def _descriptor(name: str, descriptor: Any) -> Iterator[Argument]:
    """Where the chip has no descriptors, Triton passes the fields, and then the shape and strides once more."""
    flags = [descriptor.padding == "nan"]
    if hasattr(descriptor, "round_f32_to_tf32"):  # not in 3.6
        flags.append(descriptor.round_f32_to_tf32)
    yield Argument(name, _pointer(name, descriptor.base))
    shape, strides = descriptor.shape, descriptor.strides
    for kind, values in (("i64", shape), ("i64", strides), ("i1", flags), ("i32", shape), ("i64", strides)):
        yield from (Argument(name, _scalar(name, kind, value)) for value in values)


def _pointer(name: str, value: Any) -> torch.Tensor | bytes:
    while isinstance(value, TensorWrapper):
        value = value.base
    if isinstance(value, torch.Tensor):
        if (device := value.untyped_storage().device).type != "cpu":
            raise ValueError(f"{name} is on the device {device}, but the emulator takes CPU tensors")
        return value
    address = value.data_ptr() if hasattr(value, "data_ptr") else 0 if value is None else value
    if not isinstance(address, int):
        raise ValueError(f"{name} is a pointer, so it takes a tensor, an address or None, not a {type(value).__name__}")
    return _scalar(name, "u64", address)


def _scalar(name: str, kind: str, value: Any) -> bytes:
    try:
        if size := _INTEGER_BYTES.get(kind):
            return (operator.index(value) % (1 << 8 * size)).to_bytes(size, "little")
        if kind == "bf16":  # Triton cuts a float32 short, and does not round
            return _scalar(name, "fp32", value)[2:]
        if kind in _FLOATS:
            (number,) = struct.unpack("d", struct.pack("d", value))  # `float` would take a string
            with np.errstate(over="ignore"):
                return np.array(number, _FLOATS[kind]).tobytes()
    except (TypeError, struct.error):
        raise ValueError(f"{name} has the type {kind}, which cannot hold {value!r}") from None
    raise ValueError(f"{name} has the type {kind}, which Triton cannot pass to an AMD kernel")
