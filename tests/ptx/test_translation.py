"""The rounding contract, refusals, and the command."""

import json
import random
import re
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest

from gfxforge.cli.main import main
from gfxforge.compiler.ptx import PtxError, parse_ptx, read_ptx, rounding, translate
from gfxforge.emulator import Fault
from gfxforge.golden.ptx.check import check_recording
from gfxforge.golden.ptx.recording import Recording
from gfxforge.runtime import open_device

DATA = Path(__file__).parent / "data"
DOUBLE_ROUNDING = DATA / "truth/f16_double_rounding"


def program(body, outside=""):
    """`body` is line 7. It has the words %a, %b and %c, and leaves %r."""
    return f""".version 8.4\n.target sm_90\n.address_size 64\n{outside}
.visible .entry test(.param .u64 p) {{ .reg .b64 %p, %d; .reg .b32 %a, %b, %c, %r; .reg .b16 %h<3>;
ld.param.u64 %p, [p]; ld.global.v4.b32 {{%a, %b, %c, %r}}, [%p];
{body};
st.global.b32 [%p], %r; ret; }}"""


def run(body, *words, arch="gfx1032", **options):
    memory = np.array([*words, 0, 0, 0][:4], np.uint32)
    code = translate(parse_ptx(program(body)), arch, **options).binary
    open_device(f"emulator:{arch}").load(code).kernel("test").launch(1, 1, [memory])
    return int(memory[0])


MMA, FRAGMENTS = "mma.sync.aligned", "{%a, %b}, {%a, %b}, {%c}, {%a, %b}"
WIDEN = "cvt.f32.f16 %a, %a; cvt.f32.f16 %b, %b; cvt.f32.f16 %c, %c"


@pytest.mark.parametrize("arch", ["gfx1032", "gfx1201", "gfx942"])
@pytest.mark.parametrize(
    ("body", "words", "want"),
    [
        (f"{WIDEN}; fma.rn.f32 %a, %a, %b, %c; cvt.rn.f16.f32 %r, %a", [0x3E00, 0x3C01, 0x8001], 0x3E02),
        (f"{WIDEN}; fma.rn.f32 %a, %a, %b, %c; cvt.rn.f16x2.f32 %r, %a, %a", [0x3E00, 0x3C01, 0x8001], 0x3E023E02),
        ("mul.f32 %a, %a, %b; cvt.rn.f16.f32 %r, %a", [0xBF800000, 0], 0x8000),
        ("mov.b64 %d, {%a, %b}; cvt.rn.f16.f64 %r, %d", [0x00400000, 0x3FF00200], 0x3C01),
        ("mul.ftz.f32 %r, %a, 0.5", [0x80400000], 0x80000000),
        ("cvt.rz.f32.s32 %a, %a; cvt.rzi.s32.f32 %r, %a", [16777219], 16777218),
    ],
)
def test_faults_that_other_translators_have_shipped(arch, body, words, want):
    assert hex(run(body, *words, arch=arch)) == hex(want)


def test_vectors_of_eight_move_all_at_once():
    """NVIDIA's assembler rejects `mov.v8`, so there is no recording of it."""

    def vector(order):
        return "{" + ", ".join(f"%e{index}" for index in order) + "}"

    plain = vector(range(8))
    body = f""".reg .b16 %e<8>; ld.global.v8.u8 {plain}, [%p]; mov.v8.b16 {plain}, {vector("70615243")};
        st.global.v8.u8 [%p], {vector("13570246")}; ld.global.v2.b32 {{%a, %b}}, [%p]"""
    words = [run(f"{body}; mov.b32 %r, {word}", 0x13121110, 0x17161514) for word in ("%a", "%b")]
    assert words == [0x13121110, 0x14151617]


def test_a_form_of_mma_is_compiled_once_and_needs_no_scratch():
    def translated(count):
        body = f"{MMA}.m16n8k8.row.col.f16.f16.f16.f16 {FRAGMENTS};" * count
        return translate(parse_ptx(program(f"{body} xor.b32 %r, %a, %b")), "gfx1032").asm

    once, often = translated(1), translated(20)
    assert often.count("ds_bpermute") == once.count("ds_bpermute") > 0
    assert ".private_segment_fixed_size: 0" in often


