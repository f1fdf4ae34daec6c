"""Compiles one kernel of a user's HIP source."""

import sys
from argparse import Namespace

from gfxforge.compiler.hip import CompiledHip, compile_hip
from gfxforge.tools.actions.protocol import serve_generator


def compile_kernel(options: Namespace) -> CompiledHip:
    compiled = compile_hip(
        options.source,
        options.arch,
        kernels={options.kernel: options.entry},
        includes=options.include,
        defines=options.define,
        flags=options.flag,
        wave_size=options.wave_size,
        mode=options.mode,
    )
    if compiled.log:
        print(compiled.log, file=sys.stderr)
    return compiled


if __name__ == "__main__":
    serve_generator(compile_kernel, modules=())
