"""Copy or link this file into ComfyUI's custom_nodes. Every workflow's attention then runs on gfxforge's kernels."""

from gfxforge.integrations.comfyui.hooks import install

install()
NODE_CLASS_MAPPINGS: dict[str, type] = {}  # there is nothing to wire in
