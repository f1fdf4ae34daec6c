"""5,000 of flash-attn's own cases, at every size, on an NVIDIA GPU. docs/flash-attn.md runs it without Bazel."""

# needs: triton

import gc

import pytest
import torch

from tests.programs import sample

if not torch.cuda.is_available():
    pytest.skip("needs a GPU that torch can use", allow_module_level=True)

COUNTS = {
    "qkvpacked": 400,
    "output": 800,
    "causal": 250,
    "splitkv": 300,
    "bwd_overflow": 30,
    "bwd_transpose": 32,
    "varlen_qkvpacked": 400,
    "varlen_output": 800,
    "varlen_causal": 400,
    "bwd_varlen_overflow": 6,
    "kvcache": 1242,
    "race_condition": 40,
    "deterministic": 150,
    "varlen_deterministic": 150,
}
CASES = [case for test, count in COUNTS.items() for case in sample.draw("cuda", test, count, seed=0)]


def test_the_sample_has_5000_cases_from_every_test():
    assert len(CASES) == 5000 and set(COUNTS) == sample.names("cuda")


@pytest.mark.parametrize("case", CASES, ids=str)
def test_upstream(case):
    try:
        case.run("cuda")
    finally:
        if torch.cuda.memory_reserved() > 2 << 30:  # the longest references take many GiB, and workers share the card
            gc.collect()
            torch.cuda.empty_cache()
