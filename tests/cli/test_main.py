"""The group of commands: its help, suggestions, exit statuses and lazy imports."""

import subprocess
import sys
from types import SimpleNamespace

import pytest

from gfxforge.cli.main import COMMANDS, main


@pytest.mark.parametrize("flag", ["-h", "--help"])
def test_help_lists_every_command(flag, capsys):
    assert main([flag]) == 0
    words = " ".join(capsys.readouterr().out.split())
    assert all(f"{name} {summary}" in words for name, summary in COMMANDS.items())


def test_a_command_has_its_own_help(capsys):
    assert main(["ptx-record", "-h"]) == 0
    out = capsys.readouterr().out
    assert out.startswith("Usage: gfxforge ptx-record")
    assert "--launches" in out


@pytest.mark.parametrize(
    ("words", "message"),
    [([], "Usage: gfxforge"), (["verfy"], "Did you mean 'verify'"), (["--fast"], "--fast"), (["list", "-x"], "-x")],
)
def test_bad_usage_is_a_refusal(words, message, capsys):
    assert main(words) == 2
    printed = capsys.readouterr()
    assert (printed.out, message in printed.err) == ("", True)


def test_the_version(capsys):
    assert main(["--version"]) == 0
    assert capsys.readouterr().out.startswith("gfxforge ")


def test_help_imports_no_command_and_no_numpy():
    code = "import sys; from gfxforge.cli.main import main; main(['--help']); print(*sys.modules, file=sys.stderr)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stderr.split()
    ours = {name for name in modules if name.startswith("gfxforge.")}
    assert ours == {"gfxforge.cli", "gfxforge.cli.main", "gfxforge.cli.common"}
    assert "numpy" not in modules


def test_the_name_of_a_recording_cannot_drive_the_terminal(tmp_path, monkeypatch, capsys):
    ptx, launches = tmp_path / "k.ptx", tmp_path / "k.json"
    ptx.write_text(".version 8.0\n.target sm_80\n.address_size 64\n.entry k() { ret; }")
    launches.write_text('{"arrays": {}, "launches": [{"entry": "k", "grid": 1, "block": 1, "args": []}]}')
    recording = SimpleNamespace(entries=("k",), device="an H100", write=lambda path: None)
    monkeypatch.setattr("gfxforge.golden.ptx.check.record", lambda *_: recording)
    options = [f"--launches={launches}", "--output=\x1b[2J.npz", "--device=emulator:gfx1100"]
    assert main(["ptx-record", str(ptx), *options]) == 0
    assert capsys.readouterr().out == "\\x1b[2J.npz: 1 launch(es) of k, recorded on an H100\n"
