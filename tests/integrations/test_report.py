"""The report that `GFXFORGE_REPORT` prints at exit."""

# needs: objects

import os
import re
import subprocess
import sys
from collections import Counter

import pytest

from gfxforge.integrations import report

PROGRAM = """
import multiprocessing, torch, gfxforge.ops
from torch.nn.functional import scaled_dot_product_attention as sdpa

def attend(dtype, times):
    for _ in range(times):
        sdpa(*torch.ones(3, 1, 1, 2, 64, dtype=dtype))

gfxforge.ops.enable()
attend(torch.float16, 3)
attend(torch.float32, 2)
worker = multiprocessing.get_context("fork").Process(target=attend, args=(torch.float64, 1))
worker.start()
worker.join()
"""


def printed(program, switch):
    environment = os.environ | {"GFXFORGE_REPORT": switch, "GFXFORGE_DEVICE": "emulator:gfx942"}
    done = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True, check=True)
    lines = [re.sub(r"process \d+", "process N", " ".join(line.split())) for line in done.stderr.splitlines()]
    return [line for line in lines if not line.startswith("gfxforge leaves")]


def test_each_process_counts_its_own_calls_by_reason():
    assert printed(PROGRAM, "1") == [
        "gfxforge: served 0 attention calls and handed 1 back to torch, in process N",
        "1 handed back scaled_dot_product_attention: the inputs are torch.float64",
        "gfxforge: served 3 attention calls and handed 2 back to torch, in process N",
        "3 served scaled_dot_product_attention",
        "2 handed back scaled_dot_product_attention: the inputs are torch.float32",
        "3 launches on emulator:gfx942",
    ]


@pytest.mark.parametrize(("switch", "lines"), [("", 0), ("0", 0), (" TRUE", 1)])
def test_a_run_that_never_reaches_us_says_so_if_asked(switch, lines):
    found = printed("from gfxforge.integrations import report; report.start(); report.start()", switch)
    assert found == ["gfxforge: served 0 attention calls and handed 0 back to torch, in process N"] * lines


def test_another_setting_is_refused(monkeypatch):
    monkeypatch.setenv("GFXFORGE_REPORT", "report.txt")
    with pytest.raises(ValueError, match="GFXFORGE_REPORT is 'report\\.txt'"):
        report.start()


def test_reasons_are_bounded_and_none_is_uncounted(monkeypatch):
    monkeypatch.setattr(report, "_counts", Counter())
    for size in range(500):
        report.handed_back("caller", f"the size is {size}")
    assert (len(report.counts()), report.counts().total()) == (101, 500)
