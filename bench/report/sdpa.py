"""The steps that time PyTorch's SDPA, with the back end that a program would get."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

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
    q, k, v = (_placed(given[name], place).requires_grad_(isinstance(case, Training)) for name in "qkv")
    backend = SDPBackend(torch._fused_sdp_choice(q, k, v, is_causal=dense.causal))
    note({"by": backend.name.lower()})
    if backend == SDPBackend.MATH and (needed := _MATH_BYTES * q[..., 0].numel() * k.shape[2]) > 3 * room:
        return left_out(f"its math back end would need about {needed / 2**30:.1f} GiB")
    del q, k, v

    def rough_seconds(size: Case) -> float:
        return stopwatch.seconds_of(_call(*_dense(size, arch), place), wait)

    if stopwatch.largest_within(_LONGEST_CALL_SECONDS, scaled_down(case), rough_seconds) != case:
        return left_out(f"a call could take more than {_LONGEST_CALL_SECONDS:g} s")
    size = (replace(case, fp8=False) if isinstance(case, Decoding) else case).unique_bytes
    # For the backward pass, each copy of the math back end's would keep its scores.
    copies = 1 if backend == SDPBackend.MATH else stopwatch.copies_for(size, room)
    calls = [_call(dense, given, place) for _ in range(copies)]
    times = stopwatch.time_in_turn(calls, wait)
    results = (host_array(each.detach().cpu()) for each in calls[times.last]())
    given |= dict(zip(tensors.results_of(dense), results, strict=True))
    return outcome(tensors.spot_check(dense, given), figures_of(times, copies * size))


def _dense(case: Case, arch: Arch) -> tuple[Prefill | Training, tensors.Tensors]:
    """A decode reads a dense bf16 cache, with each KV head's queries as rows. Every back end takes that."""
    if not isinstance(case, Decoding):
        return case, tensors.filled(case, arch)
    rows = {"q": case.heads // case.kv_heads, "k": case.length, "v": case.length}
    given = {
        name: normal(bf16, case.batch, case.kv_heads, count, case.head_dim, seed=seed)
        for seed, (name, count) in enumerate(rows.items())
    }
    return Prefill(case.head_dim, causal=False), given


def _call(case: Prefill | Training, given: tensors.Tensors, place: torch.device) -> Callable[[], Sequence[Tensor]]:
    q, k, v = leaves = [_placed(given[name], place).requires_grad_(isinstance(case, Training)) for name in "qkv"]
    forward = partial(scaled_dot_product_attention, q, k, v, is_causal=case.causal)
    if isinstance(case, Prefill):
        return lambda: [forward()]
    return partial(torch.autograd.grad, forward(), leaves, _placed(given["d_out"], place), retain_graph=True)


def _placed(array: Array, place: torch.device) -> Tensor:
    return torch.from_numpy(array.view(np.int16)).view(getattr(torch, array.dtype.name)).to(place)


def _place(device_name: str) -> torch.device:
    return torch.device("cuda", int(device_name.partition(":")[2]))
