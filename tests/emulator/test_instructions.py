"""Modifiers and lane exchanges that compilers seldom emit, against values worked out from the ISA manuals."""

import math
import re

import ml_dtypes
import numpy as np
import pytest

from gfxforge.emulator import Fault
from gfxforge.emulator.state.images import formats
from gfxforge.hardware.arch import get_arch
from gfxforge.toolchain.llvm import assemble, disassemble, link
from tests.emulator.assembled import run

OLD = 0xAAAA5555


def result(arch, body):
    """v2 of each lane, which starts as OLD."""
    memory = np.zeros(get_arch(arch).wave_size, np.uint32)
    run(arch, f"v_mov_b32 v2, {OLD}; {body}; s_waitcnt lgkmcnt(0); global_store_dword v1, v2, s[4:5]", memory)
    return memory.tolist()


@pytest.mark.parametrize(
    ("arch", "instruction", "a", "b", "want"),
    [
        ("gfx906", "v_add_u32_sdwa v2, sext(v3), v4 src0_sel:BYTE_1 src1_sel:WORD_1", 0xFF00, 0x50000, 4),
        ("gfx906", "v_mov_b32_sdwa v2, v3 dst_sel:BYTE_2 dst_unused:UNUSED_PRESERVE", 0x1234, 0, 0xAA345555),
        ("gfx906", "v_mov_b32_sdwa v2, v3 dst_sel:BYTE_1 dst_unused:UNUSED_SEXT", 0x80, 0, 0xFFFF8000),
        ("gfx906", "v_add_f16 v2, v3, v4", 0x3C00, 0x4000, 0x4200),
        ("gfx1030", "v_add_f16 v2, v3, v4", 0x3C00, 0x4000, 0xAAAA4200),
        ("gfx906", "v_fma_f16 v2, v3, v4, v3 op_sel:[1,0,0,1]", 0x40003C00, 0x4200, 0x47005555),
        (
            "gfx1030",
            "v_pk_add_f16 v2, v3, v4 op_sel:[1,0] op_sel_hi:[0,1] neg_hi:[0,1]",
            0x40003C00,
            0x44004200,
            0xC2004500,
        ),
        ("gfx1030", "v_add_f32 v2, -|v3|, v4 mul:2", 0xBF800000, 0x40400000, 0x40800000),
        ("gfx1030", "v_add_f32 v2, v3, v4 clamp", 0x3F800000, 0x3F800000, 0x3F800000),
        ("gfx1030", "v_sub_nc_u32 v2, v3, v4 clamp", 1, 2, 0),
        ("gfx1030", "v_max_f32 v2, v3, v4", 0x80000000, 0, 0),
        ("gfx1030", "v_min_f32 v2, v3, v4", 0x7FC00000, 0x3F800000, 0x3F800000),
        ("gfx1030", "v_fma_mixlo_f16 v2, v3, v3, v4 op_sel:[0,1,0] op_sel_hi:[1,1,1]", 0x3C013E00, 0x8001, 0xAAAA3E01),
        # (1 + 2^-12)^2 - (1 + 2^-11) is 2^-24 only if the product is not rounded.
        ("gfx906", "v_fma_mix_f32 v2, v3, v3, -v4", 0x3F800800, 0x3F801000, 0x33800000),
        ("gfx900", "v_mad_mix_f32 v2, v3, v3, -v4", 0x3F800800, 0x3F801000, 0),
        ("gfx1010", "v_fma_mix_f32 v2, v3, v4, 0 op_sel_hi:[1,1,0]", 1, 0x3C00, 0x33800000),
        ("gfx900", "v_mad_mix_f32 v2, v3, v4, 0 op_sel_hi:[1,1,0]", 1, 0x3C00, 0),
        ("gfx900", "v_mad_mixhi_f16 v2, v3, v3, v4 op_sel:[0,1,0] op_sel_hi:[1,1,1]", 0x42004000, 0x3C00, 0x47005555),
        ("gfx1030", "v_perm_b32 v2, v3, v4, 0x0d0c0804", 0x11223344, 0x8000, 0xFF00FF44),
        ("gfx1030", "v_dot2_f32_f16 v2, 0x40003c00, v3, v4", 0x44004200, 0x3F800000, 0x41400000),
        ("gfx1030", "s_mov_b32 s6, 0x40003c00; v_dot2_f32_f16 v2, v3, s6, v4", 0x44004200, 0x3F800000, 0x41400000),
        ("gfx1030", "v_dot4_i32_i8 v2, v3, v4, 1", 0x02FF, 0x0305, 2),
        ("gfx1030", "v_cvt_pkrtz_f16_f32 v2, v3, v4", 0x3F803FFF, 0x7F000000, 0x7BFF3C01),
        ("gfx1030", "s_round_mode 1; v_add_f32 v2, v3, v4", 0x3F800000, 1, 0x3F800001),
        ("gfx1030", "s_denorm_mode 0; v_add_f32 v2, v3, v4", 1, 1, 0),
        ("gfx1030", "v_exp_f32 v2, v3", 0xC3000000, 0, 0),
        ("gfx1100", "v_dual_mov_b32 v2, v3 :: v_dual_mov_b32 v3, v2; v_sub_nc_u32 v2, v3, v2", 0x5555, 0, 0xAAAA0000),
        ("gfx1100", "v_add_f16 v2.h, v3.h, v4.l", 0x3C000000, 0x4000, 0x42005555),
        ("gfx942", "v_cvt_pk_fp8_f32 v2, v3, v4 op_sel:[0,0,1]", 0x3F800000, 0xC0000000, 0xC8405555),
        ("gfx950", "v_cvt_pk_fp8_f32 v2, v3, v4", 0x3F800000, 0xC0000000, 0xAAAAC038),
        ("gfx1030", "v_msad_u8 v2, v3, v4, 1", 0x0A141E28, 0x0B000020, 10),
        ("gfx950", "v_bitop3_b32 v2, v3, v4, v2 bitop3:0xca", 0xFFFF0000, 0x12345678, 0x12345555),
    ],
)
def test_modifiers(arch, instruction, a, b, want):
    assert hex(result(arch, f"v_mov_b32 v3, {a}; v_mov_b32 v4, {b}; {instruction}")[0]) == hex(want)


