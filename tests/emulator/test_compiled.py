"""Compiled instructions against NumPy's execution of the same source, on awkward bits."""

from itertools import product

import ml_dtypes
import numpy as np
import pytest

from gfxforge.emulator.decode.instruction import Instruction
from gfxforge.emulator.decode.target import Mode, Target
from gfxforge.emulator.isa import decode
from gfxforge.emulator.native.forms import Compiled
from gfxforge.emulator.native.routine import Routine
from gfxforge.emulator.native.tracing import trace
from gfxforge.emulator.state.memory import Memory
from gfxforge.emulator.state.registers import SCC
from gfxforge.emulator.state.waves import Waves
from gfxforge.hardware.arch import get_arch
from gfxforge.toolchain.llvm import assemble, disassemble, link

EDGES = [0, 1, 2, 7, 31, 32, 33, 64, 255, 0x3FF, 0x400, 0x3C00, 0x7BFF, 0x7C00, 0x7E00, 0x8000, 0xFFFF, 0x7FFFFF]
EDGES += [0x800000, 0x33000000, 0x387FE000, 0x3F000000, 0x3F800000, 0x477FF000, 0x4F000000, 0x7F7FFFFF, 0x7F800000]
EDGES += [0x7FC00000, 0x7FF00000, 0x3FF00000, 0x0C0D0E08, 0x07060504]
MODES = {"ieee": 0x3F0, "flushing": 0x100 | 1 << 23, "towards zero": 0xFF}


def awkward(random, shape):
    """Random bits, ordinary floats, and the edges of every format with either sign and in either half."""
    edges = random.choice(np.array(EDGES, np.uint32), (2, *shape))
    choices = [
        random.integers(0, 1 << 32, shape, np.uint32),
        random.standard_normal(shape, np.float32).view(np.uint32),
        edges[0],
        edges[0] ^ 1 << 31,
        -edges[0],
        edges[0] & 0xFFFF | edges[1] << 16,
    ]
    return np.choose(random.integers(0, len(choices), shape), choices)


def both_nan(a, b):
    """Which of two NaNs an operation passes on is not defined."""
    same = np.isnan(a.view(np.float32)) & np.isnan(b.view(np.float32))
    for dtype in (np.float16, ml_dtypes.bfloat16):
        x, y = (np.ascontiguousarray(words)[..., None].view(dtype) for words in (a, b))
        same |= ((x.view(np.uint16) == y.view(np.uint16)) | (x != x) & (y != y)).all(axis=-1)
    return same


def disagreement(i, seed=0):
    """None if it cannot be compiled. Otherwise the number of words that differ."""
    step = decode(i)
    if (form := trace(i, decode)) is None:
        return None
    random, states = np.random.default_rng(seed), [Waves(i.target, 24, False, Memory(), 0, None) for _ in range(2)]
    vectors, scalars = awkward(random, states[0].v.shape), awkward(random, states[0].s.shape)
    scalars[SCC] &= 1
    with np.errstate(all="ignore"):
        for w, run in zip(states, (step, Compiled.of(form, i)), strict=True):
            w.v[...], w.s[...] = vectors, scalars
            w.select(w.live & ~0b10100)
            run(w)
        a, b = (np.concatenate([w.v, w.s.repeat(w.lanes, axis=2)]) for w in states)
        differ = a != b
        if any(slot.written and "f" in slot.kind for slot in i.slots) or "_f" in i.name:
            differ &= ~both_nan(a, b)
            if "f64" in i.name:
                differ[:-1] &= ~((a[1:] << 1 > 0xFFE00000) & (b[1:] << 1 > 0xFFE00000))
    return int(differ.sum())


