"""gfxforge in a clean environment beside the numba that vLLM pins: as a wheel, and from a git URL.

The wheel is the sample one, unless GFXFORGE_WHEEL names another.
"""

# needs: //packaging:sample_wheel //packaging:sample_gfx90a network sources toolchain

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.docs.pages import ROOT, snippets

NUMBA = "numba==0.65.0"
ARCHS = ["gfx906", "gfx90a", "gfx1151"]  # the dot product, MFMA and WMMA
OFFLINE = """
import sys

def refuse(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "subprocess.Popen", "os.exec", "os.posix_spawn"):
        raise SystemExit(f"{event}: {arguments}")

sys.addaudithook(refuse)

import numba, numpy as np
from gfxforge.golden.cases import PagedCase
from gfxforge.compiler.language import f16
from gfxforge.ops import attention, attention_backward

q, k, v = np.random.default_rng(0).standard_normal((3, 1, 2, 40, 64)).astype(np.float16)
weights = np.exp(q.astype(float) @ k.astype(float).mT / 8)
weights /= weights.sum(-1, keepdims=True)
for arch in sys.argv[1:]:
    device = f"emulator:{arch}"
    out, lse = attention(q, k, v, return_lse=True, device=device)
    np.testing.assert_allclose(out, weights @ v, atol=2e-3)
    np.testing.assert_allclose(attention_backward(q, q, k, v, out, lse, device=device)[2], weights.mT @ q, atol=4e-3)
    assert PagedCase.of(f16, [1, 1], [20, 37], heads=4, kv_heads=2, head_dim=64).run(device).error < 2e-3
print(numba.njit(lambda x: x + 1)(1), sys.modules["llvmlite"].__version__)
"""


class Environment:
    def __init__(self, folder):
        self.folder, self.cache = folder, folder / "cache"
        own = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "GFXFORGE_"))}
        self.variables = own | {
            "PATH": f"{folder / 'venv/bin'}:{os.environ['GFXFORGE_TEST_UV']}/bin:{os.environ['PATH']}",
            "HOME": str(folder),
            "GFXFORGE_CACHE": str(self.cache),
            "UV_CACHE_DIR": str(folder.parent / "uv"),
            "UV_NATIVE_TLS": "1",
            "VIRTUAL_ENV": str(folder / "venv"),
        }
        self.run("uv", "venv", "--python", Path(sys.executable).resolve(), "venv")

    def run(self, *command, **variables):
        streams = {"stdout": subprocess.PIPE, "text": True}
        return subprocess.run(command, cwd=self.folder, env=self.variables | variables, check=True, **streams).stdout


@pytest.fixture
def clean(tmp_path):
    return Environment(tmp_path)


def test_the_wheel_runs_three_families_with_no_network_and_no_toolchain(clean):
    (sample,) = (ROOT / "packaging/sample_wheel").glob("*.whl")
    wheel = shutil.copyfile(os.environ.get("GFXFORGE_WHEEL", sample), clean.folder / sample.name)
    clean.run("uv", "pip", "install", NUMBA, wheel)  # far quicker than pip, for all but gfxforge itself
    clean.run("uv", "pip", "uninstall", "gfxforge")
    (block,) = snippets("wheel")
    assert "Programs: none found" in clean.run("bash", "-ec", block.text, PIP_NO_INDEX="1")

    assert clean.run("python", "-c", OFFLINE, *ARCHS).split() == ["2", "0.47.0"]
    assert not clean.cache.exists()


def test_from_a_git_url_it_compiles_the_released_bytes_and_verifies_them(clean):
    checkout = clean.folder / "checkout"
    shutil.copytree(ROOT, checkout, ignore=shutil.ignore_patterns("tests", "sample_*", "__pycache__"))
    git = ["git", "-C", checkout, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for command in (["init"], ["add", "."], ["commit", "--message", "Copy"]):
        clean.run(*git, *command)
    clean.run("uv", "pip", "install", NUMBA, f"git+{checkout.as_uri()}")

    name, tools = "attention_mfma_f16_d64", {"GFXFORGE_LLVM": os.environ["GFXFORGE_LLVM"]}
    assert "1 passed" in clean.run("gfxforge", "verify", "--arch", "gfx90a", "--kernel", "gemm_mfma_f16", **tools)
    (library,) = clean.cache.glob("llvmlite-*/llvmlite/binding/libllvmlite.so")
    library.write_bytes(b"")  # it is installed again
    clean.run("gfxforge", "build", name, "--arch", "gfx90a", "-o", "built.hsaco", **tools)
    with zipfile.ZipFile(ROOT / "packaging/sample_gfx90a.zip") as release:
        assert (clean.folder / "built.hsaco").read_bytes() == release.read(f"{name}.hsaco")
    assert clean.run("python", "-c", "import llvmlite; print(llvmlite.__version__)").strip() == "0.47.0"
