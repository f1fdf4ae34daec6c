"""Rules that lay Python out in runfiles.

Of rules_python they use only `PyInfo`, so that another module's py_test can depend on our libraries. Its version, its
flags and the root module's toolchains therefore change nothing that we build.
"""

load("@rules_python//python:defs.bzl", "PyInfo")

# Below the root of the runfiles. It has the shape of an installed wheel.
_SITE = "_site"

def _runfiles_of(ctx, targets):
    return ctx.runfiles().merge_all([target[DefaultInfo].default_runfiles for target in targets])

def _imports(deps, own = []):
    return depset(own, transitive = [dep[PyInfo].imports for dep in deps])

def _library(ctx, folder, files = [], links = {}):
    runfiles = ctx.runfiles(ctx.files.data, root_symlinks = links).merge(_runfiles_of(ctx, ctx.attr.deps + ctx.attr.data))
    return [
        DefaultInfo(files = depset(files), runfiles = runfiles),
        PyInfo(imports = _imports(ctx.attr.deps, [folder]), transitive_sources = depset()),
    ]

_COMMON_ATTRS = {"data": attr.label_list(allow_files = True), "deps": attr.label_list(providers = [PyInfo])}

def _site_packages_impl(ctx):
    return _library(ctx, "{}/{}".format(ctx.label.repo_name, ctx.attr.folder))

site_packages = rule(
    _site_packages_impl,
    doc = "Installed wheels, whose files are `data`, in a folder of an external repository.",
    attrs = _COMMON_ATTRS | {"folder": attr.string(mandatory = True)},
    provides = [PyInfo],
)

def _python_package_impl(ctx):
    links = {_SITE + "/gfxforge/__init__.py": ctx.file.init} if ctx.file.init else {}
    bytecode, args = [], ctx.actions.args()
    for src in ctx.files.srcs:
        path = "gfxforge/{}/{}".format(src.owner.package, src.owner.name)
        links["{}/{}".format(_SITE, path)] = src
        if src.extension == "py":
            compiled = ctx.actions.declare_file("{}.bytecode/{}c".format(ctx.label.name, src.owner.name))
            folder, _, file = path.rpartition("/")
            links["{}/{}/__pycache__/{}.cpython-311.pyc".format(_SITE, folder, file.removesuffix(".py"))] = compiled
            bytecode.append(compiled)
            args.add_all([src, compiled, path])
    if bytecode:
        ctx.actions.run(
            executable = ctx.executable._compile,
            arguments = [args],
            inputs = ctx.files.srcs,
            outputs = bytecode,
            mnemonic = "PyCompile",
            progress_message = "Compiling the bytecode of %{label}",
        )
    return _library(ctx, _SITE, bytecode, links)

python_package = rule(
    _python_package_impl,
    doc = "A Python library whose file `x/y.py` imports as `gfxforge.x.y`, with its bytecode.",
    attrs = _COMMON_ATTRS | {
        "init": attr.label(allow_single_file = [".py"], doc = "Runs on `import gfxforge`, which is otherwise only a namespace."),
        "srcs": attr.label_list(allow_files = True),
        "_compile": attr.label(cfg = "exec", default = "//tools:compile_bytecode", executable = True),
    },
    provides = [PyInfo],
)

def env_runfiles(ctx, variable, files):
    """Runfiles in which the launcher sets `variable` to a folder that holds `files`, a dict by relative path."""
    return ctx.runfiles(root_symlinks = {"_env/{}/{}".format(variable, path): file for path, file in files.items()})

def _env_directory_impl(ctx):
    files = {file.owner.name.removeprefix(ctx.attr.strip_prefix): file for file in ctx.files.srcs}
    return [DefaultInfo(runfiles = env_runfiles(ctx, ctx.attr.variable, files))]

env_directory = rule(
    _env_directory_impl,
    doc = "As data of a Python program, sets an environment variable to the absolute path of a folder of files.",
    attrs = {
        "srcs": attr.label_list(allow_files = True),
        "strip_prefix": attr.string(),
        "variable": attr.string(mandatory = True),
    },
)

def _runfiles_path(ctx, file):
    return file.short_path.removeprefix("../") if file.short_path.startswith("../") else ctx.workspace_name + "/" + file.short_path

def _locked_python_impl(ctx):
    launcher = ctx.actions.declare_file(ctx.label.name)
    ctx.actions.expand_template(
        template = ctx.file._launcher,
        output = launcher,
        is_executable = True,
        substitutions = {
            "%imports%": ":".join(_imports(ctx.attr.deps).to_list()),
            "%main%": _runfiles_path(ctx, ctx.file.main),
            "%python_binary%": _runfiles_path(ctx, ctx.file._interpreter),
            "%workspace_name%": ctx.workspace_name,
        },
    )
    files = [ctx.file.main, ctx.file._interpreter] + ctx.files.srcs + ctx.files.data
    runfiles = ctx.runfiles(files, transitive_files = ctx.attr._python[DefaultInfo].files)
    return [DefaultInfo(executable = launcher, runfiles = runfiles.merge(_runfiles_of(ctx, ctx.attr.deps + ctx.attr.data)))]

def _locked_python_test_impl(ctx):
    return _locked_python_impl(ctx) + [RunEnvironmentInfo(ctx.attr.env, ctx.attr.env_inherit)]

_PROGRAM_ATTRS = _COMMON_ATTRS | {
    "main": attr.label(allow_single_file = [".py"], mandatory = True),
    "srcs": attr.label_list(allow_files = [".py"], doc = "Modules that `main` imports, by their path in the repository."),
    "_interpreter": attr.label(allow_single_file = True, default = "@locked_python//:env/bin/python3.11"),
    "_launcher": attr.label(allow_single_file = True, default = "//tools:launcher.sh.tpl"),
    "_python": attr.label(default = "@locked//:python"),
}

# py_binary and py_test take the root module's Python toolchain, which our wheels need not fit. These take the locked one.
locked_python_binary = rule(_locked_python_impl, attrs = _PROGRAM_ATTRS, executable = True)
locked_python_test = rule(
    _locked_python_test_impl,
    attrs = _PROGRAM_ATTRS | {"env": attr.string_dict(), "env_inherit": attr.string_list()},
    test = True,
)
