"""Cases from Liger's own tests, unedited, under `--gfx-arch`."""

# needs: integrations liger models

import os
import subprocess
import sys
from pathlib import Path


def test_its_layer_norm_tests_pass():
    sdist = Path(os.environ["GFXFORGE_TEST_LIGERTESTS"]).absolute()
    path = os.pathsep.join([str(sdist), *map(os.path.abspath, sys.path)])
    command = [
        sys.executable,
        "-B",
        "-m",
        "pytest",
        "-p",
        "gfxforge.integrations.pytest_plugin",
        "-p",
        "no:cacheprovider",
    ]
    command += ["--gfx-arch=gfx942", f"--config-file={os.devnull}", f"--rootdir={sdist}"]
    command += ["test/transformers/test_layer_norm.py", "-k", "2-8-64"]
    variables = os.environ | {"PYTHONPATH": path, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    result = subprocess.run(command, cwd=sdist, env=variables, stdout=subprocess.PIPE, text=True)
    assert result.returncode == 0, result.stdout
    assert "launches of 2 Triton kernels emulated" in result.stdout
    assert "skipped" not in result.stdout
