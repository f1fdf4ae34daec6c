"""The back end's name, and how it warns and counts."""

import logging
from functools import cache

import torch

from .. import report

NAME = "gfxforge"
_CALLER = "Transformers"


def warn_once(message: str) -> None:
    if not torch.compiler.is_compiling():  # logging would break the graph
        _warn(message)


def count_served() -> None:
    if not torch.compiler.is_compiling():
        report.served(_CALLER)


def hand_back(missing: str) -> None:
    if not torch.compiler.is_compiling():
        report.handed_back(_CALLER, f"there is no kernel for {missing}")
        _warn(f'attn_implementation="{NAME}" has no kernel for {missing}, so torch computes that attention')


@cache
def _warn(message: str) -> None:
    logging.getLogger("gfxforge").warning(message)
