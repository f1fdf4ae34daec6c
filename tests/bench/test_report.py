"""`gfxforge report`, on the mock HIP library and on the emulator."""

# needs: objects
import json
import pkgutil
import platform
import sys
from functools import partial

import pytest

from gfxforge.bench import stopwatch
from gfxforge.bench.cases import reported_cases, scaled_down
from gfxforge.bench.report import session, worker
from gfxforge.bench.report.privacy import scrubbed
from gfxforge.bench.report.records import read_report
from gfxforge.cli.main import main
from gfxforge.golden.verify.release import default_names
from gfxforge.hardware.arch import get_arch
from gfxforge.runtime import selection
from gfxforge.runtime.gpu import hip
from gfxforge.runtime.gpu.driver import DriverError
from tests.bench.faulty_hip import LAUNCH_SECONDS, SERIAL, SUBMIT_SECONDS, FaultyHip, with_faults
from tests.runtime.fake_hip import OUT_OF_MEMORY

KERNELS = ("dsinks", "mask_blocks", "gemm_wmma_f16")  # quick ones, in a release's order
PREFILL, PREFILL_KERNEL = "prefill d64 causal", "attention_wmma_bf16_d64"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "ein Bericht für euch.json"


@pytest.fixture
def gpu(monkeypatch):
    """Takes the steps in this process, which is quicker. `before` is called with each step's arguments."""
    fake = FaultyHip()
    fake.before = lambda *args: None

    def take(timeout, function, *args):
        fake.before(*args)
        known = {}
        try:
            fields = pkgutil.resolve_name(f"gfxforge.bench.report.{function}")(known.update, *args)
        except DriverError as error:
            fields = {"status": "error", "detail": str(error)}
        return known | fields

    monkeypatch.setattr(worker, "take", take)
    monkeypatch.setattr(hip, "open_hip", fake.open)
    monkeypatch.setattr(selection, "_by_name", {})
    monkeypatch.setattr(session, "_RECOVERY_PAUSES", (0, 0))
    monkeypatch.setattr(stopwatch, "perf_counter", lambda: fake.now)
    monkeypatch.setattr(stopwatch, "CACHE_BYTES", 100_000)  # two copies of the smallest prefill
    monkeypatch.setitem(sys.modules, "torch", None)
    yield fake
    assert not fake.surprises


def run(path, *only, device="hip:0", options=()):
    return main(["report", f"--device={device}", f"--output={path}", *(f"--only={each}" for each in only), *options])


def statuses(path, task="verify"):
    return [step.status for step in read_report(path).steps if step.task == task]


def test_a_kernel_that_crashes_its_process_or_hangs_is_recorded_and_the_rest_go_on(path, monkeypatch):
    faults, ask_child, take = {"dsinks": "crashes", "mask_blocks": "hangs"}, worker.ask_child, worker.take
    monkeypatch.setattr(worker, "ask_child", lambda work, limit: ask_child(partial(with_faults, faults, work), limit))
    monkeypatch.setattr(worker, "take", lambda limit, *args: take(6 if "mask_blocks" in args else limit, *args))
    monkeypatch.setenv("USER", "zoë")
    assert run(path, *KERNELS) == 1
    report = read_report(path)
    assert (report.state, statuses(path)) == ("finished", ["crashed", "hung", "passed"])
    crashed = report.step("verify", "dsinks")
    assert crashed.detail.endswith("(Segmentation fault); Memory access fault by <id> of <private>, in <path>")
    assert len(crashed.sha256) == 64
    assert report.step("verify", "mask_blocks").detail == "it gave no answer in 6 s"
    assert list(path.parent.iterdir()) == [path]


def test_an_exception_in_a_step_is_recorded_by_module_and_not_by_path():
    found = worker.take(120, "steps:verify", "emulator:gfx1100", "/home/zoe/kernel")
    assert found["status"] == "error"
    assert found["detail"].startswith("ValueError: ")
    assert "gfxforge.kernels.catalogue:" in found["detail"]
    assert "/" not in found["detail"]


def test_with_no_choice_every_released_object_and_every_case_is_taken(gpu, path, monkeypatch):
    take = worker.take
    monkeypatch.setattr(worker, "take", lambda *args: take(*args) if "open" in args[1] else {"status": "passed"})
    assert run(path) == 0
    arch, steps = get_arch("gfx1100"), read_report(path).steps
    assert [step.name for step in steps if step.task == "verify"] == default_names(arch)
    for task in ("time", "simulate", "sdpa"):
        assert [step.name for step in steps if step.task == task] == list(reported_cases(arch))


