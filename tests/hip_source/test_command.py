"""`gfxforge hip`."""

# needs: hiprtc

import json
from pathlib import Path

import pytest

from gfxforge.cli.main import main
from gfxforge.toolchain.code_object import CodeObject

SOURCE = """#include <step.h>
template <class T> __global__ void add(T* data) {
  data[threadIdx.x] += STEP;
  if (threadIdx.x == 0) printf("%g\\n", double(data[0]));
}
"""
COMMAND = ["hip", "add.hip", "--arch", "gfx942", "-I", "include", "-DTIMES=3", "-o", "add.hsaco", "--run", "run.json"]


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("include").mkdir()
    Path("include/step.h").write_text("#define STEP 2 * TIMES\n")
    Path("add.hip").write_text(SOURCE)


def write_launch(**changes):
    launch = {"entry": "add<float>", "grid": 1, "block": 64, "args": [{"buffer": "x"}]} | changes
    arrays = {"x": {"dtype": "float32", "shape": 64, "fill": 1}}
    Path("run.json").write_text(json.dumps({"arrays": arrays, "launches": [launch]}))


def test_an_object_that_runs_is_written(capfd):
    write_launch()
    assert main([*COMMAND, "--kernel", "add_f32=add<float>", "--json"]) == 0
    out, err = capfd.readouterr()
    assert (json.loads(out)["run"], err) == ({"launches": 1, "fault": None}, "7\n")
    assert list(CodeObject.read(Path("add.hsaco")).kernels) == ["add_f32"]


def test_a_fault_shows_its_line_and_argument_and_nothing_is_written(capfd):
    write_launch(block=65)
    assert main([*COMMAND, "--kernel", "add<float>"]) == 1
    out = capfd.readouterr().out
    assert "argument 0 (data)" in out
    assert "\n  at add.hip:3: data[threadIdx.x] += STEP;\n" in out
    assert not Path("add.hsaco").exists()


@pytest.mark.parametrize(
    ("changes", "cause"), [({"args": []}, "takes 1 arguments"), ({"compare": {"x": "f32"}}, '"compare" is for')]
)
def test_a_wrong_launch_file_is_refused(capfd, changes, cause):
    write_launch(**changes)
    assert main([*COMMAND, "--kernel", "add<float>"]) == 2
    assert cause in capfd.readouterr().err


def test_a_compilers_error_keeps_its_lines_and_cannot_drive_the_terminal(capfd):
    Path("add.hip").write_text('\n#pragma GCC error "\\033[2J"\n')
    assert main(COMMAND) == 2
    err = capfd.readouterr().err
    assert "\nadd.hip:2:13: error:" in err
    assert "\033" not in err
