"""Loads the Python file that `python_kernel` or `hip_kernel` names."""

import importlib.util
import sys
from pathlib import Path
from typing import Any


def defined_in(source: Path, name: str) -> Any:
    """What the file binds to `name`. It may import the files beside it."""
    spec = importlib.util.spec_from_file_location(source.stem, source)
    if spec is None or spec.loader is None:
        raise ValueError(f"{source} is not a Python file")
    module = importlib.util.module_from_spec(spec)
    sys.modules.setdefault(source.stem, module)  # dataclasses look their module up there
    sys.path.append(str(source.parent))
    spec.loader.exec_module(module)
    if not hasattr(module, name):
        raise ValueError(f"{source} defines no `{name}`")
    return getattr(module, name)
