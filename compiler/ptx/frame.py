"""One function while it is lowered: its scopes, registers and variables, and how operands are read and written."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

from ...hardware.arch import Arch
from .ir import Body, V
from .source import Source
from .special import special_register
from .subroutines import Subroutines
from .symbols import literal_bits, pointer_type
from .syntax import Address, Block, Function, Label, Name, Operand, Real, RefusalError, Targets, Variable, Vector
from .types import PRED, Type, alignment_of, size_of, type_of

MOST_LOCAL_BYTES = 32 << 10  # for one function's thread
_NUMBERED = re.compile(r"(.*?)(0|[1-9]\d{0,8})")
_COMPONENTS = {letter: index % 4 for index, letter in enumerate("xyzwrgba")}


@dataclass(frozen=True)
class _Place:
    """A label, by its name in the IR."""

    name: str


_Meaning = Variable | Function | Targets | _Place


class Enclosing(Protocol):
    """What a function and its instructions use of the `Unit` that lowers them."""

    source: Source
    arch: Arch
    wave_size: int
    contract: bool
    approximate: set[str]
    functions_exit: bool
    subroutines: Subroutines

    def symbol(self, target: Function | Variable, user: Function | Variable) -> str: ...


class Frame:
    """A device function takes pointers to its results and parameters, and returns whether its thread has exited."""

    def __init__(self, unit: Enclosing, function: Function) -> None:
        self.unit = unit
        self.function = function
        self.body = Body()
        self.parameters: list[str] = []
        self._scopes: list[dict[str, _Meaning]] = [{}]
        self._slots: dict[tuple[Variable, str, int], V] = {}
        self._memory: dict[Variable, V] = {}
        self._local_bytes = 0
        for index, variable in enumerate((*function.results, *function.parameters)):
            self._declare(variable.name, variable, variable.line)
            self._receive(variable, f"%arg{index}")

    def _receive(self, variable: Variable, name: str) -> None:
        entry = self.function.is_entry
        if (
            variable.space not in ("param", "param" if entry else "reg")
            or not size_of(variable)
            or (entry and self.function.results)
        ):
            raise RefusalError(f"{variable.name} cannot be a parameter", variable.line)
        pointer = V(self.body, pointer_type("const" if entry else "local"), name)
        passing = f" byref([{size_of(variable)} x i8]) align {alignment_of(variable)}" if entry else ""
        self.parameters.append(f"{pointer.kind}{passing} {name}")
        if variable.space == "param":
            self._memory[variable] = pointer
        else:
            for lane in range(variable.lanes):
                self._slots[variable, variable.name, lane] = pointer.offset(lane * size_of(variable) // variable.lanes)

    def _declare(self, name: str, meaning: _Meaning, line: int) -> None:
        if self._scopes[-1].setdefault(name, meaning) is not meaning:
            raise RefusalError(f"{name} is declared twice", line)

    @contextmanager
    def scope(self, block: Block) -> Iterator[None]:
        self._scopes.append({})
        for statement in block.statements:
            if isinstance(statement, Variable):
                self._declare(statement.name + "<>" * (statement.count is not None), statement, statement.line)
            elif isinstance(statement, Label | Targets):
                meaning = _Place(self.body.name("label")) if isinstance(statement, Label) else statement
                self._declare(statement.name, meaning, statement.line)
        yield
        self._scopes.pop()

    def find(self, name: str) -> _Meaning | None:
        numbered = _NUMBERED.fullmatch(name)
        for scope in reversed(self._scopes):
            if name in scope:
                return scope[name]
            family = scope.get(f"{numbered[1]}<>") if numbered else None
            if numbered and isinstance(family, Variable) and int(numbered[2]) < (family.count or 0):
                return family
        module = self.unit.source.module
        return module.variables.get(name) or module.functions.get(name)

    def label(self, operand: Operand) -> str:
        if not isinstance(operand, Name) or not isinstance(place := self.find(operand.text), _Place):
            raise RefusalError("the target is no label in scope")
        return place.name

    def leave(self, *, exits: bool) -> None:
        self.body.leave("ret void" if self.function.is_entry else f"ret i1 {int(exits)}")

    @cached_property
    def carry(self) -> V:
        return self._zeroed("i1")

    def _zeroed(self, kind: str) -> V:
        slot = self.body.slot(kind)
        self.body.prologue.append(f"store {kind} 0, {slot}")  # LLVM would make anything of an undefined value
        return slot

    def register(self, operand: Operand) -> tuple[V, int] | None:
        """The slot and the width of a scalar register, or of one component of a vector."""
        if not isinstance(operand, Name):
            return None
        name, _, component = operand.text.partition(".")
        variable = self.find(name)
        if not isinstance(variable, Variable) or variable.space != "reg":
            return None
        lane = _COMPONENTS.get(component, 4) if component else 0
        if lane >= variable.lanes or bool(component) != (variable.lanes > 1) or variable.extents:
            raise RefusalError(f"{operand.text} is no scalar register")
        key, width = (variable, name, lane), type_of(variable).width
        if key not in self._slots:
            self._slots[key] = self._zeroed(f"i{width}")
        return self._slots[key], width

    def elements(self, operand: Operand) -> tuple[Operand, ...]:
        """Those of a vector in braces or of a vector register. Anything else is its own only element."""
        if isinstance(operand, Vector):
            return operand.items
        variable = self.find(operand.text) if isinstance(operand, Name) else None
        if (
            isinstance(operand, Name)
            and isinstance(variable, Variable)
            and variable.space == "reg"
            and variable.lanes > 1
        ):
            return tuple(Name(f"{operand.text}.{letter}") for letter in "xyzw"[: variable.lanes])
        return (operand,)

    def read(self, operand: Operand, kind: Type, *, wider: bool = False) -> V:
        """With `wider`, a register may be wider than the type, as for `st` and `cvt`."""
        if isinstance(operand, int | Real):
            return self.body.constant(f"i{kind.width}", literal_bits(operand, kind)).cast("bitcast", kind.llvm)
        if not isinstance(operand, Name) or (operand.negated and kind is not PRED):
            raise RefusalError(f"expected a register or a constant of type {kind}")
        if register := self.register(operand):
            slot, width = register
            _require_width(operand, width, kind, wider)
            value = slot.load(f"i{width}").resized(kind.width)
        elif isinstance(target := self.find(operand.text), Variable | Function) and kind.width in (32, 64):
            pointer = self.pointer_to(target)
            if kind.width < 64 and not pointer.kind.endswith(("(3)", "(5)")):
                raise RefusalError(f"the address of {operand.text} needs 64 bits")
            value = pointer.cast("ptrtoint", f"i{kind.width}")
        else:
            value = special_register(self.body, operand.text).resized(kind.width)
        value = ~value if operand.negated else value + operand.offset if operand.offset else value
        return value.cast("bitcast", kind.llvm)

    def write(self, operand: Operand, value: V, kind: Type, *, wider: bool = False) -> None:
        if operand == Name("_"):
            return
        register = self.register(operand)
        if not register or not isinstance(operand, Name) or operand != Name(operand.text):
            raise RefusalError("the destination is no declared register")
        slot, width = register
        _require_width(operand, width, kind, wider)
        slot.store(value.bits().resized(width, kind.signed))

    def pointer_to(self, target: Variable | Function) -> V:
        if isinstance(target, Function):
            return V(self.body, "ptr", self.unit.symbol(target, self.function))
        if target in self._memory:
            return self._memory[target]
        if target.space in ("global", "const", "shared"):
            return V(self.body, pointer_type(target.space), self.unit.symbol(target, self.function))
        self._local_bytes += size_of(target) + alignment_of(target) if target.space == "local" else 0
        if target.space not in ("local", "param") or target.initializer is not None or target.count is not None:
            raise RefusalError(f"{target.name} cannot be addressed")
        if max(self._local_bytes, size_of(target), alignment_of(target)) > MOST_LOCAL_BYTES:
            raise RefusalError(f"a function may have at most {MOST_LOCAL_BYTES} bytes of local memory")
        self._memory[target] = self.body.slot(f"[{max(size_of(target), 1)} x i8]", alignment_of(target))
        return self._memory[target]

    def address(self, operand: Operand, space: str) -> V:
        """The pointer that `[base + offset]` means in that state space."""
        if not isinstance(operand, Address) or operand.rest or not isinstance(base := operand.base, Name | int):
            raise RefusalError("expected an address in brackets")
        kind = pointer_type(("const" if self.function.is_entry else "local") if space == "param" else space)
        if isinstance(base, int):
            return self.body.constant("i64", base).cast("inttoptr", kind)
        if register := self.register(base):
            slot, width = register
            if width != 64 and (width != 32 or space not in ("shared", "local")):
                raise RefusalError(f"{base.text} is too narrow for an address")
            return slot.load(f"i{width}").cast("inttoptr", kind).offset(base.offset)
        variable = self.find(base.text)
        if not isinstance(variable, Variable) or space not in (variable.space, "generic"):
            raise RefusalError(f"{base.text} is no register, and no variable in the .{space} state space")
        if space == "param" and not 0 <= base.offset < size_of(variable):
            raise RefusalError(f"the offset lies outside {base.text}")
        return self.pointer_to(variable).offset(base.offset)


def _require_width(operand: Name, width: int, kind: Type, wider: bool) -> None:
    if width != kind.width and not (wider and width > kind.width > 1):
        raise RefusalError(f"{operand.text} has {width} bits, and {kind} has {kind.width}")
