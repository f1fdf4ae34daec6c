"""Translates a pass of the texture family."""

from gfxforge.kernels.texture import texture_spec
from gfxforge.tools.actions.protocol import serve_generator

if __name__ == "__main__":
    serve_generator(lambda options: texture_spec(options.kernel).compile(options.arch))
