"""Counter-based random numbers: each is a function of its place, so any kernel can draw it again."""

from collections.abc import Sequence

from ..ir.dtypes import u32, u64
from ..ir.errors import KernelError
from .tiles import Tile, require_type

# From Salmon et al., "Parallel random numbers: as easy as 1, 2, 3" (SC11).
_MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
_KEY_STEPS = 0x9E3779B9, 0xBB67AE85
_ROUNDS = 10


def philox(counter: Sequence[Tile], key: Sequence[Tile]) -> tuple[Tile, Tile, Tile, Tile]:
    """Philox4x32-10: four random u32 for each counter of four u32 and key of two."""
    if (len(counter), len(key)) != (4, 2):
        raise KernelError(f"`philox` takes a counter of 4 words and a key of 2, not {len(counter)} and {len(key)}")
    for word in (*counter, *key):
        require_type(word, u32, "a word of `philox`'s counter or key")
    a, b, c, d = counter
    for _ in range(_ROUNDS):
        first, second = a.to(u64) * _MULTIPLIERS[0], c.to(u64) * _MULTIPLIERS[1]
        a, c = (second >> 32).to(u32) ^ b ^ key[0], (first >> 32).to(u32) ^ d ^ key[1]
        b, d = second.to(u32), first.to(u32)
        key = [word + step for word, step in zip(key, _KEY_STEPS, strict=True)]
    return a, b, c, d
