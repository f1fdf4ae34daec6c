"""Finds the instructions that steer a kernel's control flow or form its addresses. The others only compute results."""

import re
from collections.abc import Iterator

from .decode.instruction import Instruction, register_bits
from .decode.target import Mode
from .faults import Trap
from .program import Block, Program
from .state.registers import EXEC, SCALARS, SCC

_EXEC, _SCC = register_bits(False, EXEC, 2), register_bits(False, SCC, 1)
# Each space of memory stands as one more register, above the real ones.
_SPACES = {name: 1 << SCALARS + 4096 + k for k, name in enumerate(("global", "lds", "scratch"))}
_SPACES |= {"flat": sum(_SPACES.values()), "buffer": _SPACES["global"] | _SPACES["scratch"]}
_VECTORS = _SPACES["global"] - (1 << SCALARS)
_ARITHMETIC = re.compile(r"v_(mfma|wmma|(dual_)?dot)")
_MAKES_FLOATS = re.compile(r"v_cvt_(pk\w*?_)?b?f|v_(?!cvt|cmp|frexp_exp)\w+_b?f(16|32|64)")
_FMA = re.compile(r"v_\w*fmac_f|v_fma_(mix_)?f32")  # Vega has no `v_fmac_f32`
_MATRIX_OF_FMAS = 32  # in one block
_TO_INTEGER = re.compile(r"[sv]_cvt_\w*[iu]\d+_f|(v_cmpx|s_cmp)_\w+_f\d\d")  # or to flags that cannot be guessed
_FLOAT_COMPARE = re.compile(r"v_cmp_\w+_f\d\d")
_INDEXES_REGISTERS = re.compile(r"[sv]_movrel|s_set_gpr_idx")


class Slice:
    """Sets of instructions are given by their addresses."""

    def __init__(self, blocks: dict[int, Block], entry: int) -> None:
        self._blocks = blocks
        self._replaced = _replaced_registers(blocks, entry)
        self._computed = _computed_floats(blocks, self._replaced)
        every = (i for block in blocks.values() for i in block.instructions)
        self._compares = {i.address for i in every if i.address in self._computed and _FLOAT_COMPARE.match(i.name)}
        self._found: dict[frozenset[int], set[int]] = {}
        # Needed comparisons of computed floats, such as a softmax's test for overflow. What they compare is not needed.
        self.guesses = self._compares & self.needed(frozenset())

    def needed(self, unwatched: frozenset[int]) -> set[int]:
        """For every branch, and for the accesses of all blocks but those that start at `unwatched`."""
        if unwatched not in self._found:
            self._found[unwatched] = _needed(self._blocks, self._replaced, self._computed, self._compares, unwatched)
        return self._found[unwatched]


def control_slice(program: Program, entry: tuple[int, Mode]) -> Slice | None:
    """None if the kernel jumps or indexes registers by a value, so that every instruction may matter."""
    blocks = _reachable(program, entry)
    every = (instruction for block in blocks.values() for instruction in block.instructions)
    if any((i.flow and i.flow.kind == "jump") or _INDEXES_REGISTERS.match(i.name) for i in every):
        return None
    return Slice(blocks, entry[0])


def _successors(block: Block) -> Iterator[int]:
    flow = block.flow
    if flow and flow.kind == "branch":
        yield flow.target
    if not flow or (flow.kind not in ("end", "jump") and (flow.kind != "branch" or flow.read)):
        yield block.end


def _reachable(program: Program, entry: tuple[int, Mode]) -> dict[int, Block]:
    """By address. MODE does not change which registers an instruction uses."""
    blocks, waiting = {}, [entry[0]]
    while waiting:
        if (address := waiting.pop()) not in blocks:
            try:
                blocks[address] = program.block((address, entry[1]))
            except Trap:  # it is reported if a wave gets there
                continue
            waiting += _successors(blocks[address])
    return dict(sorted(blocks.items()))


def _replaced_registers(blocks: dict[int, Block], entry: int) -> dict[int, int]:
    """The registers whose old values each instruction ends: not vector ones, where only some lanes are written."""
    replaced: dict[int, int] = {}
    at_start, waiting = {entry: _EXEC}, {entry} & blocks.keys()
    while waiting:
        waiting.remove(address := min(waiting))
        full = at_start[address]  # the scalar registers that hold the mask of all lanes
        for i in blocks[address].instructions:
            partial = _EXEC & ~full or _keeps_some(i)
            replaced[i.address] = i.writes & ~_VECTORS if partial else i.writes
            full = full | i.writes & ~_SCC if _writes_all_lanes(i, full) else full & ~i.writes
        for successor in _successors(blocks[address]):
            if successor in blocks and (successor not in at_start or at_start[successor] & ~full):
                at_start[successor] = at_start.get(successor, full) & full
                waiting.add(successor)
    return replaced


