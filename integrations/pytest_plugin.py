"""`pytest --gfx-arch`, which runs a project's tests on emulated AMD cards.

Every pytest beside gfxforge loads this file, so it imports nothing more until it is asked to.
"""

import os
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from .triton import Emulation

_TURN = "GFXFORGE_PYTEST_ARCH"  # tells a child process, and its xdist workers, which architecture is theirs
_ARCHS = pytest.StashKey[list[str]]()
_OPTIONS = ("autotune", "step_limit", "checks", "global_races", "asserts")


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("gfxforge", "Triton kernels on an emulated AMD GPU").addoption
    add("--gfx-arch", action="append", metavar="ARCH[,ARCH]", help="Run the tests on each, such as gfx942,gfx1100.")
    add("--gfx-autotune", metavar="MODE", help="first (the default), simulate or all.")
    add("--gfx-step-limit", type=int, metavar="N", help="The most instructions that a wave may run in a launch.")
    for name, text in {
        "checks": "Do not look for races, missing waits and unwritten values.",
        "global_races": "Allow races in global memory.",
        "asserts": "Leave kernels' assertions out, as Triton does.",
    }.items():
        add(f"--gfx-no-{name.replace('_', '-')}", dest=f"gfx_{name}", action="store_false", default=None, help=text)


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """A conftest.py may already ask which GPU there is."""
    _start(early_config, early_config.known_args_namespace)


def _start(config: pytest.Config, given: Any) -> None:
    options = {name: value for name in _OPTIONS if (value := getattr(given, f"gfx_{name}", None)) is not None}
    if not given.gfx_arch:
        if options:
            raise pytest.UsageError("the --gfx options need --gfx-arch")
        return
    from ..hardware.arch import get_arch

    stack = ExitStack()
    config.add_cleanup(stack.close)
    try:
        archs = list(dict.fromkeys(get_arch(name).name for names in given.gfx_arch for name in names.split(",")))
        from .triton import emulate

        blocks = {arch: emulate(arch, cuda=True, **options) for arch in archs}  # which refuses before any test runs
    except ValueError as error:
        raise pytest.UsageError(f"--gfx-arch: {error}") from None
    except ModuleNotFoundError as error:
        raise pytest.UsageError(f"--gfx-arch needs the Python package {error.name}, which is not installed") from None
    config.stash[_ARCHS] = archs = [os.environ[_TURN]] if os.environ.get(_TURN) in archs else archs
    config.pluginmanager.register(_Report(stack.enter_context(blocks[archs[0]])))


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> int | None:
    """Each of several architectures gets a process, since modules keep what they learned of the GPU at import."""
    if _ARCHS not in config.stash:  # as when a conftest.py loaded this plugin
        _start(config, config.option)
    archs = config.stash.get(_ARCHS, [])
    if len(archs) < 2 or config.option.help or config.option.version:
        return None
    statuses = {}
    for arch in archs:
        sys.stdout.flush()
        command, folder = list(_command(config, arch)), config.invocation_params.dir
        statuses[arch] = status = subprocess.call(command, cwd=folder, env=os.environ | {_TURN: arch})
        if status == pytest.ExitCode.USAGE_ERROR or (status and config.option.maxfail == 1):
            break
    for arch in archs:
        print(f"{arch}: {_outcome(statuses.get(arch))}")
    # Some architectures may have nothing to run, but not all.
    ran = [status for status in statuses.values() if status != pytest.ExitCode.NO_TESTS_COLLECTED]
    return next((max(status, 1) for status in ran if status), 0) if ran else pytest.ExitCode.NO_TESTS_COLLECTED


def _command(config: pytest.Config, arch: str) -> Iterator[str]:
    yield sys.executable
    if not _run_as_module():
        yield "-P"
    yield from ("-m", "pytest")
    arguments = list(config.invocation_params.args)
    end = arguments.index("--") if "--" in arguments else len(arguments)
    yield from arguments[:end]
    # Or else each run would overwrite the report and the list of failures that the one before left.
    if report := getattr(config.option, "xmlpath", None):
        yield f"--junitxml={Path(report).with_stem(f'{Path(report).stem}-{arch}')}"
    if config.pluginmanager.has_plugin("cacheprovider"):
        yield f"--override-ini=cache_dir={Path(config.getini('cache_dir'), arch)}"
    yield from arguments[end:]


def _run_as_module() -> bool:
    """`python -m pytest` puts the current folder on the path, and `pytest` does not."""
    return sys.modules["__main__"].__spec__ is not None


def _outcome(status: int | None) -> str:
    if status is None:
        return "not run"
    known: dict[int, str] = {0: "passed", 1: "failed", pytest.ExitCode.NO_TESTS_COLLECTED: "no tests"}
    return known.get(status, f"failed with status {status}")


class _Report:
    """Says what ran on the emulator, so that a suite which never reached a kernel does not pass unnoticed."""

    def __init__(self, emulation: "Emulation") -> None:
        self._emulation = emulation
        self._of_workers: Counter[str] = Counter()

    def _launches(self) -> Counter[str]:
        return self._of_workers + Counter(launch.kernel for launch in self._emulation.launches)

    def pytest_report_header(self) -> str:
        return f"gfxforge: emulating {self._emulation.arch} ({self._emulation.card})"

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if (output := getattr(session.config, "workeroutput", None)) is not None:
            output["gfxforge"] = dict(self._launches())

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        self._of_workers.update(getattr(node, "workeroutput", {}).get("gfxforge", {}))

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        launches = self._launches()
        total, kernels = launches.total(), len(launches)
        counts = f"{total} launch{'' if total == 1 else 'es'} of {kernels} Triton kernel{'' if kernels == 1 else 's'}"
        terminalreporter.write_line(f"{self._emulation.arch}: {counts} emulated", yellow=not total)
