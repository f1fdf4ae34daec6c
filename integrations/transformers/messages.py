"""The back end's name, and how it warns."""

import logging
from functools import cache

NAME = "gfxforge"


@cache
def warn_once(message: str) -> None:
    logging.getLogger("gfxforge").warning(message)
