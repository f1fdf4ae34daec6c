"""Compiles a kernel of the catalogue."""

from gfxforge.kernels.catalogue import spec_named
from gfxforge.tools.actions.protocol import serve_generator

if __name__ == "__main__":
    serve_generator(lambda options: spec_named(options.kernel).compile(options.arch))
