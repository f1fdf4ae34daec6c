"""Reads the examples of a Markdown page and runs them. CONTRIBUTING.md gives the conventions."""

# needs: sources

import os
import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])

_FENCE = re.compile(r"^(?: *<!--([^\n]*?)-->\n\s*?)?^( *)```(\w*)[^\n]*\n(.*?)^\2```$", re.MULTILINE | re.DOTALL)
_DIRECTIVE = re.compile(r"(not run|program|file|exit): *(\S.*)")
_SHELLS = ("sh", "bash", "shell")
_BAZEL = re.compile(r"^(?:\w+=\S* +)*\S*tools/bazel\b.*", re.MULTILINE)

# Runs each block that it is sent in one namespace, from a file, since kernels and tracebacks read their source.
_INTERPRETER = """
import os, sys, traceback
requests, replies = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w", buffering=1)
os.dup2(2, 1)
namespace = vars(sys.modules.setdefault("example", type(sys)("example")))
for path in requests:
    try:
        with open(path.strip(), encoding="utf-8") as file:
            exec(compile(file.read(), file.name, "exec"), namespace)
        print(0, file=replies)
    except Exception:
        traceback.print_exc()
        print(1, file=replies)
"""


@dataclass(frozen=True)
class Block:
    page: str
    line: int
    language: str
    text: str
    directives: dict

    def __str__(self):
        return f"{self.page}:{self.line}"

    @property
    def bazel_commands(self):
        text = re.sub(r"^\$ ", "", self.text.replace("\\\n", " "), flags=re.MULTILINE)
        return _BAZEL.findall(text) if self.language in (*_SHELLS, "console") else []


def read_blocks(page):
    text = page.read_text(encoding="utf-8-sig")
    for match in _FENCE.finditer(text):
        comment, indent, language, body = match.groups()
        directive = _DIRECTIVE.fullmatch((comment or "").strip())
        body = re.sub(f"^{indent}", "", body, flags=re.MULTILINE)
        line = text.count("\n", 0, match.start(4))
        yield Block(page.name, line, language, body, dict([directive.groups()]) if directive else {})


def snippets(program):
    """The blocks that need another program, and so are left to its test. The README's come first."""
    return [block for page in PAGES for block in read_blocks(page) if block.directives.get("program") == program]


def shows(output, expected):
    """Whether `output` is `expected`, in which `...` stands for anything. White space is not compared."""
    pieces = [re.escape("".join(piece.split())) for piece in expected.split("...")]
    return re.fullmatch(".*".join(pieces), "".join(output.split())) is not None


def run_page(page, scratch):
    """Runs the page's examples in order, in one folder, and returns how many ran."""
    folder, programs = scratch / "work", scratch / "bin"
    folder.mkdir()
    programs.mkdir()
    for name in (".dvc", "examples", "golden/data"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("bazel-*", "config.local", "*.bin"))
    for name, arguments in {"python": "", "python3": "", "gfxforge": "-m gfxforge.cli"}.items():
        (programs / name).write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} {arguments} "$@"\n')
        (programs / name).chmod(0o755)
    env = os.environ | {"PATH": f"{programs}:{os.environ['PATH']}", "GFXFORGE_HOME": str(scratch / "home")}
    env |= {"COLUMNS": "120"}
    env.pop("PYTHONSAFEPATH", None)  # an example imports the files beside it

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen([sys.executable, "-c", _INTERPRETER], cwd=folder, env=env, **pipes) as python:
        blocks = [block for block in read_blocks(page) if not block.directives.keys() & {"not run", "program"}]
        return sum(_run_block(block, folder, env, python) for block in blocks)


def _run_block(block, folder, env, python):
    status = int(block.directives.get("exit", 0))
    if name := block.directives.get("file"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(block.text, encoding="utf-8")
        return False
    if block.language == "python":
        source = folder.parent / f"line_{block.line}.py"
        source.write_text("\n" * block.line + block.text, encoding="utf-8")
        python.stdin.write(f"{source}\n")
        assert python.stdout.readline().strip() == str(status), f"{block}: see the captured output"
    elif block.language in _SHELLS:
        _run_shell(block, block.text, folder, env, {status})
    elif block.language == "console":
        steps = re.findall(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", block.text, re.MULTILINE)
        assert steps, f"{block} has no `$ command`"
        for index, (command, expected) in enumerate(steps, start=1):
            if not _BAZEL.match(command):
                output = _run_shell(block, command, folder, env, {status} if index == len(steps) else {0, status})
                assert shows(output, expected or "..."), f"{block}: `{command}` printed\n{output}"
    else:
        return False
    return True


def _run_shell(block, script, folder, env, statuses):
    script = _BAZEL.sub(":", script.replace("\\\n", " "))
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    result = subprocess.run(["bash", "-eo", "pipefail", "-c", script], cwd=folder, env=env, text=True, **streams)
    assert result.returncode in statuses, f"{block} ended with status {result.returncode}:\n{result.stdout}"
    return result.stdout
