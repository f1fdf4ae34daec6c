"""Runs traced functions on every query and key of a small grid, with no attention around them."""

from functools import cache
from typing import Annotated

import torch
from torch._dynamo._trace_wrapped_higher_order_op import TransformGetItemToIndex

from gfxforge.compiler import language as gl
from gfxforge.compiler.tile.records import tensor_fields
from gfxforge.ops.flex.tracer import trace
from gfxforge.runtime import open_device

SIDE = 32
BATCH, HEAD = 1, 2
DTYPES = {each.numpy: each for each in (gl.u8, gl.i8, gl.i16, gl.i32, gl.i64, gl.f16, gl.bf16, gl.f32)} | {
    "bool": gl.u8
}
SCORES = torch.randn(SIDE, SIDE, generator=torch.Generator().manual_seed(0)) * 3
_SHAPED = torch.empty(BATCH + 1, HEAD + 1, SIDE, 1)


class Arguments(gl.Record):
    pass


@gl.kernel
def evaluate(scores: gl.Pointer, out: gl.Pointer, args: Arguments, calls: list) -> None:
    layout = gl.Layout(gl.Axis.dealt(SIDE // 2, 1, range(3)), gl.Axis.dealt(8, 2, range(3, 5)), 2)
    query = gl.row_index(layout) + gl.workgroup_index(0) * layout.shape[0]
    key = gl.column_index(layout) + gl.workgroup_index(1) * layout.shape[1]
    place = query * SIDE + key
    inputs = {"score": (scores.of(gl.f32) + place).load(), "query": query, "key": key}
    inputs |= {"batch": gl.full(gl.SCALAR, BATCH, gl.i32), "head": gl.full(query.layout, HEAD, gl.i32)}
    for index, (program, fields) in enumerate(calls):
        result = program(**inputs, **{name: getattr(args, field) for name, field in fields.items()})
        (out.of(gl.f32) + place + index * SIDE * SIDE).store(gl.full(layout, result))


@cache
def device_for(arch):
    """The device, and where its tensors go."""
    return open_device(f"emulator:{arch}"), "cpu"


def lowered(functions, arch="gfx1100", through=lambda program: program):
    """What each score_mod gives, as [function, query, key]. They share a kernel, since compiling takes the time."""
    (device, place), calls, annotations, values, pointers = device_for(arch), [], {}, {}, []
    for function in functions:
        call, fields = trace("score_mod", function, _SHAPED, _SHAPED), {}
        for name, value in call.keywords.items() if call else ():
            field = fields[name] = f"field{len(values)}"
            if isinstance(value, torch.Tensor):
                annotations[field] = Annotated[gl.Tensor, DTYPES[str(value.dtype)[6:]], value.ndim]
                pointers.append(value.to(place))
                values[field] = tensor_fields(value.shape, pointers[-1].stride())
            else:
                annotations[field], values[field] = gl.F32 if isinstance(value, float) else gl.I64, value
        calls.append((through(call.func if call else lambda score, **_: score), fields))
    record = type("Arguments", (Arguments,), {"__annotations__": annotations | {"spare": gl.I32}})
    kernel = device.load(evaluate.compile(device.arch, args=record, calls=calls).binary).kernel("evaluate")
    out = torch.full((len(calls), SIDE, SIDE), 12345.0, device=place)
    packed = record.pack(**values, spare=0)
    kernel.launch((2, SIDE // 8), device.arch.wave_size, [SCORES.to(place), out, *pointers, packed])
    return out.cpu()


def expected(function, scores=SCORES):
    """As PyTorch's eager flex_attention evaluates it."""
    over_keys = torch.vmap(function, (0, None, None, None, 0))
    indices = torch.arange(SIDE)
    with TransformGetItemToIndex():
        result = torch.vmap(over_keys, (0, None, None, 0, None))(
            scores.clone(), torch.tensor(BATCH), torch.tensor(HEAD), indices, indices
        )
    return result.float()


def differences(functions, tolerance=0.0, arch="gfx1100"):
    """The first difference from torch of each named function that has one. The tolerance is relative, above 1e-3."""
    found = {}
    for (name, function), got in zip(functions.items(), lowered(functions.values(), arch), strict=True):
        want = expected(function)
        right = torch.isclose(got, want, rtol=tolerance, atol=tolerance * 1e-3, equal_nan=True)
        if not right.all():
            place = tuple((~right).nonzero()[0].tolist())
            found[name] = f"{got[place].item()!r} for {want[place].item()!r} at {place}"
    return found
