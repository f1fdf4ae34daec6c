"""The backward pass into the caller's own tensors, such as the three views of a packed QKV gradient."""

from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from ...kernels.attention.statistics import DELTA, statistics_shape
from ...kernels.spec import HALVES
from ...runtime import Device, select_device
from ..aliasing import Output
from ..launching import PLANS_KEPT, Prepared
from ..tensors import Result, Tensor, View, contiguous_strides
from .backward import BackwardPlan, Gradients, Saved, plan_backward
from .dense import Described, Tables, bind, dense_operands, require_valid_lengths
from .fields import Options

_READ, _WRITTEN = ("d_out", "q", "k", "v", "out"), ("dq", "dk", "dv")
_OTHERS = {name: (*_READ, *_WRITTEN[:index]) for index, name in enumerate(_WRITTEN)}


class _Plan(NamedTuple):
    run: Prepared
    backward: BackwardPlan
    outputs: dict[str, Output]
    statistics: Result


def backward_into(saved: Saved, gradients: Gradients, tables: Tables, chosen: Options) -> Tensor:
    """Fills dq, dk and dv. Gives rowsum(dO ∘ O) as [batch, KV head, row], laid out as the kernels' statistics are.

    The caller has checked the shapes and the types of `d_out`, `out`, `lse` and the gradients.
    """
    device = select_device(None, saved.q)
    given: dict[str, Tensor] = {name: getattr(saved, name) for name in (*_READ, "lse")}
    given |= {name: getattr(gradients, name) for name in _WRITTEN}
    bound = bind(device, given, tables, chosen._replace(parts=chosen.parts._replace(training=True)), None)
    plan = _plan(device, bound.described)
    require_valid_lengths(bound.tables, plan.backward.problem, plan.backward.keys)
    for name, output in plan.outputs.items():
        output.require_apart(given[name], *(given[other] for other in _OTHERS[name]))
    statistics = plan.statistics.new(saved.q)
    plan.run(bound.tensors | {"statistics": statistics})
    return statistics[DELTA]


@lru_cache(PLANS_KEPT)
def _plan(device: Device, described: Described) -> _Plan:
    views = {name: View.of(name, each) for name, each in described.tensors}
    views["q"].dtype(HALVES)
    operands = replace(
        dense_operands(described)[0],
        out=views["out"],
        d_out=views["d_out"],
        lse=views["lse"].with_axes(0, 1, 2),
        gradients={name: views[name] for name in _WRITTEN},
    )
    outputs = {name: Output(views[name], *(views[other] for other in others)) for name, others in _OTHERS.items()}
    plan = plan_backward(device, operands, described.chosen)
    problem, workspaces = plan.problem, {name: size for name, size in plan.workspaces.items() if name != "statistics"}
    rows, packed = problem.tokens * problem.ratio, problem.varlen * problem.sequences
    shape = statistics_shape(problem.entries, problem.kv_heads, rows, packed)
    run = Prepared(device, plan.calls, operands.all(), workspaces)
    return _Plan(run, plan, outputs, Result(shape, contiguous_strides(shape), "float32"))
