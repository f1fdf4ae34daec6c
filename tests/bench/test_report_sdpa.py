"""A report's SDPA steps, on the CPU."""

import itertools

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from gfxforge.bench import stopwatch
from gfxforge.bench.cases import Decoding, Prefill, Training
from gfxforge.bench.report import sdpa
from gfxforge.compiler.ir.dtypes import bf16
from gfxforge.hardware.arch import get_arch

CASES = [Prefill(64, True, 1, 64), Decoding(1, True, length=64), Training(64, True, 64, bf16, 1, 1, 1)]


def measure(case, monkeypatch):
    monkeypatch.setattr(stopwatch, "perf_counter", itertools.count(step=0.125).__next__)
    notes = {}
    return sdpa.measure(notes.update, case, get_arch("gfx1100"), torch.device("cpu"), lambda: None, 1 << 17) | notes


@pytest.mark.parametrize("case", CASES, ids=str)
def test_sdpa_is_checked_and_timed_with_its_back_end_named(case, monkeypatch):
    found = measure(case, monkeypatch)
    assert (found["status"], found["by"], found["microseconds"]) == ("passed", "flash_attention", [250_000] * 7)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_a_wrong_sdpa_keeps_no_time(case, monkeypatch):
    real = sdpa.scaled_dot_product_attention
    monkeypatch.setattr(sdpa, "scaled_dot_product_attention", lambda *args, **options: 1.1 * real(*args, **options))
    found = measure(case, monkeypatch)
    assert (found["status"], found.get("microseconds")) == ("failed", None)


@pytest.mark.parametrize(("backend", "heads"), [(SDPBackend.FLASH_ATTENTION, 32), (SDPBackend.MATH, 4)])
def test_a_decode_has_grouped_heads_only_for_a_fused_back_end(backend, heads, monkeypatch):
    real, seen = sdpa.scaled_dot_product_attention, set()

    def watched(q, *args, **options):
        seen.add(q.shape[1])
        return real(q, *args, **options)

    monkeypatch.setattr(sdpa, "scaled_dot_product_attention", watched)
    with sdpa_kernel(backend):
        assert (measure(CASES[1], monkeypatch)["status"], seen) == ("passed", {heads})


def test_a_torch_for_another_make_of_gpu_is_left_out(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.version, "hip", None)
    assert sdpa.start(lambda _: None, "hip:0")["status"] == "left_out"
