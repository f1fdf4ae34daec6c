load("//tools:folders.bzl", "gfxforge_library", "package_files")
load("//tools:python.bzl", "env_directory", "locked_python_binary")
load(":private/llvm.bzl", "llvm_toolchain", "llvm_tools")

package_files()

gfxforge_library(
    name = "toolchain",
    data = [":llvm_tools"],
    deps = ["//hardware"],
)

toolchain_type(
    name = "toolchain_type",
    visibility = ["//visibility:public"],
)

llvm_toolchain(
    name = "locked_llvm",
    files = "@locked//:llvm",
    prefix = "env",
)

toolchain(
    name = "locked_toolchain",
    exec_compatible_with = [
        "@platforms//cpu:x86_64",
        "@platforms//os:linux",
    ],
    toolchain = ":locked_llvm",
    toolchain_type = ":toolchain_type",
)

llvm_tools(name = "llvm_tools")

# Data for a program that compiles HIP. No library has it, so that only such programs fetch it.
env_directory(
    name = "hiprtc",
    srcs = ["@locked//:hip"],
    strip_prefix = "env/",
    variable = "GFXFORGE_HIPRTC",
    visibility = ["//visibility:public"],
)

locked_python_binary(
    name = "check_contract",
    main = "private/check_contract.py",
    visibility = ["//visibility:public"],
    deps = [
        ":toolchain",
        "//tools:worker",
    ],
)
