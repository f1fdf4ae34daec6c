"""The config.json of well-known models, cut down to their sizes."""

import json
from pathlib import Path

DATA = Path(__file__).with_name("data")
MODELS = json.loads((DATA / "models.json").read_text())
