"""Rules that lay Python out in runfiles."""

load("@rules_python//python:defs.bzl", "PyInfo", "PyRuntimeInfo")

# Below the root of the runfiles. It has the shape of an installed wheel.
_SITE = "_site"

def _runfiles_of(ctx, targets):
    return ctx.runfiles().merge_all([target[DefaultInfo].default_runfiles for target in targets])

def _python_package_impl(ctx):
    links, bytecode, args = {}, [], ctx.actions.args()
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
    runfiles = ctx.runfiles(ctx.files.data, root_symlinks = links).merge(_runfiles_of(ctx, ctx.attr.deps + ctx.attr.data))
    imports = depset([_SITE], transitive = [dep[PyInfo].imports for dep in ctx.attr.deps])
    return [DefaultInfo(files = depset(bytecode), runfiles = runfiles), PyInfo(imports = imports, transitive_sources = depset())]

python_package = rule(
    _python_package_impl,
    doc = "A Python library whose file `x/y.py` imports as `gfxforge.x.y`, with its bytecode.",
    attrs = {
        "data": attr.label_list(allow_files = True),
        "deps": attr.label_list(providers = [PyInfo]),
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
    python = ctx.attr._python[PyRuntimeInfo]
    launcher = ctx.actions.declare_file(ctx.label.name)
    ctx.actions.expand_template(
        template = python.bootstrap_template,
        output = launcher,
        is_executable = True,
        substitutions = {
            "%imports%": ":".join(depset(transitive = [dep[PyInfo].imports for dep in ctx.attr.deps]).to_list()),
            "%main%": _runfiles_path(ctx, ctx.file.main),
            "%python_binary%": _runfiles_path(ctx, python.interpreter),
            "%workspace_name%": ctx.workspace_name,
        },
    )
    runfiles = ctx.runfiles([ctx.file.main, python.interpreter] + ctx.files.data, transitive_files = python.files)
    return [DefaultInfo(executable = launcher, runfiles = runfiles.merge(_runfiles_of(ctx, ctx.attr.deps + ctx.attr.data)))]

_LOCKED_PYTHON_ATTRS = {
    "data": attr.label_list(allow_files = True),
    "deps": attr.label_list(providers = [PyInfo]),
    "main": attr.label(allow_single_file = [".py"], mandatory = True),
    "_python": attr.label(default = "//third_party:python", providers = [PyRuntimeInfo]),
}

# py_binary and py_test take the root module's Python toolchain, which our wheels need not fit.
# What other modules run is therefore made with these.
locked_python_binary = rule(_locked_python_impl, attrs = _LOCKED_PYTHON_ATTRS, executable = True)
locked_python_test = rule(_locked_python_impl, attrs = _LOCKED_PYTHON_ATTRS, test = True)
