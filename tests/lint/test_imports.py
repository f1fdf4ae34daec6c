"""Imports point down the order of the folders, and form no cycle. Lazy and type-only imports count."""

# needs: sources

import ast
import graphlib
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]

# Released names that moved up the order. Each is imported on first use.
UPWARD = {
    ("hardware", "planner"),
    ("hardware", "runtime.survey"),
    ("ops.sdpa", "integrations.torch"),
    ("ops.transformers", "integrations.transformers"),
}


def layers():
    """The row of each folder in the table from which Bazel's visibility is made."""
    table = (ROOT / "tools/folders.bzl").read_text(encoding="utf-8").partition("_LAYERS = ")[2].partition("\n\n")[0]
    return {folder: row for row, folders in enumerate(ast.literal_eval(table)) for folder in folders}


def import_graph(root, folders):
    """The modules that each module names in an import, without the `gfxforge.` in front."""
    paths = [path for folder in folders for path in (root / folder).rglob("*.py")]
    modules = {".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__"): path for path in paths}
    graph = {}
    for module, path in modules.items():
        package = ".".join(["gfxforge", *path.parent.relative_to(root).parts])
        names = [name.removeprefix("gfxforge.") for name in imported(path, package) if name.startswith("gfxforge.")]
        # `from a import b` names the module `a.b` if there is one, and otherwise something in `a`.
        graph[module] = {name if name in modules else name.rpartition(".")[0] for name in names} & modules.keys()
    return graph


def imported(path, package):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            origin = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{origin}.{alias.name}" for alias in node.names)


def upward_imports(graph, rows):
    """Two folders of one row may not import each other either."""
    edges = [(a, b, a.partition(".")[0], b.partition(".")[0]) for a in graph for b in graph[a]]
    return {(a, b) for a, b, source, target in edges if source != target and rows[target] >= rows[source]}


def cycles(graph):
    """Removes an edge of each cycle that it finds, so that one run reports them all."""
    graph, found = {module: sorted(targets) for module, targets in sorted(graph.items())}, []
    while True:
        try:
            graphlib.TopologicalSorter(graph).prepare()
        except graphlib.CycleError as error:
            cycle = error.args[1][::-1]
            found.append(" -> ".join(cycle))
            graph[cycle[0]].remove(cycle[1])
        else:
            return found


@pytest.fixture(scope="module")
def graph():
    return import_graph(ROOT, layers())


def test_every_folder_of_the_package_has_a_row():
    assert {path.parent.name for path in ROOT.glob("*/py.typed")} <= layers().keys()


def test_imports_point_down(graph):
    assert upward_imports(graph, layers()) == UPWARD


def test_there_is_no_cycle(graph):
    assert cycles({a: {b for b in graph[a] if (a, b) not in UPWARD} for a in graph}) == []


def test_lazy_and_type_only_imports_are_seen(tmp_path):
    sources = {
        "low/a.py": "def f():\n    from . import b",
        "low/b.py": "if TYPE_CHECKING:\n    from .a import f",
        "low/c.py": "import gfxforge.high",
        "high/__init__.py": "from ..low.a import f",
    }
    for name, text in sources.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    graph = import_graph(tmp_path, ["low", "high"])
    assert cycles(graph) == ["low.a -> low.b -> low.a"]
    assert upward_imports(graph, {"low": 0, "high": 1}) == {("low.c", "high")}
    assert upward_imports(graph, {"low": 0, "high": 0}) == {("low.c", "high"), ("high", "low.a")}
