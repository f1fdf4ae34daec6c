load("//toolchain:private/hsaco.bzl", "hsaco_group")
load("//tools:folders.bzl", "gfxforge_library", "package_files", "sources")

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

[
    hsaco_group(
        name = name,
        visibility = ["//visibility:public"],
    )
    for name in ("built", "released", "samples")
]
