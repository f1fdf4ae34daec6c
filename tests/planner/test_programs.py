"""The programs that `gfxforge doctor` finds."""

import json
import shlex
import subprocess
import sys

import pytest

from gfxforge.cli.main import main
from gfxforge.planner.programs import installed_programs


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Makes an environment with only the given distributions, and an empty home."""
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("COMFYUI_PATH", raising=False)
    monkeypatch.chdir(tmp_path)

    def distributions(**versions):
        for name, version in versions.items():
            (folder := tmp_path / f"site/{name}-{version}.dist-info").mkdir(parents=True)
            (folder / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
        with monkeypatch.context() as patch:
            patch.setattr(sys, "path", [str(tmp_path / "site")])
            return {program.name: program for program in installed_programs()}

    return distributions


def test_each_program_gets_its_line(install):
    found = install(vllm="0.36.0+rocm72", transformers="5.27.1", diffusers="0.43.0")
    assert list(found) == ["vLLM", "Transformers", "Diffusers"]
    assert found["vLLM"].version == "0.36.0+rocm72"
    assert "--attention-backend GFXFORGE" in found["vLLM"].usage
    assert 'attn_implementation="gfxforge"' in found["Transformers"].usage
    assert "enable()" in found["Diffusers"].usage


def test_a_version_that_is_too_old_is_to_be_upgraded(install):
    assert install(vllm="0.9.2")["vLLM"].usage == "pip install 'vllm>=0.35'"


def test_the_line_for_comfyui_installs_the_node(install, tmp_path, monkeypatch):
    (folder := tmp_path / "my 'art'").joinpath("custom_nodes").mkdir(parents=True)
    (folder / "comfyui_version.py").write_bytes(b'\xef\xbb\xbf__version__ = "0.3.64"\r\n')
    assert install() == {}
    monkeypatch.setenv("COMFYUI_PATH", str(folder))
    program = install()["ComfyUI"]
    assert program.version == "0.3.64"
    subprocess.run(shlex.split(program.usage), check=True)
    assert install()["ComfyUI"].usage == f"# nothing: it has {folder}/custom_nodes/gfxforge_node.py"


def test_comfyui_elsewhere_is_known_by_its_front_end(install):
    assert install(comfyui_frontend_package="1.27.10")["ComfyUI"].usage.endswith(" ComfyUI/custom_nodes/")


def test_doctor_prints_them(machine, install, tmp_path, monkeypatch, capsys):
    install(vllm="0.36.0")
    monkeypatch.syspath_prepend(tmp_path / "site")
    assert main(["doctor"]) == 0
    assert "vllm serve MODEL --attention-backend GFXFORGE" in capsys.readouterr().out
    assert main(["doctor", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["programs"][0]["name"] == "vLLM"
