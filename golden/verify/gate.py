"""Judges one object: before it enters a release, or on any device afterwards."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal, Protocol

from ...compiler.hazards import find_hazards, has_hazards
from ...emulator import Fault
from ...kernels.spec import Spec
from ...runtime import Device, open_device
from ...runtime.gpu.driver import DriverError
from ...runtime.manifest import Entry, Verification
from ...toolchain.code_object import CodeObject
from ...toolchain.llvm import disassemble
from .checks import check_object


class VerificationError(Exception):
    """An object failed its check, so it cannot be released."""


class Outcome(Protocol):
    @property
    def error(self) -> float: ...

    @property
    def limit(self) -> float: ...

    @property
    def passed(self) -> bool: ...

    @property
    def detail(self) -> str: ...


@dataclass(frozen=True)
class Verdict:
    """How one object fared. `intact` says that its bytes are the manifest's, and that we have no way to run it."""

    name: str
    status: Literal["passed", "failed", "intact"]
    error: float | None = None
    limit: float | None = None
    detail: str = ""


def verification_of(name: str, check: Callable[[bytes, Device], Outcome], hsaco: bytes) -> Verification:
    """What a manifest records of an object that passes `check` in the emulator. Any other raises an error."""
    device = open_device(f"emulator:{CodeObject.parse(hsaco).arch}")
    verdict = judge(name, check, hsaco, device)
    if verdict.status != "passed" or verdict.error is None or verdict.limit is None:
        raise VerificationError(f"{name} failed on {device}: {verdict.detail}")
    return Verification(device.name, verdict.error, verdict.limit)


def verified_entry(spec: Spec, hsaco: bytes, *, file: str | None = None) -> Entry:
    """The manifest entry of a catalogue kernel, once its machine code has met the reference in the emulator."""
    verification = verification_of(spec.name, partial(check_object, spec), hsaco)
    return Entry.describe(
        hsaco, name=spec.name, kind="catalogue", file=file, spec=spec.fields(), verification=verification
    )


def judge(name: str, check: Callable[[bytes, Device], Outcome], hsaco: bytes, device: Device) -> Verdict:
    # The emulator is blind to hazards. A GPU is not, and may have no disassembler.
    emulated = device.name.startswith("emulator:")
    if emulated and has_hazards(device.arch) and (hazards := find_hazards(disassemble(hsaco))):
        return Verdict(name, "failed", detail=f"a hazard is not padded: {hazards[0]}")
    try:
        result = check(hsaco, device)
    except (Fault, DriverError) as fault:
        return Verdict(name, "failed", detail=str(fault))
    error, limit = float(result.error), float(result.limit)
    if result.passed:
        return Verdict(name, "passed", error, limit)
    return Verdict(name, "failed", error, limit, f"an error of {error:.3g} against {limit:.3g}: {result.detail}")
