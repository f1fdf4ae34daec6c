"""The steps that run gfxforge's own kernels and its simulator. Each runs in a worker."""

import hashlib
import math
from collections.abc import Mapping, Sequence
from functools import partial

from ... import ops
from ...emulator import Fault
from ...golden.verify.checks import Check
from ...golden.verify.gate import judge
from ...golden.verify.release import architecture_subjects
from ...hardware.arch import get_arch
from ...runtime import Device, open_device
from ...runtime.gpu.device import GpuDevice
from ...runtime.gpu.driver import DriverError
from ...toolchain import host
from .. import contenders, stopwatch, tensors
from ..capture import Deferred, defer
from ..cases import Case, Training, reported_cases, scaled_down
from ..resident import Resident
from . import prediction
from .privacy import scrubbed
from .records import Gpu, Shape
from .worker import Fields, Note

_LONGEST_CALL_SECONDS = 0.1  # a display's watchdog resets the GPU after 2
_NO_MEMORY = "the GPU has too little free memory"


class _BadObjectError(Exception):
    """A case needs an object that did not pass."""


def verify(note: Note, device_name: str, name: str) -> Fields:
    device = open_device(device_name)
    (subject,) = architecture_subjects(device.arch, [name])
    note({"sha256": hashlib.sha256(subject.hsaco).hexdigest(), "kind": _kind(device)})
    verdict = judge(*subject, device)
    if verdict.fault == "out_of_memory":
        return left_out(_NO_MEMORY)
    status = "faulted" if verdict.fault else "left_out" if verdict.status == "intact" else verdict.status
    return {
        "status": status,
        "detail": scrubbed(verdict.detail),
        "error": _finite(verdict.error),
        "limit": verdict.limit,
    }


def time(note: Note, device_name: str, name: str, gpu: Gpu, bad: Mapping[str, str]) -> Fields:
    """The emulator has no clock. It runs and checks the smallest size."""
    device = open_device(device_name)
    sizes = [case for case in scaled_down(reported_cases(device.arch)[name]) if case.unique_bytes <= room_on(gpu)]
    if not sizes:
        return left_out("its smallest size does not fit in memory")
    try:
        if isinstance(device, GpuDevice):
            with device.context.current():
                return _measured(note, device, name, sizes, room_on(gpu), bad)
        given, launches = _prepared(note, device, sizes[0], bad)
        _run(launches)
        return outcome(tensors.spot_check(sizes[0], given), {"detail": "the emulator has no clock"})
    except _BadObjectError as error:
        return left_out(str(error))
    except (Fault, DriverError) as error:
        if error.kind == "out_of_memory":
            return left_out(_NO_MEMORY)
        return {"status": "faulted", "detail": scrubbed(str(error))}


def simulate(note: Note, gpu: Gpu, name: str, shape: Shape) -> Fields:
    arch, card = get_arch(gpu.arch), prediction.owners_card(gpu)
    case = prediction.case_of(name, shape, arch)
    assert case
    launches = prediction.todays_launches(case, arch)
    note({"kind": "simulated", "shape": shape, "launches": prediction.described(launches)})
    return {
        "status": "passed",
        "microseconds": [prediction.microseconds_on(card, launches)],
        "by": prediction.model_name(card),
    }


def room_on(gpu: Gpu) -> int:
    """For a case's tensors. The host holds them too, and on an APU that is the same memory."""
    return min(host.memory_bytes() // 8, (gpu.memory_bytes or 1 << 30) // 4)


def left_out(why: str) -> Fields:
    return {"status": "left_out", "detail": why}


def outcome(check: Check, figures: Fields) -> Fields:
    """A wrong result keeps no time."""
    found = figures | {"status": "passed"} if check.passed else {"status": "failed", "detail": str(check.miss)}
    return found | {"error": _finite(check.error), "limit": check.limit}


def figures_of(times: stopwatch.Times, rotated_bytes: int) -> Fields:
    return {
        "microseconds": times.total,
        "host_microseconds": times.host,
        "calls": times.calls,
        "rotated_bytes": rotated_bytes,
    }


def _measured(
    note: Note, device: GpuDevice, name: str, sizes: Sequence[Case], room: int, bad: Mapping[str, str]
) -> Fields:
    def rough_seconds(case: Case) -> float:
        call = Resident(device, _prepared(note, device, case, bad)[1])
        return stopwatch.seconds_of(call, call.wait)

    case = stopwatch.largest_within(_LONGEST_CALL_SECONDS, sizes, rough_seconds)
    given, launches = _prepared(note, device, case, bad)
    calls = [Resident(device, launches) for _ in range(stopwatch.copies_for(case.unique_bytes, room))]
    times = stopwatch.time_in_turn(calls, calls[0].wait)
    calls[times.last].fetch(*(given[result] for result in tensors.results_of(case)))
    figures = figures_of(times, len(calls) * case.unique_bytes)
    if case != reported_cases(device.arch)[name]:
        cause = "to fit in memory" if case == sizes[-1] else f"to keep a call under {_LONGEST_CALL_SECONDS:g} s"
        figures["detail"] = f"scaled down {cause}"
    return outcome(tensors.spot_check(case, given), figures)


def _prepared(note: Note, device: Device, case: Case, bad: Mapping[str, str]) -> tuple[tensors.Tensors, list[Deferred]]:
    def announced(launches: list[Deferred]) -> list[Deferred]:
        for name in (launch.kernel.name for launch in launches if launch.kernel.name in bad):
            raise _BadObjectError(f"it needs {name}, whose verification ended as {bad[name]}")
        note(
            {
                "kind": _kind(device),
                "shape": prediction.shape_of(case, device.arch),
                "launches": prediction.described(launches),
            }
        )
        return launches

    def forward(place: Device) -> None:
        assert isinstance(case, Training)
        q, k, v = (given[name] for name in "qkv")
        given["out"], given["lse"] = ops.attention(q, k, v, **tensors.causal_of(case), return_lse=True, device=place)

    given = tensors.filled(case, device.arch)
    if isinstance(case, Training):
        _run(announced(defer(device, forward)))
    return given, announced(defer(device, partial(contenders.ours(case, device.arch).run, given)))


def _run(launches: Sequence[Deferred]) -> None:
    for launch in launches:
        launch.kernel.launch(launch.grid, launch.block, launch.args, launch.shared_bytes)


def _kind(device: Device) -> str:
    return "measured" if isinstance(device, GpuDevice) else "emulated"


def _finite(error: float | None) -> float | None:
    return error if error is not None and math.isfinite(error) and error < 1e300 else None
