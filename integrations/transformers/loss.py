"""A causal language model's loss, a few rows at a time. Transformers' own holds three float32 copies of the logits."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, pad
from torch.utils.checkpoint import checkpoint

ROWS_AT_ONCE = 256


def chunked_loss(
    logits: Tensor,
    labels: Tensor,
    vocab_size: int,
    num_items_in_batch: Tensor | int | None = None,
    ignore_index: int = -100,
    shift_labels: Tensor | None = None,
    **_: object,
) -> Tensor:
    """For `model.loss_function`, with the arguments and the result of Transformers' `ForCausalLMLoss`.

    Like that, it is passed all of the model's keywords, and ignores the rest.
    """
    if shift_labels is None:
        shift_labels = pad(labels[..., 1:], (0, 1), value=ignore_index)
    targets = shift_labels.reshape(-1).to(logits.device)

    def summed(rows: Tensor, wanted: Tensor) -> Tensor:
        return cross_entropy(rows.float(), wanted, ignore_index=ignore_index, reduction="sum")

    chunks = zip(logits.reshape(-1, vocab_size).split(ROWS_AT_ONCE), targets.split(ROWS_AT_ONCE), strict=True)
    total = torch.stack([checkpoint(summed, *chunk, use_reentrant=False) for chunk in chunks]).sum()
    count = (targets != ignore_index).sum() if num_items_in_batch is None else num_items_in_batch
    return total / (count.to(total.device) if isinstance(count, Tensor) else count)
