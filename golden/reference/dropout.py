"""Which weights dropout keeps, by Philox4x32-10 (Salmon et al., "Parallel random numbers: as easy as 1, 2, 3")."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

_MULTIPLIERS = np.uint64(0xD2511F53), np.uint64(0xCD9E8D57)
_KEY_STEPS = 0x9E3779B9, 0xBB67AE85
_WORD = 0xFFFFFFFF
_ROUNDS = 10
_KEYS_PER_COUNTER = 8


def philox(counter: Sequence[ArrayLike], key: tuple[int, int]) -> NDArray[np.uint32]:
    """The four words of output, along a new last axis, for four words of counter that broadcast together."""
    a, b, c, d = np.broadcast_arrays(*(np.asarray(word).astype(np.uint64) for word in counter))
    for round_ in range(_ROUNDS):
        low, high = (np.uint64((word + round_ * step) & _WORD) for word, step in zip(key, _KEY_STEPS, strict=True))
        first, second = a * _MULTIPLIERS[0], c * _MULTIPLIERS[1]
        a, b, c, d = (second >> 32) ^ b ^ low, second & _WORD, (first >> 32) ^ d ^ high, first & _WORD
    return np.stack([a, b, c, d], axis=-1).astype(np.uint32)


@dataclass(frozen=True)
class Dropout:
    probability: float
    seed: int

    @classmethod
    def of(cls, dropout: float, seed: ArrayLike | None) -> "Dropout":
        """`seed` is an integer, or an array of one whose 64 bits are read as unsigned."""
        if not 0 <= dropout < 1:
            raise ValueError(f"dropout must be at least 0 and below 1, not {dropout}")
        if dropout and seed is None:
            raise ValueError("dropout needs a seed")
        return cls(dropout, 0 if seed is None else int(np.asarray(seed).item()) % 2**64)

    def keeps(self, sequence: ArrayLike, head: ArrayLike, query: ArrayLike, keys: range) -> NDArray[np.bool_]:
        """The first three broadcast together and end in an axis of one, where the result has the keys."""
        first, skipped = divmod(keys.start, _KEYS_PER_COUNTER)
        groups = np.arange(first, (keys.stop + _KEYS_PER_COUNTER - 1) // _KEYS_PER_COUNTER)
        words = philox((groups, query, head, sequence), (self.seed & _WORD, self.seed >> 32))
        halves = words.astype("<u4").view("<u2").reshape(*words.shape[:-2], len(groups) * _KEYS_PER_COUNTER)
        return halves[..., skipped : skipped + len(keys)].astype(np.int32) >= round(self.probability * 65536)


def dropout_mask(shape: Sequence[int], dropout: float, seed: ArrayLike) -> NDArray[np.bool_]:
    """What `gfxforge.ops.dropout_mask` should give: [sequences, heads, queries, keys], true where a weight is kept."""
    sequences, heads, queries, keys = shape
    sequence, head, query, _ = np.ogrid[:sequences, :heads, :queries, :1]
    return Dropout.of(dropout, seed).keeps(sequence, head, query, range(keys))
