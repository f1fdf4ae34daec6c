"""Verifies a kernel in HIP, whose check is in a Python file of its own."""

from gfxforge.tools.actions.user_check import verify_with
from gfxforge.tools.actions.verifier import serve_verifier

if __name__ == "__main__":
    serve_verifier(lambda options, hsaco: verify_with(options.check, options, hsaco))
