"""Which keys a query sees: the one mask of causal, windowed, padded and split attention."""

import math
from dataclasses import dataclass, replace

from ..compiler.language import I32, SCALAR, Record, Tile, column_index, full, i32, maximum, minimum, u32, where

# Lengths stay below this, so it serves as a window's missing bound, and sums of the two stay within 32 bits.
LONGEST = 1 << 29


class Window(Record):
    left: I32
    right: I32

    @staticmethod
    def of(left: int, right: int) -> dict[str, int]:
        """A negative bound is no bound."""
        return {"left": left if 0 <= left < LONGEST else LONGEST, "right": right if 0 <= right < LONGEST else LONGEST}


@dataclass(frozen=True, eq=False)
class Keys:
    """The keys from `first` to `last`, both included: scalars, or columns with a range for each row."""

    first: Tile
    last: Tile

    @classmethod
    def up_to(cls, count: Tile) -> "Keys":
        return cls(full(SCALAR, 0, i32), count - 1)

    def nothing_unless(self, condition: Tile) -> "Keys":
        return Keys(self.first, where(condition, self.last, -1))

    def meets(self, start: Tile, count: int) -> Tile:
        return (start <= self.last) & (start + count > self.first)

    def holds(self, start: Tile, count: int) -> Tile:
        return (start >= self.first) & (start + (count - 1) <= self.last)

    def hide_others(self, scores: Tile, start: Tile) -> Tile:
        """`scores` are those of the keys from `start` on."""
        past_first = column_index(scores.layout) + (start - self.first)  # unsigned, so one comparison checks both ends
        return where(past_first.to(u32) < maximum(self.last - self.first + 1, 0).to(u32), scores, -math.inf)


@dataclass(frozen=True, eq=False)
class Band:
    """Token `t` has its diagonal at key `t + offset`, and sees those keys of `within` that lie in its window."""

    offset: Tile
    window: Window
    within: Keys

    def seen_by(self, token: Tile) -> Keys:
        return self.seen_by_any(token, token)

    def seen_by_any(self, first_token: Tile, last_token: Tile) -> Keys:
        first = maximum(first_token + self.offset - self.window.left, self.within.first)
        return Keys(first, minimum(last_token + self.offset + self.window.right, self.within.last))

    def seen_by_all(self, first_token: Tile, last_token: Tile) -> Keys:
        return self.seen_by_any(last_token, first_token)

    def only(self, keys: Keys) -> "Band":
        return replace(self, within=keys)
