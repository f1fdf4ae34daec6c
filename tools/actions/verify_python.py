"""Verifies a kernel in the tile language, whose check is in the same file."""

from gfxforge.tools.actions.user_check import verify_with
from gfxforge.tools.actions.verifier import serve_verifier

if __name__ == "__main__":
    serve_verifier(lambda options, hsaco: verify_with(options.source, options, hsaco))
