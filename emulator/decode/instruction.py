"""Decodes an instruction's operands into functions that read and write the waves' registers."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from operator import itemgetter
from typing import Any, NamedTuple, Self

import numpy as np

from ..arrays import Array, bits_to_flags
from ..faults import Trap, unsupported
from ..floats import DTYPES, FLOATS, WIDTHS
from ..state.registers import EXEC, SCALARS, view_key
from ..state.waves import Waves
from .syntax import Operand, parse_operand, split
from .target import Mode, Target

Step = Callable[[Waves], None]
Reader = Callable[[Waves], Array]
Writer = Callable[[Waves, Any], None]


class Flow(NamedTuple):
    """The control flow of an instruction that ends a basic block."""

    kind: str  # branch, jump, end, barrier, signal, wait, mode or landed
    target: int = 0
    read: Reader | None = None  # a branch's condition, a jump's address or MODE's new value, by row


class Access(NamedTuple):
    """What an instruction does to memory, for an observer that does not execute it."""

    space: str  # global, lds or scratch; or flat or buffer, whose addresses choose among those
    kind: str  # load, store or atomic
    size: int  # bytes a lane, in each part
    locate: Callable[[Waves], tuple[Array | None, Array]]  # the addresses, or None in scratch, and the active lanes
    parts: int = 1


class Slot(NamedTuple):
    """An operand, apart from its parameter: its first register, or a constant's bits."""

    file: str  # v, s or constant
    kind: str
    part: int = 0  # of its register, in units of `kind`
    written: bool = False
    is_mask: bool = False


def register_bits(vector: bool, first: int, count: int, half: int | None = None) -> int:
    """Registers as a set of bits: one for each scalar register, then one for each half of a vector register."""
    if not vector:
        return (1 << count) - 1 << first
    return ((1 << 2 * count) - 1 if half is None else 1 << half) << SCALARS + 2 * first


