"""Runs a kernel of the tile language in the emulator, or finds the line at which it is refused."""

import inspect

import pytest

from gfxforge.compiler import language as gl
from gfxforge.runtime import open_device


def launch(kernel, *arguments, arch="gfx1100", **constants):
    binary = kernel.compile(arch, name="tested", **constants).binary
    loaded = open_device(f"emulator:{arch}").load(binary).kernel("tested")
    loaded.launch(1, loaded.block, list(arguments))


def assert_refused(function, message, arch="gfx1100"):
    """Calls it with a pointer to i32 and an i32. The error must name the line that ends in `# here`."""

    @gl.kernel
    def wrong(p: gl.Pointer, n: gl.I32):
        function(p.of(gl.i32), n)

    with pytest.raises(gl.KernelError, match=message) as raised:
        wrong.trace(arch)
    lines, first = inspect.getsourcelines(function)
    (marked,) = (number for number, line in enumerate(lines, first) if line.endswith("# here\n"))
    assert (raised.value.file, raised.value.line) == (function.__code__.co_filename, marked)
