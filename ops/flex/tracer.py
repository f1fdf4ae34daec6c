"""Runs a user's function on symbols, to find what it computes and which tensors it captures.

The function runs on every call, so nothing that it reads can go stale. Its torch calls need not: they are looked up
in a tree of the sequences of calls that have been seen before.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

from ...compiler.language import Tile
from ...runtime.arrays import type_name
from ..tensors import not_dense
from .arrays import Array
from .aten import ESCAPED, READS_A_VALUE, SAME_AS, Changes, Lowering, Symbol, array_of
from .expression import INDICES, Node, Unsupported
from .program import Program, specialise

_STEPS_KEPT = 20_000
_PLAIN = (bool, str, type(None), type(...), torch.dtype, torch.device, torch.layout, torch.memory_format)
_FROM_DATA = (torch.tensor, torch.as_tensor, torch.asarray, Tensor.new_tensor)
_READERS = (Tensor.tolist, Tensor.numpy, Tensor.__array__, Tensor.data_ptr)


@dataclass(eq=False, slots=True)
class _Step:
    """Where a sequence of calls has led, and what the last one gave."""

    result: Any
    symbols: tuple[int, ...]  # the ids of those in the result
    changes: Changes
    following: dict[Hashable, "_Step"] = field(default_factory=dict)
    programs: dict[int, tuple[Program, dict[str, float]]] = field(default_factory=dict)  # by the id of what is returned

    @classmethod
    def of(cls, result: object, changes: Changes) -> "_Step":
        return cls(result, tuple(id(each) for each in tree_leaves(result) if isinstance(each, Symbol)), changes)


@dataclass
class _Tree:
    roots: dict[tuple[str, torch.dtype], _Step] = field(default_factory=dict)
    steps: int = 0

    def root(self, kind: str) -> _Step:
        if self.steps > _STEPS_KEPT:
            self.roots, self.steps = {}, 0
        key = kind, torch.get_default_dtype()
        if (root := self.roots.get(key)) is None:
            inputs = {"score": "float32"} if kind == "score_mod" else {}
            inputs |= dict.fromkeys(INDICES, "int64")
            symbols = tuple(_symbol(Array.scalar(Node("input", dtype, detail=name))) for name, dtype in inputs.items())
            root = self.roots[key] = _Step.of(symbols, {})
        return root


_TREE = _Tree()


def _symbol(array: Array) -> Symbol:
    with torch.inference_mode(False):  # it may serve later calls in any mode
        return Symbol.of(array)


class _Tracer(TorchFunctionMode):
    def __init__(self, root: _Step, needs_derivative: bool) -> None:
        self.step, self._needs_derivative = root, needs_derivative
        self.made = set(root.symbols)
        self.path = [root]  # keeps alive the symbols whose ids are in use
        self.captured: list[Tensor] = []
        self._stand_ins: dict[int, Symbol] = {}

    def __torch_function__(
        self, function: Callable[..., Any], types: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        is_attribute = getattr(function, "__name__", "") == "__get__"
        if (is_attribute or function is Tensor.detach) and type(args[0]) is not Symbol:
            return function(*args)
        if function is torch._C._set_grad_enabled:
            return function(*args)
        if self._needs_derivative and function in (Tensor.detach_, torch.detach_):
            raise Unsupported("the gradient of .detach_()", "use .detach()")
        # Grad mode is off in an autograd.Function's forward, too.
        is_untracked = self._needs_derivative and not torch.is_grad_enabled() and not _is_known(function)
        key = function, is_untracked, self._key(args), self._key(tuple(kwargs.items())) if kwargs else None
        step = self.step.following.get(key)
        if step is None:
            step = self._run(function, args, kwargs or {}, is_untracked)
            if _is_pure(function):
                self.step.following[key] = step
                _TREE.steps += 1
        self._advance(step)
        return list(step.result) if type(step.result) is list else step.result

    def symbol(self, tensor: Tensor) -> Symbol:
        """What stands for a tensor, which is captured if it is not the function's own."""
        if type(tensor) is Symbol:
            if id(tensor) not in self.made:
                raise Unsupported(*ESCAPED)
            return tensor
        if id(tensor) not in self._stand_ins:
            if foreign := not_dense(tensor):
                raise Unsupported(foreign)
            key = tensor.dtype, tensor.shape
            if (step := self.step.following.get(key)) is None:
                array = Array.captured(len(self.captured), tuple(tensor.shape), type_name(tensor.dtype))
                step = self.step.following[key] = _Step.of(_symbol(array), self.step.changes)
                _TREE.steps += 1
            self._advance(step)
            self.captured.append(tensor)
            self._stand_ins[id(tensor)] = step.result
        return self._stand_ins[id(tensor)]

    def _advance(self, step: _Step) -> None:
        self.step = step
        self.path.append(step)
        self.made.update(step.symbols)

    def _key(self, value: Any) -> Hashable:
        """Equal only for arguments that mean the same. 1, 1.0 and True do not, and neither do 0.0 and -0.0."""
        kind: Any = type(value)
        if kind is Symbol and id(value) in self.made:
            return id(value)
        if kind is int or kind in _PLAIN:
            return kind, value
        if isinstance(value, tuple | list):
            return kind, *map(self._key, value)
        if isinstance(value, Tensor):
            return id(self.symbol(value))
        if isinstance(value, float | np.number):
            return kind, repr(value)
        if kind is slice:
            return kind, *map(self._key, (value.start, value.stop, value.step))
        return object()

    def _run(
        self, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any], is_untracked: bool
    ) -> _Step:
        if function in _READERS:
            raise Unsupported(*READS_A_VALUE)
        if getattr(function, "__name__", "") == "__set__":
            raise Unsupported("setting a tensor's attribute")
        args, kwargs = tree_map_only(Tensor, self.symbol, (args, kwargs))
        if function in _FROM_DATA:
            kwargs = {**kwargs, "device": "cpu"}
        lowering = Lowering(self.step.changes, is_untracked)
        with torch.inference_mode(False), torch.no_grad(), torch._C._DisableAutocast(), lowering:
            result = lowering.subscript(*args) if function is Tensor.__getitem__ else function(*args, **kwargs)
        return _Step.of(result, lowering.changes)


