"""A batch of waves: their registers, and the memory that their instructions can reach."""

from ..arrays import Array
from ..decode.target import Target
from ..observers.counts import Tally
from ..observers.global_races import BatchRaces
from ..observers.polling import Polling
from .lds import Lds
from .memory import Memory
from .registers import Registers


class Waves(Registers):
    lds: Lds
    polling: Polling
    races: BatchRaces | None = None  # in global memory

    def __init__(
        self, target: Target, count: int, twins: bool, memory: Memory, scratch_bytes: int, tally: Tally | None
    ) -> None:
        super().__init__(target, count, twins)
        self.memory = memory
        self.tally = tally
        self.scratch_bytes = scratch_bytes
        self.scratch: Array | None = None
        self.code_base = 0
        self.clock = 0
