"""Runs one backward kernel alone. What the forward pass and dQ's kernel would give it comes from the reference."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ....compiler.language import bf16
from ....kernels.attention.backward_specs import Backward, KeyGradients, MaskGradient, QueryGradient, SinksGradient
from ....kernels.attention.mask_blocks import MaskBlocks
from ....kernels.attention.softmax import LARGEST_FOLDED_MAX
from ....kernels.attention.statistics import DELTA, LOG2_SUM, LSE
from ....ops.keywords import parse
from ....ops.launching import Call, Prepared
from ....ops.plans.backward import Saved, Wanted, backward_operands, plan_backward
from ....ops.plans.dense import Tables, bind
from ....ops.tensors import View, signature
from ....runtime import Device
from ...cases import Array, Draws
from ...reference import Floats, Gradients, Reference, widen
from ...reference.compare import GRADIENT_LIMITS, gradient_error, relative, worst
from ...reference.rounding import last_place, smallest_normal, store
from .backward_cases import BackwardCases
from .layouts import backwards
from .means import MEAN_LIMIT
from .result import Check
from .scores import RATIO
from .training import Case, packed_cases

BackwardSpec = Backward | MaskGradient | SinksGradient

# Of the size of an element's terms. No product that makes a table's gradient or a statistic is rounded to 16 bits.
FLOAT32_LIMIT = 2.0**-11
_WRITES = {QueryGradient: ["dq"], KeyGradients: ["dk", "dv"], MaskGradient: ["d_mask"], SinksGradient: ["d_sinks"]}


def check_backward(spec: BackwardSpec, device: Device) -> Iterator[Check]:
    for case in _sink_cases(device) if isinstance(spec, SinksGradient) else BackwardCases(spec, device):
        for tensor in case.tensors:  # some matrix units read subnormal numbers as zero
            tensor[abs(widen(tensor)) < smallest_normal(tensor.dtype)] = 0
        forward, want, names = case.forward(), case.backward(), _WRITES[type(spec)]
        got = _launch(spec, device, case, forward, names)
        for name in names:
            subject, limit = f"{name} of {case.name}", GRADIENT_LIMITS[want.dtype.name]
            yield Check(subject, gradient_error(got[name], want, name), limit)
            yield _check_closely(subject, got[name], want, name, MEAN_LIMIT if case.is_exact else limit / 2)
        if isinstance(spec, QueryGradient):
            yield _check_statistics(case, forward, got["statistics"])


def _check_closely(case: str, got: Array, want: Gradients, name: str, row_limit: float) -> Check:
    """One wrong element hides in a head's norm. So hold each row, or a table's entry, to the size of its terms."""
    exact, terms, wide = want.of(name), want.terms[name], widen(got)
    excess = np.maximum(abs(wide - exact) - last_place(exact, got.dtype) / 2, 0.0)
    if name in ("d_mask", "d_sinks"):
        return Check(f"an entry of {case}", worst(relative(excess, np.sqrt(terms)), wide, exact), FLOAT32_LIMIT)
    gap, size, terms = (x.sum(-1, keepdims=True) for x in (excess**2, exact**2, terms))
    errors = np.sqrt(relative(gap, np.maximum(size, terms))) * (excess == excess.max(-1, keepdims=True))
    return Check(f"a row of {case}", worst(errors, wide, exact), row_limit)


def _launch(spec: BackwardSpec, device: Device, case: Case, forward: Reference, names: list[str]) -> dict[str, Array]:
    """The gradients of those names, and the statistics."""
    options = {**case.options, "kernel": spec} if isinstance(spec, Backward) else case.options
    tables, chosen, _, _ = parse(case.q, options, backward=True)  # type: ignore[arg-type]
    q_starts, kv_starts = case.starts or (None, None)
    tables = (tables or Tables())._replace(q_starts=q_starts, kv_starts=kv_starts)
    padding = np.isnan(widen(case.q[..., :1]))
    out = case.layout(store(np.where(padding, np.nan, forward.out), case.q.dtype))
    if case.needs_no_out:
        out[...] = 0
    lse = backwards(np.where(padding & ("mask" not in case.options), np.nan, forward.lse).astype(np.float32))
    saved = Saved(case.d_out, case.q, case.k, case.v, out, lse, case.d_lse)
    bound = bind(device, saved._asdict(), tables, chosen._replace(parts=chosen.parts._replace(training=True)), None)
    operands, results = backward_operands(bound.described, Wanted("d_mask" in names, "d_sinks" in names))
    made = {name: np.asarray(results[name].new(case.q)) for name in names}
    if isinstance(spec, Backward):
        made = {name: case.layout(array) for name, array in made.items()}
    views = {name: View.of(name, signature(array)) for name, array in made.items()}
    operands = replace(operands, gradients={**operands.gradients, **views})
    plan = plan_backward(device, operands, bound.described.chosen)

    statistics = np.full(plan.workspaces["statistics"] // 4, np.nan, np.float32)
    if not isinstance(spec, QueryGradient):
        _store_statistics(case, _statistics(case, forward, forward.out), statistics)
    calls = _own_calls(spec, plan.calls)
    states = {"states": plan.workspaces["states"]} if len(calls) > 1 else {}
    Prepared(device, calls, workspaces=states)(bound.tensors | made | {"statistics": statistics})
    return made | {"statistics": statistics}


def _own_calls(spec: BackwardSpec, calls: list[Call]) -> list[Call]:
    """Its launch, after the one that finds its mask's blocks."""
    index, own = next((index, call) for index, call in enumerate(calls) if type(call.launch.spec) is type(spec))
    before = [call for call in calls[:index][-1:] if isinstance(call.launch.spec, MaskBlocks)]
    return [*before, own._replace(launch=replace(own.launch, spec=spec))]


