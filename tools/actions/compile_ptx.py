"""Translates one entry of a user's PTX."""

from argparse import Namespace

from gfxforge.compiler.ptx import Translation, read_ptx, translate
from gfxforge.tools.actions.protocol import serve_generator


def translate_entry(options: Namespace) -> Translation:
    return translate(
        read_ptx(options.source),
        options.arch,
        entries=[options.entry],
        wave_size=options.wave_size,
        precision=options.precision,
        mode=options.mode,
    )


if __name__ == "__main__":
    serve_generator(translate_entry)
