"""The wheel on 64-bit Windows, under Wine. It is the sample one, unless GFXFORGE_WHEEL names another."""

# needs: //packaging:sample_wheel

import io
import json
import os
import zipfile
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile

from gfxforge.hardware.arch import get_arch
from gfxforge.kernels.catalogue import spec_named
from gfxforge.toolchain.code_object import CodeObject
from tests.docs.pages import ROOT, read_blocks, snippets
from tests.programs.wine import USER, Windows
from tests.runtime import mock_library
from tests.runtime.programs import hsaco

GPUS = [
    {"target": "gfx1036", "name": "AMD Radeon(TM) Graphics", "gib": 32, "integrated": True},
    {"target": "gfx1151", "name": "AMD Radeon(TM) 8060S Graphics", "gib": 96, "integrated": True},
    {"target": "gfx906", "name": "AMD Radeon VII", "gib": 16},
]
IMPORT_ALL = """
import importlib, pathlib, gfxforge
root, imported = pathlib.Path(gfxforge.__path__[0]), 0
for path in root.rglob("*.py"):
    try:
        if path.stem != "__main__":
            imported += bool(importlib.import_module(".".join(path.relative_to(root.parent).with_suffix("").parts)))
    except ImportError as error:
        print(error.name or error)
print(imported)
"""
LAUNCH = """
import ctypes, json, struct, sys, numpy as np
from gfxforge.ops import attention
from gfxforge.runtime import select_device
from tests.runtime import fake_hip, mock_library, programs

hip, launches = fake_hip.FakeHip(["gfx1036", "gfx1151", "gfx906"]), []
mock_library.attach(sys.argv[1], hip)
def launch(function, x, y, z, bx, by, bz, shared, stream, parameters, extra):
    sizes = [argument.size for argument in hip.objects[function][1].info.explicit_args]
    launches.append([[x, y, z], [bx, by, bz], shared, ctypes.string_at(parameters[len(sizes) - 1], sizes[-1]).hex()])
    return fake_hip.FakeHip.launch(hip, function, x, y, z, bx, by, bz, shared, stream, parameters, extra)
hip.launch = launch

device, source, out = select_device(None), np.arange(200, dtype=np.float32), np.zeros(100, np.float32)
programs.kernel(device, "gather").launch((2, 3, 5), 64, [out, source, programs.gather_block(8, 0.5, 100)], 48)
assert (out == np.arange(100)).all()

q, k, v = np.random.default_rng(0).standard_normal((3, 1, 2, 40, 64)).astype(np.float16)
weights = np.exp(q.astype(float) @ k.astype(float).mT / 8)
np.testing.assert_allclose(attention(q, k, v), weights / weights.sum(-1, keepdims=True) @ v, atol=2e-3)
assert not hip.surprises
print(json.dumps({"device": device.name, "launches": launches}))
"""
WHICH_HIP = """
import ctypes, json, sys
from gfxforge.runtime.gpu.hip_query import ask_hip
for path in sys.argv[1:]:
    ctypes.CDLL(path)
print(json.dumps(ask_hip().library))
"""
BESIDE_ANOTHER_LLVMLITE = """
import llvmlite
llvmlite.__version__ = "0.47.0"
from gfxforge.compiler.backend import compile_ir
from gfxforge.hardware.arch import get_arch
from tests.runtime.programs import IR, hsaco
try:
    compile_ir(IR.replace("ret void", 'call void asm sideeffect "s_nop 0", ""()\\nret void'), get_arch("gfx1100"))
except ValueError as error:
    print(error)
open("isolated.hsaco", "wb").write(hsaco("gfx1100"))
"""


@pytest.fixture(scope="module")
def wheel():
    return Path(os.environ.get("GFXFORGE_WHEEL") or next((ROOT / "packaging/sample_wheel").glob("*.whl")))


