"""Runs another repository's kernel in the emulator, under its own `check_<kernel>` function."""

from argparse import Namespace
from pathlib import Path
from typing import NamedTuple

from ...golden.verify.gate import verification_of
from ...runtime import Device
from ...runtime.objects.manifest import Entry
from .user_kernel import defined_in


class _Outcome(NamedTuple):
    error: float
    limit: float
    detail: str

    @property
    def passed(self) -> bool:
        return self.error <= self.limit  # never for NaN


def verify_with(file: Path, options: Namespace, hsaco: bytes) -> Entry:
    name, check_name = options.kernel, f"check_{options.kernel}"
    user_check = defined_in(file, check_name)

    def check(hsaco: bytes, device: Device) -> _Outcome:
        launches = device.launches
        result = user_check(device.load(hsaco).kernel(name))
        if device.launches == launches:
            raise ValueError(f"{check_name} in {file} never launched the kernel that it was given")
        if not isinstance(result, tuple) or len(result) != 2:
            raise ValueError(f"{check_name} in {file} must return (error, limit), not {result!r}")
        return _Outcome(float(result[0]), float(result[1]), f"as {check_name} measures it")

    verification = verification_of(name, check, hsaco, options.min_coverage)
    return Entry.describe(hsaco, name=name, kind="external", file=options.path, verification=verification)
