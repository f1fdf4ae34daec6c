"""A wrong example fails its page."""

import pytest

from tests.docs.pages import run_page


def run(tmp_path, text):
    (tmp_path / "page.md").write_text(text.replace("~~~", "```"))
    return run_page(tmp_path / "page.md", tmp_path)


def test_blocks_share_names_and_files(tmp_path):
    page = """
<!-- file: six.py -->
~~~python
SIX = 6
~~~
~~~python
from six import SIX
~~~
1. In a list:
   ~~~python
   open("answer", "w").write(str(SIX * 7))
   ~~~
~~~console
$ tools/bazel build //...
Build completed
$ cat answer; echo " and more"
42 ...
~~~
<!-- exit: 3 -->

~~~sh
exit 3
~~~
<!-- not run: it would fail -->
~~~sh
false
~~~
~~~text
false
~~~
"""
    assert run(tmp_path, page) == 4


@pytest.mark.parametrize(
    "block",
    [
        "~~~python\nassert 1 == 2\n~~~",
        "~~~python\nraise SystemExit\n~~~",
        "~~~sh\nfalse\ntrue\n~~~",
        "~~~sh\nfalse | cat\n~~~",
        "~~~console\n$ echo 41\n42\n~~~",
        "~~~console\necho 42\n~~~",
        "<!-- exit: 2 -->\n~~~sh\ntrue\n~~~",
        "<!-- not run -->\n~~~sh\nfalse\n~~~",
    ],
)
def test_a_wrong_example_fails(tmp_path, block):
    with pytest.raises(AssertionError, match=r"page\.md:"):
        run(tmp_path, f"# Title\n{block}\n")
