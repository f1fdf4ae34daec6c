"""Every released name, parameter, flag and kernel name is still there."""

# needs: models

import importlib
import inspect
import re
from collections import defaultdict
from pathlib import Path

import pytest

from gfxforge.cli.main import main
from gfxforge.cli.specs import any_spec

LINES = (Path(__file__).parent / "data/surface.txt").read_text().splitlines()
KERNELS = [line.removeprefix("kernel ") for line in LINES if line.startswith("kernel ")]
FLAGS = [line.split()[1:] for line in LINES if line.startswith("gfxforge ")]
NAMES = [line for line in LINES if re.fullmatch(r"gfxforge\.[\w.]+", line)]
PARAMETERS = [found.groups() for line in LINES if (found := re.fullmatch(r"([\w.]+)\((?:(\d+):|\*,) (\w+)\)", line))]


def resolve(name):
    """As `from x import y` does: an attribute, or else a module."""
    owner, _, member = name.rpartition(".")
    if owner and hasattr(found := resolve(owner), member):
        return getattr(found, member)
    return importlib.import_module(name)


def exists(name):
    try:
        resolve(name)
    except ImportError:
        owner, _, member = name.rpartition(".")
        return member in getattr(resolve(owner), "__dataclass_fields__", ())
    return True


def faults_of(function, released):
    """Why a call with the released (position, name) pairs might not bind. A keyword has no position."""
    parameters = inspect.signature(function).parameters
    positional = [each.name for each in parameters.values() if each.kind <= each.POSITIONAL_OR_KEYWORD]
    for position, name in released:
        if name not in parameters:
            yield f"{name} is gone"
        elif position is not None and name not in positional[int(position) : int(position) + 1]:
            yield f"{name} is no longer argument {position}"
    for each in parameters.values():
        is_required = each.default is each.empty and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
        if is_required and each.name not in {name for _, name in released}:
            yield f"{each.name} is new and has no default"


def accepts(command, flag, capsys):
    """`--help` keeps the command from running, but only after all its arguments have been parsed."""
    status = main([*command, "--help", flag])
    return f"'{flag}' requires an argument" in capsys.readouterr().err or status == 0


def test_every_line_is_checked():
    assert len(KERNELS) + len(FLAGS) + len(NAMES) + len(PARAMETERS) == len(LINES)


def test_names():
    assert [name for name in NAMES if not exists(name)] == []


def test_modules_import_by_their_names():
    """A lazy attribute in a module's place would not serve `import x.y`."""
    for name in NAMES:
        if name.rpartition(".")[0] not in NAMES or (exists(name) and inspect.ismodule(resolve(name))):
            importlib.import_module(name)


def test_parameters():
    released = defaultdict(list)
    for function, position, name in PARAMETERS:
        released[function].append((position, name))
    found = {name: list(faults_of(resolve(name), pairs)) for name, pairs in released.items()}
    assert {name: faults for name, faults in found.items() if faults} == {}


def test_flags(capsys):
    refused = [[*command, flag] for *command, flag in FLAGS if not accepts(command, flag, capsys)]
    # The list was read from `--help`, and this command's help mentions a flag of `gfxforge ptx`.
    assert refused == [["ptx-record", "--check"]]


def test_kernel_names():
    assert [any_spec(name).name for name in KERNELS] == KERNELS


@pytest.mark.parametrize(
    ("changed", "fault"),
    [
        (lambda q, k: None, "scale is gone"),
        (lambda q, *, k, scale=1: None, "k is no longer argument 1"),
        (lambda q, bias=None, k=None, *, scale=1: None, "k is no longer argument 1"),
        (lambda q, k, *, scale=1, bias: None, "bias is new and has no default"),
    ],
)
def test_a_changed_signature_is_noticed(changed, fault):
    assert list(faults_of(changed, [("0", "q"), ("1", "k"), (None, "scale")])) == [fault]


def test_a_missing_name_flag_or_command_is_noticed(capsys):
    assert not exists("gfxforge.runtime.Device.absent")
    assert not accepts(["list"], "--absent", capsys)
    assert not accepts(["golden", "absent"], "--json", capsys)
