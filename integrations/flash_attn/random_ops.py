"""Tells torch that flash-attn's two forward ops draw random numbers, which flash-attn itself leaves unsaid.

Otherwise a compiled checkpoint would compute them again with another dropout mask, and give wrong gradients.
"""

import sys
from collections.abc import Callable
from typing import Any

import torch

_INTERFACE = "flash_attn.flash_attn_interface"
_RANDOM = "flash_attn::_flash_attn_forward", "flash_attn::_flash_attn_varlen_forward"


def tag_random_ops() -> None:
    """flash-attn defines its ops just after it imports its back end. So `custom_op` is wrapped until the first one."""
    if _INTERFACE not in sys.modules or hasattr(sys.modules[_INTERFACE], "_flash_attn_forward"):
        return
    custom_op = torch.library.custom_op

    def tagging(name: str, *arguments: Any, **keywords: Any) -> Any:
        if name in _RANDOM:
            torch.library.custom_op = custom_op
        define = custom_op(name, *arguments, **keywords)
        return _tagged(define) if name in _RANDOM else define

    torch.library.custom_op = tagging


def _tagged(define: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def define_as_random(function: Any) -> Any:
        op = define(function)
        op._opoverload.tags.append(torch.Tag.nondeterministic_seeded)  # torch 2.6's `custom_op` takes no tags
        return op

    return define_as_random
