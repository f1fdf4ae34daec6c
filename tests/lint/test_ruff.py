import pytest

from tests.lint.checkout import PYTHON_SCRIPTS, check_with, files


@pytest.mark.parametrize("command", ["check", "format --diff"])
def test_ruff(command):
    check_with("ruff", *command.split(), "--no-cache", "--config=ruff.toml", *files("*.py", *PYTHON_SCRIPTS))
