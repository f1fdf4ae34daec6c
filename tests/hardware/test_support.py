"""docs/support.md follows the architecture table."""

from dataclasses import replace
from pathlib import Path

from gfxforge.hardware import support
from gfxforge.hardware.arch import ARCHITECTURES

PAGE = (Path(__file__).parents[2] / "docs/support.md").read_text(encoding="utf-8")


def test_the_page_is_current():
    assert support.refreshed(PAGE) == PAGE, "run: python -m gfxforge.hardware.support docs/support.md"


def test_a_new_row_makes_it_stale(monkeypatch):
    added = {"gfx1209": replace(ARCHITECTURES["gfx1201"], name="gfx1209")}
    monkeypatch.setattr(support, "ARCHITECTURES", {**ARCHITECTURES, **added})
    (new_line,) = set(support.refreshed(PAGE).splitlines()) - set(PAGE.splitlines())
    assert new_line.startswith("| gfx1209 | rdna4 |")
