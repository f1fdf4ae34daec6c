"""Builds a function out of symbols, and compiles it for this CPU."""

import ctypes
import itertools
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numpy.typing import DTypeLike

from ..arrays import Array
from .symbols import Symbol, constant, llvm_type

_I64 = ir.IntType(64)
_numbers = itertools.count()
_compiling = threading.Lock()


class Routine:
    """Arguments, addresses and the result are int64. Values are symbols, typed `Any` as arrays' elements are."""

    def __init__(self, arguments: int) -> None:
        self._name = f"routine{next(_numbers)}"
        function = ir.Function(ir.Module(), ir.FunctionType(_I64, [_I64] * arguments), self._name)
        function.attributes.add("nounwind")
        self._entry = ir.IRBuilder(function.append_basic_block())
        self._builder = ir.IRBuilder(function.append_basic_block())
        self._entry.position_before(self._entry.branch(self._builder.block))
        self.arguments: list[Any] = [Symbol(self._builder, argument, np.int64) for argument in function.args]
        self._tables: list[Array] = []
        self._address = 0

    def number(self, value: Any, dtype: DTypeLike = np.int64) -> Any:
        return value.astype(dtype) if isinstance(value, Symbol) else constant(self._builder, value, dtype)

    def load(self, address: Any, dtype: DTypeLike = np.int64, width: int = 1) -> Any:
        pointer = self._builder.inttoptr(self.number(address).value, llvm_type(np.dtype(dtype), width).as_pointer())
        return Symbol(self._builder, self._builder.load(pointer, align=1), dtype)

    def store(self, address: Any, value: Any) -> None:
        pointer = self._builder.inttoptr(self.number(address).value, value.value.type.as_pointer())
        self._builder.store(value.value, pointer, align=1)

    def data_of(self, array: Any) -> Any:
        """The address of an array's elements, given its `id`. It is the first field after the object's header."""
        return self.load(array + object.__basicsize__)

    def local(self, size: int) -> Any:
        """The address of `size` bytes on the stack."""
        place = self._entry.alloca(ir.ArrayType(ir.IntType(8), size))
        place.align = 64
        return Symbol(self._builder, self._entry.ptrtoint(place, _I64), np.int64)

    def table(self, values: Array) -> int:
        """The address of these integers, as int64."""
        self._tables.append(np.ascontiguousarray(values, np.int64))
        return self._tables[-1].ctypes.data

    def call(self, address: Any, *arguments: Any) -> Any:
        callee = self._builder.inttoptr(address.value, ir.FunctionType(_I64, [_I64] * len(arguments)).as_pointer())
        return Symbol(self._builder, self._builder.call(callee, [x.value for x in arguments]), np.int64)

    def finish(self, result: Any = 0) -> None:
        self._builder.ret(self.number(result).value)

    @contextmanager
    def when(self, condition: Any) -> Iterator[None]:
        with self._builder.if_then(condition.value):
            yield

    @contextmanager
    def loop(self, count: Any, step: int = 1) -> Iterator[Any]:
        """As `range(0, count, step)`."""
        with self.accumulating(count, [], step) as (index, _):
            yield index

    @contextmanager
    def accumulating(self, count: Any, start: Sequence[Any], step: int = 1) -> Iterator[tuple[Any, list[Any]]]:
        """A loop that carries values. The body replaces the list's items, and afterwards it holds the last ones."""
        b, before = self._builder, self._builder.block
        head, body, after = (b.append_basic_block() for _ in range(3))
        first = [self.number(0), *start]
        b.branch(head)
        b.position_at_end(head)
        index, *carried = (Symbol(b, b.phi(x.value.type), x.dtype) for x in first)
        b.cbranch((index < count).value, body, after)
        b.position_at_end(body)
        values = list(carried)
        yield index, values
        for phi, initial, latest in zip([index, *carried], first, [index + step, *values], strict=True):
            phi.value.add_incoming(initial.value, before)
            phi.value.add_incoming(latest.value, b.block)
        b.branch(head)
        b.position_at_end(after)
        values[:] = carried

    @property
    def address(self) -> int:
        """Of its machine code, which lasts as long as the process. It refers to tables that this object holds."""
        if not self._address:
            with _compiling:
                self._address = self._address or _compile(str(self._builder.module), self._name)
        return self._address

    def callable(self) -> Callable[..., int]:
        """Other threads run during a call."""
        function = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * len(self.arguments))(self.address)
        function.routine = self  # type: ignore[attr-defined]
        return function


@cache
def _engine() -> tuple[binding.ExecutionEngine, binding.ContextRef]:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine(
        binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten(), opt=1, jit=True
    )
    context = binding.create_context()
    return binding.create_mcjit_compiler(binding.parse_assembly("", context), machine), context


def _compile(text: str, name: str) -> int:
    engine, context = _engine()
    module = binding.parse_assembly(text, context)
    module.triple = binding.get_process_triple()
    engine.add_module(module)
    engine.finalize_object()
    return int(engine.get_function_address(name))
