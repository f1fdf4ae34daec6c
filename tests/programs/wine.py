"""A Windows machine under Wine, with conda-forge's Python, PyPI's Windows wheels and a wheel of gfxforge.

Everything is installed from locks, with no root. Every folder that gfxforge meets has a space and non-ASCII letters.
"""

# needs: network sources toolchain

import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

from gfxforge.toolchain import conda
from gfxforge.toolchain.locked_llvmlite import LLVMLITE
from gfxforge.toolchain.zig import ZIG
from tests.docs.pages import ROOT
from tests.runtime.mock_library import link
from tools.bootstrap import debian
from tools.bootstrap.host import cache_dir, cache_path, filled_once

USER = "Zoë Иванова"  # no Windows code page has all of these letters
_WINE_LOCK = ROOT / "third_party/debian/wine.lock"
_PYTHON_LOCK = ROOT / "third_party/conda/windows.lock"
_WHEELS_LOCK = ROOT / "third_party/wheels/windows.txt"


class Windows:
    def __init__(self, folder):
        self._wine = filled_once(cache_path(_WINE_LOCK), lambda root: debian.unpack_locked(_WINE_LOCK, root)) / "usr"
        self.drive = folder / "wine/drive_c"
        self.home = self.drive / "users" / USER
        self.python = self.drive / "Program Files/Python 日本"
        self.site = self.python / "Lib/site-packages"
        self.system32 = self.drive / "windows/system32"
        self.variables = {
            "HOME": str(folder),
            "LANG": "C.UTF-8",
            "LD_LIBRARY_PATH": str(self._wine / "lib/x86_64-linux-gnu"),
            "OPENBLAS_NUM_THREADS": "1",
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
            "PIP_NO_INDEX": "1",
            "USER": USER,
            "WINEDEBUG": "-all",
            # Wine's own C runtime lacks functions that NumPy needs, so Microsoft's is used, which Python brings.
            "WINEDLLOVERRIDES": "mscoree,mshtml,winedbg.exe=;ucrtbase=n,b",
            "WINEPREFIX": str(folder / "wine"),
        }

    def spelled(self, path):
        """As a Windows program names it."""
        name = f"C:/{path.relative_to(self.drive)}" if path.is_relative_to(self.drive) else f"Z:{path}"
        return name.replace("/", "\\")

    @contextmanager
    def booted(self):
        self.system32.mkdir(parents=True)
        shutil.copy(self._wine / "x86_64-w64-mingw32/lib/zlib1.dll", self.system32)  # in place of libwine's postinst
        quiet = {"env": self.variables, "stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL}
        # Rust's libraries, which Typer loads, import this DLL of Windows 10. Wine 8 lacks it.
        link(self.system32 / "bcryptprimitives.dll", "", "/export:ProcessPrng=advapi32.SystemFunction036")
        server = self._wine / "lib/wine/wineserver64"  # of this prefix alone
        subprocess.run([server, "--persistent=600"], check=True, **quiet)
        try:
            subprocess.run([self._wine / "lib/wine/wine64", "wineboot", "--init"], check=True, timeout=300, **quiet)
            yield
        finally:
            subprocess.run([server, "--kill"], check=False, **quiet)

    def install(self, wheel):
        with patch.dict(os.environ, GFXFORGE_EMBEDDED_PREFIX="/unused"):  # a longer one does not fit in its binaries
            conda.install(_PYTHON_LOCK, self.python, cache_dir() / "pkgs")
        uv = [Path(os.environ["GFXFORGE_TEST_UV"], "bin/uv"), "pip", "install", "--quiet", "--python", sys.executable]
        options = ["--python-platform=x86_64-pc-windows-msvc", "--require-hashes", "--no-deps", "--target", self.site]
        subprocess.run([*uv, *options, "-r", _WHEELS_LOCK], env=os.environ | {"UV_NATIVE_TLS": "1"}, check=True)
        fetched = filled_once(cache_path(ZIG.lock, LLVMLITE.lock), self._download)
        self.variables["PIP_FIND_LINKS"] = f"file:///Z:{fetched.as_uri().removeprefix('file://')}"
        self.run("python", "-m", "pip", "install", "--no-compile", self.spelled(Path(wheel).absolute()))

    def _download(self, folder):
        """What gfxforge has pip fetch later. Wine is given no network."""
        pip = [sys.executable, self.site / "pip/__pip-runner__.py", "download", "--quiet", "--dest", folder]
        options = ["--only-binary=:all:", "--platform=win_amd64", "--no-deps", "--require-hashes"]
        subprocess.run([*pip, *options, "-r", ZIG.lock, "-r", LLVMLITE.lock], check=True)

    def run(self, program, *arguments, status=0, **variables):
        """Runs `python` or `gfxforge` in the user's folder. Gives what it printed, and then its errors."""
        file = self.python / {"python": "python.exe", "gfxforge": "Scripts/gfxforge.exe"}[program]
        command = [self._wine / "lib/wine/wine64", self.spelled(file), *arguments]
        streams = {"input": "", "capture_output": True, "encoding": "cp1252", "errors": "replace"}
        done = subprocess.run(command, cwd=self.home, env=self.variables | variables, timeout=600, **streams)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout, done.stderr

    def script(self, text, *arguments, **variables):
        (self.home / "script é.py").write_text(text, encoding="utf-8")
        return self.run("python", "script é.py", *arguments, **variables)[0]

    def copy_in(self, *files):
        for file in files:
            (self.home / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(ROOT / file, self.home / file)
