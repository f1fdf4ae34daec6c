"""`gfxforge/__init__.py` for another module's py_binary, whose launcher does not point it at the locked tools."""

import os
from pathlib import Path

# Each folder in the runfiles' _env/ sets the variable of its name: see env_directory.
for _folder in Path(__file__).absolute().parents[2].glob("_env/*"):
    os.environ.setdefault(_folder.name, str(_folder))
