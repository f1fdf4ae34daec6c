"""What `tools/bazel` puts in the cache appears whole or not at all, and comes from nothing that moves."""

import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import rattler

from tests.bazel.workspace import ROOT, host_environment
from tests.golden.http_server import silent_server
from tests.toolchain.channel import LIBRARY, serving_channel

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


def start(cache, script=_FILL, python=sys.executable):
    return subprocess.Popen(
        [python, "-B", "-c", script],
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


def call(cache, module, expression, **options):
    """The status, output and errors of printing an expression that uses one of bootstrap's modules."""
    script = (
        f"from pathlib import Path; from bootstrap import host, {module}\nwith host.plain_errors(): print({expression})"
    )
    run = start(cache, script, **options)
    out, err = run.communicate()
    return run.returncode, out.strip(), err


def test_every_module_comes_out_of_bazel_with_no_other_program_and_no_registry(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("GFXFORGE_BAZEL_RULES", raising=False)
    with zipfile.ZipFile(tmp_path / "bazel", "w") as bazel:
        bazel.writestr("platforms/os/BUILD", "carried")
        bazel.writestr("build-label.txt", "7.7.1")
        names = ["platforms", "rules_cc", "rules_python", "zlib"]
        bazel.writestr("embedded_tools/MODULE.bazel", "".join(f'bazel_dep(name = "{name}")\n' for name in names))
    options = Path(call(tmp_path, "rule_sets", "rule_sets.bazelrc(host.cache_dir() / 'bazel')")[1]).read_text()
    folders = {name: Path(path) for name, path in re.findall(r"--override_module=(\w+)=([^'\n]+)", options)}
    wanted = re.findall(r'bazel_dep\(name = "(\w+)"', (ROOT / "MODULE.bazel").read_text())
    assert wanted
    assert all((folders[name] / "MODULE.bazel").is_file() for name in [*wanted, "zlib"])
    assert (folders["platforms"] / "os/BUILD").read_text() == "carried"
    assert re.findall(r"--registry=(\w+):", options) == ["file"]


def test_a_wrapper_in_place_of_bazel_is_named(tmp_path, monkeypatch):
    monkeypatch.delenv("GFXFORGE_BAZEL_RULES", raising=False)
    (tmp_path / "bazel").write_text("#!/bin/sh\n")
    status, _, said = call(tmp_path, "rule_sets", "rule_sets.bazelrc(host.cache_dir() / 'bazel')")
    assert (status, folders(tmp_path)) == (2, [])
    assert "is not Bazel's own binary" in said


def chosen(tmp_path, folder):
    return call(tmp_path, "versions", f"versions.lock_for(Path({str(folder)!r})).stem")


@pytest.mark.parametrize(
    ("pin", "variable", "lock"),
    [
        (None, "", "bazel"),
        (b"8.7.0", "", "bazel8"),
        (b"\xef\xbb\xbf9.0.0 \r\n# why\r\n", "", "bazel9"),
        (b"8.7.0\n", "9.0.0", "bazel9"),
    ],
)
def test_the_variable_or_the_nearest_workspace_chooses_the_version(tmp_path, monkeypatch, pin, variable, lock):
    monkeypatch.setenv("USE_BAZEL_VERSION", variable)
    (tmp_path / "inner/package").mkdir(parents=True)
    for folder in (tmp_path, tmp_path / "inner"):
        (folder / "MODULE.bazel").touch()
    (tmp_path / ".bazelversion").write_text("6.5.0")
    if pin:
        (tmp_path / "inner/.bazelversion").write_bytes(pin)
    assert chosen(tmp_path, tmp_path / "inner/package") == (0, lock, "")


@pytest.mark.parametrize("pin", ["8.0.0", "latest", ""])
def test_a_version_that_is_not_locked_is_refused_with_those_that_are(tmp_path, monkeypatch, pin):
    monkeypatch.delenv("USE_BAZEL_VERSION", raising=False)
    (tmp_path / "MODULE.bazel").touch()
    (tmp_path / ".bazelversion").write_text(pin)
    status, _, said = chosen(tmp_path, tmp_path)
    assert status == 2
    assert f"{tmp_path}/.bazelversion asks for Bazel {pin!r}, and tools/bazel has 7.7.1, 8.7.0, 9.0.0" in said


def test_an_index_that_never_answers_is_named(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("PIP_", "PYTHON"))]:
        monkeypatch.delenv(name)
    python = shutil.which("python3", path=host_environment()["PATH"])
    with silent_server() as url:
        settings = {"INDEX_URL": url, "CONFIG_FILE": os.devnull, "TIMEOUT": "0.2", "RETRIES": "1"}
        for name, value in (settings | {"DISABLE_PIP_VERSION_CHECK": "1"}).items():
            monkeypatch.setenv(f"PIP_{name}", value)
        monkeypatch.setenv("no_proxy", "*")
        wheels = "install.locked_wheels(host.THIRD_PARTY / 'wheels/rattler.txt')"
        status, _, said = call(tmp_path, "install", wheels, python=python)
    assert (status, folders(tmp_path)) == (2, [])
    assert "timed out" in said


def test_apts_words_for_a_silent_mirror_are_explained(tmp_path, monkeypatch):
    (tmp_path / "apt-get").write_text("#!/bin/sh\necho 'E: Failed to fetch InRelease  Connection failed'; exit 100\n")
    (tmp_path / "apt-get").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    status, _, said = call(tmp_path, "debian", "debian.unpack('mirror', ['buildbox'], host.cache_dir())")
    assert status == 2
    assert "timed out after 30 s" in said


def test_an_environment_is_installed_once_and_again_when_a_file_is_gone(tmp_path, monkeypatch):
    wheels = call(tmp_path, "install", "host.cache_path(host.THIRD_PARTY / 'wheels/rattler.txt')")[1]
    Path(wheels).symlink_to(Path(rattler.__file__).parents[1])
    arguments = tmp_path, "install", "install.locked_environment(host.cache_dir() / 'tools.lock')"
    with serving_channel(monkeypatch) as channel:
        channel.write_lock(tmp_path / "tools.lock")
        prefix = call(*arguments)[1]
        assert call(*arguments) == (0, prefix, "")
        Path(prefix, "lib/libLLVM.so").unlink()
        assert call(*arguments)[:2] == (0, prefix)
    assert Path(prefix, "lib/libLLVM.so").read_bytes() == LIBRARY
