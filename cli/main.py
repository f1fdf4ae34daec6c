"""Runs one command. A command's module is imported only when it runs, which keeps `--help` quick."""

import importlib
import sys
import warnings
from collections.abc import Sequence

COMMANDS = {
    "list": "List the kernels and the architectures",
    "build": "Compile one kernel for one architecture",
    "inspect": "Show an hsaco's registers, occupancy, LDS and instruction mix",
    "verify": "Run a release's or an architecture's objects against the reference",
    "install": "Install a release zip, so that its kernels need no compiler",
    "explain": "Say which kernel a problem gets, and why",
    "tune": "Search tile shapes for an architecture or a device",
    "doctor": "Say what this machine has and can do",
    "plan": "Plan a fine-tuning run that fits a GPU",
    "golden": "Generate, check and share golden bundles",
    "ptx": "Translate PTX to an hsaco",
    "ptx-record": "Record PTX's outputs on an NVIDIA GPU",
    "bench": "Run a benchmark",
}

SUCCESS, FAILED_CHECK, REFUSAL = 0, 1, 2


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns the exit status."""
    name, *rest = (sys.argv[1:] if arguments is None else arguments) or [""]
    if name in ("-h", "--help"):
        print(_usage())
        return SUCCESS
    if name == "--version":
        print(f"gfxforge {_version()}")
        return SUCCESS
    if name not in COMMANDS:
        print(_unknown(name) if name else _usage(), file=sys.stderr)
        return REFUSAL
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_: print(f"gfxforge: warning: {message}", file=sys.stderr)
        return _run(name, rest)


def _run(name: str, arguments: list[str]) -> int:
    try:
        module = importlib.import_module(f".{name.replace('-', '_')}", __package__)
        module.app(arguments, prog_name=f"gfxforge {name}", help_option_names=["-h", "--help"])
    except SystemExit as end:
        return int(end.code or SUCCESS)
    except KeyboardInterrupt:
        return 130
    except (ValueError, OSError) as error:
        named = isinstance(error, OSError) and error.filename and f"{error.filename}: {error.strerror}"
        print(f"gfxforge: {named or error}", file=sys.stderr)
        return REFUSAL
    except Exception as error:
        from ..emulator import Fault

        if not isinstance(error, Fault):
            raise
        print(f"gfxforge: {error}", file=sys.stderr)
        return FAILED_CHECK
    return SUCCESS


def _usage() -> str:
    commands = "".join(f"  {name:<12}{summary}\n" for name, summary in COMMANDS.items())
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
