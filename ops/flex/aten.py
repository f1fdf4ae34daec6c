"""ATen's operations on symbols, which are tensors that hold an `Array` in place of values."""

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode

from ...runtime.arrays import type_name
from . import arrays
from .arrays import Array
from .expression import FLOATS, UNTRACKED, Node, Unsupported, number
from .pointwise import ARITHMETIC, COMPARISONS, POINTWISE

_CPU = torch.device("cpu")
_LARGEST_LITERAL = 128  # elements of a tensor that is written out inside a function
_REDUCTIONS = {"sum": "add", "prod": "mul", "amax": "max", "amin": "min", "any": "max", "all": "min"}
_FILLS = {"zeros": 0, "ones": 1, "full": None}
SAME_AS = {
    "approx::tanh": "tanh",  # attn-gym's soft-cap
    "__ilshift__": "__lshift__",
    "__irshift__": "__rshift__",
}
READS_A_VALUE = (
    "reading a tensor's value in Python, as `if`, `and`, `or`, `min()`, `int()` and `.item()` do,",
    "use torch.where, `&`, `|` or torch.minimum",
)
ESCAPED = "a tensor that an earlier call of a score_mod or mask_mod made", "make it outside the function"


class Symbol(Tensor):
    """It claims to be on the CPU, so that tracing never touches a GPU."""

    array: Array
    owner: "Symbol | None"  # the symbol whose memory it is a view of

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @staticmethod
    def of(array: Array, view_of: "Symbol | None" = None) -> "Symbol":
        symbol = Tensor._make_wrapper_subclass(Symbol, array.shape, dtype=getattr(torch, array.dtype), device=_CPU)
        assert isinstance(symbol, Symbol)
        symbol.array = array
        symbol.owner = view_of if view_of is None or view_of.owner is None else view_of.owner
        return symbol

    @classmethod
    def __torch_dispatch__(cls, *_: object, **__: object) -> NoReturn:
        raise Unsupported(*ESCAPED)

    def __repr__(self) -> str:  # type: ignore[override]
        return f"Symbol({self.array.dtype}, {self.array.shape})"


# What operations in place have made of symbols, by their ids. Symbols themselves never change.
Changes = Mapping[int, tuple[Symbol, Array]]


def array_of(symbol: Tensor, changes: Changes) -> Array:
    if not isinstance(symbol, Symbol):
        raise Unsupported("a tensor that is captured inside a custom operator")
    if id(symbol.owner) in changes:
        raise Unsupported("a view of a tensor that has since been changed in place")
    return changes[id(symbol)][1] if id(symbol) in changes else symbol.array


class _NoRule(Unsupported):
    """An operation has no rule, and neither have all of its parts."""


