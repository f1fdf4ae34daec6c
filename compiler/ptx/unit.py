"""Lowers some entries of a module, and whatever they reach, to LLVM IR."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from math import prod

from ...hardware.arch import Arch
from ...toolchain.integers import round_up
from .frame import Frame
from .instructions import lower_instruction
from .source import Source
from .subroutines import Subroutines
from .symbols import definition, pointer_type
from .syntax import Block, Function, Instruction, Label, Name, RefusalError, Variable, flattened
from .types import alignment_of, size_of

MOST_THREADS = 1024
MOST_PARAMETER_BYTES = 4096
_UNSUPPORTED_TUNINGS = ("explicitcluster", "reqnctapercluster", "maxclusterrank")


@dataclass
class Unit:
    source: Source
    arch: Arch
    wave_size: int
    contract: bool
    approximate: set[str] = field(default_factory=set)
    functions: dict[Function, str] = field(default_factory=dict)  # those reached, with their symbols
    subroutines: Subroutines = field(default_factory=Subroutines)
    _variables: dict[Variable, str] = field(default_factory=dict)
    _uses: dict[Function | Variable, set[Function | Variable]] = field(default_factory=dict)
    _pending: list[Function | Variable] = field(default_factory=list)

    def __post_init__(self) -> None:
        bodies = (function.body for function in self.source.module.functions.values() if not function.is_entry)
        statements = (statement for body in bodies if body for statement in flattened(body))
        # A wave can only end as a whole, so a thread that exits in a function returns all the way instead.
        self.functions_exit = any(isinstance(each, Instruction) and each.word == "exit" for each in statements)

    def symbol(self, target: Function | Variable, user: Function | Variable) -> str:
        """Names a function or a variable, and notes that it must be defined."""
        self._uses.setdefault(user, set()).add(target)
        known = self.functions if isinstance(target, Function) else self._variables
        if target not in known:
            if "." in target.name:
                raise RefusalError(f"{target.name} is not a name", target.line)
            if isinstance(target, Function) and (target.body is None or target.is_entry != (target is user)):
                raise RefusalError(f"{target.name} is no device function that this file defines")
            exported = target is user or self.source.module.variables.get(target.name) is target
            known[target] = f'@"{target.name}"' if exported else f'@"{target.name}.{len(self._uses)}.{len(known)}"'  # type: ignore[index]
            self._pending.append(target)
        return known[target]  # type: ignore[index]

    def lower(self, entries: list[Function]) -> str:
        for entry in entries:
            self._defining(entry, partial(self.symbol, entry, entry))
        parts = []
        while self._pending:
            item = self._pending.pop()
            parts.append(self._defining(item, partial(self._define, item)))
        for entry in entries:
            self._require_room(entry)
        return "\n".join([*parts, *self.subroutines.definitions])

    def _defining(self, item: Function | Variable, action: Callable[[], str]) -> str:
        try:
            return action()
        except RefusalError as error:
            raise self.source.error(error, error.line or item.line) from None

    def _define(self, item: Function | Variable) -> str:
        if isinstance(item, Variable):
            return definition(item, self._variables[item], lambda name: self._address(name, item))
        assert item.body
        frame = Frame(self, item)
        self._lower_block(frame, item.body)
        frame.leave(exits=False)
        body = frame.body.text()
        head = f"{self.functions[item]}({', '.join(frame.parameters)}) convergent nounwind"
        if item.is_entry:
            return f"define amdgpu_kernel void {head} {_launch_attributes(item)} {{\n{body}\n}}"
        return f"define internal i1 {head} inlinehint {{\n{body}\n}}"

    def _lower_block(self, frame: Frame, block: Block) -> None:
        with frame.scope(block):
            for statement in block.statements:
                if isinstance(statement, Block):
                    self._lower_block(frame, statement)
                elif isinstance(statement, Label):
                    frame.body.start(frame.label(Name(statement.name)))
                elif isinstance(statement, Instruction):
                    try:
                        lower_instruction(frame, statement)
                    except RefusalError as error:
                        raise self.source.error(error, statement.line, statement) from None

    def _address(self, name: Name, user: Variable) -> str:
        module = self.source.module
        target = module.variables.get(name.text) or module.functions.get(name.text)
        space = target.space if isinstance(target, Variable) else "generic"
        if target is None or space not in ("global", "const", "generic"):
            raise RefusalError(f"{name.text} has no address that an initializer can hold")
        kind = pointer_type(space)
        return f"ptrtoint ({kind} getelementptr (i8, {kind} {self.symbol(target, user)}, i64 {name.offset}) to i64)"

    def _require_room(self, entry: Function) -> None:
        reached: list[Function | Variable] = [entry]
        seen = set(reached)
        for item in reached:
            reached += (new := self._uses.get(item, set()) - seen)
            seen |= new
        shared = [item for item in reached if isinstance(item, Variable) and item.space == "shared"]
        largest = max(map(alignment_of, shared), default=1)
        needed = sum(round_up(max(size_of(item), 1), alignment_of(item)) for item in shared if not item.external)
        if round_up(needed, largest) > self.arch.lds_bytes:
            reason = f"{entry.name} needs {needed} bytes of shared memory, and {self.arch} has {self.arch.lds_bytes}"
            raise self.source.error(reason, entry.line)


def _launch_attributes(entry: Function) -> str:
    if unsupported := [name for name in _UNSUPPORTED_TUNINGS if name in entry.tunings]:
        raise RefusalError(f".{unsupported[0]} is not supported: these GPUs have no clusters")
    if (
        size := sum(size_of(each) + alignment_of(each) - 1 for each in entry.parameters)
    ) > 2 * MOST_PARAMETER_BYTES or sum(map(size_of, entry.parameters)) > MOST_PARAMETER_BYTES:
        raise RefusalError(f"the parameters take about {size} bytes, and the limit is {MOST_PARAMETER_BYTES}")
    threads = prod(entry.tunings.get("reqntid") or entry.tunings.get("maxntid") or (MOST_THREADS,))
    if not 1 <= threads <= MOST_THREADS:
        raise RefusalError(f"a block has 1 to {MOST_THREADS} threads, not {threads}")
    return f'"amdgpu-flat-work-group-size"="1,{threads}" "uniform-work-group-size"="true"'
