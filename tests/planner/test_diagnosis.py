"""Each fault is named with its fix, and a machine that works has none."""

import os

import pytest

from gfxforge.hardware import Backend, probe
from gfxforge.hardware.detect.capabilities import Helper
from gfxforge.hardware.detect.gpus import best_hip_index
from gfxforge.hardware.detect.kfd import AMD_VENDOR, NVIDIA_VENDOR
from gfxforge.hardware.detect.software import Software
from gfxforge.planner import diagnosis


def only_problem(machine, code):
    problems = machine.problems()
    assert list(problems) == [code]
    return problems[code]


def test_a_machine_with_no_gpu_has_no_problem(machine):
    machine.add_pci_device(AMD_VENDOR, device_class=0x040300)  # a sound card
    machine.install_torch(Backend.CUDA)
    assert machine.problems() == {}


def test_a_card_with_no_driver(machine):
    machine.add_pci_device(AMD_VENDOR)
    assert "modprobe amdgpu" in only_problem(machine, "no-driver").fix


def test_no_kfd_explains_why_torch_sees_nothing(machine):
    machine.add_gpu("gfx1100")
    machine.install_torch(Backend.ROCM)
    (machine.dev / "kfd").unlink()
    assert "--device /dev/kfd" in only_problem(machine, "no-kfd").fix
    assert best_hip_index() is None


def test_wsl_needs_no_kfd(machine):
    machine.become_wsl()
    machine.install_torch(Backend.ROCM, built_for=["gfx1100"], sees=["gfx1100"])
    assert machine.problems() == {}


@pytest.mark.parametrize("file", ["kfd", "dri/renderD128"])
@pytest.mark.parametrize(("mode", "fix"), [(0o600, "sudo chmod 660"), (0o660, "--group-add 992")])
def test_no_access(machine, monkeypatch, file, mode, fix):
    machine.add_gpu("gfx1100")
    path, real_stat = machine.dev / file, type(machine.dev).stat
    # Root may open any file, and other users may not give one away.
    status = os.stat_result((mode, 0, 0, 1, 0, 992, 0, 0, 0, 0))
    monkeypatch.setattr(diagnosis, "can_open", lambda other: other != path)
    monkeypatch.setattr(
        type(path), "stat", lambda self, **options: status if self == path else real_stat(self, **options)
    )
    problem = only_problem(machine, "no-access")
    assert str(path) in problem.cause
    assert fix in problem.fix


def test_a_dangling_kfd(machine):
    machine.add_gpu("gfx1100")
    (machine.dev / "kfd").unlink()
    (machine.dev / "kfd").symlink_to("nowhere")
    assert "No such file" in only_problem(machine, "no-access").fix


def test_a_mask_that_leaves_only_the_integrated_gpu(machine):
    machine.add_gpu("gfx1036")
    machine.add_gpu("gfx1100")
    machine.set(HIP_VISIBLE_DEVICES="0")
    assert "Set HIP_VISIBLE_DEVICES=1" in only_problem(machine, "discrete-hidden").fix


@pytest.mark.parametrize(("backend", "label"), [(Backend.CPU, "CPU"), (Backend.CUDA, "CUDA")])
def test_torch_for_another_back_end(machine, backend, label):
    machine.add_gpu("gfx1100")
    machine.install_torch(backend)
    problem = only_problem(machine, "torch-backend")
    assert f"built for {label}" in problem.cause
    assert "ROCm build" in problem.fix


@pytest.mark.parametrize(
    ("backend", "code", "fix"),
    [
        (Backend.CPU, "torch-backend", "CUDA build"),
        (Backend.ROCM, "torch-backend", "CUDA build"),
        (Backend.CUDA, "torch-sees-no-gpu", "nvidia-smi"),
    ],
)
def test_an_nvidia_card_that_torch_cannot_use(machine, backend, code, fix):
    machine.add_pci_device(NVIDIA_VENDOR)
    machine.install_torch(backend)
    assert fix in only_problem(machine, code).fix


def test_an_nvidia_card_with_no_torch(machine):
    machine.add_pci_device(NVIDIA_VENDOR)
    assert "0000:03:00.0" in only_problem(machine, "nvidia-without-torch").cause


@pytest.mark.parametrize(("sees", "problems"), [([(8, 9)], []), ([], ["torch-sees-no-gpu"])])
def test_an_integrated_radeon_beside_an_nvidia_card_asks_for_no_rocm(machine, sees, problems):
    machine.add_gpu("gfx1036", gib=32)
    machine.add_pci_device(NVIDIA_VENDOR)
    machine.install_torch(Backend.CUDA, built_for=["sm_86"], sees=sees)
    assert list(machine.problems()) == problems
    assert all("ROCm" not in problem.fix for problem in machine.problems().values())


def test_a_rocm_torch_that_sees_nothing(machine):
    machine.add_gpu("gfx1201")
    machine.install_torch(Backend.ROCM)
    assert "gfx1201" in only_problem(machine, "torch-sees-no-gpu").fix


