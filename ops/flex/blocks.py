"""A BlockMask's lists as a grid of block states. It is all done on the mask's device, and nothing is read back."""

from collections.abc import Hashable
from typing import NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.nn.attention.flex_attention import BlockMask

from ...toolchain.integers import cdiv
from ..mods import BlockGrid
from .expression import INDEX_LIMIT

_FULL, _PARTIAL = 1, 2
_ANY_LENGTH = 1 << 30  # the block size of PyTorch's mask that hides nothing, whose lengths mean nothing

_Lists = dict[int, tuple[Tensor, Tensor]]  # for each state, every row's count of blocks and their columns


class _Converted(NamedTuple):
    key: Hashable
    lists: _Lists  # kept alive, since the key holds their ids
    grid: BlockGrid


_CONVERTED: WeakKeyDictionary[BlockMask, _Converted] = WeakKeyDictionary()


def block_grid(mask: BlockMask, query: Tensor, key: Tensor) -> BlockGrid:
    shape = (*query.shape[:3], key.shape[2])
    size = (mask.BLOCK_SIZE,) * 2 if isinstance(mask.BLOCK_SIZE, int) else tuple(mask.BLOCK_SIZE)
    if size != (_ANY_LENGTH, _ANY_LENGTH) and tuple(mask.seq_lengths) != shape[2:]:
        raise ValueError(
            f"block_mask was created for the lengths {tuple(mask.seq_lengths)}, and query and key have {shape[2:]}; "
            "create a new one, or crop a larger one with block_mask._adjust(q_len, kv_len)"
        )
    lists = {_PARTIAL: (mask.kv_num_blocks, mask.kv_indices)}
    if mask.full_kv_num_blocks is not None and mask.full_kv_indices is not None:
        lists[_FULL] = mask.full_kv_num_blocks, mask.full_kv_indices
    tensors, device = [each for pair in lists.values() for each in pair], query.device
    for each in tensors:
        if each.device != device:
            raise ValueError(f"block_mask is on {each.device}, and query is on {device}")
    # An inference tensor does not count its changes. A graph must hold the conversion, to see the lists at each replay.
    if any(map(Tensor.is_inference, tensors)) or (query.is_cuda and torch.cuda.is_current_stream_capturing()):
        return _convert(lists, size, shape)
    stream = torch._C._cuda_getCurrentRawStream(device.index) if query.is_cuda else None
    version = shape, size, stream, *((id(each), each._version, each.data_ptr()) for each in tensors)
    if (converted := _CONVERTED.get(mask)) is None or converted.key != version:
        with torch.inference_mode(False):  # a later call may save it for the backward pass
            converted = _CONVERTED[mask] = _Converted(version, lists, _convert(lists, size, shape))
    return converted.grid


def _convert(lists: _Lists, size: tuple[int, ...], shape: tuple[int, ...]) -> BlockGrid:
    if len(size) != 2 or not all(isinstance(each, int) and each > 0 for each in size):
        raise ValueError(f"block_mask's BLOCK_SIZE must be two positive integers, not {size}")
    rows, columns = (cdiv(length, block) for length, block in zip(shape[2:], size, strict=True))
    places = {state: _places(*pair, (*shape[:2], rows), columns) for state, pair in lists.items()}
    outer = [max(sizes) for sizes in zip(*(each.shape[:3] for each in places.values()), strict=True)]
    states = torch.zeros((*outer, columns + 1), dtype=torch.uint8, device=places[_PARTIAL].device)
    for state, each in places.items():
        states.scatter_(3, each.expand(*outer, -1), state)
    return BlockGrid(states[..., :columns], (min(size[0], INDEX_LIMIT), min(size[1], INDEX_LIMIT)))


def _places(counts: Tensor, indices: Tensor, outer: tuple[int, ...], columns: int) -> Tensor:
    """The column of each entry, as [batch, head, row, entry]. One that names no block goes to a spare last column."""
    if not 2 <= indices.ndim <= 4 or counts.shape != indices.shape[:-1]:
        raise ValueError(
            f"block_mask's counts of shape {tuple(counts.shape)} do not fit its indices of shape {tuple(indices.shape)}"
        )
    if counts.is_floating_point() or indices.is_floating_point():
        raise ValueError(f"block_mask's lists must hold integers, not {counts.dtype} and {indices.dtype}")
    (batch, heads, rows), have = outer, (1, 1, *counts.shape)[-3:]
    if (have[0] != 1 and have[0] < batch) or have[1] not in (1, heads) or have[2] < rows:
        raise ValueError(f"block_mask has lists for [batch, head, row of blocks] = {have}, and the call needs {outer}")
    counts, indices = (each.reshape(*have, each.shape[-1])[:batch, :, :rows] for each in (counts[..., None], indices))
    listed = torch.arange(indices.shape[3], device=indices.device) < counts
    return torch.where(listed & (indices >= 0), indices.long().clamp(max=columns), columns)
