"""Translated PTX in the emulator, against what NVIDIA GPUs computed."""

from functools import cache
from pathlib import Path

import pytest

from gfxforge.compiler.ptx import parse_ptx, read_ptx, translate
from gfxforge.golden.ptx.check import check_recording
from gfxforge.golden.ptx.recording import Recording
from gfxforge.runtime import open_device
from tests.ptx import families, mma

DATA = Path(__file__).parent / "data"
CASES = sorted(f"{path.parent.name}/{path.stem}" for path in DATA.glob("*/*.npz"))
TARGETS = [("gfx1032", 32), ("gfx1101", 32), ("gfx1101", 64), ("gfx1201", 32), ("gfx942", 64)]


@cache
def source(case):
    folder, name = case.split("/")
    if folder == "mma":
        return parse_ptx(mma.ptx(mma.forms(name)), name)
    return parse_ptx(families.ptx(name), name) if folder == "families" else read_ptx(DATA / f"{case}.ptx")


def test_every_case_has_its_recording():
    sources = [*DATA.glob("*/*.ptx"), *DATA.glob("*/*.txt")]
    assert sorted(f"{path.parent.name}/{path.stem}" for path in sources) == CASES


@pytest.mark.parametrize(
    ("case", "arch", "wave"),
    [(case, *target) for case in CASES for target in TARGETS if (case, target[0]) != ("programs/images", "gfx942")]
    + [(f"programs/{name}", arch, None) for name in ("control", "math") for arch in ("gfx906", "gfx1250")],
)
def test_it_matches(case, arch, wave):
    code = translate(source(case), arch, wave_size=wave).binary
    comparison = check_recording(
        Recording.read(DATA / f"{case}.npz"), code, open_device(f"emulator:{arch}"), source=source(case)
    )
    assert comparison.passed, comparison.detail
    assert comparison.values >= 256
