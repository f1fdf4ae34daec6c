"""Runs a Python script for `gfxforge profile`, and finds the source lines of its Triton launches' stalls."""

import runpy
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from unittest.mock import patch

from ..integrations.triton import Launch, emulate
from ..timing import Estimate
from ..toolchain.llvm import Frame, source_frames


def profile_script(
    script: Path, arguments: Sequence[str], arch: str, card: str | None, autotune: str, execute: bool
) -> list[Launch]:
    script.open("rb").close()  # so that a missing file is reported like any other
    with (
        emulate(arch, card=card, autotune=autotune, cuda=True, profile=True, execute=execute) as emulation,
        patch.multiple(sys, argv=[str(script), *arguments], path=[str(script.absolute().parent), *sys.path]),
        redirect_stdout(sys.stderr),  # the report is the output
    ):
        try:
            runpy.run_path(str(script.absolute()), run_name="__main__")
        except SystemExit as end:
            if end.code:
                raise ValueError(f"{script} exited with {end.code!r}") from None
    if not emulation.launches:
        raise ValueError(f"{script} launched no Triton kernel")
    return emulation.launches


def source_lines(hsaco: bytes, estimate: Estimate, top: int) -> dict[int, Frame]:
    """By address. Code that was inlined from another file, such as `tl.sum`, counts as the line that called it."""
    addresses = [stall.address for stall in estimate.stalls[:top]]
    lines = {}
    for address, frames in zip(addresses, source_frames(hsaco, addresses), strict=False):
        if own := next((frame for frame in frames if frame.line and frame.file == frames[-1].file), None):
            lines[address] = own
    return lines
