"""Running a bundle's graph, on the CPU or on a device, and comparing the result with its golden tensors."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from .. import reference
from ..reference import Gradients, Reference, widen
from ..reference.compare import GRADIENT_LIMITS, LIMITS, LSE_LIMIT, Miss, gradient_error, lse_error, row_error
from ..reference.rounding import store
from .bundle import Arrays, Bundle
from .graph import Graph
from .nodes import DESCALES, GRADIENTS

CPU = "cpu"
# What is left of terms that cancel further than this depends on the order in which BLAS sums.
_NOISE = 2.0**-24


def attention_keywords(graph: Graph, arrays: Arrays) -> dict[str, Any]:
    """The graph as keywords of `attention`, the reference's or the real one."""
    keywords: dict[str, Any] = {
        "scale": graph.scale,
        "q_lens": arrays.get("seq_len_q"),
        "kv_lens": arrays.get("seq_len_kv"),
        "mask": arrays.get("attn_mask"),
    }
    if arrays.keys() & DESCALES:
        keywords["descale"] = tuple(arrays[role].item() if role in arrays else 1.0 for role in DESCALES)
    alignment = "bottom_right" if graph.bottom_right else "top_left"
    if graph.right == 0:
        return keywords | {"causal": alignment, "window": (graph.left, -1)}
    return keywords | {"diagonal": alignment, "window": (graph.left, graph.right)}


def exact_result(graph: Graph, arrays: Arrays) -> Reference:
    return reference.attention(arrays["q"], arrays["k"], arrays["v"], **attention_keywords(graph, arrays))


def stored_result(graph: Graph, exact: Reference) -> Arrays:
    """What the CPU executor gives: the float64 result, rounded once to each output's type."""
    results = {"o": exact.out, "stats": exact.lse}
    return {role: store(values, graph.tensors[role].dtype) for role, values in results.items() if role in graph.tensors}


def exact_gradients(graph: Graph, arrays: Arrays) -> Gradients:
    inputs = arrays["do"], arrays["q"], arrays["k"], arrays["v"]
    return reference.attention_backward(*inputs, **attention_keywords(graph, arrays))


def stored_gradients(graph: Graph, exact: Gradients) -> Arrays:
    stored = {}
    for role, name in GRADIENTS.items():
        if role in graph.tensors:
            noise = np.abs(exact.of(name)) < _NOISE * np.sqrt(exact.terms[name])
            stored[role] = store(np.where(noise, 0.0, exact.of(name)), graph.tensors[role].dtype)
    return stored


class _KernelFaultError(Exception):
    """The emulator reported a fault in the kernel."""


def _device_result(graph: Graph, arrays: Arrays, device: str) -> Arrays:
    from ...emulator import Fault  # the CPU executor needs neither the emulator nor the kernels
    from ...ops import attention, attention_backward

    inputs = arrays["q"], arrays["k"], arrays["v"]
    keywords: dict[str, Any] = attention_keywords(graph, arrays) | {"device": device}
    try:
        if graph.backward:
            saved = arrays["o"], arrays["stats"].reshape(*arrays["o"].shape[:3], 1)
            gradients = attention_backward(arrays["do"], *inputs, *saved, mask_gradient="dbias" in arrays, **keywords)
            return dict(zip(GRADIENTS, gradients, strict=False))
        if "stats" not in graph.tensors:
            return {"o": attention(*inputs, **keywords)}
        out, lse = attention(*inputs, return_lse=True, **keywords)
    except Fault as fault:
        raise _KernelFaultError(f"the kernel faulted: {fault}") from fault
    return {"o": out, "stats": lse}


@dataclass(frozen=True)
class Comparison:
    tensor: str
    file: str
    miss: Miss
    limit: float

    @property
    def passed(self) -> bool:
        return self.miss.error <= self.limit

    def __str__(self) -> str:
        if self.passed:
            return f"{self.tensor} {self.miss.error:.1e}"
        return f"{self.tensor} ({self.file}) is over its limit of {self.limit:g}: {self.miss}"


@dataclass(frozen=True)
class Verdict:
    bundle: Bundle
    comparisons: list[Comparison] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)  # corrupt files, and faults of the kernel
    refusal: str | None = None  # why it could not be run

    @property
    def state(self) -> str:
        if self.refusal:
            return "refused"
        return "failed" if self.failures or not all(each.passed for each in self.comparisons) else "passed"

    @property
    def detail(self) -> str:
        return self.refusal or "; ".join([*self.failures, *map(str, self.comparisons)])


def check_bundle(bundle: Bundle, device: str = CPU) -> Verdict:
    """Returns errors in the verdict, so that one bad bundle does not hide the rest of a tree."""
    try:
        graph, arrays = bundle.load()
        corruptions = bundle.corruptions(graph)
    except (ValueError, OSError) as error:
        return Verdict(bundle, refusal=str(error))
    try:
        got = None if device == CPU else _device_result(graph, arrays, device)
    except _KernelFaultError as fault:
        return Verdict(bundle, failures=[*corruptions, str(fault)])
    except ValueError as error:
        return Verdict(bundle, refusal=f"{bundle.graph_path} does not run on {device}: {error}")

    # A backward graph's O and LSE are inputs. They must be those of its Q, K and V, so the CPU executor checks them.
    misses = _forward_misses(graph, arrays, None if graph.backward else got)
    if graph.backward:
        misses |= _backward_misses(graph, arrays, got)
    comparisons = [
        Comparison(graph.name(role), bundle.tensor_path(graph.tensors[role].uid).name, miss, limit)
        for role, (miss, limit) in misses.items()
    ]
    return Verdict(bundle, comparisons, corruptions)


def _forward_misses(graph: Graph, arrays: Arrays, got: Arrays | None) -> dict[str, tuple[Miss, float]]:
    """With their limits, by role. The bundle stores no softmax, so each row's scale comes from our reference."""
    exact = exact_result(graph, arrays)
    got = got or stored_result(graph, exact)
    golden = replace(exact, out=widen(arrays["o"]))
    misses = {"o": (row_error(got["o"], golden), max(LIMITS[arrays["o"].dtype.name], LIMITS[got["o"].dtype.name]))}
    if "stats" in arrays:
        golden = replace(golden, lse=widen(arrays["stats"]).reshape(exact.lse.shape))
        misses["stats"] = lse_error(got["stats"], golden), LSE_LIMIT
    return misses


def _backward_misses(graph: Graph, arrays: Arrays, got: Arrays | None) -> dict[str, tuple[Miss, float]]:
    exact = exact_gradients(graph, arrays)
    got = got or stored_gradients(graph, exact)
    golden = replace(exact, values={GRADIENTS[role]: widen(arrays[role]) for role in got})
    limit = GRADIENT_LIMITS[exact.dtype.name]
    return {role: (gradient_error(got[role], golden, GRADIENTS[role]), limit) for role in got}
