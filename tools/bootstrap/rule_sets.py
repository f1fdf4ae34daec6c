"""Gives Bazel the modules that it asks for with no download, so that the build depends on no mirror or registry.

Every Bazel carries a copy of `platforms`, and our rules take only the provider `PyInfo` from any other module. The
rest are stand-ins. Under Bazel 7 they name its built-in rules. Later versions have none, so there such a target says
what to do.
"""

from __future__ import annotations

import os
import re
import shlex
import zipfile
from pathlib import Path

from .host import SetupError, cache_path, filled_once

SOURCE_VARIABLE = "GFXFORGE_BAZEL_RULES"

_PLATFORMS = {
    "MODULE.bazel": """
module(name = "platforms")
use_repo(use_extension("//host:extension.bzl", "host_platform"), "host_platform")
""",
    # In place of Bazel's, which needs rules_license.
    "BUILD": """
package(default_visibility = ["//visibility:public"])
constraint_setting(name = "incompatible_setting")
constraint_value(name = "incompatible", constraint_setting = ":incompatible_setting")
""",
}
_BUILT_IN = """
load("@bazel_tools//tools/python:toolchain.bzl", "py_runtime_pair")
names = struct(
    PyInfo = PyInfo,
    PyRuntimeInfo = PyRuntimeInfo,
    cc_common = cc_common,
    py_runtime_pair = py_runtime_pair,
)
def find(name):
    return getattr(names, name, None) or getattr(native, name)
"""
_NOT_BUILT_IN = f"""
def _refuse(ctx):
    fail("this Bazel has no built-in {{}}; set {SOURCE_VARIABLE}=registry to download it".format(ctx.attr.kind))
missing = rule(_refuse, attrs = {{"kind": attr.string()}})
PyInfo, PyRuntimeInfo = provider(), provider()
def find(kind):
    def declare(name, tags = [], visibility = None, **_):
        missing(name = name, kind = kind, tags = tags, visibility = visibility)
    return {{"PyInfo": PyInfo, "PyRuntimeInfo": PyRuntimeInfo}}.get(kind, declare)
"""
# What our files and Bazel's own load: module, file, names.
_LOADED = {
    "rules_cc": {
        "cc/cc_library.bzl": "cc_library",
        "cc/common/cc_common.bzl": "cc_common",
        "cc/toolchains/cc_toolchain.bzl": "cc_toolchain",
    },
    "rules_python": {
        "python/defs.bzl": "PyInfo PyRuntimeInfo py_binary py_library py_runtime py_runtime_pair py_test",
    },
}
# Every test depends on one script of Bazel's, which only `bazel coverage` runs.
_RULES_SHELL = {
    "shell/BUILD": "",
    "shell/sh_binary.bzl": """
def _link(ctx):
    link = ctx.actions.declare_file(ctx.label.name)
    ctx.actions.symlink(output = link, target_file = ctx.files.srcs[0], is_executable = True)
    return [DefaultInfo(executable = link)]
sh_binary = rule(_link, attrs = {"srcs": attr.label_list(allow_files = True)}, executable = True)
""",
}
# One whose repo_name is None only sets a least version, and overriding a module that is not in the graph is an error.
_DEPENDENCY = re.compile(r'^bazel_dep\(name = "([\w.-]+)"(?!.*repo_name = None)', re.MULTILINE)


def _modules(built_in: bool) -> dict[str, dict[str, str]]:
    """The text of each file of each module that is not empty."""
    modules = {
        "buildozer": {"buildozer_binary.bzl": "buildozer_binary = module_extension(lambda ctx: None)"},
        "platforms": _PLATFORMS,
        "rules_shell": _RULES_SHELL,
    }
    for module, files in _LOADED.items():
        modules[module] = {"find.bzl": _BUILT_IN if built_in else _NOT_BUILT_IN}
        for file, names in files.items():
            lines = ['load("//:find.bzl", "find")', *(f'{name} = find("{name}")' for name in names.split())]
            modules[module] |= {file: "\n".join(lines), f"{Path(file).parent}/BUILD": ""}
    return modules


def bazelrc(bazel: Path) -> Path | None:
    """The options that give the program `bazel` those modules, or None if it is to use the Bazel Central Registry."""
    source = os.environ.get(SOURCE_VARIABLE, "").lower()
    if source not in ("", "builtin", "debian", "registry"):  # `debian` is the default's older name
        raise SetupError(f"{SOURCE_VARIABLE} is {source!r}; it may be `builtin` or `registry`")
    if source == "registry":
        return None
    try:
        with zipfile.ZipFile(bazel) as carried:
            version = re.split(r"[^\d.]", carried.read("build-label.txt").decode())[0]
            folder = Path(f"{cache_path(Path(__file__))}-{version}")
            return filled_once(folder, lambda partial: _write(carried, version, partial, folder)) / "bazelrc"
    except (zipfile.BadZipFile, KeyError):
        raise SetupError(f"{bazel} is not Bazel's own binary; name that, or set {SOURCE_VARIABLE}=registry") from None


def _write(carried: zipfile.ZipFile, version: str, partial: Path, final: Path) -> None:
    carried.extractall(partial, [name for name in carried.namelist() if name.startswith("platforms/")])
    built_in = version.startswith("7.")
    stand_ins = _modules(built_in)
    wanted = _DEPENDENCY.findall(carried.read("embedded_tools/MODULE.bazel").decode())
    modules = {name: stand_ins.get(name, {}) for name in wanted}
    for module, files in modules.items():
        for name, text in ({"BUILD": "", "MODULE.bazel": f'module(name = "{module}")'} | files).items():
            (partial / module / name).parent.mkdir(parents=True, exist_ok=True)
            (partial / module / name).write_text(text, encoding="utf-8")

    # An override answers for every version that is asked for, so the registry can be empty.
    (partial / "registry").mkdir()
    options = [f"--registry={(final / 'registry').as_uri()}", "--lockfile_mode=off"]
    options += [f"--override_module={module}={final / module}" for module in modules]
    options += [] if built_in else ["--incompatible_autoload_externally="]
    (partial / "bazelrc").write_text("".join(f"common {shlex.quote(option)}\n" for option in options), encoding="utf-8")
