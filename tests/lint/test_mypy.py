# needs: torch

import tomllib

from tests.lint.checkout import ROOT, check_with, files


def test_mypy_strict(tmp_path):
    """Checks every source outside tests/, in a tree of links that has the installed package's shape."""
    folders = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["package-dir"].values()
    package = tmp_path / "gfxforge"
    package.mkdir()
    for folder in [*folders, "examples", "packaging", "third_party", "tools"]:
        (package / folder).symlink_to(ROOT / folder)
    sources = [f"gfxforge/{file}" for file in files("*.py") if "tests/" not in file and "/test_" not in file]
    options = [f"--config-file={ROOT / 'pyproject.toml'}", "--cache-dir=/dev/null", "--explicit-package-bases"]
    check_with("mypy", *options, *sources, cwd=tmp_path)
