"""What `tools/relock` does."""

import argparse
import runpy
import tempfile
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from . import debian
from .host import ROOT, THIRD_PARTY, plain_errors, run, say
from .install import conda, locked_wheels

_TABLES = runpy.run_path(str(THIRD_PARTY / "dependencies.bzl"))
_ENVIRONMENTS: Mapping[str, Any] = _TABLES["CONDA_ENVIRONMENTS"]
_GROUPS: Mapping[str, Any] = _TABLES["WHEEL_GROUPS"]
_LINUX, _WINDOWS = "x86_64-manylinux_2_28", "x86_64-pc-windows-msvc"


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="tools/relock", description="Rewrites locks from third_party/dependencies.bzl."
    )
    kinds = parser.add_subparsers(dest="kind", required=True)
    wheels = kinds.add_parser("wheels", help="every group of wheels, keeping the locked versions that still fit")
    wheels.add_argument("--upgrade", action="store_true", help="take the newest versions instead")
    kinds.add_parser("conda", help="one conda-forge environment").add_argument("name", choices=list(_ENVIRONMENTS))
    kinds.add_parser("wine", help="Wine's packages, from the lists of this machine's apt, which must be Debian 12's")
    kinds.add_parser("rules", help="nothing: the rule sets come with Bazel")
    options = parser.parse_args(arguments)
    with plain_errors():
        if options.kind == "wheels":
            _relock_wheels(options.upgrade)
        elif options.kind == "conda":
            _relock_conda(options.name)
        elif options.kind == "wine":
            debian.write_lock(THIRD_PARTY / "debian/wine.lock", _TABLES["WINE_PACKAGES"])
        else:
            say("the rule sets come with Bazel, so they have no lock but that of `tools/relock conda bazel`")


def _relock_conda(name: str) -> None:
    row = _ENVIRONMENTS[name]
    lock = ROOT / row.get("lock", f"third_party/conda/{name}.lock")
    conda("lock", lock, *row["specs"])
    if "bare" in row:
        lock.write_text(f"{row['bare']}\n{lock.read_text(encoding='utf-8')}", encoding="utf-8")


def _relock_wheels(upgrade: bool) -> None:
    """Groups that can share one path are resolved together, so that they agree on every version."""
    together = [name for name, group in _GROUPS.items() if not (group.get("alone") or group.get("bare"))]
    locks: dict[str, dict[str, str]] = {}
    for names in [together, *([name] for name in _GROUPS if name not in together)]:
        options = [f"--python-version={_GROUPS[names[0]].get('python', '3.11')}"]
        options += ["--no-deps"] if _GROUPS[names[0]].get("bare") else []
        wanted = [requirement for name in names for requirement in _requirements(name)]
        preferred = [] if upgrade else [pin for name in names for pin in _locked_pins(name)]
        pins = _uv_compile(wanted, options, "pins.txt", previous=preferred).splitlines()
        for name in names:
            packages = tomllib.loads(_uv_compile(_requirements(name), options, "pylock.toml", constraints=pins))
            locks[name] = {package["name"]: _lock_line(package) for package in packages["packages"]}
    for name, lines in locks.items():
        inherited = {package for base in _GROUPS[name].get("on", []) for package in locks[base]}
        own = [line for package, line in sorted(lines.items()) if package not in inherited]
        _lock_path(name).write_text("".join(own), encoding="utf-8")
        say(f"{name}: {len(own)} packages")
    _relock_windows(locks["runtime"]["llvmlite"])


def _relock_windows(linux_llvmlite: str) -> None:
    """At the versions of `runtime`. Also writes the locks of the wheels that an installed gfxforge fetches."""
    wanted, options = [*_requirements("runtime"), _TABLES["WINDOWS_LINKER"]], ["--python-version=3.11"]
    text = _uv_compile(wanted, options, "pylock.toml", constraints=_locked_pins("runtime"), platform=_WINDOWS)
    lines = {package["name"]: _lock_line(package) for package in tomllib.loads(text)["packages"]}
    (ROOT / "toolchain/ziglang.lock").write_text(lines.pop("ziglang"), encoding="utf-8")
    _lock_path("windows").write_text("".join(line for _, line in sorted(lines.items())), encoding="utf-8")
    pin, *hashes = linux_llvmlite.split() + lines["llvmlite"].split()[1:]
    (ROOT / "toolchain/llvmlite.lock").write_text(" ".join([pin, *sorted(hashes)]) + "\n", encoding="utf-8")
    say(f"windows: {len(lines)} packages")


def _lock_path(group: str) -> Path:
    return THIRD_PARTY / "wheels" / f"{group}.txt"


def _requirements(group: str) -> list[str]:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    return [*(project["dependencies"] if group == "runtime" else []), *_GROUPS[group]["requirements"]]


def _locked_pins(group: str) -> list[str]:
    words = _lock_path(group).read_text(encoding="utf-8").split() if _lock_path(group).exists() else []
    return [word for word in words if "==" in word]


def _uv_compile(
    requirements: Iterable[str],
    options: Sequence[str],
    output: str,
    constraints: Iterable[str] = (),
    previous: Iterable[str] = (),
    platform: str = _LINUX,
) -> str:
    uv = locked_wheels(_lock_path("uv")) / "bin/uv"
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        # PyPI's torch brings gigabytes of CUDA; the CPU build has a pin of its own. Only Wine needs pip.
        excluded = ["torch", "pip"] if platform == _LINUX else []
        inputs = {"wanted": requirements, "constraints": constraints, "pins": previous, "excluded": excluded}
        for file, lines in inputs.items():
            (work / f"{file}.txt").write_text("\n".join(lines), encoding="utf-8")
        target = [*options, f"--python-platform={platform}", "--no-python-downloads"]
        files = ["wanted.txt", "--constraints=constraints.txt", "--excludes=excluded.txt", f"--output-file={output}"]
        run(uv, "pip", "compile", *target, *files, "--no-header", "--no-annotate", cwd=work)
        return (work / output).read_text(encoding="utf-8")


def _lock_line(package: Mapping[str, Any]) -> str:
    """The name, the version, and the hashes of the files that fit the platform. No address."""
    files = package.get("wheels") or [package["sdist"]]
    hashes = sorted(f"--hash=sha256:{file['hashes']['sha256']}" for file in files)
    return " ".join([f"{package['name']}=={package['version']}", *hashes]) + "\n"
