"""Runs translated PTX in the emulator against its recordings, if it has any, and says which in its entry."""

from argparse import Namespace
from functools import partial

from gfxforge.compiler.ptx import read_ptx
from gfxforge.golden.ptx import check_recording
from gfxforge.golden.ptx_recording import Recording
from gfxforge.golden.verify.gate import verification_of
from gfxforge.runtime.manifest import Entry
from gfxforge.tools.actions.compile_ptx import translate_entry
from gfxforge.tools.actions.verifier import serve_verifier


def verify(options: Namespace, hsaco: bytes) -> Entry:
    source = read_ptx(options.source)
    # Recordings are of the exact contract, which a fast object does not promise to meet.
    recordings = [Recording.read(path) for path in options.recording if options.precision == "exact"]
    verifications = [
        verification_of(options.entry, partial(check_recording, recording, source=source), hsaco)
        for recording in recordings
        if options.entry in recording.entries
    ]
    return Entry.describe(
        hsaco,
        name=options.entry,
        kind="ptx",
        file=options.path,
        verification=max(verifications, key=lambda verification: verification.error, default=None),
        details={**translate_entry(options).details(), "checked_against_recording": bool(verifications)},
    )


if __name__ == "__main__":
    serve_verifier(verify)
