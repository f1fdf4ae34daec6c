"""A kernel's arguments: scalars, pointers and tensors, alone or packed in a record."""

import struct
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Annotated, ClassVar, NamedTuple, get_args, get_type_hints

from ...toolchain.integers import cdiv
from ..ir.dtypes import DType, address, f16, f32, i8, i16, i32, i64, u8, u16, u32, u64
from ..ir.errors import KernelError
from ..targets.lookup import current_target
from .memory import Pointer
from .tiles import Tile
from .views import Tensor

I32 = Annotated[Tile, i32]
U32 = Annotated[Tile, u32]
I64 = Annotated[Tile, i64]
F32 = Annotated[Tile, f32]

Fields = Mapping[str, object]  # a record's values on the host
_CODES = {i8: "b", u8: "B", i16: "h", u16: "H", i32: "i", u32: "I", i64: "q", u64: "Q", f16: "e", f32: "f"}
Kind = DType | type["Record"]


class Place(NamedTuple):
    """Where a record lies in a kernel's arguments."""

    block: str  # the IR's pointer to the outermost record
    offset: int
    name: str
    pointers: Mapping[str, str]  # the registers of the pointers that precede the block, by name


class Record:
    """Annotated fields that travel as one argument. A field is loaded where it is used, which saves registers.

    On the host, `pack` gives the argument's bytes, and a field that is itself a record takes a mapping. Pointers, those
    of tensors too, are not in the bytes: they are the arguments just before, in the order of `pointers`.
    """

    def __init__(self, place: Place) -> None:
        self._kind: type = type(self)
        self._place = place

    @classmethod
    def size(cls) -> int:
        kind: type = cls
        return _fields(kind)[1]

    @classmethod
    def pointers(cls, name: str = "data") -> list[str]:
        """Each is named as its field. One called `data` takes the name of its record."""
        kind: type = cls
        names = []
        for field, (_, inner) in _fields(kind)[0].items():
            own = name if field == "data" else field
            names += [own] * (inner is address) if isinstance(inner, DType) else inner.pointers(own)
        if len(set(names)) < len(names):
            raise KernelError(f"{cls.__name__} has two pointers of one name: {', '.join(names)}")
        return names

    @classmethod
    def pack(cls, **values: object) -> bytes:
        packed = bytearray(cls.size())
        for name, offset, dtype, value in _leaves(cls, values, 0):
            packed[offset : offset + dtype.size] = pack_scalar(name, dtype, value)
        return bytes(packed)

    def _load(self, name: str) -> object:
        fields, place = _fields(self._kind)[0], self._place
        if name not in fields:
            raise KernelError(f"{type(self).__name__} has no field {name!r}")
        (offset, kind), own = fields[name], place.name if name == "data" else name
        if not isinstance(kind, DType):
            return argument(kind, place._replace(offset=place.offset + offset, name=own))
        if kind is not address:
            return Tile.scalar(current_target().load_field(place.block, place.offset + offset, kind))
        before = address.size * (len(place.pointers) - list(place.pointers).index(own))
        return Pointer(Tile.scalar(current_target().pointer_field(place.pointers[own], place.block, -before)))

    if not TYPE_CHECKING:  # so that mypy knows only the annotated fields

        def __getattr__(self, name):
            return self._load(name)


def pack_scalar(name: str, dtype: DType, value: object) -> bytes:
    try:
        return struct.pack(f"<{_CODES[dtype]}", value)
    except (struct.error, OverflowError):
        raise ValueError(f"{name} must be a value of {dtype}, not {value!r}") from None


class TensorRecord(Record):
    """What `Annotated[Tensor, type, rank, "aligned"]` stands for. The type and "aligned" may be left out.

    An aligned matrix is also `near`. With more axes, it is not known which of them a kernel will take as rows.
    """

    element: ClassVar[DType | None]
    rank: ClassVar[int]
    aligned: ClassVar[bool]

    def view(self) -> Tensor:
        sizes, strides = ([getattr(self, f"{what}{axis}") for axis in range(self.rank)] for what in ("size", "stride"))
        start = self._load("data")
        assert isinstance(start, Pointer)
        tensor = Tensor.strided(start.of(self.element) if self.element else start, sizes, strides)
        return replace(tensor, aligned=self.aligned, near=self.aligned and self.rank == 2)


