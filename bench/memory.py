"""The peak memory of a forward and a backward pass, over that of their inputs, outputs and gradients."""

import math
from collections.abc import Iterable, Iterator

import numpy as np

from ..ops.keywords import parse
from ..ops.plans.backward import Saved, Wanted, backward_operands, plan_backward
from ..ops.plans.dense import bind, dense_operands
from ..ops.plans.forward import plan_forward
from ..ops.tensors import Result
from ..runtime import Device
from ..runtime.arrays import Array, numpy_type
from ..runtime.emulated import EmulatorDevice
from .cases import LONG_TRAININGS, Training

_MIB = 1 << 20


def _untouched(result: Result) -> Array:
    """Its pages are never written, so it takes no memory."""
    memory = np.empty(math.prod(result.shape), numpy_type(result.type_name))
    return np.ndarray(result.shape, memory.dtype, memory, 0, [step * memory.itemsize for step in result.strides])


def planned_bytes(case: Training, device: Device) -> int:
    """Adds up the tensors and the workspaces of the plans that the two calls would run. Nothing is launched."""
    shapes = [(case.batch, case.length, heads, case.head_dim) for heads in (case.heads, case.kv_heads)]
    d_out, q, k, v = (np.empty(shapes[side], numpy_type(case.dtype.numpy)).swapaxes(1, 2) for side in (0, 0, 1, 1))
    chosen = parse(q, {"causal": "top_left" if case.causal else None}).chosen
    operands, *results = dense_operands(bind(device, {"q": q, "k": k, "v": v}, None, chosen, None).described)
    out, lse = map(_untouched, results)
    forward = sum(plan_forward(device, operands, chosen).run.workspaces.values())

    chosen = chosen._replace(parts=chosen.parts._replace(training=True))
    described = bind(device, Saved(d_out, q, k, v, out, lse)._asdict(), None, chosen, None).described
    operands, gradients = backward_operands(described, Wanted())
    backward = sum(plan_backward(device, operands, chosen).workspaces.values())
    backward += sum(_untouched(each).nbytes for each in gradients.values())
    return sum(each.nbytes for each in (d_out, q, k, v, out, lse)) + max(forward, backward)


def measure(device: Device, cases: Iterable[Training] = LONG_TRAININGS) -> Iterator[dict[str, object]]:
    """`floor` is Q, K, V, the output and their four gradients."""
    if isinstance(device, EmulatorDevice):
        peak_of, unit = planned_bytes, "MiB, counted from the plans' tensors and workspaces, with no launch"
    else:
        from .backward import peak_bytes  # only a GPU needs torch

        peak_of, unit = peak_bytes, f"MiB, measured by torch's allocator on {device.name}"
    for case in cases:
        peak, floor = peak_of(case, device) / _MIB, case.unique_bytes / _MIB
        name = f"heads {case.heads}/{case.kv_heads}, d{case.head_dim}, {case.length} tokens"
        row = {"case": name, "arch": device.arch.name, "ours": peak, "peer": None, "floor": floor}
        yield {**row, "ratio": peak / floor, "unit": unit}
