"""Vega's wait states and RDNA1's silicon bugs: in written assembly, and against the locked LLVM."""

import re
import subprocess

import pytest

from gfxforge.compiler import backend
from gfxforge.compiler.targets import rdna1
from gfxforge.compiler.targets.hazards import find_hazards
from gfxforge.compiler.targets.hazards.errata import ERRATA
from gfxforge.hardware.arch import ARCHITECTURES, get_arch
from gfxforge.toolchain import llvm

CHECKED = [name for name, arch in ARCHITECTURES.items() if arch.family in ERRATA]
LOAD, READ = "global_load_dword v1, v0, s[0:1]", "ds_read_b32 v2, v0"
NSA = "image_sample v0, [v1, v3], s[0:7], s[8:11] dmask:0x1 dim:SQ_RSRC_IMG_2D"
LONG_NSA = "image_sample_d v0, [v1, v3, v5, v7, v9, v11], s[0:7], s[8:11] dmask:0x1 dim:SQ_RSRC_IMG_2D"

# A rule, code that breaks it with a | where the cure goes, and that cure.
CURED = {
    "gfx900": [
        ("a scalar address", f"v_readfirstlane_b32 s1, v0; s_nop 3; |; {LOAD}", "s_nop 0"),
        ("a lane select", "v_cmp_eq_u32_e64 s[0:1], v0, v1; s_nop 2; |; v_readlane_b32 s4, v0, s1", "s_nop 0"),
        ("a division's VCC", "v_div_scale_f32 v0, vcc, v1, v2, v1; |; v_div_fmas_f32 v3, v4, v5, v6", "s_nop 3"),
        ("a DPP source", "v_mov_b32 v1, 0; s_nop 0; |; v_mov_b32 v2, v1 row_shr:1", "v_nop"),
        ("DPP after EXEC", "v_cmpx_eq_u32 vcc, v0, v1; s_nop 3; |; v_mov_b32 v2, v1 row_shr:1", "s_nop 0"),
        ("a wide store's data", "global_store_dwordx4 v0, v[4:7], s[0:1]; |; v_mov_b32 v6, 0", "s_nop 0"),
        ("M0", "s_mov_b32 m0, 1; |; s_movrels_b32 s0, s1", "s_nop 0"),
        (
            "a hardware register",
            "s_setreg_b32 hwreg(HW_REG_MODE), s0; |; s_getreg_b32 s1, hwreg(HW_REG_MODE)",
            "s_nop 1",
        ),
        ("a DPP source", "again: |; v_mov_b32 v2, v1 row_shr:1; v_mov_b32 v1, 0; s_cbranch_scc1 again", "s_nop 0"),
    ],
    "gfx1010": [
        ("vmem-to-scalar-write-hazard", f"{LOAD}; s_nop 7; |; s_mov_b32 s1, 0", "s_waitcnt_depctr 0xffe3"),
        ("vmem-to-scalar-write-hazard", f"{READ}; |; s_mov_b32 exec_lo, -1", "v_nop"),
        ("smem-to-vector-write-hazard", "s_load_dword s4, s[0:1], 0; |; v_cmp_eq_u32 s0, v0, v1", "s_mov_b32 null, 0"),
        ("vcmpx-exec-war-hazard", "s_mov_b32 s0, exec_lo; |; v_cmpx_eq_u32 v0, v1", "s_waitcnt_depctr 0xfffe"),
        (
            "vcmpx-permlane-hazard",
            "v_cmpx_eq_u32 v0, v1; v_nop; |; v_permlane16_b32 v2, v3, s0, s1",
            "v_mov_b32 v3, v3",
        ),
        ("lds-branch-vmem-war-hazard", f"{READ}; s_branch next; next: |; {LOAD}", "s_waitcnt_vscnt null, 0"),
        ("lds-branch-vmem-war-hazard", f"{LOAD}; s_cbranch_scc1 next; next: |; {READ}", "s_waitcnt_vscnt null, 0"),
        ("nsa-to-vmem-bug", f"{LONG_NSA}; |; buffer_load_dword v1, off, s[0:3], 0 offset:2", "s_nop 0"),
    ],
}
# A rule, an instruction that breaks it, and its nearest harmless relative.
FORBIDDEN = {
    "gfx900": [
        (
            "image-gather4-d16-bug",
            "image_gather4 v[0:1], v4, s[0:7], s[8:11] dmask:1 d16",
            "image_gather4 v[0:3], v4, s[0:7], s[8:11] dmask:1",
        ),
        (
            "negative-scratch-offset-bug",
            "scratch_load_dword v0, off, s2 offset:-4",
            "scratch_load_dword v0, v1, off offset:-4",
        ),
    ],
    "gfx1010": [
        ("nsa-clause-bug", f"s_clause 1; {NSA}; {NSA}", f"s_clause 1; {LOAD}; {LOAD}; {NSA}"),
        (
            "negative-unaligned-scratch-offset-bug",
            "scratch_load_ubyte v0, v1, off offset:-1",
            "scratch_load_ubyte v0, v1, off offset:-4",
        ),
        (
            "flat-segment-offset-bug",
            "flat_load_dword v0, v[2:3] offset:4",
            "global_load_dword v0, v[2:3], off offset:4",
        ),
        ("offset-3f-bug", ".long 0xbf82003f", f"s_branch far; {'s_nop 0; ' * 63}far:"),  # the assembler pads it
        ("inst-fwd-prefetch-bug", "s_inst_prefetch 1", "s_nop 1"),
    ],
}


