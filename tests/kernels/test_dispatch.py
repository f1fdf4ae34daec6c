import json
import math
from dataclasses import replace

import pytest

from gfxforge.cli.main import main
from gfxforge.compiler.ir.dtypes import bf16, e4m3, f16
from gfxforge.hardware.arch import FAMILY_SAMPLES, get_arch, nvidia_arch
from gfxforge.kernels.attention.config import SERVER, TRAINING, Parts
from gfxforge.kernels.attention.dispatch import choose
from gfxforge.kernels.attention.problem import Problem
from gfxforge.kernels.attention.tiling import NoRoomError
from gfxforge.kernels.catalogue import release_names, spec_named
from gfxforge.ops import DecodeTuning

HEADS = {"dtype": bf16, "cache": bf16, "out": bf16, "heads": 32, "kv_heads": 4, "head_dim": 128, "head_dim_v": 128}
DECODE = Problem(parts=SERVER, **HEADS, sequences=2, tokens=2, q_len=1, kv_len=4096, page_size=16)
DENSE = Problem(**HEADS, sequences=1, tokens=1024, q_len=1024, kv_len=1024)
GFX1250 = get_arch("gfx1250")


def test_the_geometry_of_a_small_decode():
    problem = replace(DECODE, sequences=4, tokens=4, heads=64, kv_heads=8, kv_len=128)
    choice = choose(problem, GFX1250, tuning=DecodeTuning(waves=1))
    (launch,) = choice.launches
    assert (choice.block_q, launch.block, launch.grid) == (2, (32, 1, 1), (8, 4, 1))


@pytest.mark.parametrize(
    ("changes", "kernels", "split"),
    [
        ({}, ["decode_wmma_bf16_d128", "reduce_bf16"], True),
        ({"window": 100}, ["decode_wmma_bf16_d128"], False),
        ({"sequences": 2048, "tokens": 2048}, ["decode_wmma_bf16_d128"], False),
        ({"q_len": 128, "tokens": 192, "kv_len": 128}, ["paged_wmma_bf16_d128"], False),
        ({"q_len": 8, "tokens": 8, "kv_len": 65536}, ["decode_wmma_bf16_d128", "reduce_bf16"], True),
        ({"cache": e4m3, "out": e4m3, "kv_len": 9}, ["decode_wmma_bf16_d128_kve4m3_oe4m3"], False),
    ],
)
def test_the_choice(changes, kernels, split):
    choice = choose(replace(DECODE, **changes), GFX1250)
    assert ([launch.spec.name for launch in choice.launches], choice.splits > 1) == (kernels, split)


@pytest.mark.parametrize(
    ("changes", "field"),
    [
        ({"head_dim": 100}, "head_dim is 100"),
        ({"head_dim_v": 72, "cache": e4m3}, "head_dim_v is 72"),
        ({"head_dim": 576}, "head_dim is 576"),
        ({"cache": f16}, "cache is f16"),
        ({"unaligned": "k"}, "rows of k"),
    ],
)
def test_a_gate_names_the_field_and_the_scalar_kernel_takes_over(changes, field):
    problem = replace(DECODE, **changes)
    choice = choose(problem, GFX1250)
    assert choice.spec.name.startswith("scalar")
    assert all(field in why for _, why in choice.lost)
    with pytest.raises(ValueError, match=field):
        choose(problem, GFX1250, "paged")


@pytest.mark.parametrize(("heads", "stem"), [(16, "decode"), (128, "paged")])
def test_a_latent_cache_takes_the_matrix_units(heads, stem):
    latent = replace(DECODE, heads=heads, kv_heads=1, head_dim=576, head_dim_v=512, latent=True)
    assert choose(latent, GFX1250).spec.name == f"{stem}_wmma_bf16_d576v512"
    with pytest.raises(ValueError, match="a view of k's first columns"):
        choose(replace(latent, latent=False), GFX1250, spec_named(f"{stem}_wmma_bf16_d576v512"))


def built(spec, arch):
    """As if the release were installed."""
    return spec.tiling_on(arch) if spec.name in release_names(arch) else None


@pytest.mark.parametrize("head_dim", [40, 64, 80, 128, 160, 256, 512])
def test_releases_cover_the_image_models(head_dim):
    for arch in FAMILY_SAMPLES:
        problem = replace(DENSE, dtype=f16, cache=f16, out=f16, head_dim=head_dim, head_dim_v=head_dim)
        assert choose(problem, arch, built=built).spec.name in release_names(arch)


@pytest.mark.parametrize(("head_dim", "fine", "coarse"), [(40, 48, 64), (56, 64, 64), (72, 80, 96), (88, 96, 96)])
def test_a_finer_bucket_is_taken_where_the_chip_has_it_and_no_release_is_passed_over(head_dim, fine, coarse):
    brain, rdna3 = replace(DENSE, head_dim=head_dim, head_dim_v=head_dim), get_arch("gfx1100")
    assert choose(brain, rdna3).spec.head_dim == fine
    assert choose(brain, GFX1250).spec.head_dim == coarse
    assert choose(brain, rdna3, built=built).spec.head_dim == coarse
    assert choose(replace(brain, dtype=f16, cache=f16, out=f16), rdna3, built=built).spec.head_dim == fine


