"""The GPUs of this machine, numbered as HIP will number them, and which of them is best."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from ..arch import ARCHITECTURES, Arch
from ..products import arch_of_product
from . import apu, kfd
from .overrides import OverrideError, arch_to_load
from .rocm_environment import (
    CUDA_MASK,
    HIP_MASK,
    ROCR_MASK,
    apply_mask,
    hip_mask_variable,
    overridden_arch,
    override_naming,
    override_variable,
    setting,
)

# Not in the architecture table, but common beside a card that is.
_OLDER_APUS = ("gfx902", "gfx909")


@dataclass(frozen=True)
class Gpu:
    """One GPU. Whatever could not be found out is None."""

    name: str
    arch: str | None  # the chip: `gfx1032`, or `sm_86`
    hip_arch: str | None = None  # what HIP reports and loads objects for, which an override changes
    sm: tuple[int, int] | None = None  # NVIDIA only
    integrated: bool = False
    compute_units: int | None = None
    memory_bytes: int | None = None
    free_bytes: int | None = None
    index: int | None = None  # the N of `hip:N` or `cuda:N`; None when hidden
    hidden_by: str | None = None
    selector: str | None = None  # the variable that makes this the only visible GPU
    node: int | None = None  # in the compute driver's topology
    override: str | None = None  # the name of the HSA_OVERRIDE_GFX_VERSION variable that applies
    render_node: str | None = None
    memory_pool: apu.Pool | None = None  # where an APU's `memory_bytes` are
    other_pool_bytes: int | None = None  # of its other pool, which HIP cannot allocate from

    @property
    def is_amd(self) -> bool:
        return self.sm is None

    @property
    def known(self) -> bool:
        """False for an AMD chip that the architecture table lacks."""
        return self.arch in ARCHITECTURES or not self.is_amd

    @property
    def loaded_arch(self) -> Arch | None:
        """Whose objects the runtime gives it. None if it refuses this GPU."""
        try:
            return arch_to_load(self.arch, self.hip_arch or "")
        except OverrideError:
            return None

    def __str__(self) -> str:
        return self.name if self.arch and self.arch in self.name else f"{self.name} ({self.arch or 'unknown chip'})"


def table_row(arch: str | None) -> Arch | None:
    return ARCHITECTURES.get(arch or "")


def is_integrated(arch: str | None) -> bool:
    row = table_row(arch)
    return row.integrated if row else arch in _OLDER_APUS


def can_open(device_file: Path) -> bool:
    return os.access(device_file, os.R_OK | os.W_OK)


def amd_gpus(sysfs: Path, dev: Path, host: apu.Host = apu.Host()) -> list[Gpu]:  # noqa: B008
    """Every AMD GPU in the driver's order, hidden ones included."""
    # A container sees the host's whole topology, but ROCm numbers only the GPUs whose render nodes it was given.
    has_driver = os.path.lexists(dev / "kfd")
    gpus: list[Gpu] = []
    uuids: dict[int, str | None] = {}  # by position in `gpus`, for those that are still visible
    number = 0
    for node in kfd.read_nodes(sysfs):
        render_node = dev / f"dri/renderD{node.render_minor}" if node.render_minor else None
        if node.is_gpu and has_driver and render_node and not os.path.lexists(render_node):
            gpus.append(replace(_describe(node, None, render_node, host), hidden_by=f"the absence of {render_node}"))
            continue
        if node.is_gpu:
            uuids[len(gpus)] = node.uuid
            gpus.append(_describe(node, number, render_node, host))
        number += 1

    def left_by(variable: str, positions: list[int]) -> list[int]:
        kept = [positions[index] for index in apply_mask(variable, [uuids[position] for position in positions])]
        for position in set(positions) - set(kept):
            gpus[position] = replace(gpus[position], hidden_by=setting(variable))
        return kept

    offered_to_hip = left_by(ROCR_MASK, list(uuids))
    for index, position in enumerate(offered_to_hip):
        gpus[position] = replace(gpus[position], selector=f"{HIP_MASK}={index}")
    for index, position in enumerate(left_by(hip_mask_variable(), offered_to_hip)):
        gpus[position] = replace(gpus[position], index=index)
    return gpus


def _describe(node: kfd.KfdNode, number: int | None, render_node: Path | None, host: apu.Host) -> Gpu:
    override = None if number is None else override_variable(number)
    gpu = Gpu(
        name=node.product_name or f"AMD {node.arch or 'GPU'}",
        arch=node.arch,
        hip_arch=overridden_arch(os.environ[override]) if override else node.arch,
        integrated=node.has_cpu_cores or is_integrated(node.arch),
        compute_units=node.compute_units,
        memory_bytes=node.memory_bytes,
        free_bytes=node.memory_bytes and max(0, node.memory_bytes - (node.used_bytes or 0)),
        node=number,
        override=override,
        render_node=str(render_node) if render_node else None,
    )
    if gpu.integrated and (reach := apu.reach(node, host)):
        pool, total, free, other = reach
        return replace(gpu, memory_pool=pool, memory_bytes=total, free_bytes=free, other_pool_bytes=other)
    return gpu


def chip_behind(reported: str, card: str, pci_address: tuple[int, int, int]) -> tuple[str | None, str | None]:
    """For a GPU as HIP describes it: its chip, if that can be found out, and the variable that renames it, if any."""
    if (variable := override_naming(reported)) is None:
        return reported, None
    nodes = [node for node in kfd.read_nodes(kfd.SYSFS) if node.is_gpu]
    chips = {node.arch for node in [node for node in nodes if node.pci_address == pci_address] or nodes}
    return (chips.pop() if len(chips) == 1 else None) or arch_of_product(card), variable


def selector_of(gpu: Gpu) -> str:
    """For a GPU that torch or HIP listed: its entry in the mask that numbered it."""
    mask = os.environ.get(hip_mask_variable() if gpu.is_amd else CUDA_MASK)
    entry = dict(enumerate(mask.split(",") if mask else ())).get(gpu.index or 0, str(gpu.index))
    return f"{HIP_MASK if gpu.is_amd else CUDA_MASK}={entry.strip()}"


def merit(gpu: Gpu) -> tuple[bool, bool, int, int]:
    """Discrete comes before memory, since an integrated GPU may report most of the machine's RAM as its own."""
    gibibytes = round((gpu.memory_bytes or 0) / 2**30)  # identical cards differ by a few reserved pages
    return not gpu.integrated, gpu.known, gibibytes, gpu.compute_units or 0


def best_gpu(gpus: Iterable[Gpu]) -> Gpu | None:
    """The best visible GPU, and among equals the one that is numbered first."""
    visible = [gpu for gpu in gpus if gpu.index is not None]
    return max(visible, key=lambda gpu: (merit(gpu), -(gpu.index or 0)), default=None)


def best_served_index(gpus: Iterable[Gpu]) -> int | None:
    """The N of `hip:N` for the best GPU that our kernels can run on.

    Failing that, one that only an override keeps them from, so that opening it says why.
    """
    gpus = list(gpus)
    best = best_gpu(gpu for gpu in gpus if gpu.loaded_arch) or best_gpu(gpu for gpu in gpus if gpu.override)
    return best.index if best else None


def best_hip_index() -> int | None:
    """That of the GPUs that KFD lists."""
    return best_served_index(amd_gpus(kfd.SYSFS, kfd.DEV)) if can_open(kfd.DEV / "kfd") else None