def _keeps_some(i: Instruction) -> bool:
    """Whether it leaves some active lanes, or some bytes, of its destination as they were."""
    skips_lanes = i.lane_map is not None and "row_mask:0xf bank_mask:0xf bound_ctrl" not in i.text
    return skips_lanes or i.name == "v_writelane_b32" or "PRESERVE" in i.text


def _writes_all_lanes(i: Instruction, full: int) -> bool:
    if i.name.startswith("s_mov_b"):
        return not i.reads & ~full if i.reads else i.operands[1] == "-1"
    # Compilers end a condition so. If an outer one still holds, the branch around it keeps the old values live.
    return i.name.startswith("s_or_b") and bool(i.writes & _EXEC)


def _computed_floats(blocks: dict[int, Block], replaced: dict[int, int]) -> set[int]:
    """The instructions that multiply matrices, or whose data may come from it."""
    found: set[int] = set()
    for block in blocks.values():
        found.update(i.address for i in block.instructions if _ARITHMETIC.match(i.name))
        if len(products := [i.address for i in block.instructions if _FMA.match(i.name)]) >= _MATRIX_OF_FMAS:
            found.update(products)
    at_start = dict.fromkeys(blocks, 0)
    waiting = set(blocks)
    while waiting:
        waiting.remove(address := min(waiting))
        holding = at_start[address]
        for i in blocks[address].instructions:
            loads, stores = _memory(i)
            if i.address in found or holding & (i.reads & ~i.address_reads | loads):
                found.add(i.address)
                holding |= i.writes & _VECTORS | stores & ~_SPACES["global"]
            else:
                holding &= ~replaced[i.address]
        for successor in _successors(blocks[address]):
            if successor in blocks and holding & ~at_start[successor]:
                at_start[successor] |= holding
                waiting.add(successor)
    return found


def _needed(
    blocks: dict[int, Block], replaced: dict[int, int], computed: set[int], guesses: set[int], unwatched: frozenset[int]
) -> set[int]:
    """Liveness, backwards from every branch, address and write of EXEC.

    A computed float counts only on its way to a conversion to an integer. Anywhere else it is taken for what was left
    in a register whose value does not matter, such as the upper half of a 64-bit operand.
    """
    needed: set[int] = set()
    predecessors: dict[int, list[int]] = {address: [] for address in blocks}
    for address, block in blocks.items():
        for successor in _successors(block):
            predecessors.get(successor, []).append(address)
    at_end = dict.fromkeys(blocks, (0, 0))  # the live registers, and those of them that will be converted
    waiting = set(blocks)
    while waiting:
        waiting.remove(address := max(waiting))
        live, converted = at_end[address]
        for i in reversed(blocks[address].instructions):
            loads, stores = _memory(i)
            results, kept = i.writes | stores, ~replaced[i.address]
            wanted = converted if i.address in computed and _makes_floats(i.text) else live
            reads = 0
            if i.flow or results & (wanted | _EXEC):
                needed.add(i.address)
                reads = 0 if i.address in guesses else i.reads | loads
            converted = converted & kept | (reads if results & converted or _TO_INTEGER.match(i.name) else 0)
            live = live & kept | reads | (0 if address in unwatched else i.address_reads)
        for predecessor in predecessors[address]:
            if (merged := (live | at_end[predecessor][0], converted | at_end[predecessor][1])) != at_end[predecessor]:
                at_end[predecessor] = merged
                waiting.add(predecessor)
    return needed


def _makes_floats(text: str) -> bool:
    return all(map(_MAKES_FLOATS.match, text.split(" :: ")))


def _memory(i: Instruction) -> tuple[int, int]:
    """The spaces that it reads and writes. A scalar load does not see the kernel's own stores."""
    if i.access is None or i.unit == "smem":
        return 0, 0
    space = _SPACES[i.access.space]
    if "copy" in i.queues:
        return space, _SPACES["lds"]
    if "copy_out" in i.queues:
        return _SPACES["lds"], space
    return (0 if i.access.kind == "store" else space), (0 if i.access.kind == "load" else space)