class Lowering(TorchDispatchMode):
    def __init__(self, changes: Changes, is_untracked: bool) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.changes, self._is_untracked = dict(changes), is_untracked
        self._decomposing: list[OpOverload] = []

    def __torch_dispatch__(
        self, op: OpOverload, types: object, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        name, kwargs = op._schema.name.removeprefix("aten::"), kwargs or {}
        name = SAME_AS.get(name, name)
        if name in ("_local_scalar_dense", "is_nonzero", "item", "equal"):
            raise Unsupported(*READS_A_VALUE)
        if name == "detach_":  # `torch.tensor` ends with it
            return args[0]
        if op._schema.is_mutable:
            return self._in_place(op, name, args, kwargs)
        if name in arrays.VIEWS and op._overloadname != "dtype" and not kwargs:
            return Symbol.of(arrays.VIEWS[name](self._array(args[0]), *args[1:]), view_of=args[0])
        array = self._computed(op, name, args, kwargs)
        return self._decomposed(op, args, kwargs) if array is None else Symbol.of(array)

    def subscript(self, symbol: Symbol, subscripts: object) -> Tensor:
        """`symbol[subscripts]`. torch would read the value of a scalar index, so those are taken out first."""
        entries: list[Any] = list(subscripts) if isinstance(subscripts, tuple) else [subscripts]
        array, others = self._array(symbol), []
        spare = symbol.ndim - sum(each is not None and each is not ... for each in entries)
        if spare < 0:
            raise IndexError(f"too many indices for a tensor of shape {array.shape}")
        axis = 0
        for each in entries:
            if isinstance(each, Symbol) and not each.ndim:
                array = arrays.take(array, axis, self._array(each).at(()))
            elif isinstance(each, bool):
                raise Unsupported("an index of bool")
            else:
                others.append(each)
                axis += spare if each is ... else each is not None
        taken: Tensor = symbol if len(others) == len(entries) else Symbol.of(array)
        taken = taken[tuple(others)] if others else taken
        is_copy = all(isinstance(each, int | Tensor) for each in entries)  # as it is in PyTorch's flex_attention
        return Symbol.of(self._array(taken)) if is_copy and entries else taken

    def _array(self, symbol: Tensor) -> Array:
        array = array_of(symbol, self.changes)
        return array.detached(UNTRACKED) if self._is_untracked else array

    def _computed(self, op: OpOverload, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Array | None:
        if name in POINTWISE and "decimals" not in kwargs:
            return self._pointwise(op, name, args, kwargs)
        if name in _REDUCTIONS or name == "mean" or (name in ("max", "min") and len(args) == 1):
            dtype = _result_type(op, args, kwargs)
            source = self._array(args[0]).to("bool" if name in ("any", "all") else dtype)
            source = source.to("float32") if dtype in FLOATS else source
            if name == "mean":
                return arrays.mean(source, *args[1:]).to(dtype)
            return arrays.reduced(_REDUCTIONS.get(name, name), source, *args[1:]).to(dtype)
        if (fill := name.removeprefix("new_").removesuffix("_like")) in _FILLS:
            return self._filled(op, name, args[-1] if fill == "full" else _FILLS[fill], args, kwargs)
        match name:
            case "_to_copy" | "clone":
                return self._array(args[0]).to(type_name(kwargs.get("dtype") or args[0].dtype))
            case "index":
                return arrays.index(self._array(args[0]), [x if x is None else self._array(x) for x in args[1]])
            case "dot" | "mv" | "mm" | "bmm" if len(args) == 2:
                return arrays.matmul(*map(self._array, args))
            case "cat" | "stack":
                dtype = type_name(reduce(torch.promote_types, [each.dtype for each in args[0]]))
                join = arrays.cat if name == "cat" else arrays.stack
                return join([self._array(each).to(dtype) for each in args[0]], *args[1:])
            case "scalar_tensor":
                return Array.scalar(number(args[0], type_name(kwargs.get("dtype") or torch.get_default_dtype())))
            case "lift_fresh" if isinstance(args[0], Symbol):
                return self._array(args[0])
            case "lift_fresh":
                return _literal(args[0])
            case "arange":
                return _arange(op(*args, dtype=kwargs.get("dtype"), device="cpu"))
        return None

    def _pointwise(self, op: OpOverload, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Array:
        dtype = common = _result_type(op, args, kwargs)
        if name in COMPARISONS:
            common = type_name(torch.result_type(_stand_in(args[0]), _stand_in(args[-1])))
        condition = {"where": 0, "masked_fill": 1}.get(name)

        def operand(value: Any, wanted: str) -> Array:
            if isinstance(value, Tensor):
                return self._array(value).to(wanted)
            return Array.scalar(number(value, "float32" if name in ARITHMETIC and wanted in FLOATS else wanted))

        given: dict[int | str, Any] = dict([*enumerate(args), *kwargs.items()])
        operands = {
            key: operand(value, "bool" if key == condition else common)
            for key, value in given.items()
            if value is not None and not isinstance(value, str)
        }
        others = {key: value for key, value in given.items() if key not in operands}
        count, names = len(args), list(kwargs)

        def rule(*nodes: Node) -> Node:
            values = others | {key: node.widened() for key, node in zip(operands, nodes, strict=True)}
            return POINTWISE[name](*(values[key] for key in range(count)), **{key: values[key] for key in names})

        return arrays.broadcast(rule, dtype, *operands.values())

    def _filled(self, op: OpOverload, name: str, value: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Array:
        shape = args[0].shape if name.endswith("_like") else args[name.startswith("new_")]
        dtype = _result_type(op, [[] if each is shape else each for each in args], {"dtype": kwargs.get("dtype")})
        filling = number(value, dtype)
        return Array(tuple(shape), dtype, lambda _: filling)

    def _in_place(self, op: OpOverload, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Symbol:
        target, pure = args[0] if args else None, name if name in POINTWISE else name.removesuffix("_")
        if pure not in POINTWISE or any(each.is_out for each in op._schema.arguments) or "decimals" in kwargs:
            raise _NoRule(f"{op.overloadpacket}, which writes to a tensor,")
        if not isinstance(target, Symbol) or target.owner is not None or target.array.slot is not None:
            raise Unsupported(f"{op.overloadpacket} on a view or a captured tensor")
        _result_type(op, args, kwargs)  # for torch's error, if the result's type does not fit
        result = self._pointwise(getattr(torch.ops.aten, pure), pure, args, kwargs)
        if result.shape != target.array.shape:
            raise ValueError(f"{op.overloadpacket} cannot store the shape {result.shape} in {target.array.shape}")
        self.changes[id(target)] = target, result.to(target.array.dtype)
        return target

    def _decomposed(self, op: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """torch writes many operations, such as GELU, in terms of simpler ones."""
        is_random = torch.Tag.nondeterministic_seeded in op.tags
        result = NotImplemented
        if op.namespace == "aten" and op not in self._decomposing and not is_random:
            self._decomposing.append(op)
            try:
                with self:
                    result = decomposition_table.get(op, op.decompose)(*args, **kwargs)
            except _NoRule:
                pass
            finally:
                self._decomposing.pop()
        if result is NotImplemented:
            raise _NoRule(str(op.overloadpacket))
        return result


def _stand_in(value: Any) -> Any:
    """Type promotion looks at nothing but a tensor's type and rank."""
    if not isinstance(value, Tensor):
        return value
    return torch.ones((1,) * value.ndim, dtype=value.dtype, device="cpu")


def _result_type(op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str:
    """By running the operation, which also raises torch's own errors."""
    return type_name(op(*map(_stand_in, args), **{key: _stand_in(value) for key, value in kwargs.items()}).dtype)


def _literal(tensor: Tensor) -> Array:
    if tensor.numel() > _LARGEST_LITERAL:
        raise Unsupported(f"a new tensor of more than {_LARGEST_LITERAL} elements", "make it outside the function")
    return arrays.literal(tensor.flatten().tolist(), tuple(tensor.shape), type_name(tensor.dtype))


def _arange(values: Tensor) -> Array:
    if values.is_floating_point() and not torch.equal(values, values.round()):
        return _literal(values)
    first, second = [*map(int, values[:2].tolist()), 0, 0][:2]
    start, step, dtype = number(first), number(second - first), type_name(values.dtype)
    return Array((len(values),), dtype, lambda at: (at[0] * step + start).to(dtype))
