"""What a Transformers mask means, as a diagonal, a window, lengths and offsets. It takes no S×S tensor to find out."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from .functions import UNBOUNDED, Kept


class Pattern(NamedTuple):
    """Each field is an argument of `attention`, or of `varlen_attention` if there are `starts`."""

    window: tuple[int, int] = (UNBOUNDED, UNBOUNDED)  # a causal mask is a right bound of 0
    diagonal: str = "top_left"
    kv_lens: Tensor | None = None  # they end at right padding, or at a static cache's empty slots
    starts: Tensor | None = None  # of sequences that lie end to end in the flattened batch; left padding is one too
    flags: Tensor | None = None  # [batch, 1, 1, keys], for padding that neither of those can express
    blind: Tensor | None = None  # [batch, 1, queries, 1]: the rows that see no key

    def to(self, device: torch.device) -> "Pattern":
        return Pattern(self.window, self.diagonal, *(None if each is None else each.to(device) for each in self[2:]))


def _may_read(tensor: Tensor) -> bool:
    """Whether the host may wait for its values. It then does so once for a whole forward pass."""
    return not (torch.compiler.is_compiling() or (tensor.is_cuda and torch.cuda.is_current_stream_capturing()))


def pattern_of(
    kept: Kept,
    shape: tuple[int, int, int],
    q_offset: int | Tensor,
    kv_offset: int,
    padding: Tensor | None,
) -> Pattern | None:
    """`shape` is the batch, the queries and the keys. None if only a dense mask can say it."""
    batch, queries, keys = shape
    if isinstance(kv_offset, Tensor):
        return None
    # The first query's diagonal. A static cache gives a tensor, so that a compiled step serves every position.
    shift, window = q_offset - kv_offset, (kept.left, kept.right)
    if kept.sequence_ids is not None or kept.positions is not None:
        is_whole = padding is None and queries == keys and not isinstance(shift, Tensor) and shift == kv_offset == 0
        return _packed(kept, shape) if is_whole else None
    if (pattern := _aligned(window, shift, shape)) is None:
        return None
    if padding is None:
        return pattern
    flags = pad(padding.bool(), (0, max(kv_offset + keys - padding.shape[-1], 0)))[:, kv_offset : kv_offset + keys]
    return _padded(pattern, flags.expand(batch, -1), shift, queries)


def _aligned(window: tuple[int, int], shift: int | Tensor, shape: tuple[int, int, int]) -> Pattern | None:
    batch, queries, keys = shape
    if window == (UNBOUNDED, UNBOUNDED):
        return Pattern()
    if isinstance(shift, Tensor):
        if window[1] != 0 or shift.numel() != 1 or (_may_read(shift) and not 0 <= int(shift) <= keys - queries):
            return None
        return Pattern(window, "bottom_right", (shift + queries).reshape(1).expand(batch))
    if shift == keys - queries:
        return Pattern(window, "bottom_right" if shift else "top_left")
    if shift == 0 and keys > queries:
        return Pattern(window)
    if window[1] == 0 and 0 < shift < keys - queries:
        return Pattern(window, "bottom_right", torch.full((batch,), shift + queries))
    return None


def _packed(kept: Kept, shape: tuple[int, int, int]) -> Pattern | None:
    ids, (batch, tokens, _) = kept.sequence_ids, shape
    if ids is None or ids.shape != (batch, tokens):
        return None
    rises, stays = ids[:, 1:] > ids[:, :-1], ids[:, 1:] == ids[:, :-1]
    if _may_read(ids):  # else they must be Transformers' own, which are like this
        positions = torch.arange(tokens, device=ids.device) if kept.positions is None else kept.positions
        if not (rises | (stays & (positions.diff() == 1))).all() & (positions >= 0).all():
            return None
    is_first = pad(pad(~stays, (1, 0), value=True).flatten(), (0, 1), value=True)
    return Pattern((kept.left, kept.right), starts=is_first.nonzero().flatten())


def _padded(pattern: Pattern, flags: Tensor, shift: int | Tensor, queries: int) -> Pattern:
    (batch, keys), (left, right) = flags.shape, pattern.window
    key, diagonal = torch.arange(keys, device=flags.device), torch.arange(queries, device=flags.device) + shift
    first = (diagonal - left).clamp(0, keys) if left != UNBOUNDED else torch.zeros_like(diagonal)
    stop = (diagonal + right + 1).clamp(0, keys) if right != UNBOUNDED else torch.full_like(diagonal, keys)
    before = pad(flags.cumsum(-1), (1, 0))
    blind = (before[:, stop] == before[:, first])[:, None, :, None]
    general = pattern._replace(flags=flags[:, None, None], blind=blind)
    if not _may_read(flags):
        return general

    reached, counts = stop[-1], before[:, stop[-1:]]  # no query sees the keys from `reached` on
    shapes = key < reached, key < counts, (key >= reached - counts) & (key < reached)
    facts = [((flags & (key < reached)) == each).all() for each in shapes] + [diagonal[0] == 0, blind.any()]
    unpadded, on_the_right, on_the_left, is_prefill, any_blind = torch.stack(facts).tolist()
    rows = blind if any_blind else None
    if unpadded:
        return pattern._replace(blind=rows)
    if on_the_right and (is_prefill or pattern.window == (UNBOUNDED, UNBOUNDED)):
        return Pattern(pattern.window, kv_lens=counts.flatten(), blind=rows)
    if on_the_left and is_prefill and right == 0:
        ends = torch.arange(1, batch + 1, device=flags.device)[:, None] * queries
        starts = pad(torch.cat([ends - counts, ends], 1).flatten(), (1, 0))
        kv_lens = pad(counts, (1, 0)).flatten()  # none for the padding, which then costs nothing
        return Pattern(pattern.window, kv_lens=kv_lens, starts=starts, blind=rows)
    return general._replace(blind=rows)
