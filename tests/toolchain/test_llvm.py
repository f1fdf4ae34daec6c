"""The assembler, the linker and the disassembler."""

import llvmlite.binding
import pytest

from gfxforge.hardware.arch import get_arch
from gfxforge.toolchain.conda import InstallError
from gfxforge.toolchain.llvm import Line, ToolError, assemble, disassemble, link, tools_version

GFX1100 = get_arch("gfx1100")


def test_a_disassembly_has_addresses_texts_and_bytes():
    asm = "v_mov_b32 v1, 0x12345678\n.long 0\ns_endpgm"
    assert disassemble(assemble(asm, GFX1100, 32)) == [
        Line(0, "v_mov_b32_e32 v1, 0x12345678", bytes.fromhex("ff02027e78563412")),
        Line(8, "v_illegal", bytes(4)),
        Line(12, "s_endpgm", bytes.fromhex("0000b0bf")),
    ]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: assemble("v_wmma_f32_16x16x16_f16 v0", get_arch("gfx1032"), 32), "assembler failed.*not supported"),
        (lambda: link(b"\x7fELF and no more"), "linker failed"),
        (lambda: disassemble(b"text"), "disassembler failed"),
    ],
)
def test_a_tools_complaint_is_passed_on(call, message):
    with pytest.raises(ToolError, match=message):
        call()


def test_a_prefix_without_the_tools_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("GFXFORGE_LLVM", str(tmp_path))
    with pytest.raises(InstallError, match=r"ld\.lld is missing; correct or unset GFXFORGE_LLVM"):
        link(b"")


def test_the_locked_tools_are_of_the_code_generators_release():
    assert tools_version().split(".")[:2] == [str(part) for part in llvmlite.binding.llvm_version_info[:2]]
