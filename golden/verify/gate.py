"""Verifies one object: before it enters a release, or on any device afterwards."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, Protocol

from ...compiler.targets.hazards import find_hazards, has_hazards
from ...emulator import Fault
from ...kernels.spec import Spec
from ...runtime import Device, open_device
from ...runtime.device import UnsupportedError
from ...runtime.emulated import EmulatorDevice
from ...runtime.gpu.driver import DriverError
from ...runtime.objects.manifest import Entry, Verification
from ...toolchain.code_object import CodeObject
from ...toolchain.llvm import disassemble
from .checks import check_object

MIN_COVERAGE = 0.98  # of gfxforge's own kernels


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


Checker = Callable[[bytes, Device], Outcome]


@dataclass(frozen=True)
class Verdict:
    """The result for one object. `intact` means that its bytes match the manifest, but that we cannot run it."""

    name: str
    status: Literal["passed", "failed", "intact"]
    error: float | None = None
    limit: float | None = None
    detail: str = ""
    coverage: float | None = None  # the share of its instructions that ran; only the emulator can tell
    fault: str | None = None  # the kind of `Fault` or `DriverError` that stopped it

    def held_to(self, min_coverage: float) -> "Verdict":
        if self.status != "passed" or self.coverage is None or self.coverage >= min_coverage:
            return self
        detail = f"only {self.coverage:.2%} of its instructions ran, and {min_coverage:.2%} must"
        return replace(self, status="failed", detail=detail)


def verification_of(name: str, check: Checker, hsaco: bytes, min_coverage: float) -> Verification:
    """What a manifest records of an object that passes `check` in the emulator. Any other raises an error."""
    device = open_device(f"emulator:{CodeObject.parse(hsaco).arch}")
    verdict = judge(name, check, hsaco, device).held_to(min_coverage)
    if verdict.status != "passed" or verdict.error is None or verdict.limit is None:
        raise VerificationError(f"{name} failed on {device}: {verdict.detail}")
    return Verification(device.name, verdict.error, verdict.limit, verdict.coverage)


def verified_entry(spec: Spec, hsaco: bytes, *, file: str | None = None) -> Entry:
    """The manifest entry of a catalogue kernel, after it has matched the reference in the emulator."""
    verification = verification_of(spec.name, partial(check_object, spec), hsaco, MIN_COVERAGE)
    return Entry.of_kernel(spec, hsaco, verification, file=file)


def judge(name: str, check: Checker, hsaco: bytes, device: Device) -> Verdict:
    # The emulator does not model hazards, so check them statically. A real GPU's host may lack a disassembler.
    machine = device.machine if isinstance(device, EmulatorDevice) else None
    if machine and has_hazards(device.arch):
        for hazard in find_hazards(disassemble(hsaco), device.arch, CodeObject.parse(hsaco).kernels.values()):
            return Verdict(name, "failed", detail=f"a hazard is not padded: {hazard}")
    try:
        with machine.coverage(hsaco) if machine else nullcontext() as coverage:
            result = check(hsaco, device)
    except UnsupportedError as refusal:
        return Verdict(name, "intact", detail=f"not run: {refusal}")
    except (Fault, DriverError) as fault:
        return Verdict(name, "failed", detail=str(fault), fault=fault.kind)
    error, limit, share = float(result.error), float(result.limit), coverage.share if coverage else None
    if result.passed:
        return Verdict(name, "passed", error, limit, coverage=share)
    detail = f"an error of {error:.3g} against {limit:.3g}: {result.detail}"
    return Verdict(name, "failed", error, limit, detail, share)
