"""The rules as a user meets them, in a second Bazel."""

import json

import pytest

from tests.bazel.example import PYTHON_RULES, assert_builds_tests_and_releases, assert_python_verifies_a_kernel
from tests.bazel.workspace import ROOT, Workspace

RELEASED = ROOT / "tests/released/data"


@pytest.fixture(scope="module")
def module(tmp_path_factory):
    with Workspace.copy_of_checkout(tmp_path_factory.mktemp("module"), "examples/module") as workspace:
        yield workspace


def test_another_module_gets_objects_tests_and_a_release(module):
    assert_builds_tests_and_releases(module)


@pytest.mark.parametrize("rule", PYTHON_RULES)
def test_another_modules_python_gets_the_package_and_its_tools(module, rule):
    assert_python_verifies_a_kernel(module, rule)


def test_a_wrong_kernel_cannot_enter_a_zip(module):
    with module.edited("rmsnorm.py", "values * factor * weights", "values * factor"):
        assert "rmsnorm failed on emulator:gfx1100" in module.refusal("build", "//:release_gfx1100")


def test_a_kernel_whose_check_runs_too_little_of_it_cannot_enter_a_zip(module):
    never = "with gl.when(gl.workgroup_index() == 1000):\n        y.of(gl.f32).store(gl.full(gl.SCALAR, 1.0))\n    "
    with module.edited("rmsnorm.py", "factor = ", never + "factor = "):
        module.bazel("build", "//:release_gfx1100")
        with module.edited("BUILD", "no_scratch = True", "min_coverage = 1"):
            assert "of its instructions ran, and 100.00% must" in module.refusal("build", "//:release_gfx1100")


def test_a_hip_kernel_gets_its_options_and_a_fault_names_its_line(module):
    # needs: @locked//:hip
    module.write("sub/include/lanes.h", "static_assert(warpSize == LANES && __FINITE_MATH_ONLY__);\n")
    module.write("sub/fill.hip", "#include <lanes.h>\n__global__ void fill(int* out) { out[threadIdx.x] = 1; }\n")
    module.write("sub/check.py", "import numpy\ndef check_fill(k): k.launch(1, 64, [numpy.zeros(63, 'i4')])\n")
    options = 'includes = ["include"], defines = ["LANES=64"], copts = ["-ffast-math"], wave_size = 64'
    rule = f'hip_kernel("fill", "fill.hip", "check.py", archs = ["gfx1201"], srcs = ["include/lanes.h"], {options})'
    module.write("sub/BUILD", f'load("@gfxforge//:defs.bzl", "hip_kernel")\n{rule}\n')
    refusal = module.refusal("test", "--test_output=errors", "//sub:fill_gfx1201_test")
    assert "argument 0 (out)" in refusal
    assert "at sub/fill.hip:2: __global__ void fill" in refusal
    with module.edited("sub/BUILD", '"include/lanes.h"', ""):
        assert "include folder sub/include does not exist" in module.refusal("build", "//sub:fill_gfx1201")


def test_only_hip_kernels_fetch_hiprtc(module):
    def hiprtc_files(target):
        return module.bazel("cquery", f"filter(libhiprtc, deps({target}))").stdout.split()

    assert hiprtc_files("//:softmax_gfx1100")
    assert not hiprtc_files("//:rmsnorm_gfx1100 + //:filters_brighten_exact_gfx1100")


def test_a_broken_contract_fails_the_build(module):
    with module.edited("BUILD", "no_scratch = True", 'forbidden = ["v_rsq*"]'):
        assert "v_rsq_f32" in module.refusal("build", "//:rmsnorm_gfx1100")


def test_a_missing_capability_is_skipped_by_wildcards_and_refused_by_name(module):
    with module.edited("BUILD", "no_scratch = True", 'requires = ["wmma"]'):
        assert "is incompatible and cannot be built" in module.refusal("build", "//:rmsnorm_gfx1032")
        module.bazel("build", "--nobuild", "//...")
    refusal = module.refusal("build", "@gfxforge//kernels:attention_wmma_f16_d128_gfx1032")
    assert "is incompatible and cannot be built" in refusal
    assert "wmma" in refusal.partition("didn't satisfy")[2]


def test_a_missing_entry_is_named(module):
    with module.edited("BUILD", '["brighten"]', '["brighten", "darken"]'):
        assert "has no entry darken" in module.refusal("build", "//:filters_brighten_exact_gfx1100")


def test_a_missing_ptx_directory_is_named(module):
    refusal = module.refusal(
        "build", "@gfxforge//packaging:release_gfx1032_ptx", env={"GFXFORGE_PTX_DIR": "/absent/ptx"}
    )
    assert "the directory /absent/ptx does not exist" in refusal


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_an_allowlist_saved_on_windows_in_other_letter_case(module, tmp_path, encoding):
    row = {"entries": ["brighten"], "archs": ["GFX1032"], "precisions": ["Fast"], "mode": "CU"}
    text = json.dumps({"version": 1, "files": {"My.ptx": row}}, indent=2)
    (tmp_path / "allowlist.json").write_text(text, encoding=encoding, newline="\r\n")
    (tmp_path / "My.ptx").write_bytes((module.root / "image_filters.ptx").read_bytes())
    query = "attr(mode, cu, @@gfxforge~~_repo_rules~user_ptx//:all)"
    found = module.bazel("query", query, env={"GFXFORGE_PTX_DIR": str(tmp_path)})
    assert [label.rpartition(":")[2] for label in found.stdout.split()] == ["My_brighten_fast_gfx1032"]


def test_output_groups_and_the_same_bytes_from_another_checkout(module):
    """The first Bazel built the same object in another place."""
    # needs: //kernels:gemm_wmma_f16_gfx1100
    target = "@gfxforge//kernels:gemm_wmma_f16_gfx1100"
    module.bazel("build", target, "--output_groups=+llvm,+asm")
    files = module.bazel("cquery", target, "--output=files", "--output_groups=+llvm,+asm").stdout.split()
    made = {name.rpartition(".")[2]: (module.root / name).read_bytes() for name in files}
    assert b"@llvm.amdgcn.wmma" in made["ll"]
    assert b"v_wmma_f32_16x16x16_f16" in made["s"]
    assert made["hsaco"] == (ROOT / "kernels/gemm_wmma_f16_gfx1100.hsaco").read_bytes()


def test_another_module_sees_every_released_label_and_rule(module):
    labels = set((RELEASED / "labels.txt").read_text().split())
    packages = " + ".join(sorted({f"@gfxforge{label.partition(':')[0]}:all" for label in labels}))
    names = ["ALL_ARCHS", "HsacoInfo", "hip_kernel", "hsaco", "hsaco_group", "ptx_kernels", "python_kernel", "release"]
    module.write("user/BUILD", f'load("@gfxforge//:defs.bzl", {str(names)[1:-1]})\nfilegroup(name = "user")\n')
    found = module.bazel("query", f"visible(//user, {packages})").stdout.split()
    assert labels - {label[label.index("//") :] for label in found} == set()


def test_the_released_allowlist_gives_its_objects(module):
    query = "attr(arch, gfx1032, @@gfxforge~~_repo_rules~user_ptx//:all)"
    found = module.bazel("query", query, env={"GFXFORGE_PTX_DIR": str(RELEASED)}).stdout.split()
    assert {label.rpartition(":")[2] for label in found} == {
        f"image_filters_{entry}_{precision}_gfx1032"
        for entry in ("brighten", "to_half")
        for precision in ("exact", "fast")
    }
