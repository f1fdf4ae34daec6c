"""Finding and numbering GPUs, on sysfs trees."""

import itertools
import random

import pytest

from gfxforge.hardware import Backend, probe
from gfxforge.hardware.arch import ARCHITECTURES
from gfxforge.hardware.detect.capabilities import GIB
from gfxforge.hardware.detect.gpus import best_hip_index
from gfxforge.planner.diagnosis import diagnose
from tests.hardware.machines import KFD_VERSIONS, write


@pytest.mark.parametrize("arch", KFD_VERSIONS)
def test_every_chip_is_found_without_torch(machine, arch):
    machine.add_gpu(arch, gib=16, used_gib=1)
    caps = probe()
    assert (caps.backend, caps.rocm_arch, caps.sm) == (Backend.ROCM, arch, None)
    assert (caps.total_memory_bytes, caps.free_memory_bytes) == (16 * GIB, 15 * GIB)
    assert arch in ARCHITECTURES
    assert machine.problems() == {}


def test_the_kfd_version_is_not_read_as_decimal(machine):
    machine.add_gpu(90010)
    machine.add_gpu(110501)
    assert machine.visible() == ["gfx90a", "gfx1151"]


def test_a_generic_isa_name_is_not_a_gpu(machine):
    write(machine.add_gpu("gfx1100") / "name", "gfx1100\ngfx11-generic\n")
    assert machine.visible() == ["gfx1100"]
    machine.install_torch(Backend.ROCM, built_for=["gfx1100", "gfx11-generic"], sees=["gfx1100"])
    assert [gpu.arch for gpu in machine.survey().gpus] == ["gfx1100"]


def test_masks_compose(machine):
    machine.add_gpu("gfx1100")
    machine.add_gpu("gfx1201")
    machine.set(ROCR_VISIBLE_DEVICES="1", HIP_VISIBLE_DEVICES="1")
    assert (machine.survey().selected, probe().backend, best_hip_index()) == (None, Backend.CPU, None)
    problem = machine.problems()["all-hidden"]
    assert "gfx1100 is hidden by ROCR_VISIBLE_DEVICES=1" in problem.cause
    assert "gfx1201 is hidden by HIP_VISIBLE_DEVICES=1" in problem.cause
    assert "Set HIP_VISIBLE_DEVICES=0" in problem.fix
    machine.set(HIP_VISIBLE_DEVICES="0")
    assert (machine.visible(), machine.problems()) == (["gfx1201"], {})


@pytest.mark.parametrize(
    ("variables", "visible"),
    [
        ({"HIP": "2,0"}, [2, 0]),
        ({"CUDA": "1"}, [1]),
        ({"HIP": "0", "CUDA": "1"}, [0]),
        ({"ROCR": "2,1", "HIP": "1"}, [1]),
        ({"ROCR": "2, 0", "CUDA": "0"}, [2]),
        ({"HIP": "0,7,1"}, [0]),
        ({"HIP": "-1"}, []),
        ({"HIP": ""}, []),
        ({"ROCR": ""}, []),
        ({"HIP": "all"}, []),
        ({"ROCR": "GPU-00000000000000b1"}, [1]),
        ({"ROCR": "GPU-00000000000000B2,0"}, [2, 0]),
        ({"ROCR": "GPU-0000"}, []),
    ],
)
def test_visibility_variables(machine, variables, visible):
    chips = ["gfx906", "gfx1100", "gfx1201"]
    for number, arch in enumerate(chips):
        machine.add_gpu(arch, unique_id=0xB0 + number)
    machine.set(**{f"{name}_VISIBLE_DEVICES": value for name, value in variables.items()})
    assert machine.visible() == [chips[number] for number in visible]


@pytest.mark.parametrize("order", list(itertools.permutations(["gfx1036", 90012, "gfx1032"])))
def test_the_discrete_gpu_is_selected_wherever_it_stands(machine, order):
    for arch in order:
        machine.add_gpu(arch, gib=8 if arch == "gfx1032" else 64)
    index = order.index("gfx1032")
    assert (probe().rocm_arch, probe().selector, best_hip_index()) == ("gfx1032", f"HIP_VISIBLE_DEVICES={index}", index)
    machine.set(HIP_VISIBLE_DEVICES=str(index))
    assert (machine.visible(), probe().selector) == (["gfx1032"], None)


