"""Finds a kernel's object: in an installed release, then in the disk cache, then by compiling."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from types import MappingProxyType
from typing import Any, Protocol

from ..hardware.arch import Arch
from .device import Device, Kernel
from .installed import find_installed, installed_releases, warn_unusable
from .manifest import as_stored
from .object_cache import cached
from .release import ReleaseError
from .sources import catalogue_digest, compiler_digest, toolchain_versions


class _Compiled(Protocol):
    @property
    def binary(self) -> bytes: ...


class Buildable(Protocol):
    """A hashable spec. With the architecture and the sources, its name and fields must determine the object."""

    @property
    def name(self) -> str: ...

    def fields(self) -> Mapping[str, Any]: ...

    def compile(self, arch: Arch) -> _Compiled: ...


_Key = tuple[Device, Buildable]
_loaded: dict[_Key, Kernel] = {}
_stand_ins: ContextVar[Mapping[_Key, Kernel]] = ContextVar("stand_ins", default=MappingProxyType({}))


def find_kernel(device: Device, spec: Buildable) -> Kernel:
    """The spec's kernel, loaded on the device. Only the first call does more than a look-up."""
    key = device, spec
    if (stand_ins := _stand_ins.get()) and key in stand_ins:
        return stand_ins[key]
    return _loaded.get(key) or _loaded.setdefault(key, device.load(find_object(device.arch, spec)).kernel(spec.name))


def has_stand_ins() -> bool:
    """Whether `using` is in force, so that a kernel found earlier may not be the one to launch."""
    return bool(_stand_ins.get())


@contextmanager
def using(device: Device, spec: Buildable, hsaco: bytes) -> Iterator[Kernel]:
    """Makes `find_kernel` give this object meanwhile, in this thread alone."""
    kernel = device.load(hsaco).kernel(spec.name)
    token = _stand_ins.set({**_stand_ins.get(), (device, spec): kernel})
    try:
        yield kernel
    finally:
        _stand_ins.reset(token)


def find_object(arch: Arch, spec: Buildable) -> bytes:
    """The spec's hsaco, or its PTX for an NVIDIA GPU."""
    return _prebuilt(arch, spec) or _from_release(arch, spec) or _from_cache(arch, spec)


def _prebuilt(arch: Arch, spec: Buildable) -> bytes | None:
    """What a build system has made from these very sources, and vouches for."""
    for folder in filter(None, os.environ.get("GFXFORGE_OBJECTS", "").split(os.pathsep)):
        if (path := Path(folder, arch.name, f"{spec.name}.hsaco")).is_file():
            return path.read_bytes()
    return None


def _from_release(arch: Arch, spec: Buildable) -> bytes | None:
    releases = list(installed_releases(arch))
    if not releases:
        return None
    wanted = spec.name, as_stored(spec.fields()), catalogue_digest()
    found = find_installed(arch, lambda entry: (entry.name, entry.spec, entry.sources) == wanted)
    if found is None:
        try:
            for release in releases:
                if any(entry.name == spec.name for entry in release.manifest.entries):
                    release.require_our_sources()
        except ReleaseError as error:
            warn_unusable(error)
    return found


def _from_cache(arch: Arch, spec: Buildable) -> bytes:
    if not type(spec).__module__.startswith(f"{__name__.partition('.')[0]}."):
        # We cannot know every file that someone else's kernel is made from, and a stale object gives wrong numbers.
        return spec.compile(arch).binary
    key = {
        "name": spec.name,
        "spec": dict(spec.fields()),
        "arch": arch.name,
        "sources": compiler_digest(),
        "toolchain": toolchain_versions(),
    }
    return cached(key, lambda: spec.compile(arch).binary)