@pytest.fixture(scope="module")
def windows(tmp_path_factory, wheel):
    machine = Windows(tmp_path_factory.mktemp("windows"))
    with machine.booted():
        machine.install(wheel)
        machine.copy_in(*(f"tests/runtime/{name}.py" for name in ("fake_hip", "mock_library", "programs")))
        yield machine


@pytest.fixture
def install_hip():
    """The DLL, and a package around it, last for one test."""
    files = []

    def at(path, **options):
        files.append(mock_library.build(path, GPUS, **options))
        if path.parents[2].name == "site-packages":
            files.append(path.parents[1] / "__init__.py")
            files[-1].touch()
        return path

    yield at
    for file in files:
        file.unlink()


def doctor(windows, **variables):
    return json.loads(windows.run("gfxforge", "doctor", "--json", **variables)[0])


def loaded(code):
    """All that a GPU is given."""
    elf = ELFFile(io.BytesIO(code))
    sections = {name: elf.get_section_by_name(name).data() for name in (".text", ".rodata", ".note")}
    return sections, elf["e_flags"], CodeObject.parse(code).kernels


def test_the_manuals_commands_verify_a_released_object_with_nothing_fetched(windows):
    (block,) = snippets("windows")
    said = [windows.run(*line.split(), GFXFORGE_CACHE="unused")[0] for line in block.text.splitlines()]
    assert ("GPUs under Windows: none found" in said[0], "1 passed, 0 failed" in said[1]) == (True, True)
    assert not (windows.home / "unused").exists()


def test_the_readmes_example(windows):
    (example,) = (block for block in read_blocks(ROOT / "README.md") if "out = attention(" in block.text)
    assert windows.script(example.text + "print(out.shape)").strip() == "(1, 8, 100, 64)"


def test_a_fresh_compile_gives_the_code_that_linux_released(windows, wheel):
    name = "attention_wmma_f16_d64"
    windows.run("gfxforge", "build", name, "--arch", "gfx1151", "-o", "мой kernel.hsaco")
    with zipfile.ZipFile(wheel) as outer:
        (member,) = (each for each in outer.namelist() if each.endswith("/gfx1151.zip"))
        released = zipfile.ZipFile(io.BytesIO(outer.read(member))).read(f"{name}.hsaco")
    assert loaded((windows.home / "мой kernel.hsaco").read_bytes()) == loaded(released)
    assert "v_wmma_f32_16x16x16_f16" in windows.run("gfxforge", "inspect", "мой kernel.hsaco")[0]


def test_a_fresh_compile_is_verified_and_kept_in_the_users_cache(windows):
    name = "attention_wmma_bf16_d48"  # in no wheel
    said, _ = windows.run("gfxforge", "verify", "--arch", "gfx1201", "--kernel", name)
    assert "1 passed, 0 failed" in said
    assert list(windows.home.glob("AppData/Local/gfxforge/**/objects-v1/*"))


def test_rdna1_goes_through_the_assembler_and_gives_linuxs_code(windows):
    name, arch = "append_f16_kve5m2fnuz", get_arch("gfx1010")  # in no wheel
    windows.run("gfxforge", "build", name, "--arch", arch.name, "-o", "rdna1.hsaco")
    assert loaded((windows.home / "rdna1.hsaco").read_bytes()) == loaded(spec_named(name).compile(arch).binary)
    assert "1 passed, 0 failed" in windows.run("gfxforge", "verify", "--arch", arch.name, "--kernel", name)[0]


def test_beside_another_llvmlite_a_child_compiles_and_may_die(windows):
    assert "LLVM failed: LLVM ERROR: Inline asm not supported" in windows.script(BESIDE_ANOTHER_LLVMLITE)
    assert loaded((windows.home / "isolated.hsaco").read_bytes()) == loaded(hsaco("gfx1100"))


def test_doctor_with_no_driver(windows):
    report = doctor(windows)
    assert (report["system"], report["hip"]["found"], report["devices"]) == ("Windows", False, [])
    assert (report["capabilities"]["total_memory_bytes"] > 2**30, report["problems"]) == (True, [])


