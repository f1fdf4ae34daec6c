"""gfx1250's co-execution hazards, in written assembly and in what LLVM makes."""

import random
import re

import pytest

from gfxforge.compiler.backend import HazardError, compile_ir
from gfxforge.compiler.targets import gfx1250
from gfxforge.compiler.targets.hazards import find_hazards
from gfxforge.compiler.targets.hazards.coexecution import pad_hazards
from gfxforge.compiler.targets.prologue import PROLOGUE
from gfxforge.hardware.arch import get_arch
from gfxforge.toolchain.llvm import assemble, disassemble

GFX1250 = get_arch("gfx1250")
WMMA = "v_wmma_f32_16x16x32_f16 v[0:7], v[8:15], v[16:23], v[24:31]"  # D, A, B, C
READ_D = "v_add_f32 v40, v7, v41"
OTHER = "v_mov_b32 v50, v51"


def program(*lines):
    return "".join(f"{line}\n" if line.endswith(":") else f"\t{line}\n" for line in (*lines, "s_endpgm"))


def missing(asm):
    return [hazard.missing for hazard in find_hazards(disassemble(assemble(asm, GFX1250, 32)), GFX1250)]


# fmt: off
CASES = {
    "reads D": (4, WMMA, READ_D),
    "writes D": (4, WMMA, "v_mov_b32 v0, 0"),
    "writes A": (4, WMMA, "v_mov_b32 v15, 0"),
    "writes B": (4, WMMA, "v_mov_b64 v[22:23], 0"),
    "writes C": (4, WMMA, "v_mov_b32 v24, 0"),
    "reads A and B": (0, WMMA, "v_add_f32 v40, v8, v16"),
    "touches only the next register": (0, WMMA, "v_mov_b32 v32, v32"),
    "reads D through modifiers": (4, WMMA, "v_add_f32_e64 v40, -|v3|, 1.0"),
    "compares D": (4, WMMA, "v_cmpx_lt_f32 v3, v40"),
    "compares A": (0, WMMA, "v_cmpx_lt_f32 v8, v40"),
    "swaps with A": (4, WMMA, "v_permlane16_swap_b32 v40, v8"),
    "indexes by M0": (4, WMMA, "v_movrels_b32 v40, v41"),
    "a transcendental reads D": (4, WMMA, "v_exp_f32 v40, v1"),
    "the first half of a pair": (4, WMMA, "v_dual_mov_b32 v40, v1 :: v_dual_mov_b32 v41, v42"),
    "the second half of a pair": (4, WMMA, "v_dual_mov_b32 v40, v43 :: v_dual_mov_b32 v9, v42"),
    "a store reads D": (0, WMMA, "global_store_b32 v[40:41], v1, off"),
    "vector instructions fill the gap": (1, WMMA, OTHER, "v_nop", OTHER, READ_D),
    "four are enough": (0, WMMA, *[OTHER] * 4, READ_D),
    "others do not": (4, WMMA, "s_nop 7", "s_mov_b32 s0, 0", "ds_load_b32 v50, v51", "s_wait_dscnt 0", READ_D),
    "D is the next A": (5, WMMA, "v_wmma_f32_16x16x32_f16 v[32:39], v[0:7], v[16:23], 0"),
    "D is the next C": (0, WMMA, "v_wmma_f32_16x16x32_f16 v[0:7], v[8:15], v[16:23], v[0:7]"),
    "a slow WMMA": (8, "v_wmma_i32_16x16x64_iu8 v[0:7], v[8:15], v[16:23], v[0:7]", READ_D),
    "a sparse one": (2, "v_swmmac_f32_16x16x64_f16 v[0:7], v[8:15], v[16:31], v32", READ_D),
    "a transcendental's result": (1, "v_exp_f32 v7, v1", READ_D),
    "a transcendental's source": (1, "v_exp_f32 v7, v1", "v_dual_mov_b32 v40, v43 :: v_dual_mov_b32 v1, v42"),
    "two transcendentals": (0, "v_exp_f32 v7, v1", "v_rcp_f32 v8, v7"),
    "a taken branch": (4, WMMA, "s_cbranch_scc1 .L1", *[OTHER] * 4, ".L1:", READ_D),
    "a branch not taken": (3, WMMA, OTHER, "s_cbranch_scc1 .L1", READ_D, ".L1:"),
    "a loop's back edge": (3, ".L1:", READ_D, WMMA, OTHER, "s_cbranch_scc1 .L1"),
    "a jump over the reader": (0, WMMA, "s_branch .L1", READ_D, ".L1:"),
    "the program's end": (0, WMMA, "s_endpgm", READ_D),
    "a loop with no vector instruction": (4, WMMA, ".L1:", "s_cbranch_scc1 .L1", READ_D),
    "a jump to anywhere": (5, WMMA, "s_set_pc_i64 s[0:1]"),
}
# fmt: on


