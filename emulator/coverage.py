"""Which of an object's instructions have run."""

from collections.abc import Iterable

from ..toolchain.llvm import Line
from .program import Block, Listing

_NEVER_FALLS_THROUGH = ("s_endpgm", "s_branch", "s_setpc", "s_set_pc")
_FILLERS = ("s_nop", "s_code_end")


class Coverage:
    """An instruction has run once any wave has passed through it. Padding that nothing can reach is not counted."""

    def __init__(self, listing: Listing) -> None:
        self.listing = listing
        self.most_steps = 0  # the instructions of the wave that ran longest
        self._blocks: set[Block] = set()

    def add(self, blocks: Iterable[Block], most_steps: int) -> None:
        self._blocks.update(blocks)
        self.most_steps = max(self.most_steps, most_steps)

    @property
    def code(self) -> list[Line]:
        lines, reachable = [], True
        for line in self.listing.lines.values():
            filler = line.text.startswith(_FILLERS) or not any(line.encoding)
            if reachable or not filler or line.address in self.listing.branch_targets:
                lines.append(line)
                reachable = not line.text.startswith(_NEVER_FALLS_THROUGH)
        return lines

    @property
    def missed(self) -> list[Line]:
        ran = {instruction.address for block in self._blocks for instruction in block.instructions}
        return [line for line in self.code if line.address not in ran]

    @property
    def share(self) -> float:
        return 1 - len(self.missed) / len(self.code)
