"""The spawned process in which LLVM may abort. Any function that pickles can stand for LLVM."""

import os
import signal
import subprocess
from functools import partial

import pytest

from gfxforge.compiler.isolation import isolated


def test_one_child_does_all_the_work_and_outlives_an_error():
    child = isolated(os.getpid)
    with pytest.raises(ValueError, match="invalid literal"):
        isolated(partial(int, "x"))
    assert os.getpid() != isolated(os.getpid) == child


def test_it_sees_todays_environment_and_folder(monkeypatch, tmp_path):
    isolated(os.getpid)
    monkeypatch.setenv("GFXFORGE_LLVM", "elsewhere")
    monkeypatch.chdir(tmp_path)
    assert (isolated(partial(os.getenv, "GFXFORGE_LLVM")), isolated(os.getcwd)) == ("elsewhere", str(tmp_path))


def test_what_it_prints_is_not_taken_for_its_answer():
    assert isolated(partial(os.write, 1, b"noise")) == 5


def test_a_child_that_died_while_idle_is_replaced():
    child = isolated(os.getpid)
    os.kill(child, signal.SIGKILL)
    os.waitid(os.P_PID, child, os.WEXITED | os.WNOWAIT)
    assert isolated(os.getpid) != child


def test_the_answer_to_interrupted_work_is_not_given_to_the_next():
    # Its answer cannot come before the interrupt is handled, since it waits until the child is gone.
    script = f"kill -USR1 {os.getpid()}; while kill -0 $PPID; do sleep 0.1; done"
    previous = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            isolated(partial(subprocess.check_output, ["/bin/sh", "-c", script]))
    finally:
        signal.signal(signal.SIGUSR1, previous)
    assert isolated(partial(bytes, 2)) == b"\0\0"
