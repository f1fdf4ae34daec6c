"""Writes the tables in docs/support.md: `python -m gfxforge.hardware.support docs/support.md`."""

import sys
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from .arch import ARCHITECTURES, FAMILY_SAMPLES, Arch

MARKER = "<!-- Everything below is generated from hardware/architectures.bzl. -->\n"

Columns = Mapping[str, Callable[[Arch], object]]


def _yes(condition: bool) -> str:
    return "yes" if condition else "-"


_CHIP_COLUMNS: Columns = {
    "Architecture": lambda arch: arch.name,
    "Family": lambda arch: arch.family,
    "Typical card": lambda arch: arch.card + (" (integrated)" if arch.integrated else ""),
    "Release": lambda arch: f"`release_{arch}.zip`",
    "Kernels": lambda arch: f"`*_{arch.atom}_*`",
    "Training": lambda arch: "bf16" if arch.has("bf16") else "fp16",
    "Register file": lambda arch: arch.vgpr_file,
}

_FAMILY_COLUMNS: Columns = {
    "Family": lambda arch: arch.family,
    "Tested as": lambda arch: arch.sample,
    "Wave": lambda arch: arch.wave_size,
    "Matrix instruction": lambda arch: arch.matrix,
    "f16 FLOPs per CU and clock": lambda arch: arch.matrix_flops,
    "fp8 conversions": lambda arch: "OCP" if arch.has("fp8_ocp") else "FNUZ" if arch.has("fp8_fnuz") else "-",
    "Transposed LDS reads": lambda arch: _yes(arch.has("transposed_lds")),
    "Asynchronous copies": lambda arch: _yes(arch.has("async_lds")),
    "Textures": lambda arch: _yes(arch.has("images")),
    "LDS per workgroup": lambda arch: f"{arch.lds_bytes // 1024} KiB",
    "Registers per wave": lambda arch: arch.max_vgprs,
}


def _table(columns: Columns, archs: Iterable[Arch]) -> str:
    rows = [list(columns), ["---"] * len(columns), *([str(cell(arch)) for cell in columns.values()] for arch in archs)]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def refreshed(page: str) -> str:
    """The page, with current tables after its marker."""
    prose, marker, _ = page.partition(MARKER)
    if not marker:
        raise ValueError(f"the page lacks the line {MARKER.strip()}")
    chips, families = _table(_CHIP_COLUMNS, ARCHITECTURES.values()), _table(_FAMILY_COLUMNS, FAMILY_SAMPLES)
    return f"{prose}{marker}\n## Architectures\n\n{chips}\n## Families\n\n{families}"


if __name__ == "__main__":
    for path in map(Path, sys.argv[1:]):
        path.write_text(refreshed(path.read_text(encoding="utf-8")), encoding="utf-8")
