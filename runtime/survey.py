"""Describes the machine by combining sysfs, or HIP where there is none, with what torch reports."""

import platform
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..hardware.detect import apu, kfd
from ..hardware.detect.capabilities import Backend, Capabilities, derive_capabilities
from ..hardware.detect.gpus import Gpu, amd_gpus, best_gpu, is_integrated, selector_of
from ..hardware.detect.software import Software, TorchReport, inspect_software
from ..toolchain import host
from .gpu.hip_query import HipReport, ask_hip, only_hip_knows


@dataclass(frozen=True)
class Machine:
    sysfs: Path
    dev: Path
    gpus: tuple[Gpu, ...]
    selected: Gpu | None
    software: Software
    system: str | None = None  # WSL or Windows, where HIP lists the GPUs. Otherwise KFD does
    hip: HipReport | None = None  # None if it was not asked

    @property
    def selector(self) -> str | None:
        """The variable to set, when programs would otherwise see more GPUs than the selected one."""
        if self.selected is None:
            return None
        visible = [gpu for gpu in self.gpus if gpu.index is not None and gpu.is_amd == self.selected.is_amd]
        return self.selected.selector if len(visible) > 1 else None

    @property
    def capabilities(self) -> Capabilities:
        gpu, torch, helpers = self.selected, self.software.torch, self.software.helpers
        if gpu:
            return derive_capabilities(
                Backend.ROCM if gpu.is_amd else Backend.CUDA,
                gpu.name,
                sm=gpu.sm,
                rocm_arch=gpu.hip_arch,
                total_memory_bytes=gpu.memory_bytes,
                free_memory_bytes=gpu.memory_bytes if gpu.free_bytes is None else gpu.free_bytes,
                helpers=helpers,
                selector=self.selector,
            )
        if torch and torch.backend is Backend.MPS:
            backend, name, total, free = Backend.MPS, "Apple GPU", torch.mps_memory_bytes, torch.mps_memory_bytes
        else:
            backend, name, (total, free) = Backend.CPU, f"{platform.machine()} CPU".strip(), _host_memory(self.sysfs)
        return derive_capabilities(backend, name, total_memory_bytes=total, free_memory_bytes=free, helpers=helpers)


def probe() -> Capabilities:
    """What the best device here can do. Asks torch if it is installed, and finds AMD GPUs without it too."""
    return survey(checking_hip=False).capabilities


def survey(sysfs: Path | None = None, dev: Path | None = None, *, checking_hip: bool = True) -> Machine:
    """Everything about the machine. `sysfs` and `dev` stand for /sys and /dev.

    With `checking_hip`, HIP is also asked where KFD lists a GPU, to see whether it works.
    """
    is_saved_tree = sysfs is not None
    sysfs, dev = sysfs or kfd.SYSFS, dev or kfd.DEV
    software = inspect_software()
    system = None if sysfs == kfd.HIDDEN else only_hip_knows(dev)
    listed = [] if system else amd_gpus(sysfs, dev, apu.Host() if is_saved_tree else _apu_host(sysfs))
    hip = ask_hip() if system or (checking_hip and listed and not is_saved_tree) else None
    in_sysfs = list(hip.gpus) if hip and system else listed
    in_torch, others = _merge(software.torch or TorchReport(), in_sysfs)
    gpus = sorted(in_torch + others, key=lambda gpu: (gpu.node is None, gpu.node or 0))
    return Machine(sysfs, dev, tuple(gpus), best_gpu(in_torch or others), software, system, hip)


def _apu_host(sysfs: Path) -> apu.Host:
    total, available = host.memory() or (None, None)
    return apu.Host(total, available, host.linux_version() if kfd.has_own_amdgpu(sysfs) else ())


def _merge(torch: TorchReport, in_sysfs: list[Gpu]) -> tuple[list[Gpu], list[Gpu]]:
    """torch's GPUs, with what only sysfs knows of them (the chip behind an override); and the rest of sysfs's."""
    in_torch, others = [], list(in_sysfs)
    for gpu in torch.gpus:
        # Both are in HIP's order, but the runtime skips chips that it does not support.
        in_order = sorted(others, key=lambda other: (other.index is None, other.index or 0))
        in_container = (other for other in in_order if other.node is not None or not other.render_node)
        twins = (other for other in in_container if other.hip_arch == gpu.hip_arch)
        if gpu.is_amd and (twin := next(twins, None)):
            others.remove(twin)
            in_torch.append(
                replace(
                    twin,
                    name=gpu.name,
                    index=gpu.index,
                    hidden_by=None,
                    selector=selector_of(gpu),
                    integrated=twin.integrated or (gpu.integrated and not is_integrated(gpu.hip_arch)),
                    **_memory(gpu, twin),
                )
            )
        else:
            in_torch.append(replace(gpu, selector=selector_of(gpu)))
    if torch.backend is Backend.ROCM and in_torch:
        others = [gpu if gpu.hidden_by else replace(gpu, index=None, hidden_by="the ROCm runtime") for gpu in others]
    return in_torch, others


def _memory(in_torch: Gpu, listed: Gpu) -> dict[str, Any]:
    """HIP does not know how much of an APU's GTT the host itself is using."""
    free = [gpu.free_bytes for gpu in (in_torch, listed) if gpu.free_bytes is not None]
    if listed.memory_pool == "GTT" and in_torch.memory_bytes != listed.other_pool_bytes:
        return {"free_bytes": min(free)}
    if listed.memory_pool == "GTT":
        return {}  # torch describes the carve-out
    return {"memory_bytes": in_torch.memory_bytes, "free_bytes": next(iter(free), None)}


def _host_memory(sysfs: Path) -> tuple[int | None, int | None]:
    """Total and available RAM, within a container's limit."""
    if (memory := host.memory()) is None:
        return None, None
    limit = kfd.read_text(sysfs / "fs/cgroup/memory.max")
    return (min(memory.total, int(limit)), min(memory.available, int(limit))) if limit.isdecimal() else memory
