"""The examples of the README and the manual run, and their links lead somewhere."""

# needs: cli hiprtc models objects

import re

import pytest

from gfxforge.compiler import language
from tests.docs.pages import PAGES, ROOT, read_blocks, run_page


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_examples_run(page, tmp_path):
    run_page(page, tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", _prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), f"{page.name} links to {path}"
        if anchor:
            headings = re.findall(r"^#+ +(.*)", _prose(target), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_each_programs_snippets_have_a_test():
    programs = {block.directives.get("program") for page in PAGES for block in read_blocks(page)} - {None}
    tests = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "tests").rglob("test_*.py"))
    assert programs == set(re.findall(r'snippets\("(\w+)"\)', tests))


def test_the_manual_has_every_name_of_the_language():
    (page,) = (page for page in PAGES if page.stem == "language")
    quoted = re.findall(r"\w+", " ".join(re.findall(r"`([^`]*)`", _prose(page))))
    assert set(language.__all__) - set(quoted) == set()


def _prose(page):
    return re.sub(r"^ *```.*?^ *```$", "", page.read_text(encoding="utf-8"), flags=re.MULTILINE | re.DOTALL)
