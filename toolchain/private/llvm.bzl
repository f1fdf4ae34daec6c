"""The toolchain of LLVM tools that link, assemble and disassemble code objects."""

load("//tools:python.bzl", "env_runfiles")

_TYPE = Label("//toolchain:toolchain_type")

def _llvm_toolchain_impl(ctx):
    files = {file.owner.name.removeprefix(ctx.attr.prefix + "/"): file for file in ctx.files.files}
    return [platform_common.ToolchainInfo(files = files)]

llvm_toolchain = rule(
    _llvm_toolchain_impl,
    attrs = {
        "files": attr.label(doc = "The programs in `bin/`, and the libraries in `lib/` that they load."),
        "prefix": attr.string(doc = "The folder that holds those two, within their package."),
    },
)

def _llvm_tools_impl(ctx):
    return [DefaultInfo(runfiles = env_runfiles(ctx, "GFXFORGE_LLVM", ctx.toolchains[_TYPE].files))]

llvm_tools = rule(
    _llvm_tools_impl,
    doc = "As data of a Python program, gives it the resolved toolchain's tools.",
    toolchains = [_TYPE],
)
