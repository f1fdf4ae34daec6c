"""Users' text can neither forge a line of a command's output nor drive the terminal."""

import io
import json
import sys
import warnings

import pytest

from gfxforge.cli import main as cli
from gfxforge.cli.common import print_json, print_lines, print_table
from tests.runtime.zips import release_files, save, with_manifest

FORGED = "a\npassed  b\r\x1b[2K\x9b1A\x7f\u2028\u202e\udcff"
ESCAPED = r"a\npassed  b\r\x1b[2K\x9b1A\x7f\u2028\u202e\udcff"


def test_each_argument_is_one_line(capsys):
    print_lines(FORGED, "", "größe 模型 C:\\x")
    assert capsys.readouterr().out == f"{ESCAPED}\n\ngröße 模型 C:\\x\n"


def test_a_table_is_aligned_by_its_escaped_cells(capsys):
    print_table([(FORGED, 1), ("x", 2)])
    assert capsys.readouterr().out == f"{ESCAPED}  1\n{'x'.ljust(len(ESCAPED))}  2\n"


def test_json_keeps_the_text(capsys):
    print_json({"name": FORGED})
    out = capsys.readouterr().out
    assert json.loads(out) == {"name": FORGED}
    assert out.replace("\n", "").isprintable()


def test_warnings_and_errors_are_one_line_each(capsys, monkeypatch):
    def command():
        warnings.warn(FORGED, stacklevel=1)
        raise ValueError(f"{FORGED}\n  in kernel k")

    monkeypatch.setattr(cli, "_run", command)
    with warnings.catch_warnings():
        warnings.simplefilter("default")
        assert cli.main([]) == 2
    assert capsys.readouterr().err == f"gfxforge: warning: {ESCAPED}\ngfxforge: {ESCAPED}; in kernel k\n"


@pytest.mark.parametrize(
    "words",
    [
        "{}",
        "list {}",
        "list --{}",
        "list --arch {}",
        "golden {}",
        "golden check {}",
        "inspect {}",
    ],
)
def test_a_refused_argument_is_escaped(words, capsys):
    assert cli.main([word.format("a\npassed\x1b[2K") for word in words.split()]) == 2
    err = capsys.readouterr().err
    assert "passed" in err
    assert "\npassed" not in err
    assert "\x1b" not in err


CATALOGUE = {"kind": "catalogue", "spec": {}, "verification": {"device": "", "error": 0, "limit": 1}}


@pytest.mark.parametrize("command", ["verify", "install"])
@pytest.mark.parametrize(
    "changes",
    [
        {"name": FORGED},
        {"name": FORGED, "size": 1},
        {"name": FORGED, **CATALOGUE},
        {"name": FORGED, "kind": "texture"},
        {"name": FORGED, "sha256": ""},
        {"kind": FORGED},
        {"file": FORGED},
        {"arch": FORGED},
    ],
    ids=" ".join,
)
def test_a_manifest_cannot_forge_a_line(tmp_path, monkeypatch, capsys, command, changes):
    monkeypatch.setenv("GFXFORGE_HOME", str(tmp_path))
    cli.main([command, str(save(tmp_path, with_manifest(release_files(), first_object=changes)))])
    printed = "".join(capsys.readouterr())
    assert ESCAPED.lower() in printed.lower() or command == "install"
    assert all(line.isprintable() and not line.startswith("passed") for line in printed.split("\n"))


def test_a_letter_that_the_streams_encoding_lacks_is_escaped(monkeypatch):
    stream = io.TextIOWrapper(io.BytesIO(), "cp1252", newline="")
    monkeypatch.setattr(sys, "stdout", stream)
    print_lines("Zoë И")
    assert stream.buffer.getvalue() == b"Zo\xeb \\u0418\n"
