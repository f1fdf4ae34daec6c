"""Branches and calls."""

from ..ir import V
from ..syntax import Function, Group, Name, Operand, RefusalError, Targets, Variable
from ..types import TYPES, U32, U64, size_of, type_of
from .op import Op, lowers

# What `assert` and `__trap` call. Neither returns.
_TRAPS = ("__assertfail", "__assert_fail")


@lowers("bra")
def _branch(op: Op) -> None:
    op.take("uni")
    op.body.leave(f"br label %{op.frame.label(op.expect(1)[0])}")


@lowers("brx")
def _branch_by_index(op: Op) -> None:
    op.need("idx")
    op.take("uni")
    index, name = op.expect(2)
    if not isinstance(name, Name) or not isinstance(table := op.frame.find(name.text), Targets):
        raise RefusalError("the second operand is no .branchtargets")
    labels = [op.frame.label(Name(target)) for target in table.targets]
    cases = " ".join(f"i32 {case}, label %{label}" for case, label in enumerate(labels))
    op.body.leave(f"switch {op.frame.read(index, U32)}, label %{labels[-1]} [{cases}]")


@lowers("ret exit")
def _return(op: Op) -> None:
    op.take("uni")
    op.expect(0)
    op.frame.leave(exits=op.name == "exit")


@lowers("trap brkpt")
def _trap(op: Op) -> None:
    op.expect(0)
    op.body.call("void", "trap")


@lowers("nanosleep")
def _sleep(op: Op) -> None:
    """Any time from none to twice that asked for is allowed."""
    op.frame.read(op.expect(1)[0], op.type("u32"))
    op.body.call("void", "amdgcn.s.sleep", "i32 1")


def _passed(op: Op, operand: Operand, formal: Variable | None) -> V:
    """A pointer to the argument or the result: to a `.param` variable itself, or to a copy of a register."""
    variable = op.frame.find(operand.text) if isinstance(operand, Name) else None
    if isinstance(variable, Variable) and variable.space == "param":
        pointer = op.frame.pointer_to(variable)
        if pointer.kind.endswith("(5)") and (formal is None or size_of(formal) == size_of(variable)):
            return pointer
        raise RefusalError(f"{variable.name} does not match the function's parameter")
    elements = op.frame.elements(operand)
    register = op.frame.register(elements[0])
    if formal is None and register:
        kind = TYPES["pred" if register[1] == 1 else f"b{register[1]}"]
    elif formal is not None and not formal.extents and formal.lanes == len(elements):
        kind = type_of(formal)
    else:
        raise RefusalError("an argument must be a .param variable, or a scalar or a vector that matches its parameter")
    copy = op.body.slot(f"[{len(elements)} x i{kind.width}]")
    for index, element in enumerate(elements):
        _component(copy, index, kind.width).store(op.frame.read(element, kind).bits())
    return copy


def _component(vector: V, index: int, width: int) -> V:
    return vector.offset(index * max(width // 8, 1))


@lowers("call")
def _call(op: Op) -> None:
    op.take("uni")
    operands = list(op.expect(1, 2, 3, 4))
    results = first.items if isinstance(first := operands[0], Group) else ()
    name, *rest = operands[isinstance(first, Group) :] or [first]
    arguments = rest[0].items if rest and isinstance(rest[0], Group) else ()
    callee = op.frame.find(name.text) if isinstance(name, Name) else None
    formals: list[Variable | None] = [None] * (len(results) + len(arguments))
    if isinstance(callee, Function):
        if callee.name in _TRAPS and callee.body is None:
            op.body.call("void", "trap")
            return
        if (len(results), len(arguments)) != (len(callee.results), len(callee.parameters)) or callee.is_entry:
            raise RefusalError(f"this is not how {callee.name} is called")
        formals, target = [*callee.results, *callee.parameters], op.frame.pointer_to(callee)
    elif op.frame.register(name):
        target = op.frame.read(name, U64).cast("inttoptr", "ptr")
    else:
        raise RefusalError("what is called is neither a function nor a register")
    pointers = [_passed(op, *pair) for pair in zip((*results, *arguments), formals, strict=True)]
    exited = op.body.emit("i1", f"call i1 {target.text}({', '.join(map(str, pointers))})")
    for result, pointer in zip(results, pointers, strict=False):
        for index, element in enumerate(op.frame.elements(result)):
            if register := op.frame.register(element):
                slot, width = register
                slot.store(_component(pointer, index, width).load(f"i{width}"))
    if op.frame.unit.functions_exit:
        with op.body.when(exited):
            op.frame.leave(exits=True)
