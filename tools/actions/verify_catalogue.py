"""Runs a kernel of the catalogue in the emulator, against its float64 reference."""

from gfxforge.golden.verify.gate import verified_entry
from gfxforge.kernels.catalogue import spec_named
from gfxforge.tools.actions.verifier import serve_verifier

if __name__ == "__main__":
    # It loads no user's code, and the emulator's compiled instructions take a second to make again.
    serve_verifier(
        lambda options, hsaco: verified_entry(spec_named(options.kernel), hsaco, file=options.path), forks=False
    )