def broken_rules(arch, code):
    arch = get_arch(arch)
    if isinstance(code, str):
        code = llvm.assemble(code.replace("; ", "\n") + "\ns_endpgm\n", arch, arch.wave_size)
    return {breach.rule for breach in find_hazards(llvm.disassemble(code), arch)}


def rows(table):
    return [pytest.param(arch, *row, id=f"{arch}-{row[0]}") for arch in table for row in table[arch]]


@pytest.mark.parametrize(("arch", "rule", "code", "cure"), rows(CURED))
def test_a_hazard_is_found_unless_its_cure_comes_between(arch, rule, code, cure):
    assert broken_rules(arch, code.replace("|", "")) == {rule}
    assert broken_rules(arch, code.replace("|", cure)) == set()


@pytest.mark.parametrize(("arch", "rule", "faulty", "harmless"), rows(FORBIDDEN))
def test_a_faulty_instruction_is_found(arch, rule, faulty, harmless):
    assert broken_rules(arch, faulty) == {rule}
    assert broken_rules(arch, harmless) == set()


def llvms_bugs(arch):
    """LLVM prints no chip's features, but it inlines a function only into one that has all of its features."""
    command = [llvm.tools_prefix() / "bin/llc-22", "-mtriple=amdgcn", "-mattr=help"]
    listing = subprocess.run(command, input="", capture_output=True, text=True, check=True).stderr
    # The first is no bug, and the inliner ignores the second, which is gfx8's.
    bugs = set(re.findall(r"^ +([\w-]+-(?:bug|hazard)) ", listing, re.M)) - {"no-data-dep-hazard", "sgpr-init-bug"}
    ir = "".join(
        f'define void @"{bug}"() "target-cpu"="{arch}" "target-features"="+{bug}" {{ call void @work() ret void }}\n'
        f'define void @"calls-{bug}"() "target-cpu"="{arch}" {{ call void @"{bug}"() ret void }}\n'
        for bug in bugs
    )
    result = llvm.optimise(f"declare void @work()\n{ir}".encode(), f"-mtriple={llvm.TRIPLE}", "-passes=inline")
    return {bug for bug in bugs if f"call void @{bug}(" not in result}


@pytest.mark.parametrize("arch", CHECKED)
def test_every_bug_that_llvm_lists_for_a_chip_has_a_rule(arch):
    family = get_arch(arch).family
    ours = {rule.name for rule in ERRATA[family] if rule.name.endswith(("-bug", "-hazard"))}
    assert ours | ({"lds-misaligned-bug"} if family == "rdna1" else set()) == llvms_bugs(arch)  # the emulator's


DIVERGENT = """
@shared = addrspace(3) global [64 x i32] poison
define amdgpu_kernel void @k(ptr addrspace(1) %p, i64 %address, i32 %n) {
  %id = call i32 @llvm.amdgcn.workitem.id.x()
  %at = getelementptr i32, ptr addrspace(3) @shared, i32 %id
  %x = load volatile i32, ptr addrspace(3) %at
  %some = icmp ult i32 %x, %n
  br i1 %some, label %then, label %end
then:
  store i32 %x, ptr addrspace(1) %p
  br label %end
end:
  %flat = inttoptr i64 %address to ptr
  %next = getelementptr inbounds i32, ptr %flat, i32 3
  store i32 %x, ptr %next
  ret void
}"""


@pytest.mark.parametrize(
    "bug", ["vmem-to-scalar-write-hazard", "lds-branch-vmem-war-hazard", "flat-segment-offset-bug"]
)
def test_we_report_what_llvm_leaves_when_it_is_told_that_the_chip_lacks_a_bug(bug, monkeypatch):
    monkeypatch.setattr(rdna1, "pad_exec_writes", lambda asm: asm)

    def compiled(features):
        return backend.compile_ir(DIVERGENT, get_arch("gfx1010"), features=features).binary

    assert broken_rules("gfx1010", compiled("")) == set()
    assert broken_rules("gfx1010", compiled(f"-{bug}")) == {bug}


EXCHANGE_THEN_BRANCH = """
define amdgpu_kernel void @k(ptr addrspace(1) %p) {
  %id = call i32 @llvm.amdgcn.workitem.id.x()
  %some = icmp ult i32 %id, 7
  %other = select i1 %some, i32 4, i32 8
  %x = call i32 @llvm.amdgcn.ds.bpermute(i32 %other, i32 %id)
  br i1 %some, label %then, label %end
then:
  store i32 %x, ptr addrspace(1) %p
  br label %end
end:
  ret void
}"""


def test_the_write_of_exec_that_llvm_misses_is_padded(monkeypatch):
    def rules():
        return broken_rules("gfx1010", backend.compile_ir(EXCHANGE_THEN_BRANCH, get_arch("gfx1010")).binary)

    assert rules() == set()
    monkeypatch.setattr(rdna1, "pad_exec_writes", lambda asm: asm)
    assert rules() == {"vmem-to-scalar-write-hazard"}
