"""`gfxforge doctor`."""

import textwrap
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from ..hardware.detect.gpus import Gpu
from ..hardware.detect.rocm_environment import setting
from ..planner import ResolutionError, TrainingConfig, resolve
from ..planner.diagnosis import Problem, diagnose
from ..planner.param_count import parse_params
from ..planner.programs import Program, installed_programs
from ..planner.resolution import format_gib
from ..runtime.gpu.hip_query import HipReport
from ..runtime.survey import Machine, survey
from ..toolchain import host
from .common import AsJson, new_app, print_json, print_lines, print_table
from .plan import print_plan

app = new_app()

REPORT_VERSION = 1


@app.command()
def doctor(
    sysfs: Annotated[Path | None, typer.Option(help="A folder that stands for /sys.")] = None,
    dev: Annotated[Path | None, typer.Option(help="A folder that stands for /dev.")] = None,
    params: Annotated[str, typer.Option(help="The size of the model in the sample plan.")] = "1.5B",
    seq_len: Annotated[int, typer.Option(help="The sequence length in the sample plan.")] = 2048,
    check: Annotated[bool, typer.Option("--check", help="Exit with status 1 if there is a problem.")] = False,
    as_json: AsJson = False,
) -> None:
    """Say what this machine has and can do."""
    base_params = parse_params(params)
    machine = survey(sysfs, dev)
    caps, problems, programs = machine.capabilities, diagnose(machine), installed_programs()
    plan, plan_error = None, None
    try:
        plan = resolve(TrainingConfig(), caps, base_params=base_params, seq_len=seq_len)
    except ResolutionError as error:
        plan_error = str(error)

    if as_json:
        torch, selected = machine.software.torch, machine.selected
        print_json(
            {
                "format_version": REPORT_VERSION,
                "system": machine.system or host.NAME,
                "hip": machine.hip and {name: value for name, value in asdict(machine.hip).items() if name != "gpus"},
                "devices": [_device_fields(gpu) for gpu in machine.gpus],
                "selected": selected
                and _device_fields(selected) | {"kernels": _kernels(selected), "ready": _is_ready(selected)},
                "torch": torch and {name: value for name, value in asdict(torch).items() if name != "gpus"},
                "capabilities": asdict(caps),
                "programs": [asdict(program) for program in programs],
                "plan": plan and plan.to_dict(),
                "plan_error": plan_error,
                "problems": [asdict(problem) for problem in problems],
            }
        )
    else:
        _print_gpus(machine)
        _print_selected(machine)
        _print_capabilities(machine)
        _print_programs(programs)
        if plan:
            print_plan(plan, caps)
        else:
            print_lines(f"No sample plan: {plan_error}")
        _print_problems(problems)
    if check and problems:
        raise typer.Exit(1)


def _release(gpu: Gpu) -> str | None:
    arch = gpu.loaded_arch
    return f"release_{arch}.zip" if arch else None


def _kernels(gpu: Gpu) -> list[str]:
    if (arch := gpu.loaded_arch) is None:
        return []
    from ..kernels.catalogue import release_names
    from ..kernels.texture import TEXTURE_NAMES

    return [*release_names(arch), *(TEXTURE_NAMES if arch.has("images") else ())]


def _is_ready(gpu: Gpu) -> bool:
    """Whether the wheel or an installed release holds all those kernels."""
    if (arch := gpu.loaded_arch) is None:
        return False
    from ..runtime.objects.compatibility import incompatibility
    from ..runtime.objects.installed import installed_releases

    entries = (entry for release in installed_releases(arch) for entry in release.manifest.entries)
    return {entry.name for entry in entries if not incompatibility(entry)}.issuperset(_kernels(gpu))


def _device_fields(gpu: Gpu) -> dict[str, object]:
    return asdict(gpu) | {"known": gpu.known, "release": _release(gpu)}


def _print_gpus(machine: Machine) -> None:
    title = f"GPUs under {machine.system}" if machine.system else "GPUs"
    print_lines(title if machine.gpus else f"{title}: none found")
    print_table([_gpu_row(gpu, gpu is machine.selected) for gpu in machine.gpus], indent="  ")


