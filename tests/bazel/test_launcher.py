"""tools/launcher.sh.tpl, filled in as each generation of rules_python fills it."""

# needs: //tools:launcher.sh.tpl

import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    "values",
    [
        {"main": "_main/first.py", "python_binary": "python", "imports": "site"},
        {"stage2_bootstrap": "_main/first.py", "python_binary": "python", "python_binary_actual": "absent"},
        {"stage2_bootstrap": "_main/first.py", "python_binary": "", "python_binary_actual": "python"},
    ],
    ids=["one stage", "script", "system_python"],
)
def test_the_program_starts_with_its_arguments(tmp_path, values):
    text = (Path(__file__).parents[2] / "tools/launcher.sh.tpl").read_text()
    for name, value in (values | {"workspace_name": "_main"}).items():
        text = text.replace(f"%{name}%", value)
    (tmp_path / "program").write_text(text)
    runfiles = tmp_path / "program.runfiles"
    (runfiles / "_main").mkdir(parents=True)
    (runfiles / "_main/first.py").write_text("import sys; print(sys.argv[1:])")
    (runfiles / "python").symlink_to(sys.executable)
    assert subprocess.check_output(["sh", tmp_path / "program", "a b"], text=True) == "['a b']\n"
