"""Compiles HIP text and loads it on the emulator, with every check on."""

# needs: hiprtc

from functools import cache
from pathlib import Path

from gfxforge.compiler.hip import compile_hip
from gfxforge.emulator import Machine

ARCHS = ("gfx942", "gfx950", "gfx1100", "gfx1201")
DATA = Path(__file__).with_name("data")


@cache
def compiled(file, arch):
    return compile_hip(DATA / file, arch)


def load(result, name, **settings):
    return Machine(result.arch, **settings).load(result.binary).kernel(result.symbol(name))


def line_of(file, marker):
    """The number of the line that ends in the comment `marker`."""
    lines = (DATA / file).read_text().splitlines()
    (number,) = (number for number, line in enumerate(lines, start=1) if line.endswith(f"// {marker}"))
    return number
