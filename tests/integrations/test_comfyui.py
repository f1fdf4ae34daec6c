"""The custom node, in a stand-in for ComfyUI that has the names and the calling conventions of 0.3.64."""

# needs: objects

import os
import runpy
import subprocess
import sys
from collections import Counter
from pathlib import Path
from types import ModuleType, SimpleNamespace

import pytest
import torch

from gfxforge.integrations import report
from gfxforge.integrations.comfyui import NODE, hooks
from gfxforge.integrations.comfyui.attention import MODEL, VAE
from tests.docs.pages import snippets
from tests.integrations.sdpa_judge import assert_right

THEIRS = object()


@pytest.fixture
def comfy(monkeypatch):
    """Calls `start(**flags)` to load the node. ComfyUI's own functions only record that they were called."""
    monkeypatch.setenv("GFXFORGE_DEVICE", "emulator:gfx942")
    monkeypatch.setattr(report, "_counts", Counter())
    torch.manual_seed(0)
    calls, registered = [], {}

    def theirs(*arguments, **options):
        calls.append((arguments, options))
        return THEIRS

    def module(name, **names):
        monkeypatch.setitem(sys.modules, name, made := ModuleType(name))
        vars(made).update(names)
        return made

    def start(node=NODE, **flags):
        chosen = {"optimized_attention": theirs, "optimized_attention_masked": theirs}
        module("comfy.cli_args", args=SimpleNamespace(**dict.fromkeys(["force_fp32", "fp32_vae", "fp32_unet"]) | flags))
        module(
            "comfy.ldm.modules.attention",
            **chosen,
            wrap_attn=lambda f: f,
            register_attention_function=registered.__setitem__,
        )
        flux = module("comfy.ldm.flux.math", **chosen)
        vaes = module("comfy.ldm.modules.diffusionmodules.model", **dict.fromkeys(hooks._VAE_FUNCTIONS, theirs))
        hooks.install.cache_clear()
        assert runpy.run_path(str(node))["NODE_CLASS_MAPPINGS"] == {}
        assert flux.optimized_attention is flux.optimized_attention_masked is registered["gfxforge"]
        return SimpleNamespace(model=flux.optimized_attention, vae=vaes.normal_attention, calls=calls)

    return start


def test_the_manuals_command_installs_the_node(comfy, tmp_path):
    (tmp_path / "ComfyUI/custom_nodes").mkdir(parents=True)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    for block in snippets("comfyui"):
        script = f'python() {{ "{sys.executable}" "$@"; }}\n{block.text}'
        subprocess.run(["bash", "-ec", script], cwd=tmp_path, env=os.environ | {"PATH": path}, check=True)
    (node,) = (tmp_path / "ComfyUI/custom_nodes").iterdir()
    comfy(node).vae(*torch.ones(3, 1, 64, 2, 2).half())
    assert report.counts() == {(VAE, None): 1}


@pytest.mark.parametrize("mask_shape", [None, (5, 9), (2, 5, 9), (2, 1, 1, 9)], ids=str)
@pytest.mark.parametrize("skip_output_reshape", [False, True])
@pytest.mark.parametrize("skip_reshape", [False, True])
def test_a_models_call(comfy, skip_reshape, skip_output_reshape, mask_shape):
    """The batch and the heads are both 2, so a mask of three axes could be taken for either."""
    q, (k, v) = torch.randn(2, 2, 5, 40).half(), torch.randn(2, 2, 2, 9, 40).half()
    mask = mask_shape and torch.randn(mask_shape).half()
    inputs = [each if skip_reshape else each.transpose(1, 2).flatten(2) for each in (q, k, v)]
    options = {"skip_reshape": skip_reshape, "skip_output_reshape": skip_output_reshape, "transformer_options": {}}
    out = comfy().model(*inputs, 2, mask, attn_precision=torch.float32, **options)
    out = out if skip_output_reshape else out.unflatten(2, (2, 40)).transpose(1, 2)
    assert_right(out, q, k, v, mask[:, None] if mask_shape == (2, 5, 9) else mask)
    assert report.counts() == {(MODEL, None): 1}


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32], ids=str)
@pytest.mark.parametrize("shape", [(2, 64, 3, 5), (1, 64, 2, 3, 2)], ids=["image", "video"])
def test_a_vaes_call(comfy, shape, dtype):
    qkv, half = torch.randn(3, *shape, dtype=dtype), torch.bfloat16 if dtype == torch.float32 else dtype
    out = comfy().vae(*qkv)
    assert (out.shape, out.dtype) == (shape, dtype)
    assert_right(*(each.flatten(2).mT.to(half) for each in (out, *qkv)))


@pytest.mark.parametrize(
    ("flag", "kept"), [("force_fp32", [MODEL, VAE]), ("fp32_vae", [MODEL, VAE]), ("fp32_unet", [MODEL])]
)
def test_float32_that_the_user_asked_for_is_kept(comfy, flag, kept):
    node, qkv = comfy(**{flag: True}), torch.ones(3, 1, 64, 64)
    assert [node.model(*qkv, 1) is THEIRS, node.vae(*qkv) is THEIRS] == [MODEL in kept, VAE in kept]
    assert [row.caller for row in report.counts() if row.reason == "the inputs are torch.float32"] == kept


@pytest.mark.parametrize(
    ("columns", "options", "reason"), [(64, {"scale": 0.5}, "it has the option scale"), (1024, {}, "1024")]
)
def test_what_we_cannot_serve_goes_back_whole(comfy, columns, options, reason):
    node, mask = comfy(), torch.zeros(2, 2).half()
    assert node.model(*torch.ones(3, 1, 2, columns).half(), 1, mask, **options) is THEIRS
    ((_, passed),) = node.calls
    assert passed["mask"] is mask and options.items() <= passed.items()
    assert [reason in row.reason for row in report.counts()] == [True]


def test_with_no_device_comfyui_keeps_its_cpu_tensors(comfy, monkeypatch):
    node = comfy()
    monkeypatch.delenv("GFXFORGE_DEVICE")
    assert node.vae(*torch.ones(3, 1, 64, 2, 2)) is THEIRS
