"""Makes the recordings again, on a machine with an SM 9.0 GPU: `python -m tests.ptx.record FOLDER [NAME...]`.

Each case goes through `gfxforge ptx-record`. FOLDER is laid out like the checkout, so `.` replaces the recordings.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np

from gfxforge.cli.main import main
from tests.ptx import families, mma, programs

ROOT = Path(__file__).parents[2]
DATA = Path("tests/ptx/data")


def cases():
    """The PTX, the arrays and launches, and the recording's place in the checkout."""
    for family in families.FAMILIES:
        yield families.ptx(family), families.launch(family), DATA / "families" / f"{family}.npz"
    for group in mma.GROUPS:
        yield mma.ptx(mma.forms(group)), mma.launch(mma.forms(group)), DATA / "mma" / f"{group}.npz"
    for name, program in programs.PROGRAMS.items():
        path = DATA / "programs" / f"{name}.ptx"
        yield (ROOT / path).read_text(), program(), path.with_suffix(".npz")
    yield (ROOT / "kernels/texture/passes.ptx").read_text(), programs.texture_family(), Path("golden/ptx/texture.npz")


def record(text, arrays, launches, output):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for key, array in arrays.items():
            np.save(folder / f"{key}.npy", array)
        description = {"arrays": {key: {"file": f"{key}.npy"} for key in arrays}, "launches": launches}
        (folder / "launches.json").write_text(json.dumps(description))
        (folder / "case.ptx").write_text(text)
        output.parent.mkdir(parents=True, exist_ok=True)
        return main(["ptx-record", f"{folder}/case.ptx", "--launches", f"{folder}/launches.json", "-o", str(output)])


if __name__ == "__main__":
    target, *names = sys.argv[1:]
    chosen = [case for case in cases() if not names or case[2].stem in names]
    statuses = [record(text, *launch, Path(target, path)) for text, launch, path in chosen]
    if not names or "image_filters" in names:
        example, output = ROOT / "examples/ptx/image_filters", Path(target, "examples/ptx/image_filters.npz")
        output.parent.mkdir(parents=True, exist_ok=True)
        statuses.append(main(["ptx-record", f"{example}.ptx", "--launches", f"{example}.json", "-o", str(output)]))
    sys.exit(max(statuses))
