"""Disassembles a release's objects for the wheel: write_listings.py RELEASE OUTPUT"""

import sys
from pathlib import Path

from gfxforge.runtime.objects.release import Release
from gfxforge.toolchain.listings import stored_listing, write_listings
from gfxforge.toolchain.llvm import disassemble

if __name__ == "__main__":
    source, output = map(Path, sys.argv[1:])
    release = Release(source)
    listings = {hsaco: disassemble(hsaco) for hsaco in map(release.read, release.manifest.entries)}
    write_listings(output, listings)
    # The objects were verified from the disassembler's own lines.
    if any(stored_listing(hsaco, output) != lines for hsaco, lines in listings.items()):
        sys.exit(f"a stored listing of {source} differs from its disassembly")