def test_the_variable_to_set_counts_within_the_rocr_mask(machine):
    for arch in ("gfx906", "gfx1036", "gfx1100"):
        machine.add_gpu(arch)
    machine.set(ROCR_VISIBLE_DEVICES="1,2")
    assert probe().selector == "HIP_VISIBLE_DEVICES=1"


def test_the_larger_card_wins_and_the_first_of_equals(machine):
    for gib in (16, 23.98, 24):
        machine.add_gpu("gfx1100", gib=gib)
    assert machine.survey().selected.index == 1


def test_nodes_are_ordered_by_number(machine):
    chips = list(KFD_VERSIONS)[:12]
    for arch in chips:
        machine.add_gpu(arch)
    assert machine.visible() == chips


def test_a_container_numbers_only_the_gpus_that_it_was_given(machine):
    machine.add_gpu("gfx942", gib=192)
    machine.add_gpu("gfx90a", gib=64)
    (machine.dev / "dri/renderD128").unlink()
    assert (machine.visible(), best_hip_index(), machine.problems()) == (["gfx90a"], 0, {})


def test_a_cpu_only_torch_does_not_hide_an_amd_gpu(machine):
    machine.add_gpu("gfx1100")
    machine.install_torch(Backend.CPU)
    assert probe().rocm_arch == "gfx1100"


def test_torch_and_sysfs_together_give_the_chip_behind_an_override(machine):
    machine.add_gpu("gfx1036", gib=32)
    machine.add_gpu("gfx1032", gib=8)
    machine.set(HSA_OVERRIDE_GFX_VERSION="10.3.0")
    machine.install_torch(Backend.ROCM, built_for=["gfx1030"], sees=["gfx1030", "gfx1030"])
    found = machine.survey()
    assert len(found.gpus) == 2
    assert (found.selected.arch, found.selected.hip_arch, found.selected.index) == ("gfx1032", "gfx1030", 1)
    assert (probe().rocm_arch, machine.problems()) == ("gfx1030", {})


def test_an_override_for_one_node(machine):
    machine.add_gpu("gfx1100")
    machine.add_gpu("gfx1032")
    machine.set(HSA_OVERRIDE_GFX_VERSION_2="10.3.0")
    assert [gpu.hip_arch for gpu in machine.survey().gpus] == ["gfx1100", "gfx1030"]


def test_a_gpu_that_rocm_skips_does_not_shift_the_others(machine):
    machine.add_gpu(90012, gib=32)
    machine.add_gpu("gfx1100")
    machine.install_torch(Backend.ROCM, built_for=["gfx1100"], sees=["gfx1100"])
    assert [(gpu.arch, gpu.index) for gpu in machine.survey().gpus] == [("gfx90c", None), ("gfx1100", 0)]
    assert probe().selector is None
    machine.set(HIP_VISIBLE_DEVICES="0")
    assert [(gpu.arch, gpu.index) for gpu in machine.survey().gpus] == [("gfx90c", None), ("gfx1100", 0)]


def test_a_tree_saved_on_windows_reads_the_same(machine):
    machine.add_gpu("gfx90a", gib=64)
    before = machine.survey().gpus
    for path in machine.nodes.rglob("properties"):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert machine.survey().gpus == before


def test_a_container_limits_the_memory_of_a_cpu(machine):
    write(machine.sysfs / "fs/cgroup/memory.max", "1048576\n")
    assert probe().free_memory_bytes == 1048576


@pytest.mark.parametrize("seed", range(40))
def test_damage_to_one_gpu_spares_the_other(machine, seed):
    draw = random.Random(seed)
    node = machine.add_gpu("gfx1036")
    machine.add_gpu("gfx1100")
    for path in [*node.rglob("properties"), *machine.sysfs.glob("class/drm/renderD128/device/*")]:
        data = path.read_bytes()
        junk = draw.choice([b"", b"-1", b"0", b"9" * 5000, b"1e9", draw.randbytes(9)])
        words = [junk if word.isdigit() and draw.random() < 0.3 else word for word in data.split()]
        lines = b"\n".join(b" ".join(words[start : start + 2]) for start in range(0, len(words), 2))
        path.unlink()
        if draw.random() < 0.15:
            path.mkdir()
        else:
            path.write_bytes(draw.choice([lines, lines, data[: draw.randrange(len(data))], draw.randbytes(64)]))
    found = machine.survey()
    assert found.selected.arch == found.capabilities.rocm_arch == "gfx1100"
    assert {problem.code for problem in diagnose(found)} <= {"unknown-chip"}
