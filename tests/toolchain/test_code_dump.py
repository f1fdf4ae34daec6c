"""The listing that an object compiled on Windows carries, against the disassembler's."""

import io
import re
from functools import partial

import pytest
from elftools.elf.elffile import ELFFile

from gfxforge.compiler import backend
from gfxforge.compiler.targets import rdna1
from gfxforge.emulator import program
from gfxforge.golden.verify.checks import check_object
from gfxforge.golden.verify.gate import judge
from gfxforge.hardware.arch import get_arch
from gfxforge.kernels.catalogue import spec_named
from gfxforge.runtime.emulated import EmulatorDevice
from gfxforge.toolchain import llvm
from gfxforge.toolchain.code_dump import FEATURE, SECTION, as_directives, dumped_listing
from gfxforge.toolchain.llvm import disassemble

# It has a branch, a relocation and padding between its functions.
IR = """
@table = internal addrspace(4) constant [3 x i32] [i32 7, i32 11, i32 13]
define amdgpu_kernel void @look(ptr addrspace(1) %out, i32 %i) {
  %inside = icmp ult i32 %i, 3
  br i1 %inside, label %work, label %end
work:
  %at = getelementptr i32, ptr addrspace(4) @table, i32 %i
  %x = load i32, ptr addrspace(4) %at
  store i32 %x, ptr addrspace(1) %out
  br label %end
end:
  ret void
}
define amdgpu_kernel void @nothing() { ret void }
"""


def spelled_alike(lines):
    """The disassembler has other spellings for a scalar load's offset of zero, and for a small literal."""
    texts = (re.sub(r"(s_load.*)null", r"\g<1>0x0", re.sub(r"lit\((\w+)\)", r"\1", line.text)) for line in lines)
    return [line._replace(text=text) for line, text in zip(lines, texts, strict=True)]


@pytest.fixture(autouse=True)
def _as_on_windows(monkeypatch):
    def assemble(asm, arch, wave_size):
        target = (f"-triple={llvm.TRIPLE}", f"-mcpu={arch}", f"-mattr=+wavefrontsize{wave_size}")
        shown = llvm._run("assembler", *target, "-show-encoding", stdin=asm.encode()).decode()
        return llvm.assemble(asm + as_directives(shown), arch, wave_size)

    monkeypatch.setattr(backend, "OBJECT_FEATURES", FEATURE)
    monkeypatch.setattr(rdna1, "assemble", assemble)


@pytest.mark.parametrize("arch", ["gfx900", "gfx942", "gfx1010", "gfx1100", "gfx1201"])
def test_it_is_the_disassembly(arch):
    hsaco = backend.compile_ir(IR, get_arch(arch)).binary
    assert spelled_alike(dumped_listing(hsaco)) == spelled_alike(disassemble(hsaco))


@pytest.mark.parametrize("arch", ["gfx1010", "gfx1100", "gfx1201"])
@pytest.mark.parametrize("name", ["append_bf16_kve4m3", "dequant_e4m3_f16"])
def test_halves_of_registers_mean_the_same_in_its_notation(monkeypatch, arch, name):
    spec, chip = spec_named(name), get_arch(arch)
    hsaco, verdicts = spec.compile(chip).binary, []
    for lister in (disassemble, dumped_listing):
        monkeypatch.setattr(program, "disassemble", lister)
        program.read_listing.cache_clear()
        verdicts.append(judge(name, partial(check_object, spec), hsaco, EmulatorDevice(chip)))
    assert verdicts[0] == verdicts[1]
    assert verdicts[0].status == "passed"


def test_code_that_differs_from_its_listing_is_refused():
    hsaco = backend.compile_ir(IR, get_arch("gfx1100")).binary
    start = ELFFile(io.BytesIO(hsaco)).get_section_by_name(".text")["sh_offset"]
    with pytest.raises(ValueError, match="is not what its listing says"):
        dumped_listing(hsaco[:start] + bytes([hsaco[start] ^ 1]) + hsaco[start + 1 :])


def test_another_object_has_none(monkeypatch):
    monkeypatch.setattr(backend, "OBJECT_FEATURES", "")
    assert dumped_listing(backend.compile_ir(IR, get_arch("gfx1100")).binary + SECTION.encode() + b"\0") is None
