"""The config.json of well-known models, cut down to their sizes, and a way to hide Transformers."""

import json
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

DATA = Path(__file__).with_name("data")
MODELS = json.loads((DATA / "models.json").read_text())


@contextmanager
def no_transformers():
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "transformers", None)
        yield
