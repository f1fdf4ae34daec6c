"""The `gfxforge` command: a group of lazily imported commands, and the mapping from errors to exit statuses."""

import importlib
import os
import re
import sys
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer
from typer.core import TyperGroup

from .common import FAILED_CHECK, REFUSAL, SUCCESS, new_app, print_lines

if TYPE_CHECKING:
    from typer._click import Command, Context

COMMANDS = {
    "list": "List the kernels and the architectures",
    "build": "Compile one kernel for one architecture",
    "inspect": "Show an hsaco's registers, occupancy, LDS and instruction mix",
    "verify": "Run a release's or an architecture's objects against the reference",
    "mutate": "Break machine code on purpose, and report what verification misses",
    "install": "Install a release zip, so that its kernels need no compiler",
    "cache": "Show the cache of compiled objects, or clear it",
    "explain": "Say which kernel a problem gets, and why",
    "profile": "Simulate a kernel's time on a card, and show where it goes",
    "tune": "Search tile shapes for an architecture or a device",
    "doctor": "Say what this machine has and can do",
    "plan": "Plan a fine-tuning run that fits a GPU",
    "golden": "Generate, check and share golden bundles",
    "hip": "Compile HIP source to an hsaco, and run it on the emulator",
    "ptx": "Translate PTX to an hsaco",
    "ptx-record": "Record PTX's outputs on an NVIDIA GPU",
    "conformance": "Compare gfxforge inside Transformers with its own eager attention",
    "bench": "Run a benchmark",
    "report": "Verify and time everything on your card, and write a file to send us",
}

_INTERRUPTED, _BROKEN_PIPE = 130, 141  # as a shell reports SIGINT and SIGPIPE


class _LazyGroup(TyperGroup):
    """Lists each command by its summary, and imports its module only to run it. That keeps start-up quick."""

    def resolve_command(self, ctx: "Context", args: list[str]) -> "tuple[str | None, Command | None, list[str]]":
        name, _, rest = super().resolve_command(ctx, args)
        module = importlib.import_module(f".{str(name).replace('-', '_')}", __package__)
        return name, typer.main.get_command(module.app), rest


def _print_version(wanted: bool) -> None:
    if wanted:
        print_lines(f"gfxforge {installed_version()}")
        raise typer.Exit


app = new_app()


@app.callback(
    cls=_LazyGroup,
    no_args_is_help=True,
    epilog="The exit status is 0 for success, 1 for a failed check, and 2 for a refusal or bad input.",
)
def gfxforge(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Attention kernels for every AMD GPU, built with no ROCm install and verified on the CPU."""


for _name, _summary in COMMANDS.items():
    app.command(_name, short_help=_summary)(lambda: None)  # a placeholder, which `_LazyGroup` replaces


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns the exit status."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: _print_error(f"warning: {message}")
            status = _run(*(sys.argv[1:] if arguments is None else arguments))
        sys.stdout.flush()  # a full disk may be reported only here
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        status = _BROKEN_PIPE
    except Exception as error:
        status, message = _explain(error)
        _print_error(message)
    _drop_unwritable_output()
    return status


def _run(*arguments: str) -> int:
    try:
        app(list(arguments), prog_name="gfxforge", help_option_names=["-h", "--help"])
    except SystemExit as end:
        return _BROKEN_PIPE if isinstance(end.__context__, BrokenPipeError) else int(end.code or SUCCESS)
    return SUCCESS


def _print_error(message: str) -> None:
    """Prints one line, because a message may quote a user's text. Indented continuation lines are joined to it."""
    print_lines("gfxforge: " + re.sub(r"\n +", "; ", message), stderr=True)


def _explain(error: Exception) -> tuple[int, str]:
    """The exit status and the message. A bug in gfxforge is raised again, with its traceback."""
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
    """Otherwise Python flushes again at exit, prints its own error and changes the exit status."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def installed_version() -> str:
    from importlib import metadata

    try:
        return metadata.version("gfxforge")
    except metadata.PackageNotFoundError:
        return "(run from a checkout)"
