"""Users' text can neither forge a line of a command's output nor drive the terminal."""

import json
import warnings

import pytest

from gfxforge.cli import main as cli
from gfxforge.cli.common import print_json, print_lines, print_table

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
