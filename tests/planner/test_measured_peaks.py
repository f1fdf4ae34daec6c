"""The estimate, against the peaks that bench/training_memory.py measured on an H100."""

import json

import pytest

from gfxforge.planner import TrainingConfig
from gfxforge.planner.memory import Step, estimate_memory
from gfxforge.planner.model_config import read_model_config
from tests.planner.models import DATA, MODELS

RUNS = [json.loads(line) for line in (DATA / "peaks.jsonl").read_text().splitlines()]


@pytest.mark.parametrize("run", RUNS, ids=lambda run: run["model"])
def test_the_estimate_is_within_15_percent(run):
    config = TrainingConfig(run["adapter"], run["lora_r"], lora_dropout=run["lora_dropout"])
    step = Step(run["precision"], run["attention"], run["seq_len"], run["micro_batch"], run["checkpointing"])
    assert estimate_memory(read_model_config(MODELS[run["model"]]), config, step).peak == pytest.approx(
        run["peak"], rel=0.15
    )
