"""gfxforge inside other programs. Each module here imports its program; this package imports none."""
