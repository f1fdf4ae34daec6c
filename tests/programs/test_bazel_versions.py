"""examples/module under the later Bazels. tests/bazel/test_rules.py runs it under the one that it pins."""

# needs: network @locked//:hip

import os
import re

import pytest

from tests.bazel.example import assert_builds_tests_and_releases, assert_python_verifies_a_kernel, python_test
from tests.bazel.workspace import ROOT, Workspace


@pytest.fixture(scope="module", params=["8.7.0", "9.0.0"])
def module(request, tmp_path_factory):
    network = {name: value for name, value in os.environ.items() if re.search("(?i)proxy|^ssl_|^conda_", name)}
    with Workspace.copy_of_checkout(tmp_path_factory.mktemp("module"), "examples/module", request.param) as workspace:
        assert f"Build label: {request.param}" in workspace.bazel("version", env=network).stdout  # installs it
        yield workspace


def test_another_module_gets_objects_tests_and_a_release(module):
    assert_builds_tests_and_releases(module)


def test_another_modules_python_gets_the_package_and_its_tools(module):
    assert_python_verifies_a_kernel(module, "locked_python_test")


def test_a_wrong_kernel_fails_its_test(module):
    with module.edited("rmsnorm.py", "values * factor * weights", "values * factor"):
        refusal = module.refusal("test", "--test_output=errors", "//:rmsnorm_gfx942_test")
    assert "rmsnorm failed on emulator:gfx942" in refusal


def test_an_object_has_the_bytes_that_bazel_7_gave(module):
    # needs: //kernels:gemm_wmma_f16_gfx1100
    target = "@gfxforge//kernels:gemm_wmma_f16_gfx1100"
    module.bazel("build", target)
    made = module.root / module.bazel("cquery", target, "--output=files").stdout.strip()
    assert made.read_bytes() == (ROOT / "kernels/gemm_wmma_f16_gfx1100.hsaco").read_bytes()


def test_a_release_of_ours_with_the_users_ptx_is_analysed(module):
    module.bazel("build", "--nobuild", "@gfxforge//packaging:release_gfx1032_ptx")


def test_a_rule_that_must_be_downloaded_says_how(module):
    refusal = module.refusal("test", python_test(module, "py_test"))
    assert "no built-in py_test; set GFXFORGE_BAZEL_RULES=registry" in refusal