def test_a_case_is_measured_by_the_gpus_clock_and_validates_the_simulator(gpu, path, capsys):
    assert run(path, PREFILL, options=["--json"]) == 0
    assert json.loads(capsys.readouterr().out) == json.loads(path.read_bytes())
    report = read_report(path)
    assert (report.gpu.card, report.gpu.cus, report.gpu.memory_bytes) == ("Radeon RX 7800 XT", 64, 16 << 30)
    timed, simulated = report.step("time", PREFILL), report.step("simulate", PREFILL)
    assert (timed.kind, timed.microseconds) == ("measured", [1e6 * LAUNCH_SECONDS] * 7)
    assert timed.host_microseconds == [1e6 * SUBMIT_SECONDS] * 7
    assert (timed.detail, timed.shape.kv_len) == ("scaled down to keep a call under 0.1 s", 256)
    assert (simulated.kind, simulated.shape, simulated.launches) == ("simulated", timed.shape, timed.launches)
    assert "64 CUs" in simulated.by
    peer = report.step("sdpa", PREFILL)
    assert (peer.status, peer.detail) == ("left_out", "torch is not installed")

    assert main(["bench", "validate", str(path), "--json"]) == 0
    (row,) = json.loads(capsys.readouterr().out)["rows"]
    assert (row["measured_us"], row["simulated_us"], row["prediction"]) == (60_000, simulated.median, "today")


def test_a_wrong_result_keeps_no_time(gpu, path):
    gpu.faults[PREFILL_KERNEL] = "does_nothing"
    assert run(path, PREFILL) == 1
    step = read_report(path).step("time", PREFILL)
    assert (step.status, step.microseconds, statuses(path, "simulate")) == ("failed", None, ["left_out"])


def test_an_object_that_faulted_is_not_launched_again_to_be_timed(gpu, path, monkeypatch):
    gpu.faults[PREFILL_KERNEL] = "faults_once"
    monkeypatch.setattr(session, "_plan", lambda *_: [("verify", PREFILL_KERNEL), ("time", PREFILL)])
    assert run(path) == 1
    assert (statuses(path), statuses(path, "time")) == (["faulted"], ["left_out"])
    assert gpu.launched.count(PREFILL_KERNEL) == 1


def test_a_full_gpu_is_no_kernels_fault_and_resuming_takes_its_steps(gpu, path):
    def fill(*args):
        if {"dsinks", PREFILL} & set(map(str, args)):
            gpu.failing["allocate"] = OUT_OF_MEMORY

    gpu.before = fill
    assert run(path, "dsinks", PREFILL) == 0
    assert (statuses(path), statuses(path, "time")) == (["left_out"], ["left_out"])
    assert read_report(path).step("verify", "dsinks").detail == "the GPU has too little free memory"
    gpu.before = lambda *args: gpu.failing.clear()
    assert run(path, "dsinks", PREFILL, options=["--resume"]) == 0
    assert (statuses(path), statuses(path, "time")) == (["passed"], ["passed"])


