"""Names, and what the released objects' code holds."""

# needs: objects

import re

import pytest

from gfxforge.hardware.arch import ARCHITECTURES, FAMILY_SAMPLES, MissingCapabilityError, get_arch
from gfxforge.kernels.catalogue import catalogue_names, release_names, spec_named
from gfxforge.runtime.objects.lookup import find_object
from gfxforge.toolchain.code_object import CodeObject
from gfxforge.toolchain.llvm import disassemble

# The product's instruction for f16, and for bf16.
PRODUCTS = {
    "gfx900": ("v_fma_f32", "v_fma_f32"),
    "gfx906": ("v_dot2_f32_f16", "v_fma"),
    "gfx908": ("v_mfma_f32_16x16x16f16", "v_mfma_f32_16x16x8bf16"),
    "gfx90a": ("v_mfma_f32_16x16x16f16", "v_mfma_f32_16x16x16bf16_1k"),
    "gfx942": ("v_mfma_f32_32x32x8_f16", "v_mfma_f32_32x32x8_bf16"),
    "gfx950": ("v_mfma_f32_32x32x16_f16", "v_mfma_f32_32x32x16_bf16"),
    "gfx1010": ("v_fma_mix_f32", "v_fmac_f32"),
    "gfx1032": ("v_dot2c_f32_f16", "v_fmac_f32"),
    "gfx1100": ("v_wmma_f32_16x16x16_f16", "v_wmma_f32_16x16x16_bf16"),
    "gfx1151": ("v_wmma_f32_16x16x16_f16", "v_wmma_f32_16x16x16_bf16"),
    "gfx1201": ("v_wmma_f32_16x16x16_f16", "v_wmma_f32_16x16x16_bf16"),
    "gfx1250": ("v_wmma_f32_16x16x32_f16", "v_wmma_f32_16x16x32_bf16"),
}
TRANSPOSED_READS = {"gfx950": "ds_read_b64_tr_b16", "gfx1250": "ds_load_tr16_b128"}


def in_loops(hsaco):
    """The mnemonics between each backward branch and its target."""
    lines = disassemble(hsaco)
    branches = (line for line in lines if line.text.startswith(("s_branch", "s_cbranch")))
    spans = [(b.address + 4 + 4 * int.from_bytes(b.encoding[:2], "little", signed=True), b.address) for b in branches]
    return [line.text.split()[0] for line in lines if any(start <= line.address <= end for start, end in spans)]


def test_a_name_gives_the_spec_of_that_name():
    others = [
        "attention_dot2_e5m2fnuz_d192v128_narrow",
        "decode_mfma_f16_d256_kve5m2_oe4m3_w2_nowide_nopreg_noprefetch",
    ]
    for name in [*catalogue_names(), *others, "paged_wmma_f16_d64_t16x32x4x1x1x1q"]:
        assert spec_named(f" {name.upper()} ").name == name


@pytest.mark.parametrize("name", ["", "attention", "attention_wmma_f16_d100", "reduce_wmma_f16", "scalar_e4m3_d128"])
def test_a_wrong_name_is_refused(name):
    with pytest.raises(ValueError, match="there is no kernel"):
        spec_named(name)


@pytest.mark.parametrize("arch", ARCHITECTURES.values(), ids=str)
def test_a_release_asks_only_for_what_its_architecture_has(arch):
    assert set(release_names(arch)) <= set(catalogue_names())
    assert all(arch.has(need) for name in release_names(arch) for need in spec_named(name).requires)


def test_wmma_is_refused_on_rdna2():
    with pytest.raises(MissingCapabilityError, match="needs WMMA"):
        spec_named("attention_wmma_f16_d128").compile("gfx1032")


@pytest.mark.parametrize("arch", FAMILY_SAMPLES, ids=str)
@pytest.mark.parametrize(("kernel", "which"), [("f16_d64", 0), ("bf16_d128", 1)])
def test_the_loop_holds_the_intended_instructions(arch, kernel, which):
    spec = spec_named(f"attention_{arch.atom}_{kernel}")
    hsaco = find_object(arch, spec)
    loop, info = in_loops(hsaco), CodeObject.parse(hsaco).kernel(spec.name)
    assert sum(mnemonic.startswith(PRODUCTS[arch.name][which]) for mnemonic in loop) >= 16
    assert any(re.fullmatch(r"(global|buffer)_load_(dwordx4|b128|async_to_lds_b128)", mnemonic) for mnemonic in loop)
    assert arch.name not in TRANSPOSED_READS or TRANSPOSED_READS[arch.name] in loop
    assert (info.scratch_bytes, info.vgpr_spills, info.sgpr_spills) == (0, 0, 0)
    assert info.required_workgroup_size[0] > arch.wave_size
    # Only a chip with no bf16 product may take f16's for bf16, and it must have both, unless they are the same.
    uses_f16 = any("f16" in mnemonic.replace("bf16", "") for mnemonic in loop)
    f16_product, bf16_product = PRODUCTS[arch.name]
    assert uses_f16 == (which == 0 or ("bf16" not in bf16_product and bf16_product != f16_product))


@pytest.mark.parametrize(
    ("name", "wanted", "unwanted"),
    [
        ("attention_wmma_f16_d64", ["llvm.amdgcn.wmma.f32.16x16x32.f16.v8f32.v16f16"], []),
        ("decode_wmma_bf16_d64", ["llvm.amdgcn.wmma.f32.16x16x32.bf16.v8f32.v16bf16"], []),
        ("dequant_e4m3_bf16", ["cvt.pk.f32.fp8", "fmul"], ["cvt.scalef32"]),
        ("dequant_e5m2_f16", ["cvt.pk.f32.bf8", "fmul"], ["cvt.scalef32"]),
        ("decode_wmma_bf16_d64_kve4m3", ["cvt.pk.f32.fp8", "fmul"], ["cvt.scalef32"]),
        ("append_bf16_kve4m3", ["cvt.pk.fp8.f32"], ["cvt.scalef32"]),
        ("append_f16_kve5m2", ["cvt.pk.bf8.f32"], ["cvt.scalef32"]),
        (
            "decode_wmma_bf16_d64_prefetch",
            ["global.load.async.to.lds.b128", "s.wait.asynccnt"],
            ["global.load.lds", "load.to.lds", "buffer.load.lds"],
        ),
    ],
)
def test_lowering_on_gfx1250(name, wanted, unwanted):
    compiled = spec_named(name).compile(get_arch("gfx1250"))
    assert list(CodeObject.parse(compiled.binary).kernels) == [name]
    assert [text for text in wanted if text not in compiled.llvm] == []
    assert [text for text in unwanted if text in compiled.llvm] == []
