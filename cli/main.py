"""Runs one command. A command's module is imported only when it runs, which keeps `--help` quick."""

import importlib
import os
import re
import sys
import warnings
from collections.abc import Sequence

COMMANDS = {
    "list": "List the kernels and the architectures",
    "build": "Compile one kernel for one architecture",
    "inspect": "Show an hsaco's registers, occupancy, LDS and instruction mix",
    "verify": "Run a release's or an architecture's objects against the reference",
    "mutate": "Break machine code on purpose, and report what verification misses",
    "install": "Install a release zip, so that its kernels need no compiler",
    "explain": "Say which kernel a problem gets, and why",
    "tune": "Search tile shapes for an architecture or a device",
    "doctor": "Say what this machine has and can do",
    "plan": "Plan a fine-tuning run that fits a GPU",
    "golden": "Generate, check and share golden bundles",
    "ptx": "Translate PTX to an hsaco",
    "ptx-record": "Record PTX's outputs on an NVIDIA GPU",
    "conformance": "Compare gfxforge inside Transformers with its own eager attention",
    "bench": "Run a benchmark",
}

SUCCESS, FAILED_CHECK, REFUSAL = 0, 1, 2
_INTERRUPTED, _READER_LEFT = 130, 141  # as a shell reports SIGINT and SIGPIPE


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns the exit status."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: _complain(f"warning: {message}")
            status = _run(*(sys.argv[1:] if arguments is None else arguments))
        sys.stdout.flush()  # a full disk shows only now
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        status = _READER_LEFT
    except Exception as error:
        status, message = _explain(error)
        _complain(message)
    _drop_unwritable_output()
    return status


def _run(name: str = "", *arguments: str) -> int:
    if name in ("-h", "--help"):
        print(_usage())
        return SUCCESS
    if name == "--version":
        print(f"gfxforge {_version()}")
        return SUCCESS
    if name not in COMMANDS:
        print(_unknown(name) if name else _usage(), file=sys.stderr)
        return REFUSAL
    module = importlib.import_module(f".{name.replace('-', '_')}", __package__)
    try:
        module.app(list(arguments), prog_name=f"gfxforge {name}", help_option_names=["-h", "--help"])
    except SystemExit as end:
        return _READER_LEFT if isinstance(end.__context__, BrokenPipeError) else int(end.code or SUCCESS)
    return SUCCESS


def _complain(message: str) -> None:
    """One line, since a message may quote a user's text. Our own indented continuations are joined to it."""
    from .common import print_lines

    print_lines("gfxforge: " + re.sub(r"\n +", "; ", message), stderr=True)


def _explain(error: Exception) -> tuple[int, str]:
    """The exit status and the message. What is not the input's or the machine's doing keeps its traceback."""
    if isinstance(error, OSError) and error.strerror:
        return REFUSAL, f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    if isinstance(error, ValueError | OSError):
        return REFUSAL, str(error)
    if isinstance(error, MemoryError):
        return REFUSAL, f"out of memory. {error}".strip()
    if isinstance(error, ModuleNotFoundError) and error.name and not error.name.startswith("gfxforge"):
        return REFUSAL, f"this needs the Python package {error.name.partition('.')[0]}, which is not installed"
    from ..emulator import Fault

    if isinstance(error, Fault):
        return FAILED_CHECK, str(error)
    raise error


def _drop_unwritable_output() -> None:
    """Python would try again at exit, and add a complaint and an exit status of its own."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _usage() -> str:
    commands = "".join(f"  {name:<13}{summary}\n" for name, summary in COMMANDS.items())
    return (
        "Usage: gfxforge COMMAND [ARGS]...\n\n"
        "Attention kernels for every AMD GPU, built with no ROCm install and verified on the CPU.\n\n"
        f"Commands:\n{commands}\n"
        "`gfxforge COMMAND --help` describes one, and `gfxforge --version` gives the version.\n"
        "The exit status is 0 for success, 1 for a failed check, and 2 for a refusal or bad input."
    )


def _unknown(name: str) -> str:
    import difflib

    guess = "".join(f" Did you mean {match!r}?" for match in difflib.get_close_matches(name.lower(), COMMANDS, n=1))
    return f"gfxforge: there is no command {name!r}.{guess} `gfxforge --help` lists them."


def _version() -> str:
    from importlib import metadata

    try:
        return metadata.version("gfxforge")
    except metadata.PackageNotFoundError:
        return "(run from a checkout)"