@pytest.mark.parametrize(("file", "version"), [("amdhip64.dll", (5, 7)), ("amdhip64_6.dll", (6, 4))])
def test_doctor_asks_the_drivers_hip(windows, install_hip, file, version):
    install_hip(windows.system32 / file, version=version)
    report = doctor(windows)
    assert (report["hip"]["version"], report["problems"]) == ("{}.{}".format(*version), [])
    assert [device["arch"] for device in report["devices"]] == [gpu["target"] for gpu in GPUS]
    assert (report["selected"]["name"], report["selected"]["free_bytes"]) == ("AMD Radeon VII", mock_library.FREE_BYTES)


def test_doctor_prints_any_path_and_survives_a_crash(windows, install_hip):
    sdk = install_hip(windows.home / "ROCm 7.1/bin/amdhip64_7.dll", fault="crashes").parents[1]
    said, _ = windows.run("gfxforge", "doctor", "--check", status=1, HIP_PATH=windows.spelled(sdk))
    assert USER.encode("cp1252", "backslashreplace").decode("cp1252") in said
    assert "access violation" in said


def test_torchs_hip_comes_before_the_wheels_and_that_before_the_drivers(windows, install_hip):
    driver = windows.spelled(install_hip(windows.system32 / "amdhip64_7.dll"))
    wheels = windows.spelled(install_hip(windows.site / "_rocm_sdk_core/bin/amdhip64_7.dll"))
    other = windows.spelled(install_hip(windows.home / "ComfyUI/torch/lib/amdhip64_6.dll"))
    assert json.loads(windows.script(WHICH_HIP)) == wheels
    assert json.loads(windows.script(WHICH_HIP, other)) == other
    assert json.loads(windows.script(WHICH_HIP, driver, wheels)) == wheels


def test_a_launch_reaches_the_dll_of_the_best_gpu(windows, install_hip):
    library = install_hip(windows.site / "_rocm_sdk_core/bin/amdhip64_7.dll")
    found = json.loads(windows.script(LAUNCH, windows.spelled(library)))
    assert found["device"] == "hip:2"
    assert found["launches"][0] == [[2, 3, 5], [64, 1, 1], 48, "08000000000000000000003f64000000"]
    assert len(found["launches"]) > 1


def test_a_report(windows):
    windows.run("gfxforge", "report", "--device", "emulator:gfx1151", "--only", "gemm_wmma", "-o", "мой report.json")
    text = (windows.home / "мой report.json").read_text(encoding="utf-8")
    report = json.loads(text)
    assert (report["software"]["os"], report["state"]) == ("Windows", "finished")
    assert [step["status"] for step in report["steps"] if step["task"] == "verify"] == ["passed"]
    assert not any(word in json.dumps(report, ensure_ascii=False) for word in USER.split())


@pytest.mark.parametrize(
    ("arguments", "tool"),
    [
        ("hip a.hip --arch gfx1100 -o a.hsaco", "HIP compiler"),
        ("build reduce_f16 --arch gfx1250 -o a.hsaco", "disassembler"),
        ("mutate --arch gfx1151", "disassembler"),
        ("inspect linux.hsaco", "disassembler"),
    ],
)
def test_what_needs_linux_says_so(windows, arguments, tool):
    (windows.home / "a.hip").write_text("__global__ void nothing() {}")
    (windows.home / "linux.hsaco").write_bytes(hsaco())
    _, said = windows.run("gfxforge", *arguments.split(), status=2)
    assert f"this needs the {tool}, which gfxforge has only on Linux" in said


def test_every_module_imports_or_lacks_only_an_optional_package(windows):
    *lacking, imported = windows.script(IMPORT_ALL).splitlines()
    optional = {"accelerate", "comfy", "pytest", "torch", "transformers", "triton", "vllm"}
    assert {name.partition(".")[0] for name in lacking} <= optional
    assert int(imported) > 200
