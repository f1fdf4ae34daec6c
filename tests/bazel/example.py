"""What examples/module must do under every Bazel."""

import json
import zipfile

PYTHON_RULES = {"locked_python_test": "@gfxforge//:defs.bzl", "py_test": "@rules_python//python:defs.bzl"}

# With no cache and no network, this compiles only if it is given the locked tools.
_PROGRAM = """
import os, runpy, sys
os.environ["GFXFORGE_CACHE"] = os.environ["TEST_TMPDIR"]
sys.argv[1:] = ["verify", "--arch=gfx1100", "--kernel=gemm_wmma_f16"]
runpy.run_module("gfxforge.cli", run_name="__main__")
"""


def assert_builds_tests_and_releases(module):
    tests = ["//:rmsnorm_gfx942_test", "//:softmax_gfx1100_test", "//:filters_brighten_exact_gfx1032_test"]
    assert module.bazel("test", "//:release_gfx1100", *tests).stdout.count("PASSED") == len(tests)
    with zipfile.ZipFile(module.root / "bazel-bin/release_gfx1100.zip") as release:
        assert sorted(name for name in release.namelist() if name[-1] != "/") == [
            "manifest.json",
            "ptx/exact/filters/brighten.hsaco",
            "rmsnorm.hsaco",
            "softmax.hsaco",
        ]
        entries = json.loads(release.read("manifest.json"))["objects"]
    assert [entry["verification"]["device"] for entry in entries] == ["emulator:gfx1100"] * 3


def python_test(module, rule):
    """The label of a new test that compiles and verifies a kernel through `@gfxforge`."""
    attributes = 'name = "use", srcs = ["use.py"], main = "use.py", deps = ["@gfxforge"], tags = ["block-network"]'
    if rule == "py_test":
        declared = (module.root / "MODULE.bazel").read_text()
        module.write("MODULE.bazel", f'{declared}bazel_dep(name = "rules_python", version = "0.22.1")\n')
    module.write(f"{rule}/use.py", _PROGRAM)
    module.write(f"{rule}/BUILD", f'load("{PYTHON_RULES[rule]}", "{rule}")\n{rule}({attributes})\n')
    return f"//{rule}:use"


def assert_python_verifies_a_kernel(module, rule):
    assert "1 passed" in module.bazel("test", "--test_output=all", python_test(module, rule)).stdout
