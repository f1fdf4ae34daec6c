"""Orders the instructions around matrix products, and fences them so that LLVM keeps that order.

Left alone, LLVM reads operands from LDS either all at once or just as they are needed, and puts no vector work beside
the matrix unit's. This pass works on each stretch of IR that has no barrier, no store and no branch, but for short cold
ones. It reads a few registers ahead, and fills each matrix instruction's shadow with vector work. While a product waits
for its operand, it starts on a later one.
"""

import heapq
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from ...toolchain.integers import cdiv

FENCE = "call void @llvm.amdgcn.sched.barrier(i32 0)"
_PRIORITY = "call void @llvm.amdgcn.s.setprio(i16 {})"
_NAME = re.compile(r"%[a-z]+\d+")
_MATRIX = re.compile(r"@llvm\.amdgcn\.[mw][fm]ma\.")
_READ = re.compile(r"load [^,]*, ptr addrspace\(3\)|@llvm\.amdgcn\.ds\.(read|load)\.tr")
_GLOBAL = re.compile(r"load [^,]*, ptr addrspace\(1\)|^call .*\.lds")
_FREE = ("bitcast", "extractelement", "getelementptr", "insertelement", "shufflevector")
_ENDS_A_STRETCH = re.compile(
    r":$|^(br|fence|ret) |^call (?!.*\.lds)|^store (?!.* %slot\d+$)|= (phi|atomicrmw|cmpxchg|load volatile) "
)
_TRANSCENDENTAL = re.compile(r"@llvm\.amdgcn\.(exp2|log|rcp|rsq|sqrt)\(")
_VECTOR_TYPE = re.compile(r"<(\d+) x (\w+)>")
_BITS = {"i8": 8, "i16": 16, "half": 16, "bfloat": 16, "i64": 64}
_LOAD_SLOTS = 64  # for which the result of a load or of an exchange through LDS is not asked for
_LONG_RUN = 12  # slots of vector work alone, for which a wave gives up its priority


class Machine(NamedTuple):
    """Times are in slots, one of which issues a plain vector instruction."""

    shadow: int  # in which vector work may run beside one matrix instruction
    transcendental: int
    read_ahead: int  # registers of operands that may be on their way from LDS
    started_early: int  # registers of the products that may start before their turn
    sinks_products: bool  # whether LLVM would move a product past a branch, to where its result is used
    bound_by_memory: bool = False  # the loop waits for its prefetches however early they start


class _Kind(Enum):
    MATRIX = auto()
    OPERAND = auto()  # a read from LDS that a matrix instruction takes
    FREE = auto()  # it makes no instruction or only an address, and is placed with its first user
    PREFETCH = auto()  # a load or a copy from global memory, for which nothing here waits
    OTHER = auto()


@dataclass(eq=False, slots=True)
class _Node:
    position: int
    lines: Sequence[str]
    kind: _Kind
    slots: int = 0
    latency: int = 0  # beyond those
    registers: int = 0  # that a read fills, or that the first instruction of a product does
    inputs: list["_Node"] = field(default_factory=list)
    users: list["_Node"] = field(default_factory=list)
    missing: int = 0  # inputs that are not yet placed
    ready: int = 0  # when their results are there
    fed: bool = False  # whether vector work of this stretch comes before it
    emitted: bool = False


def scheduled(lines: Sequence[str], machine: Machine) -> Iterator[str]:
    stretch: list[Sequence[str]] = []
    at, has_matrix = 0, False
    while at < len(lines):
        line = lines[at]
        piece = _cold_branch(lines, at) if line.endswith("i32 1, i32 64}") else None
        if piece or not _ENDS_A_STRETCH.search(line):
            stretch.append(piece or (line,))
            has_matrix = has_matrix or bool(_MATRIX.search(line))
        else:
            yield from _ordered(stretch, machine) if has_matrix else (each for piece in stretch for each in piece)
            yield line
            stretch, has_matrix = [], False
        at += len(piece) if piece else 1
    assert not stretch, "a kernel ends with `ret`"


def _cold_branch(lines: Sequence[str], start: int) -> Sequence[str] | None:
    """A rare branch up to the label after it, if it only changes Variables. It moves as one instruction."""
    for at in range(start + 2, len(lines)):
        if _ENDS_A_STRETCH.search(lines[at]) or _MATRIX.search(lines[at]):
            after = _NAME.findall(lines[start])[-1]
            is_whole = lines[at] == f"br label {after}" and " = phi " not in lines[at + 2]
            return lines[start : at + 2] if is_whole else None
    return None


