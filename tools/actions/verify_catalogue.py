"""Runs a kernel of the catalogue in the emulator, against its float64 reference."""

from gfxforge.golden.verify.gate import verified_entry
from gfxforge.kernels.catalogue import spec_named
from gfxforge.tools.actions.verifier import serve_verifier

if __name__ == "__main__":
    serve_verifier(lambda options, hsaco: verified_entry(spec_named(options.kernel), hsaco, file=options.path))
