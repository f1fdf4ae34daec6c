"""Where only HIP can list the GPUs, and what doctor says of a HIP that does not work."""

import json
import warnings

import pytest

from gfxforge.cli.main import main
from gfxforge.hardware import Backend, probe
from gfxforge.hardware.detect.capabilities import GIB
from gfxforge.runtime import EmulatorFallbackWarning, select_device, selection
from gfxforge.runtime.gpu import hip, hip_query
from tests.runtime import mock_library
from tests.runtime.fake_hip import FakeHip

GPUS = [
    {"target": "gfx1036", "name": "AMD Radeon(TM) Graphics", "gib": 32, "integrated": True},
    {"target": "gfx1100", "name": "AMD Radeon RX 7900 XTX", "gib": 24},
]


@pytest.fixture
def install(machine, tmp_path):
    def with_these(gpus=GPUS, **options):
        machine.install_hip(mock_library.build(tmp_path / "ROCm für WSL/libamdhip64.so", gpus, **options))

    return with_these


@pytest.fixture
def default_device(monkeypatch):
    monkeypatch.delenv("GFXFORGE_DEVICE", raising=False)
    monkeypatch.setattr(selection, "_by_name", {})
    monkeypatch.setattr(hip, "open_hip", FakeHip([gpu["target"] for gpu in GPUS]).open)
    selection._default_device.cache_clear()
    yield lambda: select_device(None)
    selection._default_device.cache_clear()


@pytest.mark.parametrize("version", [(5, 7), (7, 1)])
def test_wsl_is_named_and_hip_is_asked(machine, install, capsys, version):
    machine.become_wsl()
    install(version=version)
    assert main(["doctor", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["system"], report["hip"]["version"], report["problems"]) == ("WSL", "{}.{}".format(*version), [])
    assert [(gpu["arch"], gpu["integrated"]) for gpu in report["devices"]] == [("gfx1036", True), ("gfx1100", False)]
    selected = report["selected"]
    assert (selected["name"], selected["selector"]) == ("AMD Radeon RX 7900 XTX", "HIP_VISIBLE_DEVICES=1")
    assert (selected["memory_bytes"], selected["free_bytes"]) == (24 * GIB, mock_library.FREE_BYTES)
    assert main(["doctor"]) == 0
    assert "GPUs under WSL" in capsys.readouterr().out


def test_the_default_device_is_hips_best(machine, install, default_device):
    machine.become_wsl()
    install()
    with warnings.catch_warnings(action="error"):
        assert default_device().name == "hip:1"


def test_a_gpu_that_torch_sees_too_is_listed_once(machine, install):
    machine.become_wsl()
    install(GPUS[1:])
    machine.install_torch(Backend.ROCM, built_for=["gfx1100"], sees=["gfx1100"])
    assert (len(machine.survey().gpus), probe().rocm_arch, machine.problems()) == (1, "gfx1100", {})


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"gpus": []}, "it sees none"), ({"fault": "crashes"}, "Segmentation fault"), ({"fault": "hangs"}, "no answer")],
)
def test_a_hip_that_fails_under_wsl_is_survived(machine, install, default_device, monkeypatch, options, cause):
    if options.get("fault") == "hangs":
        monkeypatch.setattr(hip_query, "HIP_TIMEOUT_S", 2)
    machine.become_wsl()
    install(**options)
    (problem,) = machine.problems().values()
    assert (problem.code, "WSL" in problem.cause, cause in problem.cause) == ("wsl-no-gpu", True, True)
    with pytest.warns(EmulatorFallbackWarning, match="no AMD GPU was found"):
        assert default_device().name == "emulator:gfx1100"


def test_wsl_without_hip_has_a_problem(machine, tmp_path):
    machine.become_wsl()
    machine.install_hip(tmp_path / "absent.so")
    assert "absent.so does not load" in machine.problems()["wsl-no-gpu"].cause


def test_wsl_with_an_nvidia_card_needs_no_hip(machine, tmp_path):
    machine.become_wsl()
    machine.install_hip(tmp_path / "absent.so")
    machine.install_torch(Backend.CUDA, built_for=["sm_86"], sees=[(8, 6)])
    assert machine.problems() == {}


@pytest.mark.parametrize(
    ("options", "codes"), [({}, []), ({"gpus": []}, ["hip-sees-no-gpu"]), ({"fault": "crashes"}, ["hip-broken"])]
)
def test_beside_kfd_hip_is_checked_and_the_gpus_are_kfds(machine, install, options, codes):
    machine.add_gpu("gfx1010")
    install(**options)
    assert (machine.visible(), list(machine.problems())) == (["gfx1010"], codes)
