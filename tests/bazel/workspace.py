"""A copy of the checkout with a Bazel server of its own."""

# needs: bazel

import json
import os
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).parents[2]
_HOST_VARIABLES = ("GFXFORGE_BAZEL_RULES", "GFXFORGE_CACHE", "HOME", "PATH", "XDG_CACHE_HOME")
_NOT_SOURCES = shutil.ignore_patterns(".git", ".bazelrc.local", "bazel-*", "__pycache__", ".*_cache", ".hypothesis")


def host_environment():
    """The user's variables that `tools/bazel` reads, as they were before the test got a home of its own."""
    outer = json.loads(os.environ["GFXFORGE_OUTER_ENVIRON"]) if "GFXFORGE_OUTER_ENVIRON" in os.environ else os.environ
    return {name: outer[name] for name in _HOST_VARIABLES if name in outer}


def copy_checkout(folder):
    return Path(shutil.copytree(ROOT, folder, ignore=_NOT_SOURCES))


def _fetched_repositories(module, version):
    """Options that lend the second Bazel the tools and wheels that the first has fetched."""
    locks = Path(os.environ["TEST_SRCDIR"]).glob("*~locked_*/lock") if "TEST_SRCDIR" in os.environ else []
    names = {lock.parent.name.rpartition("~")[2]: lock.resolve().parent for lock in locks}
    prefix = f"{module}~locked~" if version.startswith("7.") else f"{module}~locked~".replace("~", "+")
    return [f"--override_repository={prefix}{name}={folder}" for name, folder in names.items()]


class Workspace:
    def __init__(self, checkout, root, output_base):
        self.checkout, self.root = checkout, root
        self._startup = [f"--output_base={output_base}", "--nohome_rc", "--host_jvm_args=-Xmx1g", "--max_idle_secs=120"]
        version = (root / ".bazelversion").read_text()
        options = _fetched_repositories("_main" if root == checkout else "gfxforge~", version)
        with (root / ".bazelrc").open("a") as rc:
            rc.writelines(f"common '{option}'\n" for option in options)
            rc.write("build --jobs=1\n")  # the first Bazel counts this test as one core

    @classmethod
    @contextmanager
    def copy_of_checkout(cls, folder, module=".", version=None):
        """`module` is the folder of the checkout in which commands run. `version` replaces its pin of Bazel."""
        checkout = copy_checkout(folder / "checkout")
        if version:
            (checkout / module / ".bazelversion").write_text(f"{version}\n")
        workspace = cls(checkout, checkout / module, folder / "output")
        try:
            yield workspace
        finally:
            workspace.bazel("shutdown", check=False)

    def bazel(self, *arguments, env=None, check=True):
        result = subprocess.run(
            [self.checkout / "tools/bazel", *self._startup, *map(str, arguments)],
            cwd=self.root,
            env=host_environment() | (env or {}),
            capture_output=True,
            text=True,
        )
        assert result.returncode == 0 or not check, result.stdout + result.stderr
        return result

    def refusal(self, *arguments, env=None):
        """What Bazel says of a command that must fail."""
        result = self.bazel(*arguments, env=env, check=False)
        assert result.returncode != 0, f"it succeeded:\n{result.stderr}"
        return result.stdout + result.stderr

    def write(self, path, text):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_text(text)

    @contextmanager
    def edited(self, path, old, new):
        """Replaces text in a file meanwhile."""
        original = (self.root / path).read_text()
        assert old in original, f"{path} no longer holds {old!r}"
        self.write(path, original.replace(old, new, 1))
        try:
            yield
        finally:
            self.write(path, original)