INSTRUCTIONS = {
    "gfx950": """
        v_mov_b64 v[2:3], s[4:5]; v_add_u32_sdwa v2, sext(v3), v2 dst_sel:BYTE_1 src0_sel:BYTE_1 src1_sel:WORD_1
        v_add_co_u32 v2, s[4:5], s4, v2; v_subb_co_u32 v2, vcc, v3, v4, vcc; v_add_i32 v2, v3, v4 clamp
        v_mad_u64_u32 v[2:3], vcc, v2, v3, v[4:5]; v_mad_i64_i32 v[2:3], s[0:1], v2, s3, -1; v_mul_hi_i32 v2, v3, v4
        v_mad_i32_i24 v2, v3, v4, v5; v_lshl_add_u64 v[2:3], v[2:3], 2, s[4:5]; v_ashrrev_i64 v[2:3], v4, v[2:3]
        v_bfe_i32 v2, v3, v4, v5; v_perm_b32 v2, v3, v4, v5; v_ffbh_i32 v2, v3; v_bfrev_b32 v2, v3
        v_sad_u8 v2, v3, v4, v5
        v_bitop3_b32 v2, v3, v4, v5 bitop3:0x6c; v_med3_i16 v2, v3, v4, v5 op_sel:[1,0,1,1]
        v_cndmask_b32 v2, -v3, 1, vcc
        v_cmpx_lt_i64 vcc, v[2:3], v[4:5]; v_cmp_class_f32 s[4:5], v2, v3; v_cmp_nge_f16 vcc, v2, v3
        v_fma_f32 v2, -v3, |v4|, s5 mul:2; v_mul_legacy_f32 v2, v3, v4 clamp; v_fma_f16 v2, v3, v4, v5
        v_fract_f32 v2, v3
        v_add_f64 v[2:3], v[2:3], 0.5; v_max3_f32 v2, v3, v4, v5; v_ldexp_f32 v2, v3, v4; v_rsq_f32 v2, v3
        v_div_scale_f32 v2, vcc, v3, v4, v3; v_div_fmas_f32 v2, v3, v4, v5; v_div_fixup_f32 v2, v3, v4, v5
        v_cvt_f16_f32 v2, v3; v_cvt_i32_f32 v2, v3; v_cvt_u32_f64 v2, v[2:3]; v_cvt_pk_bf16_f32 v2, v2, v3
        v_cvt_pkrtz_f16_f32 v2, v3, v4; v_cvt_pk_f32_fp8 v[2:3], v2; v_fma_mixlo_f16 v2, v3, v4, v5 op_sel_hi:[1,0,1]
        v_pk_fma_f32 v[2:3], v[2:3], s[4:5], v[4:5] op_sel:[1,0,0]; v_pk_max_f16 v2, v2, v3 op_sel:[1,0]
        v_dot2c_f32_bf16 v2, v3, v4; v_dot4_i32_i8 v2, v3, v4, v5 clamp
        s_addc_u32 s4, s4, s5; s_sub_i32 s4, s5, 0x12345; s_addk_i32 s4, 0x8001; s_cselect_b64 s[4:5], -1, s[6:7]
        s_andn2_saveexec_b64 s[4:5], s[4:5]; s_bfe_i64 s[4:5], s[4:5], s6; s_max_u32 s4, s4, s5; s_bitset1_b32 s4, s5
        s_ff1_i32_b64 s4, s[4:5]; s_cmpk_lt_u32 s4, 0x8000; s_lshl_b64 s[4:5], s[4:5], s4; s_mul_hi_u32 s4, s5, s6
    """,
    "gfx1201": """
        v_dual_mov_b32 v2, v3 :: v_dual_fmac_f32 v3, v2, v5; v_dual_cndmask_b32 v2, v4, v3 :: v_dual_mul_f32 v3, s4, v2
        v_add_co_ci_u32 v2, null, v3, v4, vcc_lo; v_cmpx_ne_u32 v2, v3; v_swap_b32 v2, v3; v_minimum_f32 v2, v3, v4
        s_fmac_f32 s4, s5, s6; s_cvt_f16_f32 s4, s5; s_cmp_lt_f16 s4, s5; s_add_nc_u64 s[4:5], s[4:5], -4
    """,
}


def instructions(name, mode):
    arch = get_arch(name)
    text = INSTRUCTIONS[name].replace("; ", "\n")
    target = Target(arch, 9.0 if name == "gfx950" else 12.0, arch.wave_size, 8, 8, True)
    lines = disassemble(link(assemble(text, arch, arch.wave_size)))
    return [Instruction(line.text, line.address, line.encoding, target, Mode(mode)) for line in lines]


@pytest.mark.parametrize(("arch", "mode"), list(product(INSTRUCTIONS, MODES)))
def test_compiled_code_gives_numpys_bits(arch, mode):
    chosen = [i for i in instructions(arch, MODES[mode]) if mode == "ieee" or "_f" in i.name]
    results = {i.text: disagreement(i) for i in chosen}
    assert {text: count for text, count in results.items() if count} == {}
    # Directed rounding of f64 takes exact fractions.
    assert [text for text, count in results.items() if count is None and "add_f64" not in text] == []


def through_symbols(function, dtype, *sources):
    got, r = np.empty(len(sources[0]), dtype), Routine(0)
    with r.loop(len(got), 16) as k:
        values = (r.load(source.ctypes.data + k * source.itemsize, source.dtype, 16) for source in sources)
        r.store(got.ctypes.data + k * got.itemsize, function(*values))
    r.finish()
    r.callable()()
    return got


@pytest.mark.parametrize("dtype", [np.int16, np.uint32, np.int64])
@pytest.mark.parametrize("shift", [np.left_shift, np.right_shift])
def test_a_shift_by_any_count_is_numpys(shift, dtype):
    counts = np.arange(-8, 72).astype(dtype)
    values = np.full(len(counts), -12345).astype(dtype)
    np.testing.assert_array_equal(through_symbols(shift, dtype, values, counts), shift(values, counts))


@pytest.mark.parametrize("wide", [np.float32, np.float64])
def test_f16_converts_as_numpy_does(wide):
    """Every f16, and the numbers at and beside every tie."""
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    with np.errstate(all="ignore"):
        exact = halves.astype(wide)
        ties = np.append((exact[:-1] + exact[1:]) / 2, wide(65520))
        numbers = np.concatenate([exact, ties, np.nextafter(ties, wide(np.inf)), np.nextafter(ties, wide(-np.inf))])
        for source, dtype in ((halves, wide), (numbers, np.float16)):
            got = through_symbols(lambda x, dtype=dtype: x.astype(dtype), dtype, source)
            want = source.astype(dtype)
            assert ((got == want) & (np.signbit(got) == np.signbit(want)) | np.isnan(got) & np.isnan(want)).all()
