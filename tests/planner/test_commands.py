"""`gfxforge doctor` and `gfxforge plan`."""

import ast
import json
import os
import re
import subprocess
import sys

import pytest

from gfxforge.cli.main import main
from gfxforge.hardware import Backend
from gfxforge.hardware.arch import get_arch
from gfxforge.hardware.detect import software
from gfxforge.kernels.catalogue import release_names
from tests.hardware.machines import write
from tests.planner.models import MODELS

pytestmark = pytest.mark.usefixtures("without_transformers")

CARD = ["--arch", "GFX90A:sramecc+:xnack-", "--vram-gb", "64", "--seq-len", "2048"]


@pytest.fixture
def run(capsys):
    def command(*arguments, status=0):
        assert main([str(argument) for argument in arguments]) == status
        out, err = capsys.readouterr()
        return json.loads(out) if "--json" in arguments and status == 0 else out + err

    return command


def test_doctor_selects_the_discrete_gpu(machine, run):
    machine.add_gpu("gfx1036", gib=32)
    machine.add_gpu("gfx1100", gib=24)
    report = run("doctor", "--json")
    assert [device["arch"] for device in report["devices"]] == ["gfx1036", "gfx1100"]
    selected = report["selected"]
    assert (selected["arch"], selected["selector"]) == ("gfx1100", "HIP_VISIBLE_DEVICES=1")
    assert selected["release"] == "release_gfx1100.zip"
    assert set(release_names(get_arch("gfx1100"))) < set(selected["kernels"])
    assert (report["capabilities"]["backend"], report["plan"]["precision"]) == ("rocm", "bf16")
    assert (report["plan_error"], report["problems"]) == (None, [])
    text = run("doctor", "--check")
    for part in ("export HIP_VISIBLE_DEVICES=1", "release_gfx1100.zip", "attention_wmma_f16_d128", "No problems"):
        assert part in text


def test_texture_kernels_are_named_only_for_chips_with_images(machine, run):
    machine.add_gpu("gfx942")
    assert run("doctor", "--json")["selected"]["kernels"] == list(release_names(get_arch("gfx942")))


@pytest.mark.parametrize(
    ("chip", "value", "reported", "release", "status"),
    [
        ("gfx1032", "10.3.0", "gfx1030", "release_gfx1030.zip", 0),
        ("gfx90c", "9.0.0", "gfx900", "release_gfx900.zip", 0),
        ("gfx1010", "10.3.0", "gfx1030", "release_gfx1010.zip", 1),
        ("gfx1032", "11.0.0", "gfx1100", None, 1),
    ],
)
def test_under_an_override_the_zip_is_one_that_is_safe(machine, run, chip, value, reported, release, status):
    machine.add_gpu(chip)
    machine.set(HSA_OVERRIDE_GFX_VERSION=value)
    selected = run("doctor", "--json")["selected"]
    assert (selected["arch"], selected["hip_arch"], selected["release"]) == (chip, reported, release)
    text = run("doctor", "--check", status=status)
    assert f"HIP reports {reported}" in text
    assert re.findall(r"release_\w+\.zip", text) == ([release] if release else [])
    assert ("gfxforge refuses this GPU" in text) == (release is None)


def test_an_unknown_chip_gets_no_release(machine, run):
    machine.add_gpu(110004)
    selected = run("doctor", "--json")["selected"]
    assert (selected["arch"], selected["known"], selected["release"], selected["kernels"]) == (
        "gfx1104",
        False,
        None,
        [],
    )
    assert "unknown chip" in run("doctor")


def test_an_nvidia_gpu(machine, run):
    machine.install_torch(Backend.CUDA, built_for=["sm_86"], sees=[(8, 6)])
    assert run("doctor", "--json")["selected"]["arch"] == "sm_86"
    assert "compile to PTX" in run("doctor")


def test_a_machine_with_nothing(machine, run, tmp_path):
    report = run("doctor", "--json", "--sysfs", tmp_path / "absent")
    assert (report["devices"], report["selected"], report["plan"]) == ([], None, None)
    assert "200M" in report["plan_error"]
    assert [problem["code"] for problem in report["problems"]] == ["no-sysfs"]
    assert "emulator" in run("doctor")


def test_doctor_loads_nothing_heavy_when_torch_is_absent(machine):
    machine.add_gpu("gfx1201")
    script = """if True:
        import sys
        from gfxforge.hardware import check_refusals, probe, resolve, testing
        testing.force_rocm()
        assert "torch" not in sys.modules
        sys.modules["torch"] = None
        from gfxforge.cli.main import main
        assert main(sys.argv[1:]) == 0
        assert "llvmlite.binding" not in sys.modules
    """
    command = [sys.executable, "-c", script, "doctor", "--json", "--sysfs", machine.sysfs, "--dev", machine.dev]
    report = json.loads(subprocess.check_output(command, env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}))
    assert (report["selected"]["arch"], report["torch"], report["problems"]) == ("gfx1201", None, [])


