"""Compiles a kernel that another repository wrote in the kernel language."""

from gfxforge.tools.actions.protocol import serve_generator
from gfxforge.tools.actions.user_kernel import defined_in

if __name__ == "__main__":
    serve_generator(lambda options: defined_in(options.source, options.kernel).compile(options.arch))
