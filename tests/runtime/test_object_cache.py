"""The disk cache, among many processes and on a bad day."""

import json
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from gfxforge.cli.main import main
from gfxforge.runtime.objects.cache import CacheWarning, cached, stored_objects
from tests.toolchain.full_disk import FULL, disk_full_after

KEY, OBJECT = {"name": "k"}, b"object" * 1000
SETUP = """
import os, pathlib, signal, sys, time
from gfxforge.runtime.objects.cache import cached
"""


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("GFXFORGE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def entries(cache):
    return [path for path in cache.rglob("*") if path.is_file() and path.suffix != ".lock"]


def start(script):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    pipe = subprocess.PIPE
    return subprocess.Popen([sys.executable, "-c", SETUP + script], env=environment, stdin=pipe, stdout=pipe, bufsize=0)


def not_again():
    raise AssertionError("built again")


def test_a_key_is_built_once_and_every_part_of_it_counts():
    assert cached({"a": 1, "b": 2}, lambda: OBJECT) == cached({"b": 2, "a": 1}, not_again) == OBJECT
    assert cached({"a": 1, "b": 3}, lambda: b"other") == b"other"


def test_of_many_processes_one_builds():
    script = """
def build():
    print("built", end=" ", flush=True)
    time.sleep(0.2)
    return b"object"
print(end=".", flush=True)
sys.stdin.read()
print(cached({}, build).decode())
"""
    processes = [start(script) for _ in range(4)]
    assert [process.stdout.read(1) for process in processes] == [b"."] * 4
    with ThreadPoolExecutor(4) as pool:
        outputs = sorted(pool.map(lambda process: process.communicate()[0], processes))
    assert outputs == [b"built object\n", *[b"object\n"] * 3]


def test_of_many_threads_one_builds():
    builds = []

    def build():
        builds.append(time.sleep(0.1))
        return OBJECT

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda _: cached(KEY, build), range(4))) == [OBJECT] * 4
    assert len(builds) == 1


def test_a_kill_in_the_middle_of_a_write_leaves_no_entry_and_no_lock(cache):
    script = f"""
import resource
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)  # the kernel ends the process once it has written 100 bytes
def build():
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
    return bytes(9999)
cached({KEY}, build)
"""
    assert start(script).wait() == -signal.SIGXFSZ
    assert [(path.suffix, path.stat().st_size) for path in entries(cache)] == [(".partial", 100)]
    assert cached(KEY, lambda: OBJECT) == OBJECT
    assert [path.suffix for path in entries(cache)] == [""]


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:-1],
        lambda data: data[:99] + b"?" + data[100:],
        lambda data: bytes(len(data)),
    ],
    ids=["empty", "cut short", "one byte", "zeroed"],
)
def test_a_corrupt_entry_is_built_again(cache, damage):
    cached(KEY, lambda: OBJECT)
    (entry,) = entries(cache)
    entry.write_bytes(damage(entry.read_bytes()))
    assert cached(KEY, lambda: b"again") == cached(KEY, not_again) == b"again"


def test_an_entry_under_another_keys_name_is_corrupt(cache):
    cached(KEY, lambda: OBJECT)
    cached({}, lambda: b"other")
    first, second = sorted(entries(cache), key=lambda path: path.stat().st_size)
    second.write_bytes(first.read_bytes())
    assert cached(KEY, lambda: OBJECT) == OBJECT


def test_a_failed_build_is_not_remembered():
    with pytest.raises(AssertionError, match="built again"):
        cached(KEY, not_again)
    assert cached(KEY, lambda: OBJECT) == OBJECT


def test_a_full_disk_costs_only_a_warning(cache):
    with pytest.warns(CacheWarning, match=FULL), disk_full_after(100):
        assert cached(KEY, lambda: OBJECT) == OBJECT
    assert not entries(cache)


def test_so_does_a_cache_that_cannot_be_made(cache):
    cache.touch()
    with pytest.warns(CacheWarning, match="set GFXFORGE_CACHE"):
        assert cached(KEY, lambda: OBJECT) == OBJECT


def test_past_the_limit_the_least_recently_used_goes(monkeypatch, cache):
    monkeypatch.setenv("GFXFORGE_CACHE_MIB", "1")
    third = bytes(340_000)
    for age, name in enumerate("abc"):
        cached({"name": name}, lambda: third)
        os.utime(stored_objects()[0].path, (age, age))
    cached({"name": "a"}, not_again)
    cached({"name": "d"}, lambda: third)
    assert len(entries(cache)) == 3
    assert [cached({"name": name}, lambda: b"again") == third for name in "acdb"] == [True, True, True, False]


def test_a_limit_of_zero_keeps_nothing(monkeypatch, cache):
    monkeypatch.setenv("GFXFORGE_CACHE_MIB", "0")
    assert cached(KEY, lambda: OBJECT) == OBJECT
    assert not entries(cache)


@pytest.mark.parametrize("limit", ["1G", "-1", "nan"])
def test_a_limit_that_is_no_size_is_refused(monkeypatch, limit):
    monkeypatch.setenv("GFXFORGE_CACHE_MIB", limit)
    with pytest.raises(ValueError, match="GFXFORGE_CACHE_MIB is"):
        cached(KEY, not_again)


def test_the_command_shows_the_objects_and_clears_only_them(cache, capsys):
    def shown(*options):
        assert main(["cache", "--json", *options]) == 0
        report = json.loads(capsys.readouterr().out)
        return report["objects"], report["bytes"], report["removed"], report["other_bytes"]

    assert shown() == (0, 0, 0, 0)
    cached(KEY, lambda: OBJECT)
    (cache / "tool").write_bytes(b"12345")
    assert shown() == (1, len(OBJECT) + 32, 0, 5)
    assert shown("--clear") == (0, 0, 1, 5)
    assert entries(cache) == [cache / "tool"]
