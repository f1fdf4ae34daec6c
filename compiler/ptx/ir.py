"""LLVM values with Python's operators, so that an instruction's lowering reads like the PTX manual."""

import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

_FLOAT_BITS = {"half": 16, "float": 32, "double": 64}
FLOAT_OF = {bits: name for name, bits in _FLOAT_BITS.items()}


class Body:
    """The text of one function."""

    def __init__(self) -> None:
        self.prologue: list[str] = []
        self.lines: list[str] = []
        self._epilogue: list[str] = []
        self._names = 0

    def name(self, prefix: str = "%v") -> str:
        self._names += 1
        return f"{prefix}{self._names}"

    def emit(self, kind: str, instruction: str) -> "V":
        value = V(self, kind, self.name())
        self.lines.append(f"{value.text} = {instruction}")
        return value

    def do(self, instruction: str) -> None:
        self.lines.append(instruction)

    def call(self, kind: str, intrinsic: str, *arguments: "V | str") -> "V":
        text = f"call {kind} @llvm.{intrinsic}({', '.join(map(str, arguments))})"
        if kind != "void":
            return self.emit(kind, text)
        self.do(text)
        return V(self, kind, "")

    def constant(self, kind: str, number: float) -> "V":
        if kind in _FLOAT_BITS:
            code = {"half": "<e", "float": "<f", "double": "<d"}[kind]
            (rounded,) = struct.unpack(code, struct.pack(code, number))
            return V(self, kind, f"0x{struct.pack('>d', rounded).hex().upper()}")
        return V(self, kind, str(int(number) % (1 << int(kind[1:]))))

    def slot(self, kind: str, alignment: int | None = None) -> "V":
        value = V(self, "ptr addrspace(5)", self.name("%slot"))
        self.prologue.append(f"{value.text} = alloca {kind}{f', align {alignment}' if alignment else ''}, addrspace(5)")
        return value

    def start(self, label: str) -> None:
        """Falls into a new block."""
        self.do(f"br label %{label}\n{label}:")

    def leave(self, terminator: str) -> None:
        """Ends the block. What follows is unreachable until the next label."""
        self.do(f"{terminator}\n{self.name('after')}:")

    @contextmanager
    def when(self, condition: "V") -> Iterator[None]:
        then, after = self.name("then"), self.name("after")
        self.do(f"br {condition}, label %{then}, label %{after}\n{then}:")
        yield
        self.start(after)

    @contextmanager
    def loop(self, count: int) -> Iterator["V"]:
        """Gives the index. `count` is at least 1."""
        counter, again, done = self.variable(self.constant("i32", 0)), self.name("again"), self.name("done")
        self.start(again)
        yield (index := counter.get())
        counter.set(following := index + 1)
        self.do(f"br {following < count}, label %{again}, label %{done}\n{done}:")

    def variable(self, initial: "V") -> "Mutable":
        variable = Mutable(self.slot(initial.kind), initial.kind)
        variable.set(initial)
        return variable

    def trap_if(self, condition: "V") -> None:
        """All checks share one trap, since each would bring its own copy of a long sequence on RDNA3."""
        after = self.name("after")
        self._epilogue = ["trap:", "call void @llvm.trap()", "unreachable"]
        self.do(f"br {condition}, label %trap, label %{after}\n{after}:")

    def text(self) -> str:
        return "\n".join([*self.prologue, *self.lines, "unreachable", *self._epilogue])


def _operator(integer: str, floating: str = "", *, swapped: bool = False) -> Callable[["V", "V | float"], "V"]:
    def method(self: "V", other: "V | float") -> "V":
        a, b = (self.like(other), self) if swapped else (self, self.like(other))
        instruction = floating if self.is_float else integer
        return self.body.emit("i1" if "cmp" in instruction else self.kind, f"{instruction} {a}, {b.text}")

    return method


