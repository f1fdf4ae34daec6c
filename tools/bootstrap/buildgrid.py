"""A BuildGrid on loopback: its database, its server, and a BuildBox worker for each pool."""

from __future__ import annotations

import os
import shlex
import signal
import socket
import subprocess
import time
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from string import Template

from . import debian
from .host import THIRD_PARTY, SetupError, cache_dir, filled_once, run, say
from .install import locked_environment, locked_wheels

_START_SECONDS = 120
_STOP_SECONDS = 15
_JOBS = """
select worker_name, action_mnemonic from jobs
join operations on job_name = jobs.name join request_metadata on request_metadata.id = request_metadata_id
where worker_name is not null group by jobs.name, worker_name, action_mnemonic
"""


class BuildGrid:
    """Keeps its files in `folder`, and stops when `stack` closes."""

    def __init__(self, folder: Path, stack: ExitStack) -> None:
        self._folder, self._stack = folder, stack
        self._prefix = locked_environment(THIRD_PARTY / "conda/buildgrid.lock")
        self._site = locked_wheels(THIRD_PARTY / "wheels/buildgrid.txt", self._prefix / "bin/python")
        self._buildbox = filled_once(cache_dir() / f"buildbox-{debian.SUITE}", _fetch_buildbox)
        self._processes: dict[str, subprocess.Popen[bytes]] = {}
        self._database = f"postgresql:///postgres?host={folder}&user=grid"
        self.address = f"127.0.0.1:{_free_port()}"

    def start(self, pools: Mapping[str, int]) -> None:
        """`pools` says how many jobs the worker of each takes at once. A worker is named after its pool."""
        self._start_database()
        self._start_server()
        for pool, jobs in pools.items():
            self._start_worker(pool, jobs)
        self._wait("the workers", lambda: len(self._query("select bot_id from bots")) == len(pools))

    def executed(self) -> Counter[tuple[str, str]]:
        """The number of jobs by worker and by Bazel's mnemonic, from the scheduler's own records."""
        return Counter((worker, mnemonic) for worker, mnemonic in self._query(_JOBS))

    def _start_database(self) -> None:
        # PostgreSQL refuses to run as root. In a user namespace it is someone else, and can still read the cache.
        unprivileged = ["unshare", "--user", "--map-user=65534", "--map-group=65534"] if os.geteuid() == 0 else []
        programs, data = self._prefix / "bin", self._folder / "database"
        run(*unprivileged, programs / "initdb", "--username=grid", "--auth=trust", "--encoding=UTF8", "--no-sync", data)
        self._spawn("database", *unprivileged, programs / "postgres", "-D", data, "-k", self._folder, "-h", "", "-F")
        ready = [str(programs / "pg_isready"), "--quiet", "--dbname", self._database]
        self._wait("the database", lambda: subprocess.run(ready).returncode == 0)

    def _start_server(self) -> None:
        template = Template(Path(__file__).with_name("buildgrid.yml").read_text(encoding="utf-8"))
        config = self._folder / "buildgrid.yml"
        config.write_text(template.substitute(address=self.address, database=self._database), encoding="utf-8")
        bgd = ["env", f"PYTHONPATH={self._site}", str(self._prefix / "bin/python"), "-s", str(self._site / "bin/bgd")]
        run(*bgd, "migrate", "apply", self._database)
        self._spawn("server", *bgd, "server", "start", config)
        self._wait("the server", lambda: _is_listening(self.address))

    def _start_worker(self, pool: str, jobs: int) -> None:
        cache, runner = self._folder / pool, self._folder / f"run-{pool}"
        runner.write_text(f'#!/bin/sh\nexec {shlex.join(self._program("run-hosttools"))} "$@"\n', encoding="utf-8")
        runner.chmod(0o755)
        server, local = f"http://{self.address}", cache / "casd.sock"
        self._spawn(f"cas-{pool}", *self._program("casd"), f"--cas-remote={server}", f"--bind=unix:{local}", cache)
        self._wait(f"the {pool} pool's cache", local.exists)
        self._spawn(
            f"worker-{pool}",
            *self._program("worker"),
            f"--bots-remote={server}",
            f"--cas-remote=unix:{local}",
            f"--buildbox-run={runner}",
            "--runner-arg=--staging-mode=copy-or-link",
            f"--concurrent-jobs={jobs}",
            f"--platform=Pool={pool}",
            pool,
        )

    def _program(self, name: str) -> list[str]:
        """Through its own suite's loader, since it needs a newer C library than the host may have."""
        libraries = self._buildbox / "usr/lib/x86_64-linux-gnu"
        program = self._buildbox / f"usr/bin/buildbox-{name}"
        return [str(libraries / "ld-linux-x86-64.so.2"), "--library-path", str(libraries), str(program)]

    def _query(self, sql: str) -> list[list[str]]:
        rows = run(self._prefix / "bin/psql", "--no-psqlrc", "--no-align", "--tuples-only", "-c", sql, self._database)
        return [row.split("|") for row in rows.splitlines()]

    def _spawn(self, name: str, *command: str | Path) -> None:
        with (self._folder / f"{name}.log").open("wb") as log:
            process = subprocess.Popen(
                command, cwd=self._folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
            )
        self._processes[name] = process
        self._stack.callback(_stop, process)

    def _wait(self, subject: str, is_ready: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while not is_ready():
            for name, process in self._processes.items():
                if process.poll() is not None:
                    log = (self._folder / f"{name}.log").read_text(encoding="utf-8", errors="replace")
                    raise SetupError(f"BuildGrid's {name} ended with status {process.returncode}:\n{log[-2000:]}")
            if time.monotonic() > deadline:
                raise SetupError(f"{subject} did not start within {_START_SECONDS} s")
            time.sleep(0.3)


def _fetch_buildbox(folder: Path) -> None:
    mirror = debian.find_mirror()
    if mirror is None:
        raise SetupError("BuildBox, the worker, comes from Debian, and apt has no Debian mirror on this machine")
    say(f"fetching BuildBox from Debian {debian.SUITE}")
    debian.unpack(mirror, ["buildbox"], folder)


def _stop(process: subprocess.Popen[bytes]) -> None:
    process.terminate()
    with suppress(subprocess.TimeoutExpired):
        process.wait(_STOP_SECONDS)
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)  # and whatever it started
    process.wait()


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


def _is_listening(address: str) -> bool:
    host, _, port = address.partition(":")
    with socket.socket() as client:
        return client.connect_ex((host, int(port))) == 0
