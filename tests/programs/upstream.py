"""Loads flash-attn and its own tests from its unpacked sdist, over our `flash_attn_2_cuda`."""

# needs: flash_attn integrations objects

import os
import sys
from contextlib import ExitStack
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from types import ModuleType
from unittest import mock

import torch

SHIM = Path(__file__).parents[2] / "packaging/flash_attn"
_CUSTOM_OP = torch.library.custom_op


def sdist():
    folder = os.environ.get("GFXFORGE_TEST_FLASHATTN")
    assert folder, "set GFXFORGE_TEST_FLASHATTN to the folder of flash-attn 2.8.3's unpacked sdist"
    return Path(folder)


@cache
def flash_attn(device):
    """Its custom ops are registered for "cuda", which on the CPU is read as "cpu"."""
    with ExitStack() as stack:
        stack.enter_context(mock.patch.object(sys, "path", [str(SHIM), str(sdist()), *sys.path]))
        stack.enter_context(mock.patch.dict(os.environ, FLASH_ATTENTION_TRITON_AMD_ENABLE="FALSE"))
        if device == "cpu":
            stack.enter_context(mock.patch("torch.library.custom_op", _custom_op_on_cpu))
        package = import_module("flash_attn")
    assert package.__version__ == "2.8.3"
    assert package.flash_attn_interface.flash_attn_gpu.fwd.__module__.startswith("gfxforge.")
    return package


@cache
def suite(device):
    """The module tests/test_flash_attn.py, with "cuda" read as `device`."""
    flash_attn(device)
    if device == "cpu":
        sys.modules["flash_attn.ops.triton.rotary"] = rotary = ModuleType("rotary")
        rotary.apply_rotary = _rotary_without_triton
    path = sdist() / "tests/test_flash_attn.py"
    module = ModuleType("flash_attn_suite")
    with as_a_gpu(device):
        exec(compile(path.read_text(encoding="utf-8").replace('"cuda"', f'"{device}"'), path, "exec"), vars(module))
    return module


def as_a_gpu(device):
    """The tests ask which GPU they have. An H100 is one on which they check every gradient."""
    stack = ExitStack()
    if device == "cpu":
        stack.enter_context(mock.patch("torch.cuda.get_device_capability", return_value=(9, 0)))
    return stack


def _custom_op_on_cpu(*arguments, device_types=None, **keywords):
    return _CUSTOM_OP(*arguments, device_types="cpu" if device_types == "cuda" else device_types, **keywords)


def _rotary_without_triton(x, cos, sin, *, seqlen_offsets, interleaved, cu_seqlens, max_seqlen, inplace):
    """The reference rotates with a Triton kernel. This is flash-attn's own torch version, in float32 like that."""
    assert cu_seqlens is None and not inplace
    rotate = partial(import_module("flash_attn.layers.rotary").apply_rotary_emb_torch, interleaved=interleaved)
    rows = seqlen_offsets[:, None] + torch.arange(x.shape[1])
    return rotate(x.float(), cos[rows].float(), sin[rows].float()).to(x.dtype)
