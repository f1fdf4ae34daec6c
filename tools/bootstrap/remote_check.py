"""What `tools/buildgrid` does."""

from __future__ import annotations

import argparse
import json
import os
import runpy
import signal
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from .buildgrid import BuildGrid
from .host import ROOT, plain_errors, say

_CPU_POOL = "cpu"
_TEST_MNEMONIC = "TestRunner"


def main(arguments: Sequence[str]) -> None:
    options = _parse(arguments)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the services are stopped
    with plain_errors(), ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="buildgrid-")))
        grid = BuildGrid(folder, stack)
        grid.start({_CPU_POOL: options.jobs, options.arch: 1})
        say(f"BuildGrid is at {grid.address}, with the pools {_CPU_POOL} and {options.arch}")
        bazel = _Bazel(folder, grid.address, options.jobs)
        stack.callback(bazel.run, "shutdown")

        release = options.release or f"//packaging:release_{options.arch}"
        first = bazel.remote("build", release)
        # This pool has no GPU, so its probe is pointed at the emulator.
        stand_in = f"--run_under=env GFXFORGE_PROBE_DEVICE=emulator:{options.arch}"
        bazel.remote("test", options.test or f"//tests:probes/test_card_{options.arch}", stand_in)
        executed = grid.executed()
        bazel.run("clean")
        second = bazel.remote("build", release)

    print(f"{'worker':10}{'action':18}jobs")
    for (worker, mnemonic), count in sorted(executed.items()):
        print(f"{worker:10}{mnemonic:18}{count:4}")
    print(f"first build: {_summary(first)}\nsecond build, after `clean`: {_summary(second)}")
    if faults := _faults(executed, first, second, options.arch):
        sys.exit("\n".join(faults))


def _parse(arguments: Sequence[str]) -> argparse.Namespace:
    archs = list(runpy.run_path(str(ROOT / "hardware/architectures.bzl"))["ARCHITECTURES"])
    parser = argparse.ArgumentParser(
        prog="tools/buildgrid",
        description="Starts a BuildGrid on loopback, builds a release and runs a probe through it, and stops it.",
    )
    parser.add_argument("--arch", type=str.lower, choices=archs, default="gfx942", metavar="ARCH", help="the GPU pool")
    parser.add_argument("--release", metavar="LABEL", help="what to build, in place of that architecture's release")
    parser.add_argument("--test", metavar="LABEL", help="the probe to run, in place of its GEMM")
    parser.add_argument("--jobs", type=int, default=os.cpu_count() or 1, help="how many the CPU pool runs at once")
    return parser.parse_args(arguments)


class _Bazel:
    """With an output base of its own, so that nothing is built already."""

    def __init__(self, folder: Path, address: str, jobs: int) -> None:
        self._command = [sys.executable, str(ROOT / "tools/bazel"), f"--output_base={folder / 'bazel'}"]
        self._events = folder / "events.json"
        self._options = [
            "--config=remote",
            f"--remote_executor=grpc://{address}",
            f"--jobs={2 * jobs}",
            "--disk_cache=",
            "--remote_max_connections=1",
        ]

    def run(self, command: str, *arguments: str) -> None:
        # The checkout's bazel-bin must go on pointing at the user's own build.
        links = [] if command == "shutdown" else ["--experimental_convenience_symlinks=ignore", "--symlink_prefix=/"]
        if subprocess.run([*self._command, command, *links, *arguments], cwd=ROOT, stdout=sys.stderr).returncode:
            sys.exit(f"`tools/bazel {command}` failed")

    def remote(self, command: str, *arguments: str) -> Counter[str]:
        """How many actions each of Bazel's runners took."""
        self.run(command, *self._options, f"--build_event_json_file={self._events}", *arguments)
        events = map(json.loads, self._events.read_text(encoding="utf-8").splitlines())
        metrics = next(event["buildMetrics"] for event in events if "buildMetrics" in event)
        counts = {runner["name"]: runner.get("count", 0) for runner in metrics["actionSummary"]["runnerCount"]}
        # Internal actions are links and small files that Bazel writes itself.
        return Counter({name: count for name, count in counts.items() if name not in ("total", "internal")})


def _summary(runners: Counter[str]) -> str:
    return ", ".join(f"{count} {name}" for name, count in runners.items())


def _faults(executed: Counter[tuple[str, str]], first: Counter[str], second: Counter[str], arch: str) -> list[str]:
    faults = [
        f"{mnemonic} ran in the pool {worker}"
        for worker, mnemonic in executed
        if worker != (arch if mnemonic == _TEST_MNEMONIC else _CPU_POOL)
    ]
    if not executed[arch, _TEST_MNEMONIC]:
        faults.append(f"no test ran in the pool {arch}")
    if not first["remote"] or set(first) - {"remote", "remote cache hit"}:
        faults.append("the first build was not executed remotely")
    if set(second) != {"remote cache hit"}:
        faults.append("the second build was not served from the remote cache")
    return faults
