"""Keeps the tensors that a program puts on "cuda" in the CPU's memory.

It tracks which side each storage is on, because a move between the two must copy, and any other must not. Otherwise
`x.cuda()` would be `x`, and a kernel that works in place would change its own reference. It is the host's storages
that are marked, since gradients and compiled code make tensors where no hook sees them.
"""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch.overrides import TorchFunctionMode
from torch.utils import _device

_CARD, _CPU = torch.device("cuda", 0), torch.device("cpu")
_ON_HOST = "_gfxforge_on_host"
_Tensor: Any = torch.Tensor
_ON_THE_CARD: dict[object, object] = {
    _Tensor.device.__get__: _CARD,
    _Tensor.is_cuda.__get__: True,
    _Tensor.is_cpu.__get__: False,
    _Tensor.get_device: 0,
}
# On the CPU these sum their weights' gradients in 16 bits, which is too coarse for a reference. A card uses float32.
_SUMMED_IN_FLOAT32 = (torch.nn.functional.layer_norm, torch.layer_norm)


def require_first_device(device: Any) -> None:
    index = torch.device(device).index if isinstance(device, str | torch.device) else device
    if index is not None and int(index) > 0:
        raise ValueError(f"the emulator has one device, so there is no device {device}")


@contextmanager
def placed_on_cpu() -> Iterator[None]:
    run_backward, from_numpy, autocast = torch.autograd._engine_run_backward, torch.from_numpy, torch.autocast.__init__  # type: ignore[attr-defined]

    def backward(*args: Any, **kwargs: Any) -> Any:
        with _Placement():  # a mode is off inside the calls that it handles, and `backward` is one
            return run_backward(*args, **kwargs)

    def autocast_on_cpu(self: Any, device_type: str, dtype: Any = None, *args: Any, **kwargs: Any) -> None:
        if device_type == "cuda":
            device_type, dtype = "cpu", dtype or torch.get_autocast_dtype("cuda")
        autocast(self, device_type, dtype, *args, **kwargs)

    def for_cpu(query: Callable[..., object]) -> Callable[..., object]:
        def answer(device_type: str = "cuda") -> object:
            return query("cpu" if device_type == "cuda" and is_enabled("cpu") else device_type)

        return answer

    is_enabled = torch.is_autocast_enabled
    with ExitStack() as stack:
        for owner, name, replacement in (
            (torch.autograd, "_engine_run_backward", backward),
            (torch, "from_numpy", lambda array: _put_on_host(from_numpy(array))),
            (torch, "Generator", _Generator),
            (torch.autocast, "__init__", autocast_on_cpu),
            (torch, "is_autocast_enabled", for_cpu(is_enabled)),
            (torch, "get_autocast_dtype", for_cpu(torch.get_autocast_dtype)),
        ):
            stack.enter_context(patch.object(owner, name, replacement))
        stack.enter_context(_Placement())
        yield


class _AnyGenerator(type(torch.Generator)):  # type: ignore[misc]
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, torch._C.Generator)


class _Generator(torch.Generator, metaclass=_AnyGenerator):
    def __new__(cls, device: Any = "cpu") -> Any:
        return torch._C.Generator(_CPU if _is_card(device) else device)


