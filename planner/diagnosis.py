"""What is wrong with a machine, and how to fix it."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ..hardware.arch import ARCHITECTURES
from ..hardware.detect import apu, kfd
from ..hardware.detect.capabilities import Backend
from ..hardware.detect.gpus import Gpu, can_open, merit, table_row
from ..hardware.detect.overrides import OverrideError, arch_to_load, stand_in
from ..hardware.detect.rocm_environment import OVERRIDE, ROCR_MASK, hip_mask_variable, override_value, setting
from ..hardware.detect.software import TorchReport
from ..runtime.survey import Machine
from ..toolchain.host import HIP_SOURCES
from .resolution import format_gib


@dataclass(frozen=True)
class Problem:
    code: str  # for scripts; the wording of the other two may change
    cause: str
    fix: str


def diagnose(machine: Machine) -> list[Problem]:
    """From the bottom of the stack up, because a fault there often causes the later ones."""
    below_torch = [*_driver(machine), *_access(machine), *_visibility(machine), *_overrides(machine)]
    below_torch += _hip(machine, explained=bool(below_torch))
    problems = [*below_torch, *_unknown_chips(machine), *_apu_memory(machine)]
    if torch := machine.software.torch:
        problems += _torch(machine, torch, explained=bool(below_torch))
    elif nvidia := kfd.pci_gpus(machine.sysfs, kfd.NVIDIA_VENDOR):
        cause = f"An NVIDIA GPU is on the PCI bus ({', '.join(nvidia)}), and only torch can describe it"
        problems.append(Problem("nvidia-without-torch", cause, "To train on it, install PyTorch's CUDA build"))
    problems += [
        Problem(
            "helper-broken",
            f"{helper.name} is installed but fails to import ({helper.import_error})",
            f"Install a build of {helper.name} made for this torch, or uninstall it",
        )
        for helper in machine.software.helpers
        if helper.import_error
    ]
    return list(dict.fromkeys(problems))  # identical cards have identical problems


def _amd_gpus(machine: Machine) -> list[Gpu]:
    return [gpu for gpu in machine.gpus if gpu.is_amd]


def _visible_amd_gpus(machine: Machine) -> list[Gpu]:
    return [gpu for gpu in _amd_gpus(machine) if gpu.index is not None]


def _driver(machine: Machine) -> Iterator[Problem]:
    if machine.system:
        return
    if not os.path.isdir(machine.sysfs):  # noqa: PTH112 (Path.is_dir raises when access is denied)
        yield Problem(
            "no-sysfs",
            f"{machine.sysfs} is not a folder, so AMD GPUs cannot be listed",
            "Mount sysfs there, or name the folder that stands for /sys",
        )
    elif not _amd_gpus(machine) and (cards := kfd.pci_gpus(machine.sysfs, kfd.AMD_VENDOR)):
        yield Problem(
            "no-driver",
            f"An AMD GPU is on the PCI bus ({', '.join(cards)}), but the compute driver lists none",
            "Run `sudo modprobe amdgpu` and read `sudo dmesg | grep -iE 'amdgpu|kfd'`; a new chip may need a newer "
            "kernel. Start a container with `--device /dev/kfd --device /dev/dri`",
        )


def _hip(machine: Machine, explained: bool) -> Iterator[Problem]:
    hip, selected = machine.hip, machine.selected
    if hip is None or (selected and not selected.is_amd):
        return
    if machine.system == "WSL" and not hip.gpus:
        outcome = f"HIP failed: {hip.error}" if hip.error else "it sees none"
        yield Problem(
            "wsl-no-gpu",
            f"This is WSL, where only HIP can list AMD GPUs, and {outcome}",
            "Install AMD's Adrenalin driver in Windows and ROCm's build for WSL in here; the usual ROCm needs "
            "/dev/kfd, which WSL lacks. If ROCm for WSL does not serve your card, run gfxforge in Windows itself",
        )
    elif not hip.found and selected:  # on Windows, a machine with no HIP has no AMD driver
        yield Problem(
            "no-hip",
            f"No kernel can run on {selected} without HIP",
            f"Install {HIP_SOURCES}, or name the library in GFXFORGE_HIP_LIBRARY",
        )
    elif hip.found and hip.error:
        yield Problem(
            "hip-broken",
            f"{hip.library or 'HIP'} failed while it was asked about GPUs: {hip.error}",
            f"{'Fix the problems above. If it still fails, i' if explained else 'I'}nstall another HIP runtime, or "
            "name one in GFXFORGE_HIP_LIBRARY",
        )
    elif hip.found and not hip.gpus and not explained and (machine.system or (selected and selected.loaded_arch)):
        yield Problem(
            "hip-sees-no-gpu",
            f"{hip.library} finds no GPU",
            f"Name a HIP runtime that supports {selected or 'your card'} in GFXFORGE_HIP_LIBRARY; for Vega and RDNA1 "
            f"that may be HIP 5. Check that {hip_mask_variable()} does not hide the card",
        )


def _apu_memory(machine: Machine) -> Iterator[Problem]:
    gpu = machine.selected
    if gpu is None or not gpu.memory_bytes or (gpu.other_pool_bytes or 0) < 2 * gpu.memory_bytes:
        return
    is_gtt = gpu.memory_pool == "GTT"
    version = apu.FIRST_LINUX_WITH_A_CHOICE if is_gtt else apu.FIRST_LINUX_WITH_GTT
    yield Problem(
        "apu-memory",
        f"This Linux lets HIP allocate only {gpu}'s {gpu.memory_pool} of {format_gib(gpu.memory_bytes)}, and not its "
        f"{'carve-out' if is_gtt else 'GTT'} of {format_gib(gpu.other_pool_bytes or 0)}",
        f"Use Linux {version[0]}.{version[1]} or later, or {'shrink' if is_gtt else 'enlarge'} the carve-out in the "
        "firmware's settings (UMA frame buffer size)",
    )


def _access(machine: Machine) -> Iterator[Problem]:
    gpus = [gpu for gpu in _amd_gpus(machine) if gpu.render_node or gpu.node is not None]  # WSL has no KFD
    driver = machine.dev / "kfd"
    if not gpus:
        return
    if not os.path.lexists(driver):
        yield Problem(
            "no-kfd",
            f"{driver} does not exist, so no program can compute on an AMD GPU",
            "Start a container with `--device /dev/kfd --device /dev/dri`. Outside one, run `sudo modprobe amdgpu`",
        )
        return
    for path in (driver, *(Path(gpu.render_node) for gpu in gpus if gpu.render_node and gpu.index is not None)):
        if not can_open(path):
            yield Problem("no-access", f"This user may not read and write {path}", _how_to_get_access(path))


def _how_to_get_access(path: Path) -> str:
    try:
        status = path.stat()
    except OSError as error:
        return f"Repair it ({error.strerror}): `sudo udevadm trigger` makes device files anew"
    if status.st_mode & 0o060 != 0o060 or status.st_gid == 0:
        return (
            f"Run `sudo chgrp render {path} && sudo chmod 660 {path}` and `sudo usermod -aG render $USER`, then log "
            "in again. A udev rule makes that last"
        )
    try:
        join = f"Run `sudo usermod -aG {path.group()} $USER`, then log in again. In a container, add"
    except KeyError:  # a group of the host that a container has no name for
        join = "Start the container with"
    return f"{join} `--group-add {status.st_gid}`"


def _visibility(machine: Machine) -> Iterator[Problem]:
    """Hiding some GPUs is normal. Hiding all of them, or every discrete one, is rarely meant."""
    gpus, selected = _amd_gpus(machine), machine.selected
    hidden = [gpu for gpu in gpus if gpu.index is None]
    if not hidden or (selected and not (selected.integrated and any(not gpu.integrated for gpu in hidden))):
        return
    best = max(hidden, key=merit)
    masks = [name for name in (ROCR_MASK, hip_mask_variable()) if name in os.environ]
    cause = "; ".join(f"{gpu} is hidden by {gpu.hidden_by}" for gpu in hidden)
    if len(masks) == 2:
        cause += f". {masks[0]} filters first, and {masks[1]} counts from 0 among the GPUs that are left"
    if best.node is None and best.render_node:
        fix = f"Start the container with `--device {best.render_node}`"
    elif not masks:
        fix = "Install a build of torch whose ROCm supports that chip"
    elif offered := [gpu for gpu in hidden if gpu.selector and gpu.integrated == best.integrated]:
        gpu = max(offered, key=merit)
        fix = f"Set {gpu.selector} to use {gpu}, or unset {' and '.join(masks)}"
    else:
        fix = f"Unset {' and '.join(masks)}"
    if selected:
        yield Problem("discrete-hidden", f"Only an integrated GPU is visible: {cause}", fix)
    else:
        yield Problem("all-hidden", f"No GPU is visible: {cause}", fix)


def _overrides(machine: Machine) -> Iterator[Problem]:
    # ROCm reads the override for every node before it applies any mask, so a malformed one stops them all.
    for gpu in _amd_gpus(machine):
        if gpu.override and gpu.hip_arch is None:
            yield Problem(
                "override-malformed",
                f"{setting(gpu.override)} is not three numbers such as 10.3.0, so ROCm will not start",
                f"Correct it, or unset {gpu.override}",
            )
    for gpu in _visible_amd_gpus(machine):
        if gpu.override and gpu.hip_arch and gpu.hip_arch != gpu.arch:
            yield from _override(machine, gpu, setting(gpu.override))


def _override(machine: Machine, gpu: Gpu, override: str) -> Iterator[Problem]:
    chip, reported = table_row(gpu.arch), table_row(gpu.hip_arch)
    effect = f"{override} makes HIP load {gpu.hip_arch} code on {gpu.arch or gpu.name}"
    fix = f"Unset {gpu.override}"
    if sibling := _sibling_in_torch(gpu, machine.software.torch):
        fix = f"Set {gpu.override}={override_value(sibling)}, since this torch has {sibling} code and none for the chip"
    if gpu.override == OVERRIDE and (meant := _meant_for(machine, gpu)):
        fix = f"Unset {OVERRIDE} and set {OVERRIDE}_{meant.node}={os.environ[OVERRIDE]}, which affects only {meant}"

    try:
        ours = f"gfxforge loads {arch_to_load(gpu.arch, str(gpu.hip_arch))} objects, which are safe there"
    except OverrideError as refusal:
        code = "override-crosses-families" if chip and reported else "override-unknown"
        yield Problem(code, f"{effect}. gfxforge refuses this GPU, since {refusal}", fix)
        return
    if chip and reported and chip.family != reported.family:
        yield Problem(
            "override-crosses-families",
            f"{effect}, which crosses families ({reported.family} on {chip.family}): expect hangs or wrong numbers "
            f"from other programs. {ours}",
            fix,
        )
    elif chip and reported and chip.vgpr_file < reported.vgpr_file:
        yield Problem(
            "override-more-registers",
            f"{effect}, which has fewer registers: a large workgroup that fills {reported}'s cannot start. {ours}",
            f"Unset {gpu.override} wherever your programs have {chip} code",
        )


def _meant_for(machine: Machine, victim: Gpu) -> Gpu | None:
    """Another GPU, of the family that the override for all GPUs names."""
    family = _family(victim.hip_arch)
    others = (gpu for gpu in _visible_amd_gpus(machine) if gpu is not victim and gpu.arch != victim.hip_arch)
    return next((gpu for gpu in others if family and _family(gpu.arch) == family), None)


def _family(arch: str | None) -> str | None:
    row = table_row(arch)
    return row.family if row else None


def _unknown_chips(machine: Machine) -> Iterator[Problem]:
    for gpu in _visible_amd_gpus(machine):
        if gpu.known or (gpu.override and gpu.hip_arch != gpu.arch) or (gpu.integrated and gpu is not machine.selected):
            continue
        if gpu.arch is None:
            yield Problem(
                "unknown-chip",
                f"{gpu.name} is an unknown chip: the driver does not give its architecture",
                "Use a newer Linux kernel, whose KFD topology has gfx_target_version",
            )
        else:
            fix = "Use a GPU that `gfxforge list` names, or the emulator (device 'emulator:gfx1100')"
            if (twin := stand_in(gpu.arch)) and not machine.system:
                fix = f"Set {OVERRIDE}={override_value(twin)}, since the code of {twin} is right for this chip"
            cause = f"{gpu.arch} is an unknown chip: gfxforge has no kernels for it and assumes no bf16"
            yield Problem("unknown-chip", cause, fix)


def _torch(machine: Machine, torch: TorchReport, explained: bool) -> Iterator[Problem]:
    if torch.error:
        yield Problem(
            "torch-broken",
            f"torch failed while it was asked about GPUs: {torch.error}",
            f"{'Fix the problems above. If it still fails, r' if explained else 'R'}einstall torch",
        )
    if torch.backend is None:
        return
    name = f"torch {torch.version} is built for {torch.backend.label}"
    gpu = machine.selected
    nvidia = kfd.pci_gpus(machine.sysfs, kfd.NVIDIA_VENDOR)
    amd = [gpu for gpu in _visible_amd_gpus(machine) if not (gpu.integrated and (torch.gpus or nvidia))]
    if amd and torch.backend is not Backend.ROCM:
        yield Problem(
            "torch-backend",
            f"{name}, so it cannot use {max(amd, key=merit)}",
            "Run `pip uninstall torch`, then install PyTorch's ROCm build; a plain `pip install torch` is not that one",
        )
    elif nvidia and torch.backend is not Backend.CUDA and (gpu is None or gpu.integrated):
        yield Problem(
            "torch-backend",
            f"{name}, so it cannot use the NVIDIA GPU at {nvidia[0]}",
            "Run `pip uninstall torch`, then install PyTorch's CUDA build",
        )
    elif not (torch.gpus or torch.error or explained) and (amd or (nvidia and torch.backend is Backend.CUDA)):
        yield Problem(
            "torch-sees-no-gpu",
            f"{name}, but finds no GPU",
            f"Install a build of torch whose ROCm supports {max(amd, key=merit)}"
            if amd
            else "Check that `nvidia-smi` lists the card, that its CUDA version is at least torch's "
            f"({torch.runtime_version}), and that CUDA_VISIBLE_DEVICES does not hide the card",
        )
    if gpu and torch.gpus and torch.built_for and not _has_code(torch, gpu.hip_arch, gpu.sm):
        yield from _missing_code(gpu, torch)


def _missing_code(gpu: Gpu, torch: TorchReport) -> Iterator[Problem]:
    wanted = gpu.hip_arch if gpu.is_amd else gpu.arch
    if wanted is None:
        return
    fix = f"Install a build of torch that lists {gpu.arch} in `torch.cuda.get_arch_list()`"
    if gpu.override and _has_code(torch, gpu.arch):
        fix = f"Unset {gpu.override}: this torch has code for the chip itself"
    elif sibling := _sibling_in_torch(gpu, torch):
        fix += (
            f", or set {OVERRIDE}={override_value(sibling)} to run the code of {sibling}, which is of the same family"
        )
    yield Problem(
        "torch-architecture",
        f"torch {torch.version} has no code for {wanted}, only for {', '.join(torch.built_for)}",
        fix,
    )


def _has_code(torch: TorchReport, amd_arch: str | None, sm: tuple[int, int] | None = None) -> bool:
    if sm:
        # Machine code runs on later minor versions; PTX (`compute_`) on everything later.
        targets = filter(None, (re.fullmatch(r"(sm|compute)_(\d+)(\d)[af]?", name) for name in torch.built_for))
        return any((int(t[2]), int(t[3])) <= sm and (t[1] == "compute" or int(t[2]) == sm[0]) for t in targets)
    return amd_arch is not None and (amd_arch in torch.built_for or _generic_name(amd_arch) in torch.built_for)


def _generic_name(arch: str) -> str | None:
    """LLVM's generic target whose code runs on that chip."""
    names = {
        "gcn5.0": "gfx9-generic",
        "gcn5": "gfx9-generic",
        "cdna3": "gfx9-4-generic",
        "cdna4": "gfx9-4-generic",
        "rdna1": "gfx10-1-generic",
        "rdna2": "gfx10-3-generic",
        "rdna3": "gfx11-generic",
        "rdna3.5": "gfx11-generic",
        "rdna4": "gfx12-generic",
    }
    return names.get(_family(arch) or "")


def _sibling_in_torch(gpu: Gpu, torch: TorchReport | None) -> str | None:
    """When torch has no code for the chip, the chip of its family that is the safest override."""
    chip = table_row(gpu.arch)
    if torch is None or chip is None or _has_code(torch, chip.name):
        return None
    siblings = [ARCHITECTURES[name] for name in torch.built_for if _family(name) == chip.family]
    siblings = [sibling for sibling in siblings if sibling.capabilities <= chip.capabilities]  # gfx1010 has no dot2
    safest = min(siblings, key=lambda sibling: sibling.vgpr_file > chip.vgpr_file, default=None)
    return safest.name if safest else None
