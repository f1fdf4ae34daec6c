"""Checks objects before they enter a release, and a release or an architecture on any device afterwards."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Literal, Protocol

from ..compiler.hazards import find_hazards, has_hazards
from ..emulator import Fault
from ..hardware.arch import Arch
from ..kernels.catalogue import release_names, spec_named
from ..kernels.spec import Spec
from ..runtime import Device, open_device
from ..runtime.gpu.driver import DriverError
from ..runtime.manifest import Entry, Verification, as_stored
from ..runtime.objects import Buildable, find_object
from ..runtime.release import DamagedObjectError, Release
from ..toolchain.code_object import CodeObject
from ..toolchain.llvm import disassemble
from .checks import check_object


class VerificationError(Exception):
    """An object failed its check, so it cannot be released."""


class _Check(Protocol):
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


def verification_of(name: str, check: Callable[[bytes, Device], _Check], hsaco: bytes) -> Verification:
    """What a manifest records of an object that passes `check` in the emulator. Any other raises an error."""
    device = open_device(f"emulator:{CodeObject.parse(hsaco).arch}")
    verdict = _judge(name, check, hsaco, device)
    if verdict.status != "passed" or verdict.error is None or verdict.limit is None:
        raise VerificationError(f"{name} failed on {device}: {verdict.detail}")
    return Verification(device.name, verdict.error, verdict.limit)


def verified_entry(spec: Spec, hsaco: bytes, *, file: str | None = None) -> Entry:
    """The manifest entry of a catalogue kernel, once its machine code has met the reference in the emulator."""
    verification = verification_of(spec.name, partial(check_object, spec), hsaco)
    return Entry.describe(
        hsaco, name=spec.name, kind="catalogue", file=file, spec=spec.fields(), verification=verification
    )


def verify_release(release: Release, device: Device, names: list[str] | None = None) -> Iterator[Verdict]:
    """Checks each object against the manifest, and runs those that have a reference."""
    if device.arch.name != release.manifest.arch:
        raise ValueError(f"{release.path} is for {release.manifest.arch}, and {device} is {device.arch}")
    release.require_our_sources()
    entries = [entry for entry in release.manifest.entries if names is None or entry.name in names]
    if absent := set(names or ()) - {entry.name for entry in entries}:
        raise ValueError(f"{release.path} has no kernel {min(absent)!r}")
    return (_verify_entry(release, entry, device) for entry in entries)


def verify_architecture(device: Device, names: list[str] | None = None) -> Iterator[Verdict]:
    """Runs the objects that the device would be given for these kernels, by default all those of its release."""
    for name in default_names(device.arch) if names is None else names:
        spec: Buildable
        check: Callable[[bytes, Device], _Check]
        if name in _texture_names(device.arch):
            from ..kernels.texture import texture_spec

            spec, check = texture_spec(name), partial(_check_texture, name)
        else:
            spec = kernel = spec_named(name)
            check = partial(check_object, kernel)
        yield _judge(name, check, find_object(device.arch, spec), device)


def default_names(arch: Arch) -> list[str]:
    """What the architecture's default release holds."""
    return [*release_names(arch), *_texture_names(arch)]


def _texture_names(arch: Arch) -> tuple[str, ...]:
    from ..kernels.texture import TEXTURE_NAMES

    return tuple(TEXTURE_NAMES) if arch.has("images") else ()


def _check_texture(name: str, hsaco: bytes, device: Device) -> _Check:
    from .ptx_texture import check_texture

    return check_texture(name, hsaco, device)


def _verify_entry(release: Release, entry: Entry, device: Device) -> Verdict:
    try:
        hsaco = release.read_object(entry).data
    except DamagedObjectError as error:
        return Verdict(entry.name, "failed", detail=str(error))
    if entry.kind == "texture":
        return _judge(entry.name, partial(_check_texture, entry.name), hsaco, device)
    if entry.kind != "catalogue":
        return Verdict(entry.name, "intact", detail="not run: its reference is not part of gfxforge")
    spec = spec_named(entry.name)
    if as_stored(spec.fields()) != entry.spec:
        return Verdict(entry.name, "failed", detail="the manifest gives it another spec than the catalogue does")
    return _judge(entry.name, partial(check_object, spec), hsaco, device)


def _judge(name: str, check: Callable[[bytes, Device], _Check], hsaco: bytes, device: Device) -> Verdict:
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
