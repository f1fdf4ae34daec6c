"""The modelled cycles of no shipped inference kernel, and of no benchmarked backward one, may grow by more than 3%.

After tuning, or a change that is worth its cost, record them again: `python -m tests.bench.test_cycles`.
"""

# needs: objects

import json
from pathlib import Path

import pytest

from gfxforge.bench.cases import half_for
from gfxforge.bench.tune import modelled_cycles
from gfxforge.hardware.arch import get_arch
from gfxforge.kernels.attention.backward_specs import Backward
from gfxforge.kernels.attention.tiled import TiledSpec
from gfxforge.kernels.catalogue import release_names, spec_named

RECORD = Path(__file__).parent / "data/cycles.json"
ARCHITECTURES = ["gfx1032", "gfx1100", "gfx1201", "gfx942", "gfx950", "gfx1250"]


def is_watched(spec, arch):
    if isinstance(spec, Backward):
        return spec.dtype is half_for(arch) and spec.head_dim <= 128
    return not spec.parts.training


def cycles_on(name):
    arch = get_arch(name)
    specs = (spec for spec in map(spec_named, release_names(arch)) if isinstance(spec, TiledSpec))
    return {spec.name: round(modelled_cycles(spec, arch), 1) for spec in specs if is_watched(spec, arch)}


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_cycles_have_not_grown(arch):
    recorded, now = json.loads(RECORD.read_text())[arch], cycles_on(arch)
    assert now.keys() == recorded.keys()
    assert {name: (recorded[name], cycles) for name, cycles in now.items() if cycles > 1.03 * recorded[name]} == {}


if __name__ == "__main__":
    RECORD.write_text(json.dumps({arch: cycles_on(arch) for arch in ARCHITECTURES}, indent=1) + "\n")
