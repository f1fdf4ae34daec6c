"""Machines that are not there: a sysfs tree, device files, and what their torch would say."""

import shutil

from gfxforge.hardware.detect import kfd
from gfxforge.hardware.detect.capabilities import GIB, Backend
from gfxforge.hardware.detect.gpus import Gpu
from gfxforge.hardware.detect.software import Software, TorchReport
from gfxforge.planner.diagnosis import diagnose
from gfxforge.runtime import survey as machine_module
from gfxforge.runtime.gpu.hip_query import ask_hip
from gfxforge.toolchain import host

# Written out, not derived, so that they check the table and the decoder.
KFD_VERSIONS = {
    "gfx900": 90000, "gfx90c": 90012, "gfx1010": 100100, "gfx1011": 100101, "gfx1012": 100102,
    "gfx906": 90006, "gfx908": 90008, "gfx90a": 90010, "gfx942": 90402, "gfx950": 90500,
    "gfx1030": 100300, "gfx1031": 100301, "gfx1032": 100302, "gfx1033": 100303, "gfx1034": 100304,
    "gfx1035": 100305, "gfx1036": 100306, "gfx1100": 110000, "gfx1101": 110001, "gfx1102": 110002,
    "gfx1103": 110003, "gfx1150": 110500, "gfx1151": 110501, "gfx1152": 110502, "gfx1153": 110503,
    "gfx1200": 120000, "gfx1201": 120001, "gfx1250": 120500,
}  # fmt: skip


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


class FakeMachine:
    """Starts with one CPU node, no GPU and no torch. `probe` and `doctor` see it instead of the real machine."""

    def __init__(self, root, monkeypatch):
        self.sysfs, self.dev, self.monkeypatch = root / "sys", root / "dev", monkeypatch
        self.nodes = self.sysfs / "class/kfd/kfd/topology/nodes"
        self.software = Software(None, ())
        self.add_node(cpu_cores_count=16, simd_count=0, gfx_target_version=0)
        write(self.dev / "kfd", "")
        monkeypatch.setattr(kfd, "SYSFS", self.sysfs)
        monkeypatch.setattr(kfd, "DEV", self.dev)
        monkeypatch.setattr(machine_module, "inspect_software", lambda: self.software)
        monkeypatch.setattr(machine_module, "ask_hip", lambda: None)

    def install_hip(self, library):
        self.monkeypatch.setattr(machine_module, "ask_hip", ask_hip)
        self.set(GFXFORGE_HIP_LIBRARY=str(library))

    def become_wsl(self):
        shutil.rmtree(self.sysfs / "class")
        (self.dev / "kfd").rename(self.dev / "dxg")

    def add_apu(self, arch, *, carve_out, gtt, ram, available, linux=(6, 17), kfd_gives=None, used=0, gtt_used=0):
        """Sizes are in GiB. `ram` is what Linux sees, which leaves out the carve-out."""
        self.add_gpu(arch, gib=kfd_gives or carve_out)
        sizes = {"vram_total": carve_out, "vram_used": used, "gtt_total": gtt, "gtt_used": gtt_used}
        for name, gib in sizes.items():
            write(max(self.sysfs.glob("class/drm/*")) / f"device/mem_info_{name}", f"{int(gib * GIB)}\n")
        self.monkeypatch.setattr(host, "memory", lambda: host.Memory(ram * GIB, available * GIB))
        self.monkeypatch.setattr(host, "linux_version", lambda: linux)

    def add_node(self, **properties):
        node = self.nodes / str(len(list(self.nodes.glob("*"))))
        write(node / "properties", "".join(f"{name} {value}\n" for name, value in properties.items()))
        return node

    def add_gpu(self, arch, gib=16, used_gib=0, **properties):
        """`arch` is a name or a KFD version."""
        minor = 127 + len(list(self.nodes.glob("*")))
        defaults = {"cpu_cores_count": 0, "simd_count": 64, "simd_per_cu": 2, "drm_render_minor": minor}
        node = self.add_node(gfx_target_version=KFD_VERSIONS.get(arch, arch), **defaults | properties)
        write(node / "mem_banks/0/properties", f"heap_type 1\nsize_in_bytes {int(gib * GIB)}\n")
        write(self.sysfs / f"class/drm/renderD{minor}/device/mem_info_vram_used", f"{used_gib * GIB}\n")
        write(self.dev / f"dri/renderD{minor}", "")
        return node

    def add_pci_device(self, vendor, device_class=0x030000):
        device = self.sysfs / "bus/pci/devices/0000:03:00.0"
        write(device / "vendor", f"{vendor:#06x}\n")
        write(device / "class", f"{device_class:#08x}\n")

    def install_torch(self, backend, built_for=(), sees=(), error=None):
        """`sees` has an AMD architecture or an SM version for each of torch's GPUs."""
        gpus = tuple(
            Gpu("Radeon", arch, hip_arch=arch, memory_bytes=16 * GIB, index=index)
            if backend is Backend.ROCM
            else Gpu("GeForce", f"sm_{arch[0]}{arch[1]}", sm=arch, memory_bytes=16 * GIB, index=index)
            for index, arch in enumerate(sees)
        )
        self.software = Software(TorchReport("2.9.0", backend, "6.4", tuple(built_for), gpus, error=error), ())

    def set(self, **variables):
        for name, value in variables.items():
            self.monkeypatch.setenv(name, value)

    def survey(self):
        return machine_module.survey()

    def visible(self):
        """The chips in HIP's order."""
        gpus = [gpu for gpu in self.survey().gpus if gpu.index is not None]
        return [gpu.arch for gpu in sorted(gpus, key=lambda gpu: gpu.index)]

    def problems(self):
        return {problem.code: problem for problem in diagnose(self.survey())}