def _ordered(stretch: Sequence[Sequence[str]], machine: Machine) -> list[str]:
    """Puts the reads, the prefetches and the priorities among what `_Issue` orders."""
    nodes = _graph(stretch, machine)
    order = _Issue(nodes, machine).order()
    taken: set[_Node] = set()
    reads = [_operands(node, taken) for node in order if node.kind is _Kind.MATRIX]
    lines: list[str] = []
    done = asked = in_flight = 0  # matrix instructions; those whose operands are read; the registers of the rest
    is_urgent = False  # a wave at its products goes first, or another's vector work would keep them from issuing
    # All at once, prefetches would fill the memory queue and stall the wave. They must still arrive in time.
    prefetches = [node for node in nodes if node.kind is _Kind.PREFETCH and not node.missing]
    spread = len(reads) if machine.bound_by_memory else cdiv(len(reads), 2)
    for place, node in enumerate(order):
        if node.kind is _Kind.MATRIX:
            if not is_urgent and machine.shadow:
                lines.append(_PRIORITY.format(1))
            while asked < len(reads) and (asked <= done or in_flight + _size(reads[asked]) <= machine.read_ahead):
                in_flight, asked = in_flight + _size(reads[asked]), asked + 1
                for read in reads[asked - 1]:
                    _emit(read, lines)
            lines.append(FENCE)
            _emit(node, lines)
            if not any(user.kind is _Kind.MATRIX for user in node.users) and machine.sinks_products:
                name, _, _, result = node.lines[0].partition(" @")[0].split(maxsplit=3)
                lines.append(f'call void asm sideeffect "", "v"({result} {name})')  # or LLVM sinks it to its use
            lines.append(FENCE)
            due = cdiv((done + 1) * len(prefetches), spread)
            # The next one's address comes now, so that the load need not wait for it.
            addresses = [each for prefetch in prefetches[due : due + 1] for each in prefetch.inputs]
            for each in prefetches[:due] + addresses:
                _emit(each, lines)
            in_flight, done, is_urgent = in_flight - _size(reads[done]), done + 1, True
            if machine.shadow and (done == len(reads) or _run_after(order, place) > machine.shadow + _LONG_RUN):
                lines.append(_PRIORITY.format(0))
                is_urgent = False
        else:
            _emit(node, lines)
    for node in nodes:
        _emit(node, lines)
    return lines


def _size(reads: Sequence[_Node]) -> int:
    return sum(read.registers for read in reads)


def _run_after(order: Sequence[_Node], place: int) -> int:
    slots = 0
    for at in range(place + 1, len(order)):
        if order[at].kind is _Kind.MATRIX:
            break
        slots += order[at].slots
    return slots


def _emit(node: _Node, lines: list[str]) -> None:
    """With whatever it needs that is not there yet, so that no choice of order can break the program."""
    needed, pending = [], [node]
    while pending:
        if not (each := pending.pop()).emitted:
            each.emitted = True
            needed.append(each)
            pending += each.inputs
    lines += [line for each in sorted(needed, key=lambda each: each.position) for line in each.lines]


def _operands(matrix: _Node, taken: set[_Node]) -> list[_Node]:
    """Its reads, but for those that an earlier instruction has `taken`."""
    found, pending = [], list(matrix.inputs)
    while pending:
        node = pending.pop()
        if node.kind is _Kind.FREE and " = load " not in node.lines[0]:
            pending += node.inputs
        elif node.kind is _Kind.OPERAND and node not in taken:
            taken.add(node)
            found.append(node)
    return sorted(found, key=lambda node: node.position)


def _graph(stretch: Sequence[Sequence[str]], machine: Machine) -> list[_Node]:
    """A node follows those whose values it uses, and keeps its place among the accesses to a Variable."""
    nodes: list[_Node] = []
    writers: dict[str, _Node] = {}  # of values, of Variables' slots, and of the block's label
    readers: defaultdict[str, list[_Node]] = defaultdict(list)
    reads: list[_Node] = []
    for position, lines in enumerate(stretch):
        node, inputs = _node(position, lines, machine), list[_Node]()
        for line in lines:
            names = _NAME.findall(line)
            written = ["label"] if line[:3] == "br " else names[-1:] if line[:6] == "store " else names[:1]
            if line[:5] == "call ":  # a copy to LDS may be put off, since only a wait ends it
                written, inputs = [], [*inputs, *reads]
            elif _READ.search(line):
                reads.append(node)
            for name in [*names, *written]:
                if name in writers:
                    inputs.append(writers[name])
                readers[name].append(node)
            for name in written:
                inputs += readers.pop(name)
                writers[name] = node
        node.inputs = [each for each in dict.fromkeys(inputs) if each is not node]
        node.missing = len(node.inputs)
        for each in node.inputs:
            each.users.append(node)
        nodes.append(node)
    _classify(nodes)
    return nodes


