"""Checks a release, or the objects that a device would be given."""

from collections.abc import Callable, Iterator
from functools import partial

from ...hardware.arch import Arch
from ...kernels.catalogue import release_names, spec_named
from ...kernels.tiled import TiledSpec
from ...runtime import Device
from ...runtime.compatibility import incompatibility, spec_of
from ...runtime.manifest import Entry, as_stored
from ...runtime.objects import Buildable, find_object, released_tiling
from ...runtime.release import DamagedObjectError, Release
from .checks import check_object
from .gate import Outcome, Verdict, judge


def verify_release(release: Release, device: Device, names: list[str] | None = None) -> Iterator[Verdict]:
    """Checks each object against the manifest, and runs those that we can launch and have a reference for."""
    if device.arch.name != release.manifest.arch:
        raise ValueError(f"{release.path} is for {release.manifest.arch}, and {device} is {device.arch}")
    entries = [entry for entry in release.manifest.entries if names is None or entry.name in names]
    if absent := set(names or ()) - {entry.name for entry in entries}:
        raise ValueError(f"{release.path} has no kernel {min(absent)!r}")
    return (_verify_entry(release, entry, device) for entry in entries)


def verify_architecture(device: Device, names: list[str] | None = None) -> Iterator[Verdict]:
    """Runs the objects that the device would be given for these kernels, by default all those of its release."""
    for name in default_names(device.arch) if names is None else names:
        spec: Buildable
        check: Callable[[bytes, Device], Outcome]
        if name in _texture_names(device.arch):
            from ...kernels.texture import texture_spec

            spec, check = texture_spec(name), partial(_check_texture, name)
        else:
            kernel = spec_named(name)
            if isinstance(kernel, TiledSpec):
                kernel = kernel.resolved(device.arch, released_tiling)
            spec, check = kernel, partial(check_object, kernel)
        yield judge(name, check, find_object(device.arch, spec), device)


def default_names(arch: Arch) -> list[str]:
    """What the architecture's default release holds."""
    return [*release_names(arch), *_texture_names(arch)]


def _texture_names(arch: Arch) -> tuple[str, ...]:
    from ...kernels.texture import TEXTURE_NAMES

    return tuple(TEXTURE_NAMES) if arch.has("images") else ()


def _check_texture(name: str, hsaco: bytes, device: Device) -> Outcome:
    from ..ptx_texture import check_texture

    return check_texture(name, hsaco, device)


def _verify_entry(release: Release, entry: Entry, device: Device) -> Verdict:
    try:
        hsaco = release.read_object(entry).data
    except DamagedObjectError as error:
        return Verdict(entry.name, "failed", detail=str(error))
    is_texture = entry.kind == "texture" and entry.name in _texture_names(device.arch)
    if entry.kind != "catalogue" and not is_texture:
        return Verdict(entry.name, "intact", detail="not run: its reference is not part of gfxforge")
    if entry.name not in entry.kernels:
        return Verdict(entry.name, "failed", detail=f"{entry.file} holds {', '.join(entry.kernels)} instead")
    if cause := incompatibility(entry):
        return Verdict(entry.name, "intact", detail=f"not run: {cause}")
    if is_texture:
        return judge(entry.name, partial(_check_texture, entry.name), hsaco, device)
    spec = spec_of(entry)
    # Another version's spec may have more fields or fewer.
    if any((entry.spec or {}).get(name, value) != value for name, value in as_stored(spec.fields()).items()):
        return Verdict(entry.name, "failed", detail="the manifest gives it another spec than the catalogue does")
    return judge(entry.name, partial(check_object, spec), hsaco, device)
