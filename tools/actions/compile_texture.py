"""Translates a pass of the texture family."""

from gfxforge.kernels.texture import texture_source, texture_spec
from gfxforge.tools.actions.protocol import serve_generator

if __name__ == "__main__":
    texture_source()  # parsed once, for all of a worker's requests
    serve_generator(lambda options: texture_spec(options.kernel).compile(options.arch))
