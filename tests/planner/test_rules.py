"""The rules for every architecture and back end, through the real torch."""

import dataclasses
import sys
import types

import pytest
import torch

from gfxforge.hardware import Backend, Determinism, probe
from gfxforge.hardware.arch import ARCHITECTURES
from gfxforge.hardware.detect.capabilities import GIB
from gfxforge.hardware.testing import force_cpu, force_cuda, force_mps, force_rocm
from gfxforge.planner import ResolutionError, TrainingConfig, check_refusals, resolve
from tests.hardware.machines import KFD_VERSIONS, write

LORA, QLORA = TrainingConfig(), TrainingConfig(adapter="qlora")
SMALL = 135_000_000
FP16_CHIPS = ("gfx900", "gfx90c", "gfx906", "gfx908", "gfx10")

MACHINES = {
    **{
        arch: (force_rocm, {"gcn_arch_name": arch}, Backend.ROCM, "fp16" if arch.startswith(FP16_CHIPS) else "bf16")
        for arch in KFD_VERSIONS
    },
    "gfx1300": (force_rocm, {"gcn_arch_name": "gfx1300"}, Backend.ROCM, "fp16"),
    **{f"sm{sm}": (force_cuda, {"sm": divmod(sm, 10)}, Backend.CUDA, "fp16") for sm in (61, 70, 75)},
    **{f"sm{sm}": (force_cuda, {"sm": divmod(sm, 10)}, Backend.CUDA, "bf16") for sm in (80, 86, 90, 120)},
    "mps": (force_mps, {}, Backend.MPS, "fp32"),
    "cpu": (force_cpu, {}, Backend.CPU, "fp32"),
}


@pytest.fixture
def install(monkeypatch):
    def set_present(name, present=True):
        monkeypatch.setitem(sys.modules, name, types.ModuleType(name) if present else None)

    return set_present


def probed(name):
    force, arguments, *_ = MACHINES[name]
    with force(**arguments):
        return probe()


def test_the_matrix_has_every_architecture():
    assert set(KFD_VERSIONS) == set(ARCHITECTURES)


@pytest.mark.parametrize("flash_attn", [False, True])
@pytest.mark.parametrize("name", MACHINES)
def test_precision_and_attention(install, name, flash_attn):
    *_, backend, precision = MACHINES[name]
    install("flash_attn", flash_attn)
    caps = probed(name)
    plan = resolve(LORA, caps, base_params=SMALL, seq_len=128)
    flash = flash_attn and precision == "bf16"
    assert (caps.backend, caps.supports_bf16, caps.has_flash_attention) == (backend, precision == "bf16", flash)
    assert (plan.precision, plan.use_qlora) == (precision, False)
    ours = name in KFD_VERSIONS and name not in ("gfx90a", "gfx942")  # where torch's SDPA is not known to be fused
    otherwise = "gfxforge" if ours else "eager" if name == "cpu" else "sdpa"
    assert plan.attn_implementation == ("flash_attention_2" if flash else otherwise)
    assert (caps.determinism is Determinism.STRONG) == (backend in (Backend.CUDA, Backend.CPU))


@pytest.mark.parametrize("name", MACHINES)
def test_adapters(install, name):
    backend = MACHINES[name][2]
    for bitsandbytes in (False, True):
        install("bitsandbytes", bitsandbytes)
        caps = probed(name)
        check_refusals(LORA, caps, SMALL)
        check_refusals(TrainingConfig(adapter="dora"), caps, SMALL)
        for force in (False, True):
            if bitsandbytes and (backend is Backend.CUDA or (backend is Backend.ROCM and force)):
                assert resolve(QLORA, caps, base_params=SMALL, seq_len=128, force=force).use_qlora
                continue
            with pytest.raises(ResolutionError, match=r"bitsandbytes.*(?<!Q)LoRA") as refusal:
                check_refusals(QLORA, caps, SMALL, force=force)
            message = str(refusal.value)
            assert ("ROCm" in message) == (backend is Backend.ROCM)
            assert not {"yet", "future", "soon", "planned", "later", "will"} & set(message.lower().split())


def test_the_limit_on_a_cpu():
    caps = probed("cpu")
    check_refusals(LORA, caps, 200_000_000)
    with pytest.raises(ResolutionError, match="200M"):
        check_refusals(LORA, caps, 200_000_001)
    check_refusals(LORA, caps, 200_000_001, force=True)


@pytest.mark.parametrize(
    ("name", "sm", "arch", "bf16"),
    [
        ("gfx90a:sramecc+:xnack-", (9, 0), "gfx90a", True),
        ("gfx906:sramecc+:xnack-", (9, 0), "gfx906", False),
        ("GFX1030", (10, 3), "gfx1030", False),
        ("gfx1100", (0, 0), "gfx1100", True),
        ("", (11, 0), None, False),
    ],
)
def test_the_name_decides_and_never_the_version_tuple(name, sm, arch, bf16):
    with force_rocm(12, "Radeon", "6.2", sm, name):
        caps = probe()
    assert (caps.rocm_arch, caps.sm, caps.supports_bf16) == (arch, None, bf16)
    assert (caps.device_name, caps.free_memory_bytes) == ("Radeon", 12 * GIB)
    with pytest.raises(dataclasses.FrozenInstanceError):
        caps.supports_bf16 = True


def test_a_helper_that_fails_to_import_does_not_count(tmp_path, monkeypatch):
    for name in ("flash_attn", "bitsandbytes"):
        write(tmp_path / f"{name}.py", "raise OSError('undefined symbol')")
        write(tmp_path / f"{name}-2.8.dist-info/METADATA", f"Name: {name}\nVersion: 2.8\n")
        monkeypatch.delitem(sys.modules, name, raising=False)
    monkeypatch.syspath_prepend(tmp_path)
    caps = probed("gfx942")
    assert not caps.has_flash_attention
    assert ("flash_attn", "2.8", "OSError: undefined symbol") in map(dataclasses.astuple, caps.helpers)
    with pytest.raises(ResolutionError, match="undefined symbol"):
        check_refusals(QLORA, caps, force=True)


def test_a_pretended_machine_is_consistent():
    with force_rocm(vram_gb=8, gcn_arch_name="gfx1032", hip_version="6.1"):
        assert (torch.version.hip, torch.version.cuda, torch.cuda.device_count()) == ("6.1", None, 1)
        assert torch.cuda.get_device_capability() == (10, 3)
        assert torch.cuda.get_device_properties(0).total_memory == torch.cuda.mem_get_info()[1] == 8 * GIB
        with force_cuda((7, 5), 16, "T4"):
            assert (torch.version.hip, torch.cuda.get_device_name(), probe().sm) == (None, "T4", (7, 5))
        with force_mps():
            assert torch.backends.mps.is_available()
            assert not torch.cuda.is_available()
        assert probe().rocm_arch == "gfx1032"


@pytest.mark.parametrize("force", [force_cpu, force_cuda, force_mps, force_rocm])
def test_everything_is_restored_even_after_an_error(force):
    modules = (torch.version, torch.cuda, torch.mps, torch.backends.cuda, torch.backends.mps)
    before = [dict(vars(module)) for module in modules]
    with pytest.raises(ZeroDivisionError), force():
        raise ZeroDivisionError
    assert [vars(module) for module in modules] == before


def test_a_pretended_machine_hides_real_amd_gpus(machine, monkeypatch):
    from gfxforge.hardware.detect.software import inspect_software
    from gfxforge.runtime import survey as module

    monkeypatch.setattr(module, "inspect_software", inspect_software)
    machine.add_gpu("gfx942")
    with force_cpu():
        assert probe().backend is Backend.CPU