def _statistics(case: Case, forward: Reference, out: Floats) -> Floats:
    """[statistic, batch, head, token], as statistics.py describes them."""
    lse, statistics = forward.lse[..., 0], np.empty((3, *case.q.shape[:3]))
    rounded, empty = widen(lse.astype(np.float32)), lse == -np.inf
    delta = (widen(case.d_out) * out).sum(-1) - (0.0 if case.d_lse is None else case.d_lse[..., 0])
    statistics[LSE], statistics[DELTA] = np.where(empty, np.inf, rounded), np.where(empty, 0.0, delta)
    with np.errstate(invalid="ignore"):
        statistics[LOG2_SUM] = np.where(~empty & (abs(rounded) >= LARGEST_FOLDED_MAX), (lse - rounded) / math.log(2), 0)
    return statistics


def _store_statistics(case: Case, statistics: Floats, workspace: Array) -> None:
    """Each sequence's rows are its tokens times a group's heads. A packed one's start at a multiple of 8 of its own."""
    (batch, heads, tokens, _), kv_heads = case.q.shape, case.k.shape[1]
    groups, ratio = (3, batch, kv_heads), heads // kv_heads
    rows = statistics.reshape(*groups, ratio, tokens).swapaxes(3, 4).reshape(*groups, tokens * ratio)
    stored = workspace.reshape(*groups, workspace.size // max(1, math.prod(groups)))
    rooms = np.diff(case.starts[0]) if case.starts else [tokens] * batch
    for sequence, length in enumerate(case.options.get("q_lens", rooms)):
        entry, first = (0, ratio * case.starts[0][sequence]) if case.starts else (sequence, 0)
        place = (first // 8 + sequence - entry) * 8
        stored[:, entry, :, place : place + ratio * length] = rows[:, entry, :, first : first + ratio * length]


def _check_statistics(case: Case, forward: Reference, got: Array) -> Check:
    """Nothing else in the workspace may be written. Over a few keys, D is that of the output before its rounding."""
    out = widen(store(forward.out, case.q.dtype))
    sizes, want, size = np.ones((3, *case.q.shape[:3])), np.full(got.shape, np.nan), np.zeros(got.shape)
    sizes[LSE] = 0.0
    sizes[DELTA] = np.linalg.norm(widen(case.d_out) * out, axis=-1) + (case.d_lse is not None)
    _store_statistics(case, _statistics(case, forward, out), want)
    _store_statistics(case, sizes, size)
    _store_statistics(case, _statistics(case, forward, forward.out), unrounded := want.copy())
    with np.errstate(invalid="ignore"):
        want = np.where(abs(got - unrounded) < abs(got - want), unrounded, want)
        gaps = np.where((got == want) | np.isnan(got) & np.isnan(want), 0.0, abs(got - want))
    return Check(f"the statistics of {case.name}", worst(relative(gaps, size), widen(got), want), FLOAT32_LIMIT)


def _sink_cases(device: Device) -> Iterator[Case]:
    draws, threads = Draws(), SinksGradient().waves(device.arch) * device.arch.wave_size

    def make(name: str, batch: int, kv_heads: int, tokens: int, keys: int) -> Case:
        by_row, by_key = (batch, kv_heads * RATIO, tokens, 8), (batch, kv_heads, keys, 8)
        case = Case.drawn(name, draws, bf16, by_row, by_key)
        return case.given(sinks=draws.normal(None, kv_heads * RATIO))

    for shape in ((4, 2 * RATIO), (2 * RATIO,), (4, 1), (1,)):
        yield make(f"sinks of {shape}", 4, 2, threads + 3, 5).given(
            sinks=backwards(draws.normal(None, *shape)),
            q_lens=backwards(np.array([threads + 3, 0, threads - 1, 7], np.int32 if len(shape) == 1 else np.int64)),
            kv_lens=[5, 5, 4, 0],
            window=(threads - 6, -1),
        )
    yield make("sinks of an empty batch", 0, 1, 1, 1)
    huge = make("sinks under a huge LSE", 2, 1, 5, 3)
    huge.q[...] = 0
    yield huge.given(mask=np.full(1, -(2.0**30), np.float32), sinks=np.full(RATIO, -(2.0**30), np.float32))
    yield from packed_cases(make, draws, RATIO * threads, 1)