def _gpu_row(gpu: Gpu, selected: bool) -> tuple[str, ...]:
    notes = ["selected"] if selected else []
    if not gpu.known:
        notes.append("unknown chip")
    if gpu.override:
        notes.append(f"HIP reports {gpu.hip_arch or 'nothing'} under {setting(gpu.override)}")
    if gpu.memory_pool:
        notes.append("GTT, which is the host's own RAM" if gpu.memory_pool == "GTT" else "the carve-out")
    if gpu.hidden_by:
        notes.append(f"hidden by {gpu.hidden_by}")
    return (
        "-" if gpu.index is None else f"{'hip' if gpu.is_amd else 'cuda'}:{gpu.index}",
        gpu.name,
        gpu.arch or "unknown",
        "integrated" if gpu.integrated else "discrete" if gpu.known else "",
        format_gib(gpu.memory_bytes) if gpu.memory_bytes else "",
        "; ".join(notes),
    )


def _print_selected(machine: Machine) -> None:
    gpu = machine.selected
    if gpu is None:
        print_lines("gfxforge's kernels will run on the emulator, which is slow.", "")
        return
    print_lines("", f"Selected: {gpu}")
    if machine.selector:
        print_lines(f"  To make every program use it: {host.variable_command(machine.selector)}")
    if arch := gpu.loaded_arch:
        state = "which is installed" if _is_ready(gpu) else "for `gfxforge install`; the wheel has it too"
        print_lines(f"  Release: {_release(gpu)}, {state}. Other kernels compile on first use.")
        print_lines(f"  Its kernels, which use {arch.atom}:")
        print_lines(*textwrap.wrap(" ".join(_kernels(gpu)), 120, initial_indent=" " * 4, subsequent_indent=" " * 4))
    elif gpu.sm and gpu.sm >= (8, 0):
        print_lines("  No release applies to an NVIDIA GPU: kernels compile to PTX on first use.")
    else:
        print_lines("  No release and no kernels apply.")
    print_lines("")


def _print_capabilities(machine: Machine) -> None:
    caps, torch = machine.capabilities, machine.software.torch
    if torch is None:
        build = "not installed"
    elif torch.backend is None:
        build = f"{torch.version or 'installed'}, not working"
    else:
        build = f"{torch.version}, built for {torch.backend.label} {torch.runtime_version or ''}"
    helpers = (" ".join(filter(None, (h.name, h.version, h.import_error and "(broken)"))) for h in caps.helpers)
    print_lines("Capabilities")
    print_table(
        [
            ("back end", caps.backend.label),
            ("free memory", "unknown" if caps.free_memory_bytes is None else format_gib(caps.free_memory_bytes)),
            ("bf16", "yes" if caps.supports_bf16 else "no"),
            ("flash_attention_2", "yes" if caps.has_flash_attention else "no"),
            ("determinism", caps.determinism),
            *([("HIP", _hip_row(machine.hip))] if machine.hip else []),
            ("torch", build),
            ("helpers", ", ".join(helpers) or "none"),
        ],
        indent="  ",
    )
    print_lines("")


def _hip_row(hip: HipReport) -> str:
    if not hip.found:
        return f"not found; it comes with {host.HIP_SOURCES}"
    return ", ".join(filter(None, (hip.version, hip.library, hip.error and "not working")))


def _print_programs(programs: list[Program]) -> None:
    print_lines("Programs, and what to type for each" if programs else "Programs: none found")
    print_table([(program.name, program.version or "", program.usage) for program in programs], indent="  ")
    if programs:
        print_lines("  With GFXFORGE_REPORT=1, each prints at exit how many calls gfxforge served.")
    print_lines("")


def _print_problems(problems: list[Problem]) -> None:
    print_lines("", "Problems" if problems else "No problems found.")
    for number, problem in enumerate(problems, 1):
        print_lines(f"  {number}. {problem.cause}.", f"     Fix: {problem.fix}.")
