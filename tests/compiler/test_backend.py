"""From LLVM IR to an object or to PTX."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from gfxforge.compiler.backend import compile_ir
from gfxforge.hardware.arch import ARCHITECTURES, get_arch, nvidia_arch
from gfxforge.toolchain.code_object import CodeObject
from gfxforge.toolchain.llvm import ToolError, assemble, disassemble, link

GFX1100 = get_arch("gfx1100")
IR = """%pair = type {float, float}
define amdgpu_kernel void @store(ptr addrspace(1) %out, %pair %both) {
  %x = extractvalue %pair %both, 1
  %same = fmul float %x, 1.0
  store float %same, ptr addrspace(1) %out
  ret void
}"""


@pytest.mark.parametrize("arch", ARCHITECTURES.values(), ids=str)
def test_every_architecture_gets_a_version_5_object_that_is_neutral_on_features(arch):
    code = CodeObject.parse(compile_ir(IR, arch).binary)
    assert (code.target, code.version, code.kernel("store").wave_size) == (arch.name, 5, arch.wave_size)


@pytest.mark.parametrize("arch", ["gfx942", "gfx1100", "gfx1250"])
def test_the_assembly_is_that_of_the_object(arch):
    arch = get_arch(arch)
    compiled = compile_ir(IR, arch)
    again = link(assemble(compiled.asm, arch, arch.wave_size))
    assert [line.encoding for line in disassemble(again)] == [line.encoding for line in disassemble(compiled.binary)]


def test_the_ir_is_shown_as_code_generation_saw_it():
    assert "fmul" not in compile_ir(IR, GFX1100).llvm
    assert "fmul" in compile_ir(IR, GFX1100, optimise=False).llvm


def test_the_same_input_gives_the_same_output_in_any_thread_and_order():
    first = compile_ir(IR, GFX1100)
    compile_ir(IR.replace("{float, float}", "{i64, float}"), get_arch("gfx90a"))
    with ThreadPoolExecutor(4) as pool:
        later = list(pool.map(lambda _: compile_ir(IR, GFX1100), range(4)))
    assert {(each.binary, each.llvm) for each in later} == {(first.binary, first.llvm)}


def test_rdna_takes_either_wave_size():
    assert CodeObject.parse(compile_ir(IR, GFX1100, wave_size=64).binary).kernel("store").wave_size == 64


@pytest.mark.parametrize(("arch", "wave_size"), [("gfx942", 32), ("gfx1250", 64), ("gfx1100", 16)])
def test_a_wave_size_that_the_chip_lacks_is_refused(arch, wave_size):
    with pytest.raises(ValueError, match=f"{arch} runs waves of .* not {wave_size}"):
        compile_ir(IR, get_arch(arch), wave_size=wave_size)


def test_bad_ir_is_refused_with_the_callers_line():
    with pytest.raises(ValueError, match=r"(?s)invalid LLVM IR.*:4:\d+: error"):
        compile_ir(IR.replace("fmul", "fmull"), GFX1100)


def test_a_function_that_nobody_defines_is_refused():
    ir = "declare void @sinf()\ndefine amdgpu_kernel void @k() { call void @sinf()\n ret void }"
    with pytest.raises(ToolError, match=r"undefined.* symbol: sinf"):
        compile_ir(ir, GFX1100)


@pytest.mark.parametrize(("capability", "target"), [((8, 6), "sm_86"), ((9, 0), "sm_90a"), ((12, 0), "sm_90")])
def test_nvidia_gets_ptx_that_its_driver_can_compile(capability, target):
    compiled = compile_ir(IR.replace("amdgpu_kernel", "ptx_kernel"), nvidia_arch(*capability))
    assert compiled.asm == compiled.binary.decode()
    assert f".target {target}\n" in compiled.asm
    assert ".entry store(" in compiled.asm


@pytest.mark.parametrize("threaded", [False, True], ids=["alone", "in a thread"])
def test_an_isolated_abort_is_an_error_and_the_next_compilation_works(threaded):
    ir = """define amdgpu_kernel void @k(ptr %p, float %x) {
      %y = call float @llvm.amdgcn.cvt.f32.fp8(i32 1, i32 0)
      store float %y, ptr %p
      ret void
    }"""
    arch = get_arch("gfx1030")
    with ThreadPoolExecutor(1) as pool, pytest.raises(ValueError, match=r"LLVM failed: .*Cannot select"):
        list((pool.map if threaded else map)(partial(compile_ir, arch=arch, isolate=True), [ir]))
    assert compile_ir(IR, arch, isolate=True).binary == compile_ir(IR, arch).binary


@pytest.mark.parametrize("arch", ["gfx1010", "gfx1100", "gfx1250"])
@pytest.mark.parametrize("name", ["_Z7größePf", "a-b", "two.$"])
def test_a_kernel_keeps_any_name_whether_or_not_its_code_goes_through_the_assembler(arch, name):
    plain, named = (compile_ir(IR.replace("@store", f'@"{each}"'), get_arch(arch)).binary for each in ("store", name))
    assert list(CodeObject.parse(named).kernels) == [name]
    assert [line.text for line in disassemble(named)] == [line.text for line in disassemble(plain)]
