"""What `tools/bazel` puts in the cache appears whole or not at all."""

import os
import subprocess
import sys

import pytest

from tests.bazel.workspace import ROOT

_FILL = """
import errno, sys
from bootstrap.host import cache_dir, filled_once, plain_errors

def fill(folder):
    (folder / "first").touch()
    print("filling", flush=True)
    if input() == "full":
        raise OSError(errno.ENOSPC, "No space left on device", str(folder / "second"))
    (folder / "second").touch()

with plain_errors():
    print("asking", flush=True)
    print(*sorted(path.name for path in filled_once(cache_dir() / "tool", fill).iterdir()))
"""


def start(cache, script=_FILL):
    return subprocess.Popen(
        [sys.executable, "-B", "-c", script],
        env=os.environ | {"GFXFORGE_CACHE": str(cache), "PYTHONPATH": str(ROOT / "tools")},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def filling(cache):
    run = start(cache)
    assert [run.stdout.readline(), run.stdout.readline()] == ["asking\n", "filling\n"]
    return run


def folders(cache):
    return [path.name for path in cache.iterdir() if path.is_dir()]


def test_a_second_run_waits_for_the_first_and_installs_nothing(tmp_path):
    first, second = filling(tmp_path), start(tmp_path)
    assert second.stdout.readline() == "asking\n"
    assert [run.communicate("\n")[0] for run in (first, second)] == ["first second\n"] * 2


def test_the_next_run_mends_one_that_was_killed(tmp_path):
    with filling(tmp_path) as killed:
        killed.kill()
    assert "tool" not in folders(tmp_path)
    assert filling(tmp_path).communicate("\n")[0] == "first second\n"
    assert folders(tmp_path) == ["tool"]


def test_a_full_disk_is_named_and_leaves_nothing(tmp_path):
    run = filling(tmp_path)
    (message,) = run.communicate("full\n")[1].splitlines()
    assert "No space left on device" in message
    assert (run.returncode, folders(tmp_path)) == (2, [])


@pytest.mark.parametrize(("system", "machine"), [("Darwin", "arm64"), ("Linux", "aarch64")])
def test_an_unsupported_platform_is_named_before_anything_is_fetched(tmp_path, system, machine):
    pretend = f"import platform; platform.system, platform.machine = lambda: {system!r}, lambda: {machine!r}"
    run = start(tmp_path, f"{pretend}; from bootstrap.launch import main; main(['version'])")
    assert f"this is {system} on {machine}" in run.communicate()[1]
    assert (run.returncode, list(tmp_path.iterdir())) == (2, [])