def _classify(nodes: Sequence[_Node]) -> None:
    addresses: set[_Node] = set()
    for node in reversed(nodes):
        is_global = _GLOBAL.search(node.lines[0])
        if node.kind is _Kind.OTHER and node.registers and _only_feeds(node, _Kind.MATRIX):
            node.kind = _Kind.OPERAND
        elif is_global and _only_feeds(node, None):
            node.kind = _Kind.PREFETCH
        if node.kind is _Kind.OPERAND or is_global or node in addresses:
            addresses.update(node.inputs)
        if node in addresses and node.kind is _Kind.OTHER and not node.latency and len(node.lines) == 1:
            node.kind = _Kind.FREE
    for node in nodes:
        node.fed = any(each.kind is _Kind.OTHER or (each.kind is _Kind.FREE and each.fed) for each in node.inputs)


def _only_feeds(node: _Node, kind: _Kind | None) -> bool:
    return all(user.kind is kind or (user.kind is _Kind.FREE and _only_feeds(user, kind)) for user in node.users)


def _node(position: int, lines: Sequence[str], machine: Machine) -> _Node:
    line = lines[0]
    if len(lines) > 1:
        return _Node(position, lines, _Kind.OTHER, slots=2)
    if "%slot" in line or "addrspace(4)" in line or line.split(maxsplit=3)[2] in _FREE or ' asm ""' in line:
        return _Node(position, lines, _Kind.FREE)
    vector = _VECTOR_TYPE.search(line)
    registers = max(1, int(vector[1]) * _BITS.get(vector[2], 32) // 32) if vector else 1
    if _MATRIX.search(line):
        is_first = "splat" in line or "zeroinitializer" in line
        return _Node(position, lines, _Kind.MATRIX, registers=registers * is_first)
    if _READ.search(line):
        return _Node(position, lines, _Kind.OTHER, 1, _LOAD_SLOTS, registers)
    if " = load " in line or "@llvm.amdgcn.ds." in line:
        return _Node(position, lines, _Kind.OTHER, 1, _LOAD_SLOTS)
    if "fptrunc" in line:
        registers = 1
    return _Node(position, lines, _Kind.OTHER, machine.transcendental if _TRANSCENDENTAL.search(line) else registers)


class _Issue:
    """Issues one wave's instructions as a machine would that may run a little out of order."""

    def __init__(self, nodes: Sequence[_Node], machine: Machine) -> None:
        self._machine, self._time = machine, 0
        self._waiting = [node for node in nodes if node.kind is _Kind.MATRIX]
        self._early: list[_Node] = []  # issued before the first of those
        self._others: list[tuple[int, _Node]] = []  # whose inputs are issued
        self._order: list[_Node] = []
        for node in [node for node in nodes if not node.missing]:
            self._release(node)

    def order(self) -> list[_Node]:
        """Up to the last matrix instruction."""
        self._fill(0)
        while self._waiting:
            if matrix := self._next_matrix():
                self._waiting.remove(matrix)
                first = self._waiting[0].position if self._waiting else matrix.position
                self._early = [each for each in (*self._early, matrix) if each.position > first]
                self._order.append(matrix)
                end = self._time + self._machine.shadow
                # Its result comes during the next one.
                self._finish(matrix, end + 1 if self._machine.shadow else end)
                self._fill(end)
            else:
                self._issue(heapq.heappop(self._others)[1])
        return self._order

    def _next_matrix(self) -> _Node | None:
        room = self._machine.started_early - _size(self._early)
        for place, node in enumerate(self._waiting):
            if place and (not self._machine.shadow or node.registers > room):
                break
            if not node.missing:
                return node
        return None

    def _fill(self, end: int) -> None:
        """With what is ready, and comes before the next product that waits for vector work. Loads need no room."""
        furthest = max((each.position for each in self._early), default=-1)
        horizon = next((each.position for each in self._waiting if each.position > furthest and each.fed), 1 << 30)
        left = []
        while self._others and self._others[0][0] < horizon:
            entry = heapq.heappop(self._others)
            if entry[1].ready <= self._time and (self._time < end or entry[1].latency):
                self._issue(entry[1])
            else:
                left.append(entry)
        for entry in left:
            heapq.heappush(self._others, entry)
        self._time = max(self._time, end)

    def _issue(self, node: _Node) -> None:
        self._time += node.slots
        self._order.append(node)
        self._finish(node, self._time + node.latency)

    def _finish(self, node: _Node, ready: int) -> None:
        pending = [(node, ready)]
        while pending:
            node, ready = pending.pop()
            for user in node.users:
                user.missing, user.ready = user.missing - 1, max(user.ready, ready)
                if not user.missing and user.kind is _Kind.OTHER:
                    heapq.heappush(self._others, (user.position, user))
                elif not user.missing and user.kind is not _Kind.MATRIX:
                    pending.append((user, user.ready))

    def _release(self, node: _Node) -> None:
        if node.kind is _Kind.OTHER:
            heapq.heappush(self._others, (node.position, node))
        elif node.kind is not _Kind.MATRIX:
            self._finish(node, 0)