def _is_pure(function: Callable[..., Any]) -> bool:
    """torch's own functions are. Anybody else's operator may read state that its arguments do not show."""
    module = getattr(function, "__module__", None) or "torch"
    is_custom = module.startswith("torch._ops.") and module != "torch._ops.aten"
    return _is_known(function) or (module.partition(".")[0] == "torch" and not is_custom)


def _is_known(function: Callable[..., Any]) -> bool:
    """Whether it is another package's operator whose value and derivative are those of one of torch's."""
    return getattr(function, "_qualified_op_name", None) in SAME_AS


def trace(kind: str, function: Callable[..., Tensor], query: Tensor, key: Tensor) -> partial[Tile] | None:
    """A `score_mod` or `mask_mod` in the tile language, or None if it changes nothing."""
    if not callable(function):
        raise ValueError(f"{kind} must be a function, not a {type(function).__name__}")
    root = _TREE.root(kind)
    tracer = _Tracer(root, torch.is_grad_enabled() and (query.requires_grad or key.requires_grad))
    try:
        with tracer:
            returned = function(*root.result)
        if not isinstance(returned, Tensor):
            raise ValueError(f"{kind} must return a tensor, not a {type(returned).__name__}")
        result = tracer.symbol(returned)
        if id(result) not in tracer.step.programs:
            tracer.step.programs[id(result)] = specialise(_returned(kind, array_of(result, tracer.step.changes)))
    except Unsupported as error:
        raise ValueError(f"in {kind}, {error}") from error
    program, numbers = tracer.step.programs[id(result)]
    if kind == "score_mod" and program.has_untracked_score:
        raise ValueError(
            "score_mod uses the score under torch.no_grad() or in an autograd.Function, where a kernel "
            "cannot follow its gradient; write it with plain operations and .detach()"
        )
    if program.is_neutral:
        return None
    sizes = dict(zip(INDICES, (*query.shape[:3], key.shape[2]), strict=True))
    for slot, axis, index in program.direct_indices:
        if (shape := tracer.captured[slot].shape)[axis] < sizes[index]:
            raise ValueError(
                f"{kind} indexes dimension {axis} of a tensor of shape {tuple(shape)} by the {index} index, "
                f"which reaches {sizes[index] - 1}"
            )
    tensors = {name: _argument(kind, tracer.captured[slot], query) for name, slot in program.tensors}
    body: Callable[..., Tile] = program  # `attention` turns the keywords into the kernel's own values
    return partial(body, **tensors, **numbers)


def _returned(kind: str, array: Array) -> Node:
    if array.shape:
        raise ValueError(f"{kind} must return a scalar for each query and key, not the shape {array.shape}")
    if kind == "mask_mod" and array.dtype != "bool":
        raise ValueError(f"mask_mod must return bool, not {array.dtype}")
    return array.at(()).to("float32" if kind == "score_mod" else "bool")


def _argument(kind: str, tensor: Tensor, query: Tensor) -> Tensor | float:
    if tensor.requires_grad and torch.is_grad_enabled():
        raise ValueError(f"{kind} captures a tensor that needs a gradient, which it would not get; use torch.no_grad()")
    if not tensor.numel():
        raise ValueError(f"{kind} reads from an empty tensor, of shape {tuple(tensor.shape)}")
    if tensor.device == query.device:
        return tensor
    if tensor.is_cpu and not tensor.ndim:  # torch lets a scalar on the host join in on any device
        return tensor.item()
    raise ValueError(f"{kind} captures a tensor on {tensor.device}, and query is on {query.device}")
