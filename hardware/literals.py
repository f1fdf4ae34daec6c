"""Reads the literal-only `.bzl` tables that Starlark and Python share."""

import ast
from pathlib import Path
from typing import Any


def read_literals(path: Path) -> dict[str, Any]:
    """The top-level `NAME = literal` assignments of a file."""
    return {
        target.id: ast.literal_eval(statement.value)
        for statement in ast.parse(path.read_text(encoding="utf-8"), str(path)).body
        if isinstance(statement, ast.Assign)
        for target in statement.targets
        if isinstance(target, ast.Name)
    }
