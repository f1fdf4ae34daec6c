"""Words a trap as a fault, with the source lines that the object's debug information gives."""

import linecache

from ..toolchain.llvm import Frame, ToolError, source_frames
from .faults import Fault, Located, Site, Trap
from .program import Listing
from .state.dispatch import Triple

_LOOKED_BACK = 16  # instructions, for one that the compiler gave a line


def fault(listing: Listing, kernel: str, trap: Trap, workgroup: Triple, wave: int, lane: int) -> Fault:
    site, quoted = _site(listing, trap.instruction, workgroup, wave, lane)
    lines = [str(trap), *quoted, f"  in kernel {kernel} on {listing.object.arch}, {_place(site)}"]
    other = None
    if trap.other:
        role, instruction, elsewhere, *position = trap.other
        other, quoted = _site(listing, instruction, elsewhere or workgroup, *position)
        lines += [f"  {role}", *quoted, f"  in {_place(other)}"]
    return Fault("\n".join(lines), trap.kind, kernel=kernel, other=other, **site._asdict())


def _site(
    listing: Listing, instruction: Located | None, workgroup: Triple | None, wave: int, lane: int
) -> tuple[Site, list[str]]:
    """Also returns the lines that quote its source."""
    if instruction is None:
        return Site(None, None, workgroup, wave, lane, None, None), []
    addresses = [address for address in listing.lines if address <= instruction.address][: -_LOOKED_BACK - 1 : -1]
    try:
        stacks = enumerate(source_frames(listing.object.data, addresses))
    except (OSError, ToolError) as error:  # the fault matters more
        unknown = Site(instruction.text, instruction.address, workgroup, wave, lane, None, None)
        return unknown, [f"  at a line that cannot be found: {error}"]
    distance, frames = next(((k, stack) for k, stack in stacks if stack and stack[0].line), (0, []))
    # The innermost may be in a library's header, so take the innermost in the kernel's own file.
    file, line = next((frame for frame in frames if frame.file == frames[-1].file), (None, None))
    site = Site(instruction.text, instruction.address, workgroup, wave, lane, file, line)
    first = "near" if distance else "at"
    return site, [_quoted("called from" if depth else first, frame) for depth, frame in enumerate(frames)]


def _quoted(relation: str, frame: Frame) -> str:
    linecache.checkcache(frame.file)
    text = linecache.getline(frame.file, frame.line).strip()
    return f"  {relation} {frame.file}:{frame.line}" + (f": {text}" if text else "")


def _place(site: Site) -> str:
    instruction = f"`{site.instruction}` at {site.address:#x}" if site.instruction else None
    return f"instruction {instruction}, workgroup {site.workgroup}, wave {site.wave}, lane {site.lane}"
