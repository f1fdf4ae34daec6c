"""Pads the rows of an LDS tile so that the lanes which are served together fall in different banks."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache
from typing import NamedTuple

from ...hardware.arch import Arch
from ...hardware.lds import phases
from ...toolchain.integers import round_up

_ALIGNMENT = 16
_BEAM = 24  # paddings of the earlier bits that the search keeps


class Access(NamedTuple):
    moves: tuple[tuple[int, int], ...]  # for each lane bit, the rows and the bytes along a row by which it moves
    width: int  # bytes a lane
    store: bool = False


class _Served(NamedTuple):
    """The lanes that one cycle serves, as rows and bytes along them. Groups that look alike are given once."""

    groups: frozenset[frozenset[tuple[int, int]]]
    word: int  # bytes that two lanes may share, or that one takes
    bank_bytes: int

    def cycles(self, strides: dict[int, int]) -> int:
        """Of the worst group, counting only lanes whose rows differ in the bits that have a stride."""
        known = sum(1 << bit for bit in strides)
        worst = 1
        for group in self.groups:
            words = {
                (row & ~known, (along + sum(by for bit, by in strides.items() if row >> bit & 1)) // self.word)
                for row, along in group
            }
            worst = max(worst, *Counter((rest, at * self.word % self.bank_bytes) for rest, at in words).values())
        return worst


@cache
def row_strides(
    rows: int, row_bytes: int, accesses: tuple[Access, ...], arch: Arch, dense: tuple[int, ...] = ()
) -> tuple[int, ...]:
    """The bytes by which each bit of a row's number moves its address.

    Where not all accesses can be free of conflicts, the earlier ones are. Rows that differ only in the `dense` bits
    lie end to end.
    """
    served, bits = [_served(access, arch) for access in accesses], range((rows - 1).bit_length())
    row_bytes = round_up(row_bytes, _ALIGNMENT)
    best: list[dict[int, int]] = [{}]
    for bit in [*dense, *(bit for bit in bits if bit not in dense)]:
        concerned = [each.bank_bytes for each in served if _moves_within_a_group(each, bit) and bit not in dense]
        best = [
            strides | {bit: stride}
            for strides in best
            for stride in _padded(row_bytes + sum(strides.values()), max(concerned, default=_ALIGNMENT))
        ]
        if concerned:
            best.sort(key=lambda strides: (*(each.cycles(strides) for each in served), sum(strides.values())))
            del best[_BEAM:]
    return tuple(best[0][bit] for bit in bits)


def _padded(extent: int, bank_bytes: int) -> Iterable[int]:
    """For each power of two, the least stride that is an odd multiple of it. Others seldom do better."""
    strides = reversed(range(extent, extent + bank_bytes, _ALIGNMENT))
    return {math.gcd(stride, bank_bytes): stride for stride in strides}.values()


def _moves_within_a_group(served: _Served, bit: int) -> bool:
    return any(row >> bit & 1 for group in served.groups for row, _ in group)


def _served(access: Access, arch: Arch) -> _Served:
    banks, lanes = phases(arch, arch.wave_size, access.width, store=access.store)
    groups = set()
    for group in lanes:
        places = [_place(lane, access.moves) for lane in group]
        common, least = -1, min(along for _, along in places)
        for row, _ in places:
            common &= row
        groups.add(frozenset((row & ~common, along - least) for row, along in places))
    return _Served(frozenset(groups), max(access.width, 4), 4 * banks)


def _place(lane: int, moves: Sequence[tuple[int, int]]) -> tuple[int, int]:
    taken = [move for bit, move in enumerate(moves) if lane >> bit & 1]
    return sum(down for down, _ in taken), sum(along for _, along in taken)
