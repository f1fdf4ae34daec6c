"""ComfyUI's custom node. docs/diffusion.md is the manual."""

from pathlib import Path

NODE = Path(__file__).with_name("gfxforge_node.py")
