"""Runs pytest as a Bazel test."""

import gc
import json
import os
import sys
from pathlib import Path

import pytest


def main(arguments: list[str]) -> int:
    gc.set_threshold(50_000)  # compiling and decoding make many objects, and little garbage
    scratch = Path(os.environ["TEST_TMPDIR"])
    os.environ |= {
        "GFXFORGE_OUTER_ENVIRON": json.dumps(dict(os.environ)),  # for a test that starts a second Bazel
        "GFXFORGE_CACHE": str(scratch / "cache"),
        "HOME": str(scratch),
        "HYPOTHESIS_STORAGE_DIRECTORY": str(scratch / "hypothesis"),
        # Bazel runs one test on each core.
        "GFXFORGE_THREADS": "1",
        "OMP_NUM_THREADS": "1",
        "OPENBLAS_NUM_THREADS": "1",
        # pytest would compile each plugin's whole package again, to rewrite its assertions.
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }
    options = ["-p", "no:cacheprovider", "--import-mode=importlib", "--durations=5", f"--basetemp={scratch / 'tmp'}"]
    if report := os.environ.get("XML_OUTPUT_FILE"):
        options.append(f"--junitxml={report}")
    if expression := os.environ.get("TESTBRIDGE_TEST_ONLY"):  # --test_filter
        options += ["-k", expression]
    return pytest.main([*options, *arguments])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
