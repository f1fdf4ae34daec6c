"""`gfxforge profile script.py`."""

# needs: torch triton

import json

import pytest

from gfxforge.cli.main import main

SCRIPT = """
import sys, torch, triton, triton.language as tl

@triton.jit
def total(x, out, n):
    at = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    tl.store(out + tl.program_id(0), tl.sum(tl.load(x + at, at < n, 0)))

for n in map(int, sys.argv[1:]):
    total[(n // 1024,)](torch.ones(n, device="cuda"), out := torch.zeros(n // 1024, device="cuda"), n)
    print("sum", out.sum().item())
"""


@pytest.fixture(autouse=True)
def script(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "sum.py").write_text(SCRIPT)
    (tmp_path / "quits.py").write_text("raise SystemExit(3)")


@pytest.mark.parametrize(("option", "printed"), [("--execute", "sum 2048.0"), ("--no-execute", "sum 0.0")])
def test_each_launch_is_reported_with_its_lines(capsys, option, printed):
    assert main(["profile", "sum.py", "--arch", "gfx1100", option, "--json", "--", "2048", "8192"]) == 0
    out, err = capsys.readouterr()
    launches = json.loads(out)["launches"]
    assert printed in err
    assert [(each["kernel"], each["workgroups"]) for each in launches] == [("total", 2), ("total", 8)]
    load = next(stall for stall in launches[0]["stalls"] if stall["reason"] == "global load")
    assert load["file"].endswith("sum.py") and load["line"] == 7


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("sum.py", "give the architecture"),
        ("sum.py --arch gfx1100", "launched no Triton kernel"),
        ("sum.py --arch gfx1100 --heads 2", "--heads does not apply"),
        ("sum.py --arch gfx1100 --autotune best", "not 'best'"),
        ("sum.py --arch gfx1100 --trace sum.py", "sum.py"),
        ("quits.py --arch gfx1100", "exited with 3"),
        ("absent.py --arch gfx1100", "No such file"),
        ("gemm_wmma_f16 --arch gfx1100 --no-execute", "only to a script"),
        ("gemm_wmma_f16 more --arch gfx1100", "unexpected argument 'more'"),
    ],
)
def test_refusals(capsys, words, message):
    assert main(["profile", *words.split()]) == 2
    assert message in capsys.readouterr().err
