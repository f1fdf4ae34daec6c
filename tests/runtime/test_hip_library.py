"""The HIP device against the real libamdhip64, with every GPU hidden from it."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from gfxforge.toolchain import host

OPEN = """
from gfxforge.runtime import DeviceUnavailableError, open_device
try:
    open_device("hip:0")
except DeviceUnavailableError as error:
    print(error)
"""
NO_DEVICE = "cannot open hip:0: hipGetDeviceCount failed with hipErrorNoDevice (no ROCm-capable device is detected)"


@pytest.fixture
def library():
    """$GFXFORGE_TEST_HIP is a conda prefix with hip-runtime-amd."""
    return Path(os.environ["GFXFORGE_TEST_HIP"]).absolute() / "lib/libamdhip64.so"


def run(script, library, **variables):
    # The library needs its prefix's libstdc++, which must be found before NumPy brings in the system's.
    variables |= {"LD_LIBRARY_PATH": str(library.parent), "HIP_VISIBLE_DEVICES": "-1", "ROCR_VISIBLE_DEVICES": "-1"}
    done = subprocess.run(
        [sys.executable, "-c", script], env=os.environ | variables, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_every_function_binds_and_the_lack_of_a_gpu_is_said_in_hips_words(library):
    assert run(OPEN, library, GFXFORGE_HIP_LIBRARY=str(library)) == NO_DEVICE


def test_a_copy_that_is_already_loaded_comes_first(library):
    preload = f"import ctypes; ctypes.CDLL({str(library)!r})"
    assert run(preload + OPEN, library, GFXFORGE_HIP_LIBRARY="absent/libamdhip64.so") == NO_DEVICE


def test_a_library_that_is_not_there_is_named(library):
    assert "absent/libamdhip64.so" in run(OPEN, library, GFXFORGE_HIP_LIBRARY="absent/libamdhip64.so")


def test_a_library_without_our_functions_is_refused(library):
    assert "ROCm 5.2 or later is needed" in run(OPEN, library, GFXFORGE_HIP_LIBRARY="libm.so.6")


def test_the_newest_of_an_installation_is_tried_first_and_a_distributions_hip_5_last(tmp_path, monkeypatch):
    for name in ("libamdhip64.so.5", "libamdhip64.so.6.4.60401", "libamdhip64.a"):
        (tmp_path / "lib").mkdir(exist_ok=True)
        (tmp_path / "lib" / name).touch()
    monkeypatch.setenv("ROCM_PATH", str(tmp_path))
    names = list(host.hip_libraries([]))
    assert names[:2] == [f"{tmp_path}/lib/libamdhip64.so.6.4.60401", f"{tmp_path}/lib/libamdhip64.so.5"]
    assert names[-1] == "libamdhip64.so.5"
