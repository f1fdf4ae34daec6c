"""Python run in a checkout, and pytest, put its root first on the path."""

# needs: models sources

import sys
from importlib.machinery import PathFinder
from pathlib import Path

ROOT = Path(__file__).parents[2]


def origins(path):
    """The file that each folder's name imports. A folder with no `__init__.py` yields to any package of its name."""
    specs = (PathFinder.find_spec(folder.name, path) for folder in ROOT.iterdir() if "." not in folder.name)
    return {spec.name: spec.origin for spec in specs if spec and spec.origin}


def test_no_folder_hides_an_installed_package():
    elsewhere = [entry for entry in sys.path if Path(entry).resolve() != ROOT.resolve()]
    installed = origins(elsewhere)
    assert {"kernels", "packaging"} <= set(installed)  # Transformers imports both
    assert installed.items() <= origins([str(ROOT), *elsewhere]).items()
