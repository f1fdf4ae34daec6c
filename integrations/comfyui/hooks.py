"""Puts our attention functions in the place of those that ComfyUI has chosen."""

import logging
import sys
from functools import cache
from importlib import import_module

from .. import report
from .attention import model_attention, vae_attention

_VAE_FUNCTIONS = ("normal_attention", "pytorch_attention", "xformers_attention")


@cache  # the node may be in custom_nodes twice
def install() -> None:
    """ComfyUI's own hook is for one model's patcher, and reaches neither a ControlNet nor a VAE. So we rebind names."""
    report.start()
    args = import_module("comfy.cli_args").args
    models, vaes = map(import_module, ("comfy.ldm.modules.attention", "comfy.ldm.modules.diffusionmodules.model"))

    # ComfyUI falls back to float32 by itself, as for a VAE on RDNA2. Only float32 that the user asked for is kept.
    for name in _VAE_FUNCTIONS:  # `vae_attention()` gives one of these to each VAE that is loaded from now on
        setattr(vaes, name, vae_attention(getattr(vaes, name), keep_float32=args.force_fp32 or args.fp32_vae))
    theirs = models.optimized_attention
    keep_float32 = args.force_fp32 or args.fp32_unet or args.fp32_vae  # Mochi's VAE calls this one
    ours = models.wrap_attn(model_attention(theirs, keep_float32=keep_float32))
    models.register_attention_function("gfxforge", ours)
    for module in list(sys.modules.values()):  # each model has imported the function by name
        for name in ("optimized_attention", "optimized_attention_masked"):
            if getattr(module, "__dict__", {}).get(name) is theirs:
                setattr(module, name, ours)
    logging.getLogger("gfxforge").info("Using gfxforge attention, in models and in VAEs")
