"""Follows values through the registers, along the paths that waves have taken."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from ..decode.instruction import Instruction
from ..program import Block


def influences(load: Instruction, waves: int, path: Iterable[tuple[Block, int]], writers: Mapping[int, int]) -> int:
    """Those of `waves` in which the load's value has reached memory, or a branch of the whole wave.

    `writers` has, by its address, the waves for which a store or an atomic has had an active lane.
    """
    if not load.writes:  # it goes straight to LDS
        return waves
    found, holders = 0, {0: waves}  # the waves, by the registers in which they hold that value
    for block, visitors in path:
        after: defaultdict[int, int] = defaultdict(int)
        for registers, members in holders.items():
            after[registers] |= members & ~visitors
            if members := members & visitors:
                for i in block.instructions:
                    uses = registers & i.reads
                    if uses:
                        found |= members if i.flow and "exec" not in i.name else members & writers.get(i.address, 0)
                    registers = registers | i.writes if uses or i.address == load.address else registers & ~i.writes
                after[registers] |= members
        holders = {registers: members for registers, members in after.items() if members}
    return found
