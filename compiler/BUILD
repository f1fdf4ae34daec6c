load("//tools:folders.bzl", "gfxforge_library", "package_files", "sources")

package_files()

gfxforge_library(
    name = "compiler",
    exclude = [
        "hip/**",
        "ptx/**",
    ],
    deps = ["//toolchain"],
)

# These two are apart, so that a change to either recompiles no attention kernel.
gfxforge_library(
    name = "hip",
    srcs = sources(["hip/**"]),
    deps = [":compiler"],
)

gfxforge_library(
    name = "ptx",
    srcs = sources(["ptx/**"]),
    deps = [":compiler"],
)