def test_the_emulator_checks_each_kind_of_case_and_gives_no_measured_time(gpu, path, capsys):
    assert run(path, PREFILL, "decode b2 fp8", "backward d128 causal", device="emulator:gfx1100") == 0
    assert capsys.readouterr().out.count("no clock") == 3
    steps = read_report(path).steps
    timed = [(step.status, step.kind, step.microseconds) for step in steps if step.task == "time"]
    assert timed == [("passed", "emulated", None)] * 3
    assert [step.kind for step in steps if step.microseconds] == ["simulated"] * 3
    assert main(["bench", "validate", str(path), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["rows"] == []


def test_a_lost_gpu_ends_the_run_and_no_other_kernel_is_blamed(gpu, path):
    gpu.faults["mask_blocks"] = "stops_the_gpu"
    assert run(path, *KERNELS) == 1
    assert (read_report(path).state, statuses(path)) == ("gpu_lost", ["passed", "faulted"])
    before = path.read_bytes()
    assert run(path, *KERNELS, options=["--resume"]) == 2
    assert path.read_bytes() == before
    gpu.failing.clear()
    assert run(path, *KERNELS, options=["--resume"]) == 1
    assert (read_report(path).state, statuses(path)) == ("finished", ["passed", "faulted", "passed"])


def test_after_ctrl_c_the_file_has_the_steps_so_far_and_resuming_takes_the_rest(gpu, path):
    def interrupt(*args):
        if "mask_blocks" in args:
            raise KeyboardInterrupt

    gpu.before = interrupt
    assert run(path, *KERNELS) == 130
    assert (read_report(path).state, statuses(path)) == ("interrupted", ["passed", "interrupted"])
    gpu.before, gpu.launched = lambda *args: None, []
    assert run(path, *KERNELS, options=["--resume"]) == 0
    assert (statuses(path), set(gpu.launched)) == (["passed"] * 3, set(KERNELS[1:]))


def test_a_kernel_that_stopped_the_machine_is_named_and_not_run_again(gpu, path):
    on_disk = {}
    gpu.before = lambda *args: on_disk.setdefault(args[-1], path.read_bytes())
    assert run(path, *KERNELS) == 0
    path.write_bytes(on_disk["mask_blocks"])
    assert statuses(path) == ["passed", "running"]
    gpu.launched.clear()
    assert run(path, *KERNELS, options=["--resume"]) == 1
    assert (statuses(path), set(gpu.launched)) == (["passed", "unfinished", "passed"], {KERNELS[2]})


@pytest.mark.parametrize(
    ("options", "cause"),
    [([], "exists; name another file"), (["--resume"], "not a file that `gfxforge report` wrote")],
)
def test_another_file_is_not_overwritten(gpu, path, options, cause, capsys):
    path.write_text("{}")
    assert (run(path, options=options), path.read_text()) == (2, "{}")
    assert cause in capsys.readouterr().err


def test_a_report_is_not_resumed_on_another_gpu(gpu, path, capsys):
    assert run(path, "gemm") == 0
    before = path.read_bytes()
    assert (run(path, "gemm", device="emulator:gfx1100", options=["--resume"]), path.read_bytes()) == (2, before)
    assert "begun on another GPU" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("--only=atention", "no kernel or case has 'atention'"),
        ("--device=rocm", "unknown device 'rocm'"),
        ("--device=hip:3", "HIP sees 1 GPU"),
        ("--timeout=nan", "--timeout is from 1"),
        ("--resume", "No such file"),
    ],
)
def test_a_refusal_leaves_no_file(gpu, path, option, cause, capsys):
    assert (run(path, options=[option]), list(path.parent.iterdir())) == (2, [])
    assert cause in capsys.readouterr().err


def test_with_no_gpu_the_emulator_does_not_stand_in(gpu, path, monkeypatch, capsys):
    monkeypatch.delenv("GFXFORGE_DEVICE", raising=False)
    monkeypatch.setattr(selection, "_best_index", lambda: 3)
    monkeypatch.setattr(selection, "_default_device", selection._default_device.__wrapped__)
    assert (main(["report", f"--output={path}"]), path.exists()) == (2, False)
    assert "gfxforge doctor" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        (r"cannot load C:\Users\Ann Lee\venv\amdhip64.dll: 126", "cannot load <path>"),
        ("No such file: '/mnt/ann lee/x'\nnext line", "No such file: <path> next line"),
        ("ANN-LEE on Attic.lan, or attic", "<private> on <private>, or <private>"),
        (f"{SERIAL} is lost", "<id> is lost"),
        ("uuid 123e4567-e89b-12d3-a456-426614174000, serial PCB041337-0071", "uuid <id>, serial <id>"),
        ("ann@example.org at 192.168.1.20 or a4:5e:60:c1:22:0f", "<address> at <address> or <address>"),
        ("Bo Berg@attic lacks Bo Berg/x.dll", "<address> lacks <path>"),
        ("CUDA_ERROR_ILLEGAL_ADDRESS in paged_mma_bf16_d576v512 on gfx1250", None),
        ("an error of 0.0312 against 0.015: at (0, 31, 4095, 7)", None),
    ],
)
def test_a_message_loses_what_is_personal_and_keeps_the_rest(text, kept, monkeypatch):
    monkeypatch.setenv("USERNAME", "ann-lee")
    monkeypatch.setenv("LOGNAME", "Bo Berg")
    monkeypatch.setenv("BACKEND", "cuda")
    monkeypatch.setattr(platform, "node", lambda: "attic.lan")
    assert scrubbed(text) == (kept or text)


@pytest.mark.parametrize("name", reported_cases(get_arch("gfx1100")))
def test_a_slow_gpu_gets_the_largest_size_that_stays_under_the_limit(name):
    sizes, tried = scaled_down(reported_cases(get_arch("gfx1100"))[name]), []

    def seconds(size):
        tried.append(size.flops / sizes[3].flops)
        return tried[-1]

    assert stopwatch.largest_within(1.5, sizes, seconds) == sizes[3]
    assert max(tried) <= 1.5


def test_a_slow_first_call_does_not_shorten_the_repeats(monkeypatch):
    spent = []
    monkeypatch.setattr(stopwatch, "perf_counter", lambda: sum(spent))
    times = stopwatch.time_in_turn([lambda: spent.append(2**-10 if spent else 2)], lambda: None)
    assert times.calls == 31  # fill 30 ms
