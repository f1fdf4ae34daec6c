"""Importing this registers `attn_implementation="gfxforge"` with Transformers."""

from transformers import AttentionInterface
from transformers.masking_utils import AttentionMaskInterface

from .. import report
from .attention import attention_forward
from .batching import admit_us
from .loading import UnsupportedModelError, check_models_as_they_load
from .masks import make_mask
from .messages import NAME

__all__ = ["NAME", "UnsupportedModelError", "attention_forward"]

AttentionInterface.register(NAME, attention_forward)
# Without a mask function, Transformers would pass no mask at all, and padding would be attended to.
AttentionMaskInterface.register(NAME, make_mask)
check_models_as_they_load()
admit_us()
report.start()
