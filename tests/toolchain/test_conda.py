"""Installing a locked environment, from a channel of our own on loopback."""

import os
import platform
import signal
import subprocess
import sys
import threading
import time

import pytest

from gfxforge.toolchain import conda, llvm
from tests.toolchain.channel import FILE, LIBRARY, TOOL, serving_channel


@pytest.fixture
def channel(monkeypatch):
    with serving_channel(monkeypatch) as server:
        yield server


@pytest.fixture
def lock(tmp_path, channel, monkeypatch):
    path = channel.write_lock(tmp_path / "tools.lock")
    monkeypatch.setattr(llvm, "LOCK", path)
    monkeypatch.setenv("GFXFORGE_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("GFXFORGE_LLVM", raising=False)
    yield path
    llvm.tools_version.cache_clear()


def installer(lock, prefix, **options):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    return subprocess.Popen([sys.executable, conda.__file__, "install", lock, prefix], env=environment, **options)


def test_the_tools_are_fetched_on_first_need_and_only_then(lock, channel, capfd):
    assert llvm.link(b"") == llvm.link(b"") == b"linked\n"
    assert channel.requests == [f"/conda-forge/{FILE}"]
    out, err = capfd.readouterr()
    assert (out, err.count("installing the LLVM")) == ("", 1)


def test_a_terminal_shows_the_progress(lock, tmp_path, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    screen, terminal = os.openpty()
    assert installer(lock, tmp_path / "env", stderr=terminal).wait() == 0
    assert b"downloaded 0.0 MiB" in os.read(screen, 1 << 16)


def test_offline_the_error_says_what_to_do_and_a_later_run_succeeds(lock, channel, tmp_path):
    channel.down = True
    with pytest.raises(conda.InstallError, match=r"(?s)could not install.*with a network.*GFXFORGE_LLVM"):
        llvm.tools_prefix()
    assert not [path for path in (tmp_path / "cache").glob("llvm-*") if path.is_dir()]
    channel.down = False
    assert (llvm.tools_prefix() / "bin/ld.lld").read_bytes() == TOOL


@pytest.mark.parametrize("midway", [False, True], ids=["at once", "midway"])
def test_a_mirror_that_goes_silent_is_named_and_a_later_run_succeeds(lock, channel, monkeypatch, midway):
    resumed = threading.Event()
    if midway:
        channel.before_piece = lambda number: number < 3 or resumed.wait()
    else:
        channel.may_answer.clear()
    with monkeypatch.context() as patch:
        patch.setenv("CONDA_REMOTE_READ_TIMEOUT_SECS", "0.3")
        patch.setenv("CONDA_CHANNEL_ALIAS", f"http://user:secret@127.0.0.1:{channel.server_port}")
        message = f"timed out: 127.0.0.1:{channel.server_port} sent nothing for 0.3 s"
        with pytest.raises(conda.InstallError, match=message):
            llvm.link(b"")
    resumed.set()
    channel.may_answer.set()
    assert llvm.link(b"") == LIBRARY


def test_a_slow_mirror_may_take_longer_than_the_limit(lock, channel, monkeypatch):
    monkeypatch.setenv("CONDA_REMOTE_READ_TIMEOUT_SECS", "3")
    channel.before_piece = lambda number: time.sleep(5 * 16 / len(channel.package))
    assert llvm.link(b"") == LIBRARY


def test_locking_from_a_silent_mirror_times_out(channel, tmp_path):
    channel.may_answer.clear()
    settings = {"CONDA_REMOTE_READ_TIMEOUT_SECS": "0.2", "RATTLER_CACHE_DIR": str(tmp_path / "indexes")}
    command = [sys.executable, conda.__file__, "lock", tmp_path / "new.lock", "lld"]
    environment = os.environ | settings | {"PYTHONPATH": os.pathsep.join(sys.path)}
    run = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert (run.returncode, (tmp_path / "new.lock").exists()) == (2, False)
    assert "timed out" in run.stderr


@pytest.mark.parametrize("seconds", ["0", "1m", "nan"])
def test_a_bad_time_out_is_named(lock, monkeypatch, seconds):
    monkeypatch.setenv("CONDA_REMOTE_READ_TIMEOUT_SECS", seconds)
    with pytest.raises(conda.InstallError, match=f"CONDA_REMOTE_READ_TIMEOUT_SECS is '{seconds}'"):
        llvm.tools_prefix()


@pytest.mark.parametrize("file", ["lib/libLLVM.so", "bin/ld.lld"])
@pytest.mark.parametrize(
    ("damage", "downloads"), [(os.unlink, 1), (lambda path: os.truncate(path, 1), 2)], ids=["deleted", "cut short"]
)
def test_a_damaged_toolchain_is_repaired(lock, channel, capfd, file, damage, downloads):
    """Cutting a file short also cuts the package cache's, which is the same file."""
    damage(llvm.tools_prefix() / file)
    assert llvm.link(b"") == llvm.link(b"") == LIBRARY
    assert (len(channel.requests), capfd.readouterr().err.count("(repair)")) == (downloads, 1)


def test_a_damaged_prefix_of_the_users_is_named_and_left_alone(lock, monkeypatch, tmp_path):
    conda.install(lock, tmp_path / "env")
    (tmp_path / "env/lib/libLLVM.so").unlink()
    monkeypatch.setenv("GFXFORGE_LLVM", str(tmp_path / "env"))
    with pytest.raises(conda.InstallError, match=r"cannot start \(.*libLLVM\.so.*correct or unset GFXFORGE_LLVM"):
        llvm.link(b"")
    assert not (tmp_path / "env/lib/libLLVM.so").exists()


@pytest.mark.parametrize("lost", ["lib/libLLVM.so", "conda-meta/lld-22.1.0-h0_0.json"])
def test_installing_again_brings_back_what_was_lost(lock, tmp_path, lost):
    conda.install(lock, tmp_path / "env")
    (tmp_path / "env" / lost).unlink()
    conda.install(lock, tmp_path / "env")
    assert (tmp_path / "env" / lost).exists()


def test_a_package_with_another_hash_is_refused(lock, tmp_path):
    lock.write_text(f"{FILE} {'0' * 64}\n")
    with pytest.raises(conda.InstallError, match="hash"):
        conda.install(lock, tmp_path / "env")
    assert not (tmp_path / "env").exists()


def test_two_first_runs_install_once(lock, channel, tmp_path):
    both = [installer(lock, tmp_path / "env") for _ in range(2)]
    assert [process.wait() for process in both] == [0, 0]
    assert len(channel.requests) == 1
    assert conda.is_installed(lock, tmp_path / "env")


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT], ids=["killed", "interrupted"])
def test_a_run_that_was_cut_off_does_not_count_and_the_next_one_mends_it(lock, channel, tmp_path, ending):
    channel.may_answer.clear()
    process = installer(lock, tmp_path / "env", start_new_session=True)
    assert channel.asked.wait(60)
    os.killpg(process.pid, ending)
    assert process.wait() != 0
    assert not conda.is_installed(lock, tmp_path / "env")
    channel.may_answer.set()
    conda.install(lock, tmp_path / "env")
    assert (tmp_path / "env/bin/ld.lld").read_bytes() == TOOL


