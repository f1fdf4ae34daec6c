"""What the benchmarks of training can do without a GPU."""

# needs: objects

import itertools
import json

import pytest
import torch

from gfxforge.bench import backward, memory
from gfxforge.bench.cases import TRAININGS, Training
from gfxforge.cli.main import main
from gfxforge.compiler.language import f16
from gfxforge.runtime import open_device

CPU = torch.device("cpu")
SMALL = [Training(64, causal, 40, f16, 2, 4, 2) for causal in (False, True)]


@pytest.fixture
def device():
    torch.manual_seed(0)
    return open_device("emulator:gfx1100")


def math_backward(case, tensors):
    d_out, *leaves = (each.float().requires_grad_() for each in tensors)
    out = torch.nn.functional.scaled_dot_product_attention(*leaves, is_causal=case.causal, enable_gqa=True)
    return lambda: torch.autograd.grad(out, leaves, d_out)


def test_rows_and_their_geometric_mean(device, monkeypatch):
    monkeypatch.setattr(backward, "_SCORES_AT_ONCE", 1000)
    monkeypatch.setattr(backward, "flash_backward", math_backward)
    times = iter([2.0, 4.0, 8.0, 64.0])
    rows = list(backward.time_rows(SMALL, device, CPU, lambda _: next(times)))
    assert [row["speed"] for row in rows] == pytest.approx([2, 8, 4])
    assert (rows[-1]["ours"], rows[-1]["peer"]) == pytest.approx((4, 16))


def test_without_the_peer_there_is_no_mean(device):
    (row,) = backward.time_rows(SMALL[:1], device, CPU, lambda _: 1.0)
    assert (row["case"], row["peer"], row["speed"]) == ("backward d64 40 f16", None, None)


@pytest.mark.parametrize("which", range(3))
def test_a_wrong_gradient_stops_the_benchmark(device, which):
    tensors = backward.inputs(SMALL[1], CPU)
    got = list(math_backward(SMALL[1], tensors)())
    got[which] *= 1.01
    with pytest.raises(ValueError, match=f"wrong d{'QKV'[which]}"):
        backward.require_right("it", SMALL[1], got, backward.exact_gradients(SMALL[1], tensors))


def test_the_peers_operator_takes_our_arguments():
    tensors = backward.inputs(TRAININGS[0], torch.device("meta"))
    gradients = backward.flash_backward(TRAININGS[0], tensors)()
    assert [each.shape for each in gradients] == [each.shape for each in tensors[1:]]


def test_the_count_is_what_a_real_step_allocates(device, monkeypatch):
    monkeypatch.setattr(device, "workspace", lambda size: torch.empty(size, dtype=torch.uint8))
    with torch.profiler.profile(profile_memory=True) as profile:
        tensors, gradients = backward.train_once(SMALL[1], device, CPU)
    events = [event for event in profile.profiler.kineto_results.events() if event.name() == "[memory]"]
    peak = max(itertools.accumulate(event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())))
    assert memory.planned_bytes(SMALL[1], device) == peak
    backward.require_right("gfxforge", SMALL[1], gradients, backward.exact_gradients(SMALL[1], tensors))


@pytest.mark.parametrize("arch", ["gfx942", "gfx950"])
def test_the_splits_of_one_long_head_do_not_outgrow_its_tensors(arch):
    case = Training(64, True, 32768, f16, 1, 1, 1)
    assert memory.planned_bytes(case, open_device(f"emulator:{arch}")) <= 2 * case.unique_bytes


def test_the_command_says_that_the_emulator_only_counts(capsys):
    assert main(["bench", "memory", "--device", "emulator:gfx1100", "--json"]) == 0
    rows = json.loads(capsys.readouterr().out)["rows"]
    assert rows[0]["floor"] == 8 * 32 * 32768 * 128 * 2 / 2**20
    assert all("counted" in row["unit"] and row["ratio"] == row["ours"] / row["floor"] for row in rows)
