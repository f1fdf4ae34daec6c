"""Which thread holds which element of a tile."""

import math
from dataclasses import dataclass, field

from .errors import KernelError


@dataclass(frozen=True)
class Axis:
    """A thread holds the indices `base + offset`, its base being the strides of its set thread-index bits."""

    size: int
    offsets: tuple[int, ...] = (0,)
    strides: tuple[int, ...] = ()  # for each bit of the thread index, from the lowest; 0 where threads agree

    def __post_init__(self) -> None:
        strides = self.strides
        while strides and not strides[-1]:
            strides = strides[:-1]
        object.__setattr__(self, "strides", strides)

    @classmethod
    def dealt(cls, size: int, run: int, bits: range | tuple[int, ...]) -> "Axis":
        """Runs of `run` neighbours, dealt in turn to the threads that differ in those bits."""
        strides = [0] * (max(bits, default=-1) + 1)
        for place, bit in enumerate(bits):
            strides[bit] = run << place
        return cls(run << len(bits), tuple(range(run)), tuple(strides)).repeated(size)

    def repeated(self, size: int) -> "Axis":
        if size < 1 or size % self.size:
            raise KernelError(f"a tile's side of {size} must be a multiple of {self.size} here")
        offsets = tuple(start + offset for start in range(0, size, self.size) for offset in self.offsets)
        return Axis(size, offsets, self.strides)

    def stride(self, bit: int) -> int:
        return self.strides[bit] if bit < len(self.strides) else 0

    @property
    def bits(self) -> tuple[int, ...]:
        """The thread-index bits that move along this axis."""
        return tuple(bit for bit, stride in enumerate(self.strides) if stride)

    def run(self, limit: int) -> int:
        """The longest aligned runs of neighbours, up to `limit`, into which a thread's indices fall."""
        run = 1
        while 2 * run <= limit and self.falls_into(tuple(range(2 * run)), 2 * run):
            run *= 2
        return run

    def falls_into(self, pattern: tuple[int, ...], multiple: int) -> bool:
        """Whether a thread's indices are that pattern again and again, each time from a multiple of `multiple`."""
        starts = self.offsets[:: len(pattern)]
        repeats = tuple([start + offset for start in starts for offset in pattern])
        return repeats == self.offsets and math.gcd(*starts, *self.strides) % multiple == 0


UNIT = Axis(1)


@dataclass(frozen=True)
class Layout:
    rows: Axis = UNIT
    columns: Axis = UNIT
    pack: int = field(default=1, compare=False)  # how many of a row's elements one LLVM vector holds

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows.size, self.columns.size

    def broadcast(self, other: "Layout") -> "Layout":
        if other is self or other is SCALAR:
            return self
        if self is SCALAR:
            return other
        rows, columns = _join(self.rows, other.rows), _join(self.columns, other.columns)
        if rows is None or columns is None or set(rows.bits) & set(columns.bits):
            sizes_fit = all(1 in sizes or sizes[0] == sizes[1] for sizes in zip(self.shape, other.shape, strict=True))
            why = "are spread differently over the threads" if sizes_fit else "do not broadcast"
            raise KernelError(f"tiles of shapes {self.shape} and {other.shape} {why}")
        return Layout(rows, columns, max(self.pack, other.pack))


SCALAR = Layout()


def _join(one: Axis, other: Axis) -> Axis | None:
    return one if other.size == 1 or one == other else other if one.size == 1 else None


def log2(power_of_two: int) -> int:
    return power_of_two.bit_length() - 1


def is_power_of_two(number: int) -> bool:
    return number > 0 and number & (number - 1) == 0


def copy_layout(rows: int, columns: int, run: int, threads: int, stacked: int = 1) -> Layout:
    """A layout in which `threads` threads move a row-major tile, `run` neighbours at a time.

    Eight threads lie side by side, which fills a cache line and leaves each thread few rows to find. A thread holds
    up to `stacked` neighbouring rows. Threads that are left over repeat the work of others.
    """
    if not is_power_of_two(rows) or columns < run or columns % run:
        raise KernelError(f"cannot copy a {rows} × {columns} tile: it needs 2ⁿ rows, and columns in runs of {run}")
    chunks = columns // run
    across, total = log2(chunks & -chunks), log2(threads)
    stacked = max(1, min(stacked, rows, (rows << across) // threads))
    near = min(across, 3, total)
    down = min(log2(rows // stacked), total - near)
    far = min(across - near, total - near - down)
    column_bits = (*range(near), *range(near + down, near + down + far))
    return Layout(Axis.dealt(rows, stacked, range(near, near + down)), Axis.dealt(columns, run, column_bits), run)