@pytest.mark.parametrize(
    ("arch", "built_for", "override"),
    [
        ("gfx1032", ["gfx906", "gfx1030", "gfx1100"], "10.3.0"),
        ("gfx1103", ["gfx1100", "gfx1102"], "11.0.2"),
        ("gfx1151", ["gfx1100"], None),
        ("gfx90c", ["gfx900", "gfx906"], "9.0.0"),
        ("gfx1012", ["gfx1010", "gfx1030"], "10.1.0"),
        ("gfx1010", ["gfx1012", "gfx1030"], None),
        ("gfx906", ["gfx908", "gfx90a"], None),
    ],
)
def test_torch_without_this_architecture(machine, arch, built_for, override):
    machine.add_gpu(arch)
    machine.install_torch(Backend.ROCM, built_for=built_for, sees=[arch])
    problem = only_problem(machine, "torch-architecture")
    assert f"no code for {arch}" in problem.cause
    assert f"HSA_OVERRIDE_GFX_VERSION={override} " in problem.fix if override else "HSA_" not in problem.fix


@pytest.mark.parametrize(("arch", "generic"), [("gfx1103", "gfx11"), ("gfx90c", "gfx9"), ("gfx1012", "gfx10-1")])
def test_generic_code_counts(machine, arch, generic):
    machine.add_gpu(arch)
    machine.install_torch(Backend.ROCM, built_for=[f"{generic}-generic"], sees=[arch])
    assert machine.problems() == {}


@pytest.mark.parametrize(("sm", "runs"), [((6, 1), False), ((8, 9), True), ((9, 0), False), ((12, 0), True)])
def test_cuda_compatibility(machine, sm, runs):
    machine.install_torch(Backend.CUDA, built_for=["sm_75", "sm_86", "sm_100", "compute_100"], sees=[sm])
    assert list(machine.problems()) == ([] if runs else ["torch-architecture"])


@pytest.mark.parametrize(
    ("arch", "value", "reported", "code"),
    [
        ("gfx1032", "10.3.0", "gfx1030", None),
        ("gfx1100", "11.0.0", "gfx1100", None),
        ("gfx1032", "11.0.0", "gfx1100", "override-crosses-families"),
        ("gfx1151", "11.0.0", "gfx1100", "override-crosses-families"),
        ("gfx908", "9.0.10", "gfx90a", "override-crosses-families"),
        ("gfx1103", "11.0.0", "gfx1100", "override-more-registers"),
        ("gfx1010", "10.3.0", "gfx1030", "override-crosses-families"),
        ("gfx90c", "9.0.0", "gfx900", None),
        ("gfx1032", "8.0.3", "gfx803", "override-unknown"),
        ("gfx1032", "gfx1030", None, "override-malformed"),
        ("gfx1032", "10.3", None, "override-malformed"),
        ("gfx1032", "", None, "override-malformed"),
    ],
)
def test_overrides(machine, arch, value, reported, code):
    machine.add_gpu(arch)
    machine.set(HSA_OVERRIDE_GFX_VERSION=value)
    gpu = machine.survey().selected
    assert (gpu.arch, gpu.hip_arch) == (arch, reported)
    assert list(machine.problems()) == ([code] if code else [])
    assert all("unset hsa_override_gfx_version" in problem.fix.lower() for problem in machine.problems().values())


def test_the_fix_for_a_crossing_override_is_one_that_torch_can_run(machine):
    machine.add_gpu("gfx1032")
    machine.set(HSA_OVERRIDE_GFX_VERSION="11.0.0")
    machine.install_torch(Backend.ROCM, built_for=["gfx1030", "gfx1100"], sees=["gfx1100"])
    assert "Set HSA_OVERRIDE_GFX_VERSION=10.3.0" in only_problem(machine, "override-crosses-families").fix


def test_an_override_that_was_meant_for_the_other_gpu(machine):
    machine.add_gpu("gfx1100")
    machine.add_gpu("gfx1032")
    machine.set(HSA_OVERRIDE_GFX_VERSION="10.3.0")
    assert "set HSA_OVERRIDE_GFX_VERSION_2=10.3.0" in only_problem(machine, "override-crosses-families").fix


@pytest.mark.parametrize(("version", "arch"), [(80003, "gfx803"), (110004, "gfx1104"), (130000, "gfx1300"), (0, None)])
def test_an_unknown_chip_is_not_its_nearest_relative(machine, version, arch):
    machine.add_gpu(version)
    assert (probe().rocm_arch, probe().supports_bf16, best_hip_index()) == (arch, False, None)
    assert "unknown chip" in only_problem(machine, "unknown-chip").cause


def test_broken_software(machine):
    machine.install_torch(None, error="OSError: libamdhip64.so")
    machine.software = Software(machine.software.torch, (Helper("flash_attn", "2.8", "ImportError: undefined symbol"),))
    problems = machine.problems()
    assert "libamdhip64.so" in problems["torch-broken"].cause
    assert "undefined symbol" in problems["helper-broken"].cause
