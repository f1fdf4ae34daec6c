"""`gfxforge report` on a real NVIDIA GPU."""

import re

from gfxforge.bench.report.records import read_report
from gfxforge.cli.main import main
from gfxforge.kernels.catalogue import spec_named
from gfxforge.runtime import open_device
from gfxforge.runtime.objects.lookup import find_object

STRAY_STORE = b"{ .reg .u64 %stray; mov.u64 %stray, 8; st.global.u64 [%stray], %stray; }\n"


def test_an_illegal_address_is_recorded_and_the_rest_is_measured(tmp_path, monkeypatch):
    arch = open_device("cuda:0").arch
    ptx, count = re.subn(rb"(?=\bret;)", STRAY_STORE, find_object(arch, spec_named("mask_blocks")))
    assert count
    (tmp_path / arch.name).mkdir()
    (tmp_path / arch.name / "mask_blocks.hsaco").write_bytes(ptx)
    monkeypatch.setenv("GFXFORGE_OBJECTS", str(tmp_path))
    path, only = tmp_path / "report.json", ["--only=mask_blocks", "--only=gemm", "--only=decode b2 bf16"]

    assert main(["report", "--device=cuda:0", f"--output={path}", *only]) == 1
    report = read_report(path)
    assert (report.state, report.bad_objects()) == ("finished", {"mask_blocks": "faulted"})
    assert "CUDA_ERROR_ILLEGAL_ADDRESS" in report.step("verify", "mask_blocks").detail
    assert report.step("verify", "gemm_mma_f16").status == "passed"
    for task in ("time", "sdpa"):
        step = report.step(task, "decode b2 bf16")
        assert (step.status, step.kind, len(step.microseconds)) == ("passed", "measured", 7)
    assert report.step("simulate", "decode b2 bf16").status == "left_out"
