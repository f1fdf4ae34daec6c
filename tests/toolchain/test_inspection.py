"""Occupancy, against LLVM's own figure, and the mix of instructions."""

import re
from dataclasses import replace

import llvmlite.binding
import pytest

from gfxforge.compiler.backend import compile_ir
from gfxforge.hardware.arch import ARCHITECTURES, get_arch
from gfxforge.toolchain.code_object import CodeObject
from gfxforge.toolchain.inspection import Occupancy, instruction_mix, kernel_lines, occupancy
from gfxforge.toolchain.llvm import Line, disassemble
from tests.runtime.programs import hsaco

SIZES = {"small": (4, 0), "registers": (96, 0), "many_registers": (160, 0), "lds": (4, 20000)}


def hungry_kernel(name, lanes, registers, lds_bytes):
    loads = [f"%x{n} = load volatile <4 x float>, ptr addrspace(1) %p" for n in range(registers // 4)]
    stores = [f"store volatile <4 x float> %x{n}, ptr addrspace(1) %p" for n in range(registers // 4)]
    if lds_bytes:
        stores.append(f"store volatile i8 0, ptr addrspace(3) @{name}.lds")
    body = "\n".join([*loads, *stores])
    return f"""@{name}.lds = internal addrspace(3) global [{lds_bytes} x i8] poison
    define amdgpu_kernel void @{name}(ptr addrspace(1) %p) "amdgpu-flat-work-group-size"="{lanes},{lanes}" {{
      {body}
      ret void
    }}"""


@pytest.fixture
def commented_assembly(monkeypatch):
    emit = llvmlite.binding.TargetMachine.emit_assembly

    def verbosely(machine, module):
        machine.set_asm_verbosity(True)
        return emit(machine, module)

    monkeypatch.setattr(llvmlite.binding.TargetMachine, "emit_assembly", verbosely)


@pytest.mark.parametrize("arch", ARCHITECTURES.values(), ids=str)
def test_occupancy_is_llvms(arch, commented_assembly):
    lanes = 4 * arch.wave_size  # a wave for each SIMD: with more, LLVM does not round down to whole workgroups
    compiled = compile_ir("\n".join(hungry_kernel(name, lanes, *size) for name, size in SIZES.items()), arch)
    kernels = CodeObject.parse(compiled.binary).kernels.values()
    theirs = [int(waves) for waves in re.findall(r"; Occupancy: (\d+)", compiled.asm)]
    assert [occupancy(kernel, arch).waves_per_simd for kernel in kernels] == theirs


def test_the_limit_is_named():
    arch, kernel = get_arch("gfx906"), CodeObject.parse(hsaco("gfx906")).kernel("reverse")
    assert occupancy(kernel, arch) == Occupancy(10, "wave slots")
    assert occupancy(replace(kernel, vgprs=65), arch) == Occupancy(3, "VGPRs")
    assert occupancy(replace(kernel, vgprs=65), arch, lanes=512) == Occupancy(2, "VGPRs")
    assert occupancy(replace(kernel, sgprs=102), arch) == Occupancy(7, "SGPRs")
    assert occupancy(kernel, arch, shared_bytes=32768) == Occupancy(0.5, "LDS")
    assert occupancy(kernel, arch, shared_bytes=32768, lanes=256) == Occupancy(2, "LDS")
    assert occupancy(kernel, arch, shared_bytes=65537) == Occupancy(0, "LDS")


def test_each_kernel_has_only_its_own_lines():
    lines, code = disassemble(hsaco()), CodeObject.parse(hsaco())
    mixes = {name: instruction_mix(kernel_lines(kernel, lines)) for name, kernel in code.kernels.items()}
    assert [name for name, mix in mixes.items() if "lds" in mix] == ["reverse"]
    assert mixes["bump"]["memory"] == {"global_load_b32": 1, "global_store_b32": 1}
    assert mixes["bump"]["branch"] == {"s_endpgm": 1}


@pytest.mark.parametrize(
    ("mnemonic", "unit"),
    [
        ("v_mfma_f32_16x16x16_f16", "matrix"),
        ("v_wmma_f32_16x16x16_f16", "matrix"),
        ("v_dot2c_f32_f16_e32", "dot"),
        ("v_exp_f32_e32", "transcendental"),
        ("v_ldexp_f32", "vector"),
        ("scratch_load_b32", "scratch"),
        ("buffer_load_dwordx4", "memory"),
        ("s_load_b64", "scalar_memory"),
        ("s_wait_loadcnt", "wait"),
        ("s_cbranch_execz", "branch"),
        ("s_add_u32", "scalar"),
        (".long", "other"),
    ],
)
def test_units(mnemonic, unit):
    assert instruction_mix([Line(0, f"{mnemonic} v0", b"")] * 2) == {unit: {mnemonic: 2}}
