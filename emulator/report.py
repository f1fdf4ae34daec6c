"""Words a trap as a fault, with the source lines that the object's debug information gives."""

import linecache
from collections.abc import Sequence

from ..toolchain.llvm import Frame, source_frames
from .faults import Fault, Located, Site, Trap
from .program import Listing
from .state.dispatch import Triple

_LOOKED_BACK = 16  # instructions, for one that the compiler gave a line


def fault(listing: Listing, kernel: str, trap: Trap, workgroup: Triple, wave: int, lane: int) -> Fault:
    site, frames = _site(listing, trap.instruction, workgroup, wave, lane)
    lines = [str(trap), *_quoted(frames), f"  in kernel {kernel} on {listing.object.arch}, {_place(site)}"]
    other = None
    if trap.other:
        _, instruction, elsewhere, *position = trap.other
        other, frames = _site(listing, instruction, elsewhere or workgroup, *position)
        lines += [f"  {trap.other.role}", *_quoted(frames), f"  in {_place(other)}"]
    return Fault("\n".join(lines), trap.kind, kernel=kernel, other=other, **site._asdict())


def _site(
    listing: Listing, instruction: Located | None, workgroup: Triple | None, wave: int, lane: int
) -> tuple[Site, Sequence[Frame]]:
    if instruction is None:
        return Site(None, None, workgroup, wave, lane, None, None), []
    addresses = [address for address in listing.lines if address <= instruction.address][: -_LOOKED_BACK - 1 : -1]
    stacks = source_frames(listing.object.data, addresses)
    frames = next((stack for stack in stacks if stack and stack[0].line), [])
    # The innermost may be in a library's header, so take the innermost in the kernel's own file.
    file, line = next((frame for frame in frames if frame.file == frames[-1].file), (None, None))
    return Site(instruction.text, instruction.address, workgroup, wave, lane, file, line), frames


def _quoted(frames: Sequence[Frame]) -> list[str]:
    lines = []
    for depth, (file, line) in enumerate(frames):
        linecache.checkcache(file)
        text = linecache.getline(file, line).strip()
        lines.append(f"  {'called from' if depth else 'at'} {file}:{line}" + (f": {text}" if text else ""))
    return lines


def _place(site: Site) -> str:
    instruction = f"`{site.instruction}` at {site.address:#x}" if site.instruction else None
    return f"instruction {instruction}, workgroup {site.workgroup}, wave {site.wave}, lane {site.lane}"
