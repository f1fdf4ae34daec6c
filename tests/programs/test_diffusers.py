"""A tiny Diffusers pipeline of each kind, from noise to pixels, under the README's line."""

# needs: objects

import diffusers
import pytest
import torch

from gfxforge import ops
from gfxforge.integrations import report
from tests.docs.pages import snippets

VAE = {"block_out_channels": [32], "norm_num_groups": 8, "latent_channels": 4}
NO_TEXT = {"text_encoder": None, "tokenizer": None}


def unet():
    blocks = {"down_block_types": ["CrossAttnDownBlock2D"], "up_block_types": ["CrossAttnUpBlock2D"]}
    sizes = {"block_out_channels": [80], "norm_num_groups": 8, "attention_head_dim": 2, "cross_attention_dim": 16}
    pipeline = diffusers.StableDiffusionPipeline(
        unet=diffusers.UNet2DConditionModel(**blocks, **sizes, layers_per_block=1, sample_size=6),
        vae=diffusers.AutoencoderKL(**VAE),
        scheduler=diffusers.DDIMScheduler(steps_offset=1, clip_sample=False),
        **NO_TEXT | {"safety_checker": None, "feature_extractor": None, "requires_safety_checker": False},
    )
    return pipeline, {"height": 8, "width": 8, "guidance_scale": 1.0}, {"latents": (1, 4, 8, 8)}


def flux():
    heads = {"attention_head_dim": 64, "num_attention_heads": 2, "axes_dims_rope": (16, 24, 24)}
    sizes = {"in_channels": 16, "joint_attention_dim": 16, "pooled_projection_dim": 16}
    pipeline = diffusers.FluxPipeline(
        transformer=diffusers.FluxTransformer2DModel(num_layers=1, num_single_layers=1, **heads, **sizes),
        vae=diffusers.AutoencoderKL(**VAE, shift_factor=0.1),
        scheduler=diffusers.FlowMatchEulerDiscreteScheduler(),
        **NO_TEXT | {"text_encoder_2": None, "tokenizer_2": None},
    )
    return pipeline, {"height": 8, "width": 8}, {"latents": (1, 16, 16), "pooled_prompt_embeds": (1, 16)}


def wan():
    sizes = {"text_dim": 16, "freq_dim": 32, "ffn_dim": 32, "rope_max_seq_len": 32}
    pipeline = diffusers.WanPipeline(
        transformer=diffusers.WanTransformer3DModel(
            num_attention_heads=2, attention_head_dim=64, num_layers=1, **sizes
        ),
        vae=diffusers.AutoencoderKLWan(base_dim=8, dim_mult=[1, 1, 1, 2], num_res_blocks=1),
        scheduler=diffusers.FlowMatchEulerDiscreteScheduler(),
        **NO_TEXT,
    )
    return pipeline, {"height": 32, "width": 32, "num_frames": 5, "guidance_scale": 1.0}, {"latents": (1, 16, 2, 4, 4)}


def run(make, dtype, vae_dtype):
    """The same weights and noise in any type."""
    torch.manual_seed(0)
    pipeline, options, shapes = make()
    for name, module in pipeline.components.items():
        if isinstance(module, torch.nn.Module):
            torch.nn.Module.to(module.eval().half(), vae_dtype if name == "vae" else dtype)
    tensors = {
        name: torch.randn(shape).half().to(dtype) for name, shape in (shapes | {"prompt_embeds": (1, 7, 16)}).items()
    }
    pipeline.set_progress_bar_config(disable=True)
    return pipeline(**options, **tensors, num_inference_steps=2, output_type="pt")[0].float()


@pytest.mark.parametrize(
    ("make", "vae_dtype", "calls"),
    [(unet, torch.float16, 17), (flux, torch.float16, 5), (wan, torch.float16, 6), (wan, torch.float32, 6)],
    ids=["unet", "flux", "wan", "wan with a float32 vae"],
)
def test_a_pipeline_gives_the_same_image(make, vae_dtype, calls, monkeypatch):
    monkeypatch.setenv("GFXFORGE_DEVICE", "emulator:gfx942")
    exact, theirs = run(make, torch.float32, torch.float32), run(make, torch.float16, vae_dtype)
    before = report.counts()
    try:
        exec(snippets("diffusers")[vae_dtype == torch.float32].text, {})
        ours = run(make, torch.float16, vae_dtype)
    finally:
        ops.disable()
    assert report.counts() - before == {("scaled_dot_product_attention", None): calls}
    assert (ours - exact).norm() <= 2 * (theirs - exact).norm()  # torch's own 16-bit error

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", _uniform)
    assert (run(make, torch.float32, torch.float32) - exact).norm() > 5 * (theirs - exact).norm()


def _uniform(query, key, value, *arguments, **options):
    """The control: attention that ignores its scores must show in the image."""
    return value.mean(-2, keepdim=True).expand(*query.shape[:-1], -1)