class V:
    """`<` and its kin compare integers as signed and floats as ordered, and `>>` brings in zeros."""

    __slots__ = ("body", "kind", "text")

    def __init__(self, body: Body, kind: str, text: str) -> None:
        self.body = body
        self.kind = kind
        self.text = text

    def __str__(self) -> str:
        return f"{self.kind} {self.text}"

    def __bool__(self) -> bool:
        raise TypeError("a value is not known until the kernel runs")

    @property
    def is_float(self) -> bool:
        return self.kind in _FLOAT_BITS

    @property
    def width(self) -> int:
        return _FLOAT_BITS.get(self.kind) or int(self.kind[1:])

    def like(self, other: "V | float") -> "V":
        return other if isinstance(other, V) else self.body.constant(self.kind, other)

    __add__ = __radd__ = _operator("add", "fadd")
    __mul__ = __rmul__ = _operator("mul", "fmul")
    __sub__, __rsub__ = _operator("sub", "fsub"), _operator("sub", "fsub", swapped=True)
    __truediv__, __rtruediv__ = _operator("", "fdiv"), _operator("", "fdiv", swapped=True)
    __and__ = __rand__ = _operator("and")
    __or__ = __ror__ = _operator("or")
    __xor__ = __rxor__ = _operator("xor")
    __lshift__, __rlshift__ = _operator("shl"), _operator("shl", swapped=True)
    __rshift__, __rrshift__ = _operator("lshr"), _operator("lshr", swapped=True)
    __lt__, __le__ = _operator("icmp slt", "fcmp olt"), _operator("icmp sle", "fcmp ole")
    __gt__, __ge__ = _operator("icmp sgt", "fcmp ogt"), _operator("icmp sge", "fcmp oge")
    eq, ne, below = _operator("icmp eq", "fcmp oeq"), _operator("icmp ne", "fcmp une"), _operator("icmp ult")

    def op(self, instruction: str, other: "V | float") -> "V":
        return _operator(instruction, instruction)(self, other)

    def __invert__(self) -> "V":
        return self ^ -1

    def __neg__(self) -> "V":
        return self.body.emit(self.kind, f"fneg {self}") if self.is_float else 0 - self

    def __abs__(self) -> "V":
        return self.call("fabs") if self.is_float else self.body.call(self.kind, "abs", self, "i1 0")

    def call(self, intrinsic: str, *others: "V | float") -> "V":
        """An intrinsic whose operands and result are all of this type."""
        return self.body.call(self.kind, intrinsic, self, *map(self.like, others))

    def cast(self, instruction: str, kind: str) -> "V":
        return self if kind == self.kind else self.body.emit(kind, f"{instruction} {self} to {kind}")

    def bits(self) -> "V":
        return self.cast("bitcast", f"i{self.width}")

    def as_float(self) -> "V":
        return self.cast("bitcast", FLOAT_OF[self.width])

    def resized(self, width: int, signed: bool = False) -> "V":
        return self.cast("trunc" if width < self.width else "sext" if signed else "zext", f"i{width}")

    def field(self, offset: int, width: int) -> "V":
        return (self >> offset if offset else self).resized(width)

    def shifted_right(self, count: "V | int", signed: bool) -> "V":
        return self.op("ashr" if signed else "lshr", count)

    def clamped(self, lowest: int, highest: int) -> "V":
        return self.call("smin", highest).call("smax", lowest)

    def choose(self, one: "V | float", other: "V | float") -> "V":
        """`one` if this is true. Two plain numbers are 32-bit integers."""
        model = one if isinstance(one, V) else other if isinstance(other, V) else self.body.constant("i32", 0)
        return self.body.emit(model.kind, f"select {self}, {model.like(one)}, {model.like(other)}")

    def offset(self, distance: int) -> "V":
        return self.body.emit(self.kind, f"getelementptr i8, {self}, i64 {distance}") if distance else self

    def load(self, kind: str) -> "V":
        return self.body.emit(kind, f"load {kind}, {self}")

    def store(self, value: "V") -> None:
        self.body.do(f"store {value}, {self}")


@dataclass(frozen=True)
class Mutable:
    """A value that a loop carries."""

    slot: V
    kind: str

    def get(self) -> V:
        return self.slot.load(self.kind)

    def set(self, value: V) -> None:
        self.slot.store(value)


def joined(parts: list[V]) -> V:
    """Their bits side by side, the first lowest."""
    width, size = sum(part.width for part in parts), parts[0].width
    whole = parts[0].bits().resized(width)
    for index, part in enumerate(parts[1:], 1):
        whole = whole | part.bits().resized(width) << index * size
    return whole


def split(whole: V, count: int) -> list[V]:
    size = whole.width // count
    return [whole.bits().field(index * size, size) for index in range(count)]