def test_a_bucket_that_is_too_fine_for_the_chip_is_refused():
    with pytest.raises(ValueError, match="gfx1250's matrix instructions are too deep for attention_wmma_f16_d48"):
        spec_named("attention_wmma_f16_d48").compile(GFX1250)


@pytest.mark.parametrize(("sequences", "columns"), [(1, 32), (4, 64), (8, 128), (64, 128)])
def test_the_merge_of_few_rows_is_spread_over_the_cus(sequences, columns):
    choice = choose(replace(DECODE, sequences=sequences, tokens=sequences), GFX1250, splits=8)
    assert choice.launches[1].grid == (32 * sequences, 128 // columns, 1)


@pytest.mark.parametrize("arch", FAMILY_SAMPLES, ids=str)
@pytest.mark.parametrize("parts", [Parts(), Parts(packed=True), Parts(paged=True), SERVER, Parts(cells=(128, 128))])
@pytest.mark.parametrize(("q_len", "is_decode"), [(1, True), (4, True), (64, False)])
def test_a_call_that_cannot_fill_the_chip_is_split(arch, parts, q_len, is_decode):
    few = replace(DENSE, parts=parts, heads=8, kv_heads=1, tokens=q_len, q_len=q_len, kv_len=16384)
    choice = choose(few, arch)
    assert choice.spec.decode == is_decode
    assert math.prod(choice.launches[0].grid) >= min(arch.cus // 2, 64)
    assert choose(replace(few, heads=1 << 17, kv_heads=1 << 14), arch).splits == 1


def test_many_short_sequences_get_smaller_blocks_unless_a_release_serves_them():
    windows = replace(DENSE, sequences=2048, heads=4, tokens=49, q_len=49, kv_len=49, head_dim=32, head_dim_v=32)
    h100 = nvidia_arch(9, 0)
    assert choose(windows, h100).spec.name == "attention_mma_bf16_d48_t32x32x2x1x1x1a"
    assert choose(replace(windows, sequences=2), h100).spec.name == "attention_mma_bf16_d48"
    assert choose(windows, h100, built=lambda spec, arch: spec.tiling_on(arch)).spec.name == "attention_mma_bf16_d48"


def test_workgroups_that_are_alone_on_their_cus_get_more_waves():
    sizes = {"heads": 16, "kv_heads": 16, "tokens": 1024, "q_len": 1024, "kv_len": 1024}
    choice = choose(replace(DENSE, **sizes, head_dim=80, head_dim_v=80), nvidia_arch(9, 0))
    assert (choice.spec.name, choice.splits) == ("attention_mma_bf16_d80_t16x64x8x1x1x1a", 1)


def test_a_release_without_the_decode_tiling_is_not_passed_over_for_the_compiler():
    few = replace(DENSE, tokens=1, q_len=1, kv_len=16384)
    assert choose(few, GFX1250, built=built).spec.name == "attention_wmma_bf16_d128_decode"
    wide = choose(replace(few, head_dim=256, head_dim_v=256), GFX1250, built=built)
    assert (wide.spec.name, wide.splits > 1) == ("attention_wmma_bf16_d256", True)


def test_a_head_past_the_limit_is_refused():
    with pytest.raises(ValueError, match="head_dim is 513, and it takes up to 512"):
        choose(replace(DENSE, head_dim=513), GFX1250)


@pytest.mark.parametrize("arch", ["gfx1032", "gfx1100"])
def test_a_large_head_fits_in_lds_or_is_refused_with_the_figures(arch):
    arch = get_arch(arch)
    assert spec_named(f"decode_{arch.atom}_f16_d512").trace(arch).lds_bytes <= arch.lds_bytes
    with pytest.raises(NoRoomError, match=r"needs about \d+ bytes of LDS, and gfx942 has 65536"):
        spec_named("decode_mfma_f16_d512_w8").trace("gfx942")


def test_explain(capsys):
    assert main(["explain", "--arch", "GFX942", "--paged", "--q-len", "1", "--kv-len", "8192", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert [launch["kernel"] for launch in report["launches"]] == ["decode_mfma_bf16_d128", "reduce_bf16"]
    assert report["lost"].keys() == {"paged", "scalar"}
    assert main(["explain", "--arch", "gfx1032", "--head-dim", "33"]) == 0
    assert "attention_dot2_f16_d64_narrow" in capsys.readouterr().out
    for option in ("--window", "--page-size"):
        assert main(["explain", "--arch", "gfx942", option, "32"]) == 0
        assert capsys.readouterr().out.startswith("paged_mfma")
    assert main(["explain", "--arch", "gfx942", "--heads", "7"]) == 2
    assert "7 heads" in capsys.readouterr().err


@pytest.mark.parametrize("q_len", [1, 1024])
@pytest.mark.parametrize("head_dim", [40, 80, 96, 160, 192, 256])
@pytest.mark.parametrize("dtype", [f16, bf16], ids=str)
def test_a_release_trains_any_head_up_to_256_with_no_compiler(dtype, head_dim, q_len):
    def built(spec, arch):
        return spec.tiling_on(arch) if spec.name in release_names(arch) else None

    arch, sizes = get_arch("gfx1100"), {"head_dim": head_dim, "head_dim_v": head_dim, "q_len": q_len}
    problem = replace(DENSE, parts=TRAINING, dtype=dtype, cache=dtype, out=dtype, **sizes)
    assert choose(problem, arch, built=built).spec.name in release_names(arch)
