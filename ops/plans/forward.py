"""Plans the forward pass, for any lengths, storage, mask and score: the one way to the forward kernels."""

import math
from dataclasses import replace
from typing import NamedTuple

from ...compiler.language import Divisor
from ...compiler.tile.records import tensor_fields
from ...kernels.attention.backward_specs import Backward
from ...kernels.attention.combine import RUN, CombineArgs, columns_per_wave
from ...kernels.attention.dispatch import Choice, choose, row_blocks
from ...kernels.attention.epilogue import partials_shape
from ...kernels.attention.problem import Problem
from ...kernels.attention.specs import forward_record
from ...runtime import Device
from ...runtime.objects.lookup import released_tiling
from ..launching import Call, Prepared
from ..tensors import contiguous_strides
from .fields import Options, attention_fields, length_fields, problem_of, schedule_fields
from .masks import plan_masks
from .operands import Operands, fields_of

__all__ = ["Options", "Plan", "plan_forward"]

_TALLEST_GRID = 65535


class Plan(NamedTuple):
    run: Prepared  # takes the operands by name
    problem: Problem
    keys: int  # the most that a sequence has room for


def plan_forward(device: Device, operands: Operands, chosen: Options) -> Plan:
    if isinstance(chosen.kernel, Backward):
        raise ValueError(f"{chosen.kernel.name} is a kernel of the backward pass")
    problem, keys = problem_of(operands, chosen)
    choice = choose(problem, device.arch, chosen.kernel, chosen.tuning, chosen.splits, released_tiling)
    masks = plan_masks(device, operands, problem, keys, choice.spec)
    shape = partials_shape(problem.output_rows, choice.splits, problem.head_dim_v)
    partials = tensor_fields(shape, contiguous_strides(shape)) if choice.splits > 1 else fields_of(None, 3)
    fields = attention_fields(operands, chosen, problem, keys, choice.spec.shape.half, masks.fields, partials)
    calls = [*masks.calls, *_forward_calls(device, problem, choice, fields | operands.captured_fields(problem.parts))]
    workspaces = {"states": masks.state_bytes} if masks.calls else {}
    if choice.splits > 1:
        columns = columns_per_wave(problem.output_rows, problem.head_dim_v, device.arch)
        packed = CombineArgs.pack(
            out=fields_of(operands.out, 4),
            lse=fields_of(operands.lse, 3),
            partials=partials,
            lengths=length_fields(operands, chosen, problem, keys),
            is_packed=problem.parts.packed,
            heads=Divisor.of(problem.heads),
            tokens=Divisor.of(max(problem.tokens, 1)),
            lanes_across=Divisor.of(columns // RUN),
        )
        calls.append(Call(choice.launches[1], {"args": packed}))
        workspaces["partials"] = 4 * math.prod(shape)
    run = Prepared(device, calls if problem.sequences and problem.tokens else [], operands.all(), workspaces)
    return Plan(run, problem, keys)


def _forward_calls(device: Device, problem: Problem, choice: Choice, fields: dict[str, object]) -> list[Call]:
    main, blocks = choice.launches[0], row_blocks(problem, choice.spec.tiling_on(device.arch))
    record, (x, y, z) = problem.parts.extended(forward_record(problem.parts)), main.grid
    fields = fields | {"splits": Divisor.of(choice.splits)}
    return [
        Call(
            replace(main, grid=(x, min(_TALLEST_GRID, y - first), z)),
            {"args": record.pack(**fields, schedule=schedule_fields(problem, device.arch, blocks, first))},
        )
        for first in range(0, y, _TALLEST_GRID)
    ]
