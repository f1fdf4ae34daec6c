"""The back end's name, and how it warns."""

import logging
from functools import cache

import torch

NAME = "gfxforge"


def warn_once(message: str) -> None:
    if not torch.compiler.is_compiling():  # logging would break the graph
        _warn(message)


@cache
def _warn(message: str) -> None:
    logging.getLogger("gfxforge").warning(message)