def test_someone_elses_folder_is_left_alone(lock, tmp_path):
    (tmp_path / "env").mkdir()
    (tmp_path / "env/notes").write_text("mine")
    with pytest.raises(conda.InstallError, match="did not install"):
        conda.install(lock, tmp_path / "env")
    assert (tmp_path / "env/notes").read_text() == "mine"


@pytest.mark.parametrize(
    ("probe", "answer", "message"),
    [
        ("system", "Windows", "this is Windows on x86_64"),
        ("machine", "aarch64", "this is Linux on aarch64"),
        ("libc_ver", ("glibc", "2.9"), "has glibc 2.9"),
        ("libc_ver", ("", ""), "has another C library"),
    ],
)
def test_an_unsupported_platform_is_named_before_anything_is_fetched(
    lock, channel, monkeypatch, probe, answer, message
):
    monkeypatch.setattr(platform, probe, lambda: answer)
    with pytest.raises(conda.InstallError, match=message):
        llvm.tools_prefix()
    assert not channel.requests


def test_a_lock_reads_the_same_however_it_was_saved(tmp_path):
    saved = tmp_path / "saved.lock"
    saved.write_bytes(b"\xef\xbb\xbf" + b"\r\n\r\n".join(reversed(llvm.LOCK.read_bytes().splitlines())))
    assert conda.lock_digest(saved) == conda.lock_digest(llvm.LOCK)


@pytest.mark.parametrize(("text", "message"), [("", "no package"), (f"\n{FILE} 12ab", ":2: expected")])
def test_a_bad_lock_is_refused(tmp_path, text, message):
    (tmp_path / "lock").write_text(text)
    with pytest.raises(ValueError, match=message):
        conda.read_lock(tmp_path / "lock")
