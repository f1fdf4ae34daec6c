"""`enable()` on CPU tensors, with the emulator."""

import logging
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch._dynamo.utils import counters
from torch.nn.attention import SDPBackend, sdpa_kernel

from gfxforge import ops
from gfxforge.integrations import report
from gfxforge.integrations.torch import multi_head
from gfxforge.integrations.torch import sdpa as routing
from gfxforge.runtime import open_device
from tests.integrations.sdpa_behaviour import EnableBehaviour
from tests.integrations.sdpa_judge import Judge, assert_right, assert_same, enabled, sdpa
from tests.integrations.sdpa_layers import LayersBehaviour
from tests.integrations.sdpa_samples import TorchsSamples
from tests.integrations.sdpa_training import TrainingBehaviour

DEVICE = "emulator:gfx942"


@pytest.fixture
def judge(monkeypatch):
    monkeypatch.setenv("GFXFORGE_DEVICE", DEVICE)
    return Judge(open_device(DEVICE), "cpu")


class TestOnEmulator(EnableBehaviour, LayersBehaviour, TrainingBehaviour, TorchsSamples):
    pass


def state_of_torch():
    return (
        torch.nn.functional.scaled_dot_product_attention,
        torch._C._dispatch_dump_table(routing.OP.name()),
        torch._C._dispatch_dump_table(multi_head.OP.name()),
        dict(routing.OP.py_kernels),
        torch.compiler.config.cache_key_tag,
    )


def test_the_switch_is_idempotent_and_restores_torch(judge):
    before, want = state_of_torch(), sdpa(*judge.qkv())
    for _ in range(2):
        ops.enable()
        ops.enable()
        assert torch.nn.functional.scaled_dot_product_attention is sdpa
        with judge.launching(1):
            sdpa(*judge.qkv())
        ops.disable()
        assert state_of_torch() == before
        ops.disable()
        with judge.launching(0):
            assert_same(sdpa(*judge.qkv()), want)


def test_a_decomposition_that_torch_has_kept_serves_nothing_after_disable(judge):
    with enabled():
        table = torch.export.default_decompositions().materialize()
    kept = torch.compiler.allow_in_graph(table[routing.OP])
    with judge.launching(0):
        got = torch.compile(lambda *qkv: kept(*qkv), backend="aot_eager", fullgraph=True)(*judge.qkv())
    assert_same(got, sdpa(*judge.qkv()))


def test_a_refused_enable_changes_nothing(monkeypatch):
    before = state_of_torch()
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl(routing.OP, lambda *_: None, "CUDA")
        with pytest.raises(ValueError, match="another library"):
            ops.enable()
    monkeypatch.setenv("GFXFORGE_DEVICE", "emulator:nothing")
    with pytest.raises(ValueError, match="GFXFORGE_DEVICE"):
        ops.enable()
    assert state_of_torch() == before


def test_each_reason_is_logged_once(judge, caplog, monkeypatch):
    monkeypatch.setattr(report, "_counts", Counter())
    q, k, v = judge.qkv()
    with enabled(), judge.launching(0), caplog.at_level(logging.WARNING, "gfxforge"):
        for _ in range(2):
            sdpa(*judge.qkv(torch.float32))
            sdpa(q, k, v, dropout_p=1.0)
        monkeypatch.delenv("GFXFORGE_DEVICE")
        sdpa(q, k, v)
    assert [message.partition("where ")[2] for message in caplog.messages] == [
        "the inputs are torch.float32",
        "dropout_p is not at least 0 and less than 1",
        "the tensors are on cpu and GFXFORGE_DEVICE is not set",
    ]


def test_inductors_disk_cache_keeps_the_two_states_apart(judge, monkeypatch, tmp_path):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    compiled, qkv = torch.compile(lambda *qkv: sdpa(*qkv), fullgraph=True), [x.clone() for x in judge.qkv()]
    counters.clear()
    with torch._inductor.config.patch(compile_threads=1), ThreadPoolExecutor(1) as worker:
        for _ in range(2):
            with judge.launching(0):
                compiled(*qkv)
            # As in ComfyUI, the thread that compiles is not the one that called enable().
            assert_right(judge.served(lambda: worker.submit(compiled, *qkv).result()), *qkv)
    assert counters["inductor"]["fxgraph_cache_hit"] == 2


def test_a_compiled_call_that_is_refused_when_it_runs_goes_to_torch(judge, monkeypatch):
    compiled = torch.compile(lambda *qkv: sdpa(*qkv).transpose(1, 2).view(4, 128), backend="aot_eager", fullgraph=True)
    qkv = judge.normal(1, 4, 2, 64).transpose(1, 2), *judge.qkv()[1:]
    with enabled(), sdpa_kernel(SDPBackend.MATH), judge.launching(1):  # whose result could not be viewed so
        compiled(*qkv)
        monkeypatch.delenv("GFXFORGE_DEVICE")
        assert_same(compiled(*qkv), sdpa(*qkv).transpose(1, 2).reshape(4, 128))


def test_the_fake_implementation_predicts_the_result(judge):
    k = judge.normal(2, 2, 9, 64)
    for q in (judge.normal(2, 4, 2, 64).transpose(1, 2), judge.normal(4, 2, 64).transpose(0, 1), judge.normal(4, 64)):
        arguments = q, k, k, None, False, None, False
        torch.library.opcheck(
            torch.ops.gfxforge.scaled_dot_product_attention, arguments, test_utils=("test_schema", "test_faketensor")
        )


def test_importing_the_operations_does_not_import_torch():
    program = "import sys; from gfxforge.ops import *; enable, disable; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)
