load("//tools:folders.bzl", "gfxforge_library", "package_files", "sources")

package_files()

gfxforge_library(
    name = "compiler",
    exclude = ["ptx/**"],
    deps = ["//toolchain"],
)

# Apart, so that a change to the translator recompiles no attention kernel.
gfxforge_library(
    name = "ptx",
    srcs = sources(["ptx/**"]),
    deps = [":compiler"],
)