def tensor_fields(shape: Sequence[int], strides: Sequence[int]) -> Fields:
    """A tensor's part of a record, on the host. Strides are in elements."""
    axes = {"stride": strides, "size": shape}
    return {f"{what}{axis}": value for what, values in axes.items() for axis, value in enumerate(values)}


@cache
def tensor_record(element: DType | None, rank: int, aligned: bool = False) -> type[TensorRecord]:
    axes = {f"{what}{axis}": kind for what, kind in (("stride", I64), ("size", I32)) for axis in range(rank)}
    members = {"__annotations__": {"data": Pointer, **axes}, "element": element, "rank": rank, "aligned": aligned}
    return type("Tensor", (TensorRecord if element is None else tensor_record(None, rank, aligned),), members)


def kind_of(annotation: object) -> Kind | None:
    """None for an annotation that is no argument's."""
    if annotation is Pointer:
        return address
    if isinstance(annotation, type) and issubclass(annotation, Record):
        return annotation
    annotated, *marks = get_args(annotation) or (annotation,)
    dtype = next((each for each in marks if isinstance(each, DType)), None)
    if annotated is not Tensor:
        return dtype
    ranks = [each for each in marks if type(each) is int and each >= 0]
    if ranks == [0] and "aligned" in marks:
        raise KernelError('a tensor with no axis has no rows, so it cannot be "aligned"')
    if len(ranks) != 1 or len(marks) != 1 + (dtype is not None) + ("aligned" in marks):
        raise KernelError(f'write a tensor as Annotated[Tensor, f16, 2], perhaps with "aligned"; not as {annotation}')
    return tensor_record(dtype, ranks[0], "aligned" in marks)


def argument(kind: type[Record], place: Place) -> Record | Tensor:
    """What a kernel gets for a parameter or a field."""
    record = kind(place)
    return record.view() if isinstance(record, TensorRecord) else record


def fields_of(record: type[Record]) -> dict[str, Kind]:
    kind: type = record
    return {name: inner for name, (_, inner) in _fields(kind)[0].items()}


@cache
def _fields(record: type) -> tuple[dict[str, tuple[int, Kind]], int]:
    fields, end = {}, 0
    for name, annotation in get_type_hints(record, include_extras=True).items():
        if getattr(annotation, "__origin__", None) is ClassVar:
            continue
        kind = kind_of(annotation)
        if kind is None:
            raise KernelError(f"{record.__name__}.{name} must be I32, U32, I64, F32, a Pointer, a Tensor or a Record")
        size, alignment = (kind.size, kind.size) if isinstance(kind, DType) else (kind.size(), 8)
        if kind is address:
            size, alignment = 0, 1
        end += -end % alignment
        fields[name] = end, kind
        end += size
    return fields, end + -end % 8


def _leaves(record: type, values: object, start: int) -> Iterator[tuple[str, int, DType, object]]:
    fields = {name: field for name, field in _fields(record)[0].items() if field[1] is not address}
    if not isinstance(values, Mapping) or values.keys() != fields.keys():
        got = ", ".join(values) if isinstance(values, Mapping) else repr(values)
        raise ValueError(f"{record.__name__} takes {', '.join(fields)}; got {got}")
    for name, (offset, kind) in fields.items():
        if isinstance(kind, DType):
            yield name, start + offset, kind, values[name]
        else:
            yield from _leaves(kind, values[name], start + offset)


class Divisor(Record):
    """Divides numbers from 0 to 2³¹ - 1 by a multiplication, since GPUs have no integer division."""

    value: I32
    multiplier: U32
    shift: U32

    @staticmethod
    def of(value: int) -> dict[str, int]:
        shift = (value - 1).bit_length()
        return {"value": value, "multiplier": cdiv(1 << 31 + shift, value), "shift": shift}

    def divide(self, number: Tile) -> tuple[Tile, Tile]:
        """The quotient and the remainder."""
        product = (number.to(u32) << 1).to(u64) * self.multiplier
        quotient = ((product >> 32).to(u32) >> self.shift).to(i32)
        return quotient, number - quotient * self.value
