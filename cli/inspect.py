"""`gfxforge inspect`."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated

import typer

from ..hardware.arch import ARCHITECTURES, Arch
from ..toolchain.code_object import CodeObject, KernelInfo
from ..toolchain.inspection import Occupancy, instruction_mix, kernel_lines, occupancy
from ..toolchain.llvm import Line, disassemble
from .common import AsJson, new_app, print_json, print_lines, print_table

app = new_app()

_FIELDS = (
    "name",
    "wave_size",
    "vgprs",
    "agprs",
    "sgprs",
    "vgpr_spills",
    "sgpr_spills",
    "lds_bytes",
    "scratch_bytes",
    "kernarg_bytes",
    "max_workgroup_size",
    "required_workgroup_size",
)


@app.command()
def inspect(
    file: Annotated[Path, typer.Argument(help="A code object from any compiler.")],
    shared_bytes: Annotated[int, typer.Option(min=0, help="Dynamic LDS of a launch, which no object records.")] = 0,
    lanes: Annotated[int | None, typer.Option(min=1, help="Lanes in a workgroup; by default the most allowed.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show an hsaco's registers, occupancy, LDS and instruction mix."""
    code = CodeObject.read(file)
    lines = disassemble(code.data)
    arch = ARCHITECTURES.get(code.arch)
    reports = [
        _report(kernel, kernel_lines(kernel, lines), arch, lanes, shared_bytes) for kernel in code.kernels.values()
    ]
    if as_json:
        kernels = [report.to_json() for report in reports]
        print_json({"arch": code.arch, "target": code.target, "version": code.version, "kernels": kernels})
        return
    print_lines(f"{file}: {code.target}, code object version {code.version}, {len(code.data)} bytes")
    for report in reports:
        print_lines("", report.kernel.name)
        print_table(_rows(report, arch, shared_bytes), indent="  ")


@dataclass(frozen=True)
class _Report:
    kernel: KernelInfo
    occupancy: Occupancy | None  # None for an architecture that is not in our table
    instructions: int
    mix: dict[str, dict[str, int]]
    hazards: list[str]

    def to_json(self) -> dict[str, object]:
        return {field: getattr(self.kernel, field) for field in _FIELDS} | {
            "arguments": [arg._asdict() for arg in self.kernel.explicit_args],
            "occupancy": self.occupancy and asdict(self.occupancy),
            "instructions": self.instructions,
            "mix": self.mix,
            "hazards": self.hazards,
        }


def _report(
    kernel: KernelInfo, lines: Sequence[Line], arch: Arch | None, lanes: int | None, shared_bytes: int
) -> _Report:
    from ..compiler.targets.hazards import find_hazards

    fit = occupancy(kernel, arch, lanes=lanes, shared_bytes=shared_bytes) if arch else None
    hazards = [str(hazard) for hazard in find_hazards(lines, arch, [kernel])] if arch else []
    return _Report(kernel, fit, len(lines), instruction_mix(lines), hazards)


def _rows(report: _Report, arch: Arch | None, shared_bytes: int) -> list[tuple[str, str]]:
    kernel = report.kernel
    required = kernel.required_workgroup_size
    block = " x ".join(map(str, required)) if required else f"up to {kernel.max_workgroup_size}"
    fit = "unknown: the architecture is not in our table"
    if arch and report.occupancy:
        waves, limit = report.occupancy.waves_per_simd, report.occupancy.limited_by
        fit = f"{waves:g} of {arch.max_waves_per_simd} waves a SIMD, limited by {limit} (calculated)"
    accumulators = f" (with {kernel.agprs} AGPRs)" if kernel.agprs else ""
    spills = f"{kernel.vgpr_spills} VGPRs, {kernel.sgpr_spills} SGPRs"
    rows = [
        ("Workgroup", f"{block} lanes, in waves of {kernel.wave_size}"),
        ("Registers", f"{kernel.vgprs} VGPRs{accumulators}, {kernel.sgprs} SGPRs"),
        ("Spills", f"{spills}; {kernel.scratch_bytes} bytes of scratch"),
        ("LDS", f"{kernel.lds_bytes} bytes" + (f", and {shared_bytes} dynamic" if shared_bytes else "")),
        ("Occupancy", fit),
        ("Arguments", f"{len(kernel.explicit_args)}, in {kernel.kernarg_bytes} bytes"),
        ("Instructions", str(report.instructions)),
    ]
    for unit, counts in report.mix.items():
        most_common = ", ".join(f"{mnemonic} {count}" for mnemonic, count in list(counts.items())[:3])
        rows.append((f"  {unit}", f"{sum(counts.values()):<6}{most_common}{', ...' if len(counts) > 3 else ''}"))
    if hazards := report.hazards:
        rows.append(("Hazards", f"{len(hazards)} not padded; the first: {hazards[0]}"))
    return rows
