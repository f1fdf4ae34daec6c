"""A kernel's scalar arguments, alone or packed in a record."""

import struct
from collections.abc import Iterator, Mapping
from functools import cache
from typing import TYPE_CHECKING, Annotated, Any, get_args, get_type_hints

from .builder import current
from .dtypes import DType, address, f32, i32, i64, u32
from .errors import KernelError
from .tiles import Tile

I32 = Annotated[Tile, i32]
U32 = Annotated[Tile, u32]
I64 = Annotated[Tile, i64]
F32 = Annotated[Tile, f32]

_CODES = {i32: "i", u32: "I", i64: "q", f32: "f"}
_Kind = DType | type["Record"]


def kind_of(annotation: object) -> _Kind | None:
    if isinstance(annotation, type) and issubclass(annotation, Record):
        return annotation
    return next((each for each in get_args(annotation) if isinstance(each, DType)), None)


class Record:
    """Annotated fields that travel as one argument. A field is loaded where it is used, which spares registers.

    On the host, `pack` gives the argument's bytes. A field that is itself a record takes a mapping.
    """

    def __init__(self, pointer: str, offset: int = 0) -> None:
        self._kind: type = type(self)
        self._pointer = pointer
        self._offset = offset

    @classmethod
    def size(cls) -> int:
        kind: type = cls
        return _fields(kind)[1]

    @classmethod
    def pack(cls, **values: Any) -> bytes:
        packed = bytearray(cls.size())
        for name, offset, dtype, value in _leaves(cls, values, 0):
            try:
                struct.pack_into(f"<{_CODES[dtype]}", packed, offset, value)
            except (struct.error, OverflowError):
                raise ValueError(f"{name} must be a value of {dtype}, not {value!r}") from None
        return bytes(packed)

    def _load(self, name: str) -> "Tile | Record":
        fields, builder = _fields(self._kind)[0], current()
        if name not in fields:
            raise KernelError(f"{type(self).__name__} has no field {name!r}")
        offset, kind = fields[name]
        if not isinstance(kind, DType):
            return kind(self._pointer, self._offset + offset)
        start, place = self._pointer, builder.name()
        space = start.rpartition(" ")[0]
        if builder.arch.is_amd and (pinned := builder.pinned_thread):  # NVIDIA's take no register
            zero = builder.pure(f"and {builder.call('amdgcn.readfirstlane', i32, 1, pinned)}, 4096", i32)
            start = f"{space} {builder.pure(f'getelementptr inbounds i8, {start}, {zero}', address).text}"
        builder.lines.append(f"{place} = getelementptr inbounds i8, {start}, i64 {self._offset + offset}")
        load = f"load {kind.llvm}, {space} {place}, align {kind.size}, !invariant.load !{{}}"
        return Tile.scalar(builder.effect(load, kind))

    if not TYPE_CHECKING:  # so that mypy knows only the annotated fields

        def __getattr__(self, name):
            return self._load(name)


@cache
def _fields(record: type) -> tuple[dict[str, tuple[int, _Kind]], int]:
    fields, end = {}, 0
    for name, annotation in get_type_hints(record, include_extras=True).items():
        kind = kind_of(annotation)
        if kind is None:
            raise KernelError(f"{record.__name__}.{name} must be I32, U32, I64, F32 or a Record")
        size, alignment = (kind.size, kind.size) if isinstance(kind, DType) else (kind.size(), 8)
        end += -end % alignment
        fields[name] = end, kind
        end += size
    return fields, end + -end % 8


def _leaves(record: type, values: Mapping[str, Any], start: int) -> Iterator[tuple[str, int, DType, Any]]:
    fields = _fields(record)[0]
    if values.keys() != fields.keys():
        raise ValueError(f"{record.__name__} takes {', '.join(fields)}; got {', '.join(values)}")
    for name, (offset, kind) in fields.items():
        if isinstance(kind, DType):
            yield name, start + offset, kind, values[name]
        else:
            yield from _leaves(kind, values[name], start + offset)