@pytest.mark.parametrize("case", CASES)
def test_a_hazard_is_found_in_machine_code_and_padded_by_just_enough(case):
    nops, *lines = CASES[case]
    asm = program(*lines)
    assert missing(asm) == ([nops] if nops else [])
    padded = pad_hazards(asm)
    assert padded.count("v_nop") - asm.count("v_nop") == nops
    assert padded.replace("\tv_nop\n", "") == asm.replace("\tv_nop\n", "")
    assert missing(padded) == []


def test_registers_past_255_are_told_from_their_low_namesakes():
    high_d, high_source, plain = "s_set_vgpr_msb 0x40", "s_set_vgpr_msb 0x4001", "s_set_vgpr_msb 0x4000"
    assert missing(program(high_d, WMMA, high_source, READ_D)) == [4]
    assert missing(program(high_d, WMMA, plain, READ_D)) == []


def test_random_programs_are_clean_after_padding():
    chance = random.Random(0)
    choices = [WMMA, READ_D, OTHER, "v_exp_f32 v40, v1", "v_mov_b32 v9, v40", "s_nop 0"]
    lines = []
    for label in range(300):
        lines += [f".L{label}:", *chance.choices(choices, k=2)]
        lines += [f"{chance.choice(['s_branch', 's_cbranch_scc1', 's_cbranch_vccz'])} .L{chance.randrange(300)}"]
    asm = program(*lines)
    assert len(missing(asm)) > 50
    assert missing(pad_hazards(asm)) == []


def product_then(operation):
    """The operands stay in use, so that no other instruction takes their registers and draws LLVM's own padding."""
    return f"""
    define amdgpu_kernel void @k(ptr addrspace(1) %p) {{
      %a = load volatile <16 x half>, ptr addrspace(1) %p
      %b = load volatile <16 x half>, ptr addrspace(1) %p
      %d = call <8 x float> @llvm.amdgcn.wmma.f32.16x16x32.f16.v8f32.v16f16(
          i1 0, <16 x half> %a, i1 0, <16 x half> %b, i16 0, <8 x float> zeroinitializer, i1 0, i1 0)
      %x = extractelement <8 x float> %d, i32 0
      %y = {operation}
      store volatile float %y, ptr addrspace(1) %p
      store volatile <16 x half> %a, ptr addrspace(1) %p
      store volatile <16 x half> %b, ptr addrspace(1) %p
      ret void
    }}"""


EXP = product_then("call float @llvm.amdgcn.exp2.f32(float %x)")


def test_we_ask_for_what_llvm_gives_a_plain_instruction(monkeypatch):
    monkeypatch.setattr(gfx1250, "pad_hazards", lambda asm: asm)
    asm = compile_ir(product_then("fmul float %x, 3.0"), GFX1250).asm
    assert missing(asm) == []
    assert missing(re.sub(r"\tv_nop\n", "", asm)) == [asm.count("v_nop") - PROLOGUE.count("v_nop")]


def test_the_linked_object_is_padded():
    lines = disassemble(compile_ir(EXP, GFX1250).binary)
    mnemonics = " ".join(line.text.split()[0] for line in lines if line.text.startswith("v_"))
    between = re.search(r"v_wmma\w+ (.*?) ?v_exp_f32", mnemonics)[1].split()
    assert len(between) == 4
    assert "v_nop" in between


def test_canary_without_padding_the_check_of_the_linked_object_fails(monkeypatch):
    monkeypatch.setattr(gfx1250, "pad_hazards", lambda asm: asm)
    with pytest.raises(HazardError, match=r"`v_exp_f32.* needs \d more vector instruction\(s\) after `v_wmma"):
        compile_ir(EXP, GFX1250)
