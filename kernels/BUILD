load("//tools:folders.bzl", "gfxforge_library", "package_files", "sources")
load(":private/targets.bzl", "declare_kernels")

package_files()

gfxforge_library(
    name = "kernels",
    exclude = ["texture/**"],
    deps = ["//compiler"],
)

gfxforge_library(
    name = "texture",
    srcs = sources(["texture/**"]),
    deps = [
        ":kernels",
        "//compiler:ptx",
    ],
)

declare_kernels(
    name = "released",
    visibility = ["//visibility:public"],
)
