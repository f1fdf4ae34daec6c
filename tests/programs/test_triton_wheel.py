"""The wheel gives pytest `--gfx-arch`, when it is installed as docs/triton.md says."""

# needs: //packaging:sample_wheel runtime torch triton

import os
import shlex
import shutil
import subprocess
import sys
from importlib.metadata import distributions
from pathlib import Path

from tests.docs.pages import ROOT, snippets


def test_pytest_finds_the_installed_plugin(tmp_path):
    (sample,) = (ROOT / "packaging/sample_wheel").glob("*.whl")
    shutil.copyfile(sample, tmp_path / sample.name)
    site = tmp_path / "site"
    # The locked packages stand in for those that pip would download, and the checkout is left out.
    locked = [str(Path(folder).absolute()) for folder in sys.path if not Path(folder, "gfxforge").exists()]
    variables = os.environ | {"PYTHONPATH": os.pathsep.join([str(site), *locked]), "PIP_NO_INDEX": "1"}
    variables |= {"PIP_NO_DEPS": "1", "PIP_PREFIX": str(tmp_path / "prefix"), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": ""}

    def run(*words):
        streams = {"stdout": subprocess.PIPE, "text": True}
        return subprocess.run([sys.executable, "-m", *words], cwd=tmp_path, env=variables, check=True, **streams).stdout

    (block,) = snippets("triton_install")
    run(*shlex.split(block.text))
    site.symlink_to(next(tmp_path.glob("prefix/**/site-packages")))
    (installed,) = distributions(path=[str(site)])
    assert any(each.startswith("triton") and 'extra == "triton"' in each for each in installed.requires)

    (tmp_path / "test_card.py").write_text(
        "import torch\ndef test(): assert torch.cuda.get_device_capability() == (9, 4)"
    )
    assert "1 passed" in run("pytest", "-p", "no:hypothesispytest", "--gfx-arch", "gfx942")