def test_without_the_fence_the_conversion_is_fused_and_the_numbers_differ(monkeypatch):
    def outcome():
        translation = translate(read_ptx(DOUBLE_ROUNDING.with_suffix(".ptx")), "gfx1032")
        recording = Recording.read(DOUBLE_ROUNDING.with_suffix(".npz"))
        matches = check_recording(recording, translation.binary, open_device("emulator:gfx1032")).passed
        return bool(re.search("v_fma_mix(lo|hi)_f16", translation.asm)), matches

    assert outcome() == (False, True)
    monkeypatch.setattr(rounding, "nearest_half", lambda x: x.cast("fptrunc", "half"))
    assert outcome() == (True, False)


def test_only_fast_contracts_and_only_what_names_no_mode():
    body, words = "mul.f32 %a, %a, %a; add.f32 %r, %a, %b", [0x3F800001, 0xBF800002]
    assert run(body, *words) == 0
    assert run(body, *words, precision="fast") == 0x28800000
    assert run(body.replace("mul.", "mul.rn."), *words, precision="fast") == 0
    details = translate(parse_ptx(program(body)), "gfx1032", precision="fast").details()
    assert (details["fusable_pairs"], details["may_contract"]) == (1, True)


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (f"{MMA}.m8n8k4.row.col.f16.f16.f16.f16 {FRAGMENTS}", "only in the shapes .m16n8k8, .m16n8k16"),
        (f"{MMA}.m16n8k8.col.row.f16.f16.f16.f16 {FRAGMENTS}", "only with .row.col"),
        (f"{MMA}.m16n8k8.row.col.f16.f16.f16.f32 {FRAGMENTS}", "a .f32 C and a .f16 D"),
        (f"{MMA}.m16n8k8.row.col.f16.f16.bf16.f16 {FRAGMENTS}", "for .f16 times .bf16"),
        (f"{MMA}.m16n8k32.row.col.kind::f8f6f4.f16.e2m1.e2m1.f16 {FRAGMENTS}", "for .e2m1 times .e2m1"),
        (f"{MMA}.m16n8k16.row.col.kind::f8f6f4.f16.e4m3.e4m3.f16 {FRAGMENTS}", "modifier .kind::f8f6f4"),
        (f"{MMA}.m16n8k8.row.col.satfinite.f16.f16.f16.f16 {FRAGMENTS}", "modifier .satfinite"),
        (f"{MMA}.m16n8k16.row.col.f16.f16.f16.f16 {FRAGMENTS}", "A takes 4 register(s), not 2"),
        (f"mma.sp.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16 {FRAGMENTS}, %c, 0", "mma.sp is not supported"),
        ("wmma.load.a.sync.aligned.row.m16n16k16.s8 {%a, %b}, [%p]", "wmma is not supported"),
        ("ldmatrix.sync.aligned.m16n16.x1.trans.b8 {%a, %b}, [%p]", "only with one of .m8n8"),
        ("ldmatrix.sync.aligned.m8n8.x4.b16 {%a, %b}, [%p]", ".x4 takes 4 register(s), not 2"),
        ("createpolicy.fractional.L2::evict_soon.b64 %d", "only with one of .L2::evict_last"),
        ("ld.global.L2::evict_soon.b32 %r, [%p]", "modifier .L2::evict_soon"),
        ("ld.global.L2::cache_hint.b32 %r, [%p], %a", "%a has 32 bits"),
        ("red.global.add.v8.f32 [%p], {%a, %a, %a, %a, %a, %a, %a, %a}", "at most 16 bytes"),
        ("add.rn.s32 %r, %a, %b", "modifier .rn"),
        ("add.s32 %r, %a, %d", "%d has 64 bits"),
        ("add.s32 %r, %a", "expected 3 operands"),
        ("mov.u32 %r, %smid", "%smid is not declared"),
        ("bar.sync 1, 64", "only some of a block's threads"),
        ("bra nowhere", "no label"),
        ("vadd.u32.u32.u32.sat %r, %a, %b", "modifier .sat"),
        ("st.param.u64 [p], %d", "read-only"),
        ("tex.2d.v4.f32.f32 {%a, %b, %c, %r}, [%d, {%a, %b}]", "image instructions, which gfx942 lacks"),
    ],
)
def test_a_refusal_names_the_file_line_and_instruction(body, reason):
    with pytest.raises(PtxError, match=rf"^my\.ptx:7: `{re.escape(body.split()[0])}.*`: .*{re.escape(reason)}"):
        translate(parse_ptx(program(body), "my.ptx"), "gfx942")


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (program("{" * 100 + "}" * 100), "nest more than 64"),
        (program("ld.shared.b32 %r, [s]", ".shared .b8 s[70000];"), "needs 70000 bytes of shared memory"),
        (program("ld.global.b32 %r, [g]", ".global .b8 g[9999999999];"), "the limit is"),
        (program("{.local .b8 l[99999999]; ld.local.b32 %r, [l];} ret"), "bytes of local memory"),
        (program("call f, (%d)", ".func f(.reg .v2 .b32 x) { ret; }"), "a vector that matches its parameter"),
        (program("call vprintf", ".extern .func vprintf();"), "no device function that this file defines"),
        (" " * (33 << 20), "over the limit"),
    ],
    ids=range(7),
)
def test_limits(text, reason):
    with pytest.raises(PtxError, match=reason):
        translate(parse_ptx(text), "gfx1032")