class _Placement(TorchFunctionMode):
    def __torch_function__(
        self, func: Any, types: object, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        kwargs = dict(kwargs or {})
        if torch.compiler.is_compiling():
            args, kwargs, _ = _redirected(func, args, kwargs)
            return args[0] if func is _Tensor.cuda else func(*args, **kwargs)
        if func in _ON_THE_CARD:
            # Torch itself is told the truth, since it picks its back ends by the answer.
            if _side(args[0]) == "card" and _caller().partition(".")[0] != "torch":
                return _ON_THE_CARD[func]
            return func(*args, **kwargs)
        if func in (torch.device, torch._C._nn._parse_to):
            return func(*args, **kwargs)
        if func in (_Tensor.record_stream, _Tensor.pin_memory):
            return args[0].clone() if func is _Tensor.pin_memory else None

        tensors = list(_tensors([*args, *kwargs.values()]))
        sides = {_side(tensor) for tensor in tensors}
        args, kwargs, destination = _redirected(func, args, kwargs)
        if func is _Tensor.cuda:
            func, args, kwargs = _Tensor.cpu, args[:1], {"memory_format": kwargs.get("memory_format")}
        is_widened = func in _SUMMED_IN_FLOAT32 and "card" in sides and tensors[0].element_size() == 2
        result = _in_float32(func, args, kwargs).to(tensors[0].dtype) if is_widened else func(*args, **kwargs)
        if destination and tensors and _side(result) not in (None, destination) and _shares(result, tensors[:1]):
            result = result.clone()
        is_factory = not sides and kwargs.get("device") is None and func in _device._device_constructors()
        is_made_on_host = sides == {"host"} or is_factory
        if destination == "host" or (destination is None and is_made_on_host):
            for each in _tensors([result]):
                if not _shares(each, tensors):
                    _put_on_host(each)
        return result


def _in_float32(func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    def widened(value: Any) -> Any:
        return value.float() if isinstance(value, torch.Tensor) else value

    return func(*map(widened, args), **{name: widened(value) for name, value in kwargs.items()})


def _redirected(
    func: Any, args: Sequence[Any], kwargs: dict[str, Any]
) -> tuple[Sequence[Any], dict[str, Any], str | None]:
    """The arguments with the CPU for the card, and the side that they ask for."""
    if kwargs.get("pin_memory"):
        kwargs["pin_memory"] = False
    device = kwargs.get("device")
    if func is _Tensor.cuda:
        require_first_device(args[1] if len(args) > 1 else device)
        return args, kwargs, "card"
    if func is _Tensor.cpu:
        return args, kwargs, "host"
    if func in (_Tensor.to, _Tensor.type_as) and len(args) > 1 and isinstance(args[1], torch.Tensor):
        return args, kwargs, _side(args[1])
    if func is _Tensor.to and len(args) > 1 and isinstance(args[1], str | int | torch.device):
        device = args[1]
        args = (args[0], _CPU if _is_card(device) else device, *args[2:])
    else:
        if device is None and _device.CURRENT_DEVICE is not None and func in _device._device_constructors():
            device = _device.CURRENT_DEVICE
        if _is_card(device):
            kwargs["device"] = _CPU
    if _is_card(device):
        return args, kwargs, "card"
    # Torch's own code names the CPU when it means the device of a tensor that it was given.
    return args, kwargs, "host" if str(device) == "cpu" and not _is_torch_passing_on_a_device() else None


def _is_torch_passing_on_a_device() -> bool:
    return not torch.compiler.is_compiling() and _caller().partition(".")[0] == "torch"


def _caller() -> str:
    """The module that called the function at hand."""
    frame: Any = sys._getframe(1)
    while frame.f_globals.get("__name__") in (__name__, "torch.overrides", _device.__name__):
        frame = frame.f_back
    return str(frame.f_globals.get("__name__"))


def _is_card(device: object) -> bool:
    if isinstance(device, int) or (isinstance(device, str | torch.device) and str(device).startswith("cuda")):
        require_first_device(device)
        return True
    return False


def _tensors(values: Sequence[object]) -> Iterator[torch.Tensor]:
    for value in values:
        for each in value if isinstance(value, list | tuple) else (value,):
            if isinstance(each, torch.Tensor):
                yield each


def _storage(tensor: object) -> torch.UntypedStorage | None:
    with torch._C.DisableTorchFunction():
        if type(tensor) in (torch.Tensor, torch.nn.Parameter):
            assert isinstance(tensor, torch.Tensor)
            if tensor.is_cpu and torch._C._has_storage(tensor):
                return tensor.untyped_storage()
    return None


def _side(tensor: object) -> str | None:
    if (storage := _storage(tensor)) is None:
        return None
    return "host" if hasattr(storage, _ON_HOST) else "card"


def _shares(tensor: torch.Tensor, others: Sequence[torch.Tensor]) -> bool:
    storage = _storage(tensor)
    return any(storage is _storage(other) for other in others)


def _put_on_host(tensor: torch.Tensor) -> torch.Tensor:
    if (storage := _storage(tensor)) is not None:
        setattr(storage, _ON_HOST, True)
    return tensor
