"""Finds what each file in tests/ needs, so that a new test gets a target without an edit to any BUILD file.

A test needs what it, the helpers that it imports from `tests` and the conftest.py files above it name: see
docs/bazel.md. The text is searched, not parsed, so that programs which a test holds in strings count too.
"""

import json
import re
import runpy
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

_IMPORT = re.compile(r"^[ \t]*(?:from[ \t]+([\w.]+)[ \t]+import[ \t]+(\([^)]*\)|.*)|import[ \t]+(.*))", re.MULTILINE)
_COMMENT = re.compile(r"^[ \t]*# needs:(.*)", re.MULTILINE)
_FOLDER = re.compile(r"\bgfxforge\.(\w+)")
_VARIABLE = re.compile(r"\bGFXFORGE_TEST_([A-Z0-9]+)\b")


def imported_modules(text: str, package: str) -> Iterator[str]:
    """Every dotted name that may be a module which `text`, a file of `package`, imports."""
    for origin, names, plain in _IMPORT.findall(text):
        if dots := len(origin) - len(origin.lstrip(".")):
            origin = f"{package.rsplit('.', dots - 1)[0]}.{origin[dots:]}".rstrip(".")
        for name in re.sub(r"#.*", "", names or plain).strip("()").split(","):
            if words := name.split():
                yield f"{origin}.{words[0]}".lstrip(".")


def scan(root: Path) -> dict[str, dict[str, list[str]]]:
    """For each Python file below tests/: the files that it runs with, and the names of what they need."""
    groups = runpy.run_path(str(root / "third_party/dependencies.bzl"))["WHEEL_GROUPS"]
    providers = {module: name for name, group in groups.items() for module in group.get("imports", [])}
    files = sorted(path.relative_to(root) for path in (root / "tests").rglob("*.py"))
    direct = {file: _direct(root, file, providers) for file in files}
    result = {}
    for file in files:
        reached = [file]
        for current in reached:
            reached += sorted(direct[current][0].difference(reached))
        needs = {need for current in reached for need in direct[current][1]}
        result[file.as_posix()] = {"files": sorted(path.as_posix() for path in reached), "needs": sorted(needs)}
    return result


def _direct(root: Path, file: Path, providers: Mapping[str, str]) -> tuple[set[Path], set[str]]:
    text = (root / file).read_text(encoding="utf-8-sig", errors="replace")
    modules = list(imported_modules(text, ".".join(file.parent.parts)))

    helpers = {folder / name for folder in file.parents[:-1] for name in ("conftest.py", "__init__.py")}
    for parts in (module.split(".") for module in modules if module.startswith("tests.")):
        helpers |= {Path(*parts[:end]).with_suffix(".py") for end in range(2, len(parts) + 1) if parts[end - 1]}

    needs = {word for line in _COMMENT.findall(text) for word in line.split()}
    needs |= {providers[top] for module in modules if (top := module.partition(".")[0]) in providers}
    needs |= {name.lower() for name in _VARIABLE.findall(text)}
    folders = [*_FOLDER.findall(" ".join([text, *modules])), file.parts[1]]
    needs |= {folder for folder in folders if (root / folder / "py.typed").is_file()}
    return {helper for helper in helpers if (root / helper).is_file()}, needs


if __name__ == "__main__":
    print(json.dumps(scan(Path(sys.argv[1])), indent=4))
