"""The repository's files, and running a checker over them."""

# needs: lint sources

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
PYTHON_SCRIPTS = ["tools/bazel", "tools/relock"]


def files(*patterns):
    """Paths from the root. Checkers get them by name, since they would not follow the links of a runfiles tree."""
    found = set()
    for folder, children, names in os.walk(ROOT):
        children[:] = [name for name in children if name == ".ci" or not name.startswith((".", "bazel-"))]
        paths = (Path(folder, name).relative_to(ROOT) for name in names)
        found |= {str(path) for path in paths if any(map(path.match, patterns))}
    assert found, f"no file matches {patterns}"
    return sorted(found)


def check(*command, cwd=ROOT, env=None):
    result = subprocess.run(command, cwd=cwd, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    print(result.stdout)
    assert result.returncode == 0, "the checker's findings are in the captured output"


def check_with(module, *arguments, **keywords):
    check(sys.executable, "-m", module, *arguments, **keywords)
