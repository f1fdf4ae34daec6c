"""What Linux says about GPUs in sysfs. A file that is missing or garbled gives no value, never an error."""

import os
from dataclasses import dataclass
from pathlib import Path

SYSFS = Path("/sys")
DEV = Path("/dev")
HIDDEN = Path(os.devnull)  # as SYSFS, it hides the machine's real AMD GPUs, on any system

AMD_VENDOR = 0x1002
NVIDIA_VENDOR = 0x10DE
_GPU_CLASSES = (0x03, 0x12)  # PCI display controllers and processing accelerators


@dataclass(frozen=True)
class KfdNode:
    """One node of the compute driver's topology: a GPU, or a CPU if it has no SIMDs."""

    is_gpu: bool
    has_cpu_cores: bool
    arch: str | None
    product_name: str | None
    compute_units: int | None
    memory_bytes: int | None  # as KFD gives it to HIP
    vram_bytes: int | None  # an APU's carve-out
    used_bytes: int | None  # of that
    gtt_bytes: int | None
    gtt_used_bytes: int | None
    pci_address: tuple[int, int, int] | None  # domain, bus and device
    uuid: str | None
    render_minor: int | None


def gfx_name(major: int, minor: int, step: int) -> str:
    """9, 0 and 10 make `gfx90a`: the last two are written in hexadecimal."""
    return f"gfx{major}{minor:x}{step:x}"


def read_nodes(sysfs: Path) -> list[KfdNode]:
    """The nodes in the order in which ROCm numbers them, without those that a container is not allowed to read."""
    folders = [path for path in _children(sysfs / "class/kfd/kfd/topology/nodes") if path.name.isdecimal()]
    return [
        _node(sysfs, folder, properties)
        for folder in sorted(folders, key=lambda path: int(path.name))
        if (properties := _properties(folder / "properties"))
    ]


def is_wsl(dev: Path) -> bool:
    """WSL reaches the GPUs through Windows' driver, and has no KFD."""
    return os.path.lexists(dev / "dxg") and not os.path.lexists(dev / "kfd")


def has_own_amdgpu(sysfs: Path) -> bool:
    """False for AMD's DKMS module, which is newer than the Linux that it runs in. Only that one has a version."""
    return not read_text(sysfs / "module/amdgpu/version")


def pci_gpus(sysfs: Path, vendor: int) -> list[str]:
    """The bus addresses of that vendor's GPUs, which are listed even when no driver is loaded."""
    return sorted(
        device.name
        for device in _children(sysfs / "bus/pci/devices")
        if _number(read_text(device / "vendor")) == vendor
        and (_number(read_text(device / "class")) or 0) >> 16 in _GPU_CLASSES
    )


def _node(sysfs: Path, folder: Path, properties: dict[str, int]) -> KfdNode:
    version = properties.get("gfx_target_version")
    simds, simds_per_cu = properties.get("simd_count", 0), properties.get("simd_per_cu")
    unique_id = properties.get("unique_id")
    render_minor = properties.get("drm_render_minor") or None
    location = properties.get("location_id")
    card = sysfs / f"class/drm/renderD{render_minor}/device"
    return KfdNode(
        is_gpu=simds > 0,
        has_cpu_cores=properties.get("cpu_cores_count", 0) > 0,
        arch=gfx_name(version // 10000, version // 100 % 100, version % 100) if version else None,
        product_name=read_text(card / "product_name") or None,
        compute_units=simds // simds_per_cu if simds_per_cu else None,
        memory_bytes=_properties(folder / "mem_banks/0/properties").get("size_in_bytes") or None,
        vram_bytes=_number(read_text(card / "mem_info_vram_total")),
        used_bytes=_number(read_text(card / "mem_info_vram_used")),
        gtt_bytes=_number(read_text(card / "mem_info_gtt_total")),
        gtt_used_bytes=_number(read_text(card / "mem_info_gtt_used")),
        pci_address=(properties.get("domain", 0), location >> 8 & 0xFF, location >> 3 & 0x1F) if location else None,
        uuid=f"GPU-{unique_id:016x}" if unique_id else None,
        render_minor=render_minor,
    )


def _properties(path: Path) -> dict[str, int]:
    lines = (line.split() for line in read_text(path).splitlines())
    return {words[0]: value for words in lines if len(words) == 2 and (value := _number(words[1])) is not None}


def _number(text: str) -> int | None:
    try:
        value = int(text, 16 if text.startswith("0x") else 10)
    except ValueError:
        return None
    return value if 0 <= value < 2**64 else None


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig", errors="replace").strip()
    except OSError:
        return ""


def _children(folder: Path) -> list[Path]:
    try:
        return list(folder.iterdir())
    except OSError:
        return []