@pytest.mark.parametrize(
    ("edge", "byte", "row", "texel", "written"),
    [
        ("trap", 8, 1, np.uint32, (1, 2)),
        ("clamp", 12, -1, np.uint32, (0, 2)),
        ("trap", 12, 1, np.uint32, None),
        ("trap", 8, -1, np.uint32, None),
        ("clamp", 2, 1, np.uint32, None),
        ("clamp", 0, 0, np.uint16, None),
    ],
)
def test_a_surface_store_traps_outside_or_on_part_of_a_texel(edge, byte, row, texel, written):
    body = f"ld.param.u64 %d, [s]; sust.b.2d.b32.{edge} [%d, {{%a, %b}}], {{%c}}"
    text, device = program(body).replace("u64 p)", "u64 p, .param .u64 s)"), open_device("emulator:gfx1100")
    kernel = device.load(translate(parse_ptx(text), "gfx1100").binary).kernel("test")
    image = np.zeros((2, 3), texel)
    with nullcontext() if written else pytest.raises(Fault, match="trap"):
        kernel.launch(1, 1, [np.array([byte, row, 7, 0], np.int32), device.surface(image)])
    assert [(*place, image[*place]) for place in np.argwhere(image)] == ([(*written, 7)] if written else [])


def mutated(text, chance):
    tokens = re.findall(r"\s+|[\w%$]+|.", text)
    solid = [index for index, token in enumerate(tokens) if not token.isspace()]
    at = chance.choice(solid)
    alike = [tokens[index] for index in solid if tokens[index][0].isalpha() == tokens[at][0].isalpha()]
    tokens[at] = chance.choice(
        ["", "-1", "99999999999", chance.choice(alike), chance.choice(alike), chance.choice(alike)]
    )
    return "".join(tokens)


def test_mutations_give_an_object_or_a_refusal():
    chance, outcomes = random.Random(8), []
    texts = [re.sub("//.*", "", path.read_text()) for path in sorted(DATA.glob("truth/*.ptx"))]
    for _ in range(400):
        try:
            outcomes.append(bool(translate(parse_ptx(mutated(chance.choice(texts), chance)), "gfx1032").binary))
        except PtxError:
            outcomes.append(False)
    assert 20 < sum(outcomes) < 380


def test_the_command(tmp_path, capsys):
    source, output = tmp_path / "saved.ptx", tmp_path / "out.hsaco"
    source.write_bytes(b"\xef\xbb\xbf" + DOUBLE_ROUNDING.with_suffix(".ptx").read_bytes().replace(b"\n", b"\r\n"))
    command = ["ptx", str(source), "--arch", "gfx1101", "--wave", "64", "-o", str(output)]
    assert main([*command, "--check", f"{DOUBLE_ROUNDING}.npz", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["wave_size"], report["check"]["passed"], output.exists()) == (64, True, True)
    output.unlink()
    source.write_text(source.read_text().replace("cvt.rn.f16", "cvt.rz.f16"))
    assert main([*command, "--check", f"{DOUBLE_ROUNDING}.npz"]) == 1
    assert main([*command, "--entry", "absent"]) == 2
    assert "has no entry absent" in capsys.readouterr().err
    assert not output.exists()