@pytest.mark.parametrize(
    ("source", "error"),
    [
        ("print('noise'); raise OSError('libamdhip64.so: not found')", "OSError: libamdhip64.so: not found"),
        ("import os, sys; print('no agents', file=sys.stderr); os._exit(3)", "(exit status 3): no agents"),
        ("import signal; signal.raise_signal(signal.SIGKILL)", "(Killed)"),
        ("import time; time.sleep(60)", "no answer"),
    ],
)
def test_doctor_outlives_a_torch_that_fails_crashes_or_hangs(run, tmp_path, monkeypatch, source, error):
    write(tmp_path / "torch.py", source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "torch", raising=False)
    if "sleep" in source:
        monkeypatch.setattr(software, "TORCH_TIMEOUT_S", 0.2)
    problems = run("doctor", "--json", "--sysfs", tmp_path)["problems"]
    assert problems[0]["code"] == "torch-broken"
    assert error in problems[0]["cause"]


@pytest.mark.parametrize("params", ["1.5B", "1.5e9", "1,500,000,000"])
def test_plan_for_another_machine(run, params):
    plan = run("plan", "--params", params, *CARD, "--json")
    assert (plan["base_params"], plan["precision"], plan["attn_implementation"]) == (1_500_000_000, "bf16", "sdpa")
    assert plan["training_arguments"]["per_device_train_batch_size"] == plan["micro_batch_size"] == 4


def test_a_long_fine_tune_fits_an_mi50_and_the_plan_says_what_to_type(run):
    request = ["plan", "--params", "7B", "--seq-len", "8192", "--arch", "gfx906", "--vram-gb", "32"]
    plan = run(*request, "--json")
    assert plan["memory"]["scores"] == 0
    assert plan["estimated_peak_bytes"] < plan["budget_bytes"]
    text, source = run(*request), run(*request, "--python")
    assert "import gfxforge.integrations.transformers" in text and 'attn_implementation="gfxforge"' in text
    assert "import gfxforge.integrations.transformers\n" in source and "attn_implementation='gfxforge'" in source
    assert all("model.loss_function = chunked_loss" in each for each in (text, source))


def test_plan_for_this_machine_warns_of_its_problems(machine, run, tmp_path):
    machine.add_gpu("gfx1032", gib=8)
    machine.install_torch(Backend.CPU)
    write(tmp_path / "config.json", json.dumps(MODELS["Qwen2.5-0.5B"] | {"max_position_embeddings": 512}))
    text = run("plan", "--config", tmp_path / "config.json", "--seq-len", 1024)
    for part in ("494M parameters", "fp16", "Estimated peak memory", "beyond its 512 positions", "built for CPU"):
        assert part in text


def test_plan_as_python(run):
    qlora = ["--adapter", "qlora", "--force", "--assume", "bitsandbytes", "--assume", "flash-attn"]
    source = run("plan", "--params", "7B", *CARD, *qlora, "--lora-r", 32, "--python")
    keywords = {node.arg: ast.unparse(node.value) for node in ast.walk(ast.parse(source)) if type(node) is ast.keyword}
    expected = {"bf16": "True", "r": "32", "load_in_4bit": "True", "attn_implementation": "'flash_attention_2'"}
    assert keywords.items() >= expected.items()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--params 1B --arch gfx1100 --vram-gb 24 --adapter qlora", "bitsandbytes, which on ROCm"),
        ("--params 1B --arch sm_86 --vram-gb 24 --adapter qlora", "--assume bitsandbytes"),
        ("--params 70B --arch gfx1100 --vram-gb 24", "What would fit"),
        ("--params 1B --arch gfx1104 --vram-gb 24", "unknown architecture 'gfx1104'"),
        ("--params 1B --arch gfx1100 --vram-gb nan", "positive number"),
        ("--params 1B --arch gfx1100", "--vram-gb"),
        ("--params 1B --arch gfx1100 --vram-gb 24 --assume numpy", "not 'numpy'"),
        ("--params 1B --adapter full", "adapter must be"),
        ("--params lots", "'lots' is not a number"),
        ("--config absent.json --arch gfx1100 --vram-gb 24", "cannot read absent.json"),
        ("", "--params"),
    ],
)
def test_refusals_are_one_line(run, arguments, cause):
    message = run("plan", "--seq-len", 512, *arguments.split(), status=2)
    assert cause in message
    assert message.count("\n") == 1
