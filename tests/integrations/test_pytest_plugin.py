"""`pytest --gfx-arch`, and the examples of docs/triton.md."""

# needs: cli torch triton

import os
import subprocess
import sys
import tomllib
from xml.etree import ElementTree

import pytest

from tests.docs.pages import ROOT, shows, snippets

PLUGIN = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]["pytest11"]["gfxforge"]
PROFILE, EXAMPLE, PYTEST, FROM_PYTHON = (block.text for block in snippets("triton"))


@pytest.fixture
def python(tmp_path):
    (tmp_path / "test_double.py").write_text(EXAMPLE)
    environment = os.environ | {"PYTEST_PLUGINS": PLUGIN, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "COLUMNS": "200"}
    environment["PYTHONPATH"] = os.pathsep.join([str(tmp_path), *map(os.path.abspath, sys.path)])

    def run(*arguments, status=0):
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        result = subprocess.run([sys.executable, *arguments], cwd=tmp_path, env=environment, **streams)
        assert result.returncode == status, result.stdout
        return result.stdout

    return run


def command_and_output(block):
    command, _, output = block.partition("\n")
    return command.split()[2:], output


def test_each_architecture_is_seen_from_the_first_import(python, tmp_path):
    (tmp_path / "conftest.py").write_text("""
import pytest, torch, triton
SEEN = torch.cuda.get_device_properties(0).gcnArchName, triton.runtime.driver.active.get_current_target().arch

@pytest.fixture(autouse=True)
def seen(record_testsuite_property):
    record_testsuite_property("seen", " ".join(SEEN))
""")
    arguments, expected = command_and_output(PYTEST)
    output = python("-m", "pytest", *arguments, "--gfx-arch=GFX942", "--junitxml=report.xml", status=1)
    assert shows(output, expected), output
    assert output.count("1 failed, 1 passed") == 2
    for arch in ("gfx942", "gfx1100"):
        assert f"{arch}: 1 launch of 1 Triton kernel emulated" in output
        assert ElementTree.parse(tmp_path / f"report-{arch}.xml").find(".//property").get("value") == f"{arch} {arch}"


def test_unless_asked_it_imports_nothing(python, tmp_path):
    (tmp_path / "test_modules.py").write_text("""
import sys
def test():
    assert "gfxforge.integrations.pytest_plugin" in sys.modules
    assert not {"numpy", "torch", "triton", "gfxforge.hardware"} & sys.modules.keys()
""")
    assert "emulat" not in python("-m", "pytest", "test_modules.py")


@pytest.mark.parametrize(
    ("option", "message"),
    [("--gfx-arch=gfx942,gfx1", "gfx1"), ("--gfx-arch=", "--gfx-arch"), ("--gfx-no-checks", "need --gfx-arch")],
)
def test_refusals(python, option, message):
    assert message in python("-m", "pytest", option, status=pytest.ExitCode.USAGE_ERROR)


def test_the_other_examples(python):
    arguments, expected = command_and_output(PROFILE)
    output = python("-c", f"{FROM_PYTHON}\nfrom gfxforge.cli.main import main\nraise SystemExit(main({arguments}))")
    assert shows(output, f"...double_kernel (2, 1, 1) ... simulated for the Instinct MI300X{expected}..."), output
