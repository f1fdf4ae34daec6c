"""The probe on a real NVIDIA GPU, against what nvidia-smi says."""

import shutil
import subprocess

import pytest
import torch

from gfxforge.hardware import Backend, probe
from gfxforge.hardware.testing import force_cpu, force_rocm
from gfxforge.planner.diagnosis import diagnose
from gfxforge.runtime.survey import survey

MIB = 2**20

pytestmark = pytest.mark.skipif(
    not (torch.cuda.is_available() and shutil.which("nvidia-smi")), reason="needs an NVIDIA GPU that torch can use"
)


def test_probe_agrees_with_nvidia_smi():
    caps = probe()
    uuid = torch.cuda.get_device_properties(survey().selected.index).uuid
    query = "--query-gpu=name,compute_cap,memory.total,memory.free"
    answer = subprocess.check_output(["nvidia-smi", f"--id=GPU-{uuid}", query, "--format=csv,noheader,nounits"])
    name, version, total, free = answer.decode().strip().split(", ")

    assert (caps.backend, caps.device_name, caps.rocm_arch) == (Backend.CUDA, name, None)
    assert caps.sm == tuple(map(int, version.split(".")))
    assert caps.supports_bf16 == torch.cuda.is_bf16_supported(including_emulation=False)
    assert 0 <= int(total) * MIB - caps.total_memory_bytes < 1024 * MIB  # nvidia-smi counts the driver's share too
    assert caps.free_memory_bytes == pytest.approx(int(free) * MIB, abs=64 * MIB)
    assert diagnose(survey()) == []


def test_a_pretended_machine_hides_the_real_one():
    real = probe().device_name
    with force_cpu():
        assert probe().backend is Backend.CPU
    with force_rocm(gcn_arch_name="gfx1032"):
        assert probe().rocm_arch == "gfx1032"
    assert probe().device_name == real
    assert torch.ones(3, device="cuda").sum().item() == 3