class Instruction:
    """A decoder consumes the operands and modifiers, and records here what the observers need."""

    unit = "other"
    flops = 0  # of a matrix instruction, for one wave
    flow: Flow | None = None
    reads = 0
    writes = 0
    address_reads = 0  # those of `reads` that say where its access goes
    access: Access | None = None
    widened = False  # its access of a word may stand for one of 8 or 16 bits
    coherent = False  # its access may be an atomic one
    queues: tuple[str, ...] = ()  # the kinds of memory traffic that it starts; waits.py maps them to counters
    waits: tuple[tuple[str, int], ...] = ()  # counters, each with the number that may stay outstanding
    lane_map: Array | None = None  # with DPP, the lane that each lane's first source comes from

    def __init__(self, text: str, address: int, encoding: bytes, target: Target, mode: Mode) -> None:
        self.text = text
        self.address = address
        self.encoding = encoding
        self.target = target
        self.mode = mode
        self.name, self.operands, self.modifiers = split(text)
        # Instructions with the same form and slots do the same, each to its own parameters.
        self.form: list[Hashable] = [self.name, len(self.operands), *self.modifiers.items()]
        self.slots: list[Slot] = []
        self.parameters: list[int] = []

    def part(self, text: str) -> Self:
        """One of the instructions that this one issues together."""
        part = type(self)(text, self.address, self.encoding, self.target, self.mode)
        self.form += part.form
        part.form, part.slots, part.parameters = self.form, self.slots, self.parameters
        return part

    def __str__(self) -> str:
        return f"`{self.text}` at {self.address:#x}"

    @property
    def simm16(self) -> int:
        return int.from_bytes(self.encoding[:2], "little", signed=True)

    def flag(self, name: str) -> bool:
        """Consumes a modifier. If one is left over after decoding, the instruction is unknown."""
        return self.modifiers.pop(name, None) is not None

    def number(self, name: str, default: int = 0) -> int:
        return int(self.modifiers.pop(name), 0) if name in self.modifiers else default

    def numbers(self, name: str, default: int = 0, count: int = 4) -> list[int]:
        if name not in self.modifiers:
            return [default] * count
        return [int(item) for item in self.modifiers.pop(name).strip("[]").split(",")]

    def ignore(self, *names: str) -> None:
        for name in names:
            self.modifiers.pop(name, None)

    @contextmanager
    def addressing(self) -> Iterator[None]:
        """The sources that are decoded inside form an address."""
        others, self.reads = self.reads, 0
        yield
        self.address_reads |= self.reads
        self.reads |= others

    def operand(self, index: int | str) -> Operand:
        """An operand by position, or an implicit one by name. Accumulation registers become vector registers."""
        operand = parse_operand(index if isinstance(index, str) else self.operands[index])
        if operand.file == "a":
            operand = operand._replace(file="v", first=operand.first + self.target.first_agpr)
        if operand.file == "v" and operand.first + operand.size > self.target.registers:
            raise Trap("bounds", f"a register is out of bounds: the descriptor allocates {self.target.registers}")
        return operand

    def registers(self, index: int | str, *, written: bool = False, count: int | None = None) -> Operand:
        """A range of registers that the decoder accesses directly."""
        operand = self.operand(index)
        if operand.file in ("v", "s"):
            touched = register_bits(operand.file == "v", operand.first, count or operand.size)
            if written:
                self.writes |= touched
            else:
                self.reads |= touched
        return operand

    def slot(self, index: int, *, written: bool = False) -> int:
        """Gives compiled code a range of vector registers, and returns its number."""
        if (operand := self.registers(index, written=written)).file != "v":
            raise unsupported(f"{self.operands[index]} as an operand of {self.name}")
        self.slots.append(Slot("v", "u32", written=written))
        self.parameters.append(operand.first)
        return len(self.slots) - 1

    def source(self, index: int | str, kind: str = "u32", part: int = 0, *, like: str | None = None) -> Reader:
        """Reads an operand as [rows, lanes], [rows, 1] or a constant, without modifiers.

        `part` counts in units of `kind` from the operand's low end. A constant is encoded as for the type `like`.
        """
        operand = self.operand(index)
        self.form.append(operand[-3:])  # its modifiers
        if operand.file in ("v", "s"):
            slot, register, read, touched = _register_reader(operand.file, operand.first, kind, operand.half or part)
            if self.mode.indexed & 1 and index == 1 and operand.file == "v" and self.name.startswith("v_"):
                read = _indexed_reader(operand.first, kind, self.source("m0"))
            return self._reader(slot, register, read, touched)
        if operand.file == "literal" and len(self.encoding) == 12 and self.encoding[3] < 0xC0:  # one of 64 bits
            operand = Operand("inline", value=int.from_bytes(self.encoding[4:], "little"))
        return self._reader(*_constant(operand.file, repr(operand.value), kind, like or kind, part))

    def immediate(self, kind: str) -> Reader:
        """Reads the 16 bits in the instruction's word, extended to 32."""
        return self._reader(*_constant("inline", str(self.simm16 & (-1 if kind == "i32" else 0xFFFF)), kind, kind, 0))

    def dest(self, index: int | str, kind: str = "u32", part: int = 0) -> Writer:
        """Writes an operand in the active lanes or the running waves. Values are converted as by `astype`."""
        operand = self.operand(index)
        if operand.file == "null":
            return self._discarded()
        if operand.file not in ("v", "s"):
            raise unsupported(f"writing to {self.operands[index] if isinstance(index, int) else index}")
        return self._writer(*_register_writer(operand.file, operand.first, kind, operand.half or part))

    def mask_source(self, index: int | str) -> Reader:
        """Reads a lane mask as [rows, lanes] booleans."""
        operand, lanes = self.operand(index), self.target.lanes
        if operand.file == "s":
            slot, touched = Slot("s", f"u{lanes}", is_mask=True), register_bits(False, operand.first, lanes // 32)
            return self._reader(slot, operand.first, lambda w: w.lane_flags(operand.first), touched)
        mask = int(operand.value) & (1 << lanes) - 1
        flags = bits_to_flags(mask, lanes)
        return self._reader(Slot("constant", f"u{lanes}", is_mask=True), mask, lambda w: w.spread(flags))

    def mask_dest(self, index: int | str) -> Writer:
        operand, lanes = self.operand(index), self.target.lanes
        if operand.file == "null":
            return self._discarded()
        slot = Slot("s", f"u{lanes}", written=True, is_mask=True)
        touched = register_bits(False, operand.first, lanes // 32)
        return self._writer(slot, operand.first, lambda w, flags: w.set_lane_flags(operand.first, flags), touched)

    def _discarded(self) -> Writer:
        self.form.append(("null", len(self.slots)))
        return lambda w, value: None

    def _reader(self, slot: Slot, parameter: int, read: Reader, touched: int = 0) -> Reader:
        self.slots.append(slot)
        self.parameters.append(parameter)
        self.reads |= touched
        return read

    def _writer(self, slot: Slot, parameter: int, write: Writer, touched: int) -> Writer:
        self.slots.append(slot)
        self.parameters.append(parameter)
        self.writes |= touched
        return write


def _located(file: str, first: int, kind: str, part: int, written: bool) -> tuple[Slot, int, int]:
    """An operand's slot, its first register, and the bits of those that it touches."""
    width = WIDTHS[kind]
    register, half = first + part * width // 32, part * width // 16 % 2 if width < 32 else None
    slot = Slot(file, kind, part % (32 // width) if width < 32 else 0, written)
    return slot, register, register_bits(file == "v", register, max(1, width // 32), half)


@lru_cache(maxsize=1 << 14)
def _register_reader(file: str, first: int, kind: str, part: int) -> tuple[Slot, int, Reader, int]:
    dtype, (slot, register, touched) = DTYPES[kind], _located(file, first, kind, part, False)
    if WIDTHS[kind] <= 32:
        return slot, register, itemgetter(view_key(file == "v", register, dtype, slot.part)), touched
    low, high = (view_key(file == "v", register + k, np.uint32) for k in range(2))

    def read(w: Waves) -> Array:
        pairs = np.empty((*w[low].shape, 2), np.uint32)
        pairs[..., 0], pairs[..., 1] = w[low], w[high]
        return pairs.view(dtype)[..., 0]

    return slot, register, read, touched


def _indexed_reader(first: int, kind: str, m0: Reader) -> Reader:
    """Of 32 bits. As on the hardware, a register out of range is v0."""

    def read(w: Waves) -> Array:
        registers = first + (m0(w)[:, 0].astype(np.int64) & 255)
        values: Array = w.v[registers * (registers < len(w.v)), np.arange(len(registers))]
        return values.view(DTYPES[kind])

    return read


@lru_cache(maxsize=1 << 14)
def _register_writer(file: str, first: int, kind: str, part: int) -> tuple[Slot, int, Writer, int]:
    dtype, (slot, register, touched) = DTYPES[kind], _located(file, first, kind, part, True)
    if WIDTHS[kind] == 64:
        low, high = (_register_writer(file, register + k, "u32", 0)[2] for k in range(2))

        def write_pair(w: Waves, value: Array) -> None:
            pattern = value.astype(dtype).view(np.uint64)
            low(w, pattern)
            high(w, pattern >> 32)

        return slot, register, write_pair, touched
    key = view_key(file == "v", register, dtype, slot.part)

    def write_vector(w: Waves, value: Array) -> None:
        if w.full:
            w[key][...] = value
        else:
            np.copyto(w[key], value, "unsafe", w.exec)

    def write_scalar(w: Waves, value: Array) -> None:
        if w.alone:
            w[key][...] = value
        else:
            np.copyto(w[key], value, "unsafe", w.running)

    def write_exec(w: Waves, value: Array) -> None:
        write_scalar(w, value)
        w.refresh_exec()

    write = write_vector if file == "v" else write_exec if register & ~1 == EXEC else write_scalar
    return slot, register, write, touched


@lru_cache(maxsize=1 << 12)
def _constant(file: str, text: str, kind: str, like: str, part: int) -> tuple[Slot, int, Reader]:
    width = WIDTHS[kind]
    if "." in text:
        encoded_as = like if like in FLOATS else "f64" if WIDTHS[like] == 64 else "f32"
        value = 0.15915494309189532 if text.startswith("0.159") else float(text)
        pattern = int.from_bytes(np.array(value, DTYPES[encoded_as]).tobytes(), "little")
    else:
        pattern = int(text)
        if file == "aperture" and width < 64:
            pattern >>= 32
        elif file == "literal" and 0 <= pattern < 1 << 32:
            if like == "f64":
                pattern <<= 32
            elif like == "i64" and pattern >> 31:
                pattern -= 1 << 32
    if width == 32:
        part = 0  # a packed operand's constant stands for both words
    pattern = pattern >> part * width & (1 << width) - 1
    number: Array = np.array(pattern, DTYPES[f"u{width}"]).view(DTYPES[kind])
    return Slot("constant", kind), pattern, lambda _: number
