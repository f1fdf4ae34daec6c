"""A kernel's code as basic blocks, decoded when they are first reached."""

import re
from collections import Counter
from functools import cached_property, lru_cache

from ..toolchain.code_object import CodeObject
from ..toolchain.llvm import disassemble
from .decode.instruction import Flow, Instruction, Step
from .decode.target import Mode, Target
from .faults import Trap
from .isa import decode
from .native.runs import Runs, compilable
from .observers.counts import Work
from .observers.waits import WaitChecker
from .state.patterns import Patterns

_COPIES_TO_LDS = re.compile(r"(buffer|global|scratch|cluster)_load.*( lds|_lds_)")
_SYNCHRONISES = re.compile(r"^(global|flat|buffer)_atomic|_load.* (glc|sc0|sc1|scope)")
_VECTOR_ACCESS = re.compile(r"(global|flat|buffer)_(load|store|atomic)")
_LONGEST_SETUP = 64  # instructions
_MOST_WAIT_STATES = 20_000


class Block:
    """Instructions that run straight through. `steps` has what each of them does, if anything."""

    def __init__(self, instructions: list[Instruction], steps: list[tuple[Step, Instruction]], end: int) -> None:
        self.instructions = instructions
        self.steps = steps
        self.runs = Runs(steps)
        self.flow = instructions[-1].flow
        self.end = end

    @cached_property
    def work(self) -> Work:
        """The static counts for one wave that runs it."""
        return Work(
            instructions=len(self.instructions),
            by_unit=Counter(instruction.unit for instruction in self.instructions),
            by_opcode=Counter(instruction.name for instruction in self.instructions),
            matrix_flops=sum(instruction.flops for instruction in self.instructions),
        )


class Listing:
    """An object's disassembly, and the programs made from it."""

    def __init__(self, data: bytes) -> None:
        self.object = CodeObject.parse(data)
        self.lines = {line.address: line for line in disassemble(data)}
        self.branches = {  # the target of each, by its own address
            line.address: line.address + 4 + 4 * int.from_bytes(line.encoding[:2], "little", signed=True)
            for line in self.lines.values()
            if line.text.startswith(("s_branch", "s_cbranch"))
        }
        self.branch_targets = set(self.branches.values())
        self.copies_to_lds = any("lds" in line.text and _COPIES_TO_LDS.match(line.text) for line in self.lines.values())
        self.synchronises = any(_SYNCHRONISES.search(line.text) for line in self.lines.values())
        self._programs: dict[Target, Program] = {}

    def precedes_exchange(self, address: int) -> bool:
        """Whether the next vector access of memory, soon after a load at this address, is a compare-and-swap."""
        if not self.synchronises or "_load" not in self.lines[address].text:
            return False
        for _ in range(_LONGEST_SETUP):
            if (line := self.lines.get(address := address + len(self.lines[address].encoding))) is None:
                break
            if _VECTOR_ACCESS.match(line.text):
                return "cmpswap" in line.text
        return False

    def program(self, target: Target) -> "Program":
        if target not in self._programs:
            self._programs[target] = Program(self, target)
        return self._programs[target]


@lru_cache(maxsize=16)
def read_listing(data: bytes) -> Listing:
    return Listing(data)


class Program:
    def __init__(self, listing: Listing, target: Target) -> None:
        self.target = target
        self.patterns = Patterns()
        self.listing = listing
        self._blocks: dict[tuple[int, Mode], Block] = {}
        self._wait_checkers: dict[tuple[bool, bool], WaitChecker] = {}

    def wait_checker(self, *, strict: bool, distances: bool) -> WaitChecker:
        checker = self._wait_checkers.get((strict, distances))
        if checker is None or len(checker) > _MOST_WAIT_STATES:
            checker = WaitChecker(self.target.generation, strict=strict, distances=distances)
            self._wait_checkers[strict, distances] = checker
        return checker

    def block(self, place: tuple[int, Mode]) -> Block:
        """The block at an address. Steps are made for one value of MODE, so a change of it ends a block."""
        if (block := self._blocks.get(place)) is None:
            block = self._blocks[place] = self._decode(*place)
        return block

    def _decode(self, address: int, mode: Mode) -> Block:
        listing = self.listing
        instructions: list[Instruction] = []
        steps = []
        while line := listing.lines.get(address):
            instruction = Instruction(line.text, address, line.encoding, self.target, mode)
            try:
                step = decode(instruction)
            except Trap as trap:
                trap.instruction = instruction
                raise
            if instruction.access:  # LLVM widens atomics, the load that starts a loop of them, and scalar loads
                is_atomic = instruction.access.kind == "atomic"
                instruction.widened = is_atomic or instruction.unit == "smem" or listing.precedes_exchange(address)
            instructions.append(instruction)
            if step:
                steps.append((compilable(instruction, step, decode), instruction))
            if instruction.waits and listing.copies_to_lds:
                instruction.flow = Flow("landed")
            address += len(line.encoding)
            if instruction.flow or address in listing.branch_targets:
                break
        if not instructions:
            raise Trap("bounds", f"execution is out of bounds: no instruction is at {address:#x}")
        return Block(instructions, steps, address)