@pytest.mark.parametrize(
    ("arch", "instruction", "origin"),
    [
        ("gfx906", "v_mov_b32_dpp v2, v0 row_shr:3", lambda n: n - 3 if n % 16 >= 3 else OLD),
        ("gfx906", "v_mov_b32_dpp v2, v0 row_shl:1 bound_ctrl:1", lambda n: n + 1 if n % 16 < 15 else 0),
        ("gfx906", "v_mov_b32_dpp v2, v0 row_bcast:15 row_mask:0xa", lambda n: n // 16 * 16 - 1 if n & 16 else OLD),
        ("gfx906", "v_mov_b32_dpp v2, v0 wave_ror:1 bank_mask:0x1", lambda n: (n - 1) % 64 if n % 16 < 4 else OLD),
        ("gfx906", "ds_swizzle_b32 v2, v0 offset:swizzle(REVERSE,8)", lambda n: n ^ 7),
        ("gfx906", "v_sub_u32 v3, 252, v1; ds_permute_b32 v2, v3, v0", lambda n: 63 - n),
        ("gfx950", "v_add_u32 v3, 64, v0; v_mov_b32 v2, v0; v_permlane32_swap_b32 v2, v3", lambda n: n + (n & 32)),
        ("gfx1030", "v_mov_b32_dpp v2, v0 dpp8:[7,6,5,4,3,2,1,0]", lambda n: n ^ 7),
        ("gfx1030", "v_mov_b32_dpp v2, v0 row_share:5", lambda n: n // 16 * 16 + 5),
        (
            "gfx1030",
            "s_mov_b32 s8, 0x33333333; v_permlanex16_b32 v2, v0, s8, 0",
            lambda n: (~n & 16) + 3 * (~n >> 3 & 1),
        ),
        (
            "gfx1030",
            "s_mov_b32 exec_lo, -3; v_mov_b32_dpp v2, v0 quad_perm:[1,1,1,1]; s_mov_b32 exec_lo, -1",
            lambda n: OLD if n < 4 else n // 4 * 4 + 1,
        ),
    ],
)
def test_exchanges(arch, instruction, origin):
    got = result(arch, instruction)
    assert got == [origin(lane) for lane in range(len(got))]


def test_rdna3_wmma_gives_nan_when_the_half_waves_differ():
    def product(b):
        moves = "; ".join(f"v_mov_b32 v{8 + k}, 0x3c003c00; v_mov_b32 v{16 + k}, {b}" for k in range(8))
        return result("gfx1100", f"{moves}; v_wmma_f32_16x16x16_f16 v[24:31], v[8:15], v[16:23], 0; v_mov_b32 v2, v24")

    assert np.array(product("0x40004000"), np.uint32).view(np.float32).tolist() == [32.0] * 32
    assert np.isnan(np.array(product("v0"), np.uint32).view(np.float32)).all()


@pytest.mark.parametrize(("arch", "generation"), [("gfx1030", 10), ("gfx1100", 11), ("gfx1201", 12)])
def test_image_formats_are_numbered_as_llvm_numbers_them(arch, generation):
    known = {number: format for number, format in enumerate(formats(generation)) if format and number > 1}
    offset = "null" if generation == 12 else "0"
    text = "\n".join(f"tbuffer_load_format_x v0, off, s[0:3], {offset} format:{number}" for number in known)
    lines = disassemble(link(assemble(text, get_arch(arch), 32)))
    assert [re.search(r"BUF_FMT_(\w+)", line.text)[1] for line in lines] == [
        f"{format.bits}_" * format.channels + format.number.upper() for format in known.values()
    ]


# The instruction, with s8 holding `a`, s9 `b` and SCC `before`; then s10 and SCC after it.
SCALAR_FLAGS = [
    ("s_max_i32 s10, s8, s9", -5, -5, 0, -5, 1),
    ("s_max_u32 s10, s8, s9", 5, 5, 0, 5, 1),
    ("s_max_i32 s10, s8, s9", -1, 5, 1, 5, 0),
    ("s_max_u32 s10, s8, s9", -1, 5, 0, -1, 1),
    ("s_min_i32 s10, s8, s9", -5, -5, 1, -5, 0),
    ("s_min_u32 s10, s8, s9", 5, 5, 1, 5, 0),
    ("s_min_i32 s10, s8, s9", -1, 5, 0, -1, 1),
    ("s_min_u32 s10, s8, s9", -1, 5, 1, 5, 0),
    ("s_add_i32 s10, s8, s9", 2**31 - 1, 1, 0, 2**31, 1),
    ("s_add_i32 s10, s8, s9", -1, 2, 1, 1, 0),
    ("s_add_u32 s10, s8, s9", -1, 2, 0, 1, 1),
    ("s_addc_u32 s10, s8, s9", -1, 0, 1, 0, 1),
    ("s_sub_i32 s10, s8, s9", 2**31, 1, 0, 2**31 - 1, 1),
    ("s_sub_u32 s10, s8, s9", 5, 5, 1, 0, 0),
    ("s_subb_u32 s10, s8, s9", 5, -1, 1, 5, 1),
    ("s_lshl2_add_u32 s10, s8, s9", 2**30, 1, 0, 1, 1),
    ("s_lshl_b32 s10, s8, s9", 2, 31, 1, 0, 0),
    ("s_absdiff_i32 s10, s8, s9", 2**31, 1, 0, 2**31 - 1, 1),
    ("s_abs_i32 s10, s8", 2**31, 0, 0, 2**31, 1),
    ("s_not_b32 s10, s8", -1, 0, 1, 0, 0),
    ("s_bcnt1_i32_b32 s10, s8", 0, 0, 1, 0, 0),
    ("s_bfe_u32 s10, s8, s9", 0xF0F, 4 << 16 | 4, 1, 0, 0),
    # These leave it alone.
    ("s_mul_i32 s10, s8, s9", 0, 3, 1, 0, 1),
    ("s_mul_hi_u32 s10, s8, s9", -1, 2, 0, 1, 0),
    ("s_bfm_b32 s10, s8, s9", 2, 1, 0, 6, 0),
    ("s_brev_b32 s10, s8", 1, 0, 0, 2**31, 0),
    ("s_sext_i32_i8 s10, s8", 0x100, 0, 1, 0, 1),
]


@pytest.mark.parametrize("arch", ["gfx906", "gfx942", "gfx1030", "gfx1100", "gfx1201"])
def test_scalar_instructions_set_scc(arch):
    steps = [
        f"s_mov_b32 s8, {a}; s_mov_b32 s9, {b}; s_cmp_eq_u32 1, {before}; {instruction}; s_cselect_b32 s11, 1, 0; "
        f"v_writelane_b32 v2, s10, {lane}; v_writelane_b32 v3, s11, {lane}"
        for lane, (instruction, a, b, before, _, _) in enumerate(SCALAR_FLAGS)
    ]
    start = "s_wait_kmcnt 0; v_mov_b32 v3, 0" if arch == "gfx1201" else "v_mov_b32 v3, 0"
    values, flags = (result(arch, "; ".join([start, *steps, f"v_mov_b32 v2, {v}"])) for v in ("v2", "v3"))
    for (*case, value, flag), got_value, got_flag in zip(SCALAR_FLAGS, values, flags, strict=False):
        assert (got_value, got_flag) == (value % 2**32, flag), case


def test_register_indexing_reads_accumulators_and_leaves_a_scalar_source_alone():
    prepare = "v_accvgpr_write_b32 a1, 1.0; v_accvgpr_write_b32 a4, 2.0; s_mov_b32 s6, 3; s_mov_b32 s7, 4.0"
    indexed = f"{prepare}; s_set_gpr_idx_on s6, gpr_idx(SRC0); v_accvgpr_read_b32 v3, a1; {{}}; s_set_gpr_idx_off"
    assert set(result("gfx950", indexed.format("v_mul_f32 v2, s7, v3"))) == {np.float32(8).view(np.uint32)}
    with pytest.raises(Fault, match="v_sub_f32 while register indexing is on"):
        result("gfx950", indexed.format("v_sub_f32 v2, v3, v3"))


def test_register_indexing_moves_only_the_first_source():
    prepare = "v_mov_b32 v3, 10; v_mov_b32 v4, 20; s_mov_b32 s6, 1"
    added = f"{prepare}; s_set_gpr_idx_on s6, gpr_idx(SRC0); v_add_u32 v2, v3, v3; s_set_gpr_idx_off"
    assert set(result("gfx942", added)) == {30}


def test_the_first_bits_of_two_over_pi():
    words = [result("gfx906", f"v_trig_preop_f64 v[4:5], 1.0, 0; v_mov_b32 v2, v{4 + k}")[0] for k in range(2)]
    assert np.array(words, np.uint32).view(np.float64)[0] in (2 / math.pi, math.nextafter(2 / math.pi, 0))


def test_six_bit_floats_from_two_sources_take_turns():
    numbers = np.linspace(-17, 17, 32, dtype=np.float32)
    moves = "; ".join(f"v_mov_b32 v{8 + k}, {word}" for k, word in enumerate(numbers.view(np.uint32)))
    convert = "v_cvt_scalef32_2xpk16_fp6_f32 v[40:45], v[8:23], v[24:39], 2.0; "
    convert += "v_cvt_scalef32_pk32_f32_fp6 v[8:39], v[40:45], 4.0"
    gather = "; ".join(f"v_readfirstlane_b32 s8, v{8 + k}; v_writelane_b32 v2, s8, {k}" for k in range(32))
    got = np.array(result("gfx950", f"{moves}; {convert}; {gather}")[:32], np.uint32).view(np.float32)
    want = (numbers / 2).clip(-7.5, 7.5).astype(ml_dtypes.float6_e2m3fn).astype(np.float32) * 4
    np.testing.assert_array_equal(got, want.reshape(2, 16).T.ravel())
