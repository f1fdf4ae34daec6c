import os
from pathlib import Path

from tests.lint.checkout import check, files

# The tables keep an order that means something.
WARNINGS = "-unsorted-dict-items"


def test_buildifier():
    buildifier = Path(os.environ["GFXFORGE_TEST_BUILDIFIER"], "buildifier")
    starlark = files("*.bzl", "*.bazel", "BUILD", "WORKSPACE*")
    check(buildifier, "-mode=check", "-lint=warn", f"-warnings={WARNINGS}", *starlark)
