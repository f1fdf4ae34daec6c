import os

import pytest

from tests.hardware.machines import FakeMachine


@pytest.fixture(autouse=True)
def _no_gpu_variables(request, monkeypatch):
    if request.path.name.endswith("_gpu.py"):
        return
    for name in list(os.environ):
        if name.endswith("_VISIBLE_DEVICES") or name.startswith(("HSA_OVERRIDE", "TORCH_ROCM")):
            monkeypatch.delenv(name)


@pytest.fixture
def machine(tmp_path, monkeypatch):
    return FakeMachine(tmp_path, monkeypatch)
