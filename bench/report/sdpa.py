"""The steps that time PyTorch's SDPA, with the back end that a program would get."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend
from torch.nn.functional import scaled_dot_product_attention

from ...compiler.ir.dtypes import bf16
from ...hardware.arch import Arch
from ...runtime import open_device
from ...runtime.arrays import Array, host_array
from .. import stopwatch, tensors
from ..calls import normal
from ..cases import Case, Decoding, Prefill, Training, scaled_down
from . import prediction
from .privacy import scrubbed
from .records import Gpu, Shape
from .steps import figures_of, left_out, outcome, room_on
from .worker import Fields, Note

_LONGEST_CALL_SECONDS = 1.0
_MATH_BYTES = 16  # for each score: the math back end keeps a few float32 copies


def start(note: Note, device_name: str) -> Fields:
    """Whether this torch can run anything on the GPU, which is then not found out again for each case."""
    note({"by": scrubbed(torch.__version__)[:200]})
    if not torch.cuda.is_available() or bool(torch.version.hip) != device_name.startswith("hip"):
        return left_out("this build of torch does not drive the GPU")
    if (total := torch.ones(4, device=_place(device_name)).sum().item()) != 4:
        return {"status": "failed", "detail": f"four ones add up to {total}"}
    return {"status": "passed"}


def time(note: Note, device_name: str, gpu: Gpu, name: str, shape: Shape) -> Fields:
    arch, place = open_device(device_name).arch, _place(device_name)
    case = prediction.case_of(name, shape, arch)
    assert case
    note({"kind": "measured", "shape": shape})
    try:
        return measure(note, case, arch, place, partial(torch.cuda.synchronize, place), room_on(gpu))
    except torch.OutOfMemoryError:
        return left_out("torch ran out of memory")


def measure(note: Note, case: Case, arch: Arch, place: torch.device, wait: stopwatch.Call, room: int) -> Fields:
    dense, given = _dense(case, arch)
    backend = _backend(case, *_leaves(case, given, place))
    note({"by": backend.name.lower()})
    needed = _MATH_BYTES * given["q"][..., 0].size * case.length
    if backend == SDPBackend.MATH and needed > 3 * room:
        return left_out(f"its math back end would need about {needed / 2**30:.1f} GiB")

    def rough_seconds(size: Case) -> float:
        return stopwatch.seconds_of(_call(size, _dense(size, arch)[1], place), wait)

    if stopwatch.largest_within(_LONGEST_CALL_SECONDS, scaled_down(case), rough_seconds) != case:
        return left_out(f"a call could take more than {_LONGEST_CALL_SECONDS:g} s")
    size = (replace(case, fp8=False) if isinstance(case, Decoding) else case).unique_bytes
    # For the backward pass, each copy of the math back end's would keep its scores.
    copies = 1 if backend == SDPBackend.MATH else stopwatch.copies_for(size, room)
    calls = [_call(case, given, place) for _ in range(copies)]
    times = stopwatch.time_in_turn(calls, wait)
    results = (host_array(each.detach().cpu()).reshape(given["q"].shape) for each in calls[times.last]())
    given |= dict(zip(tensors.results_of(dense), results, strict=True))
    return outcome(tensors.spot_check(dense, given), figures_of(times, copies * size))


def _dense(case: Case, arch: Arch) -> tuple[Prefill | Training, tensors.Tensors]:
    """A decode reads a dense bf16 cache, with each KV head's queries as rows."""
    if not isinstance(case, Decoding):
        return case, tensors.filled(case, arch)
    rows = {"q": case.heads // case.kv_heads, "k": case.length, "v": case.length}
    given = {
        name: normal(bf16, case.batch, case.kv_heads, count, case.head_dim, seed=seed)
        for seed, (name, count) in enumerate(rows.items())
    }
    return Prefill(case.head_dim, causal=False), given


def _leaves(case: Case, given: tensors.Tensors, place: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """A decode has grouped heads if a fused back end takes those. As rows, cuDNN's is over three times slower."""
    q, k, v = (_placed(given[name], place).requires_grad_(isinstance(case, Training)) for name in "qkv")
    if isinstance(case, Decoding):
        grouped = q.view(case.batch, case.heads, 1, case.head_dim)
        q = q if _backend(case, grouped, k, v) == SDPBackend.MATH else grouped
    return q, k, v


def _options(case: Case, q: Tensor, k: Tensor) -> dict[str, Any]:
    return {"is_causal": not isinstance(case, Decoding) and case.causal, "enable_gqa": q.shape[1] != k.shape[1]}


def _backend(case: Case, q: Tensor, k: Tensor, v: Tensor) -> SDPBackend:
    return SDPBackend(torch._fused_sdp_choice(q, k, v, **_options(case, q, k)))


def _call(case: Case, given: tensors.Tensors, place: torch.device) -> Callable[[], Sequence[Tensor]]:
    q, k, v = _leaves(case, given, place)
    forward = partial(scaled_dot_product_attention, q, k, v, **_options(case, q, k))
    if not isinstance(case, Training):
        return lambda: [forward()]
    return partial(torch.autograd.grad, forward(), (q, k, v), _placed(given["d_out"], place), retain_graph=True)


def _placed(array: Array, place: torch.device) -> Tensor:
    return torch.from_numpy(array.view(np.int16)).view(getattr(torch, array.dtype.name)).to(place)


def _place(device_name: str) -> torch.device:
    return torch.device("cuda", int(device_name.partition(":")[2]))
