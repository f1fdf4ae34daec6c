"""The memory that HIP can allocate on an APU: the carve-out that the firmware set aside, or GTT, and never both.

From amdgpu's `amdgpu_amdkfd_get_local_mem_info` and `amdgpu_ttm_init`:

    before Linux 6.10   the carve-out
    6.10 to 6.14        GTT
    from 6.15           the larger of the two

GTT is a limit on how much of the host's own RAM the GPU may hold, so what other programs use is not free for it.
"""

from typing import Literal, NamedTuple

from .kfd import KfdNode

FIRST_LINUX_WITH_GTT = (6, 10)
FIRST_LINUX_WITH_A_CHOICE = (6, 15)

Pool = Literal["carve-out", "GTT"]


class Host(NamedTuple):
    """What sysfs does not say. Nothing is known of the machine that a saved tree came from."""

    total_bytes: int | None = None  # without the carve-out, which Linux never sees
    available_bytes: int | None = None
    driver_version: tuple[int, ...] = ()  # that of the Linux whose amdgpu is in use


class Reach(NamedTuple):
    pool: Pool
    total_bytes: int
    free_bytes: int
    other_pool_bytes: int


def reach(node: KfdNode, host: Host) -> Reach | None:
    """None if the driver does not give both pools."""
    if not node.gtt_bytes:
        return None
    carve_out = (node.memory_bytes or 0) if node.vram_bytes is None else node.vram_bytes
    gtt = min(node.gtt_bytes, host.total_bytes or node.gtt_bytes)
    if node.memory_bytes and node.memory_bytes != carve_out:
        gtt = min(gtt, node.memory_bytes)  # KFD has chosen GTT, and gives its own limit on it as the GPU's memory
    elif carve_out >= gtt or () < host.driver_version < FIRST_LINUX_WITH_GTT:
        return Reach("carve-out", carve_out, max(0, carve_out - (node.used_bytes or 0)), gtt)
    free = max(0, gtt - (node.gtt_used_bytes or 0))
    return Reach("GTT", gtt, free if host.available_bytes is None else min(free, host.available_bytes), carve_out)
